"""Catalyst's decorator forms, and functions that are typed where Python keeps no source."""

import os
import pty
import subprocess
import sys

import jax
import numpy as np
import pytest

import malt


def test_decorated_callbacks():
    seen = []

    @malt.pure_callback
    def halved(x) -> float:
        return float(x) / 2

    @malt.debug.callback
    def note(x):
        seen.append(float(x))

    @malt.vmap(in_axes=1)
    def total(column):
        return column.sum()

    @malt.compile
    def function(x):
        note(x[0, 0])
        return total(x) * halved(x[0, 1])

    assert function(np.array([[1.0, 4], [2, 3]])).tolist() == [6, 14] and seen == [1]
    with pytest.raises(TypeError, match="annotate it"):
        malt.pure_callback(lambda x: x)


def test_annotations_are_a_signature():
    def function(a: jax.ShapeDtypeStruct((2, 3), np.float32), n: int, gain: float = 2.0):
        return a * n * gain

    compiled = malt.compile(function)
    assert compiled.lower().mlir == compiled.lower("f32[2,3]", "i64").mlir


def test_a_function_that_is_typed_at_the_prompt(tmp_path):
    pytest.importorskip("readline")
    keyboard, terminal = pty.openpty()
    environment = {**os.environ, "HOME": str(tmp_path), "TERM": "dumb"}
    command = [sys.executable, "-i", "-c", "import malt, readline"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, env=environment) as python:
        typed = "@malt.convert()\ndef f(x):\n    if x:\n        return 7\n\nexit(f(1))\nexit(1)\n"
        os.write(keyboard, typed.encode())
        assert python.wait(60) == 7
    os.close(keyboard), os.close(terminal)


@pytest.mark.slow
def test_a_function_in_a_timed_cell(tmp_path):
    cell = "%%time\n@malt.convert()\ndef f(x):\n    return 7 if x else 0\nprint(f(1))"
    code = f"""from IPython import InteractiveShell
for cell in "import malt", {cell!r}:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()"""
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).startswith(b"7\n")
