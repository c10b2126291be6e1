"""What a signal handler raises during a compilation reaches the caller, and harms no later call."""

import functools
import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from tiers import sweep

import malt

INTERRUPTED_IMPORT = """
import os, signal, sys, threading, time
import numpy as np
import malt

@malt.compile(cache=False)
def twice(x):
    return 2 * np.sin(x)

def interrupt(frame, event, _):
    if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == sys.argv[1]:
        def on_line(frame, event, _):
            if frame.f_lineno > 60:
                sys.settrace(None)
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.1)
            return on_line
        return on_line

signal.signal(signal.SIGINT, signal.default_int_handler)
np.random.seed(0)
sys.settrace(interrupt)
threading.settrace(interrupt)
try:
    twice(0.0)
except KeyboardInterrupt:
    print("interrupted")
print(twice(0.0), np.random.rand() == np.random.RandomState(0).rand())
"""


@sweep(
    "module",
    ["malt.library.numpy.arrays.creation", "jax._src.lax.lax", "malt.lowering.mlir.scalar_rules"],
    quick=["malt.library.numpy.arrays.creation"],
)
def test_ctrl_c_while_the_compiler_is_imported(module, tmp_path):
    (script := tmp_path / "script.py").write_text(INTERRUPTED_IMPORT)
    output = subprocess.check_output([sys.executable, script, module], text=True)
    assert output == "interrupted\n0.0 True\n"


SMALL_STACKS = """
import threading
import malt

threading.stack_size(65536)
print(malt.compile(lambda x: 2 * x)(1.0), threading.stack_size())
"""

FIRST_CALL_IN_A_HANDLER = """
import signal, sys
import malt

@malt.compile
def twice(x):
    return 2 * x

def handler(*_):
    try:
        print(twice(1.0))
    except malt.CompileError as error:
        print(error.cause)

def interrupt(frame, event, _):
    if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == sys.argv[1]:
        sys.settrace(None)
        signal.raise_signal(signal.SIGUSR1)

signal.signal(signal.SIGUSR1, handler)
sys.settrace(interrupt)
__import__(sys.argv[1])
print(twice(2.0))
"""


@pytest.mark.slow
def test_the_programs_small_stacks_are_not_the_imports(tmp_path):
    (script := tmp_path / "script.py").write_text(SMALL_STACKS)
    assert subprocess.check_output([sys.executable, script], text=True) == "2.0 65536\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "first"),
    [("jax", "a signal handler cannot compile while `jax` is being imported"), ("wave", "2.0")],
)
def test_a_first_call_in_a_handler_during_an_import(module, first, tmp_path):
    (script := tmp_path / "script.py").write_text(FIRST_CALL_IN_A_HANDLER)
    output = subprocess.check_output([sys.executable, script, module], text=True, timeout=60)
    assert output == f"{first}\n4.0\n"


def raising(kind, *_):
    raise kind("from the handler")


def one_shot(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise ValueError("from the handler")


class Deadline:
    def __call__(self, number, frame):
        del number, frame
        raise ValueError("from the handler")


def signalling_in(name):
    """A profiler that sends one signal, as a function of this name starts."""

    def profile(frame, event, _):
        if event == "call" and frame.f_code.co_name == name:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    return profile


@pytest.mark.parametrize(
    ("place", "handler", "kind"),
    [
        ("generate", functools.partial(raising, TimeoutError), TimeoutError),
        ("generate", one_shot, ValueError),
        ("generate", Deadline(), ValueError),
        ("linspace", functools.partial(raising, ValueError), ValueError),  # which NumPy is running
        ("process_primitive", functools.partial(raising, TypeError), TypeError),
        ("_run", functools.partial(raising, ValueError), ValueError),  # MLIR's passes
        ("_entry", functools.partial(raising, TimeoutError), TimeoutError),  # the disk cache
    ],
)
def test_an_exception_stays_itself(place, handler, kind, tmp_path, monkeypatch):
    def f(x, flag):
        return jnp.negative(x * 2) if flag else x + np.linspace(0, 1, 3)

    malt.compile(f)(np.ones(3), True)
    monkeypatch.setenv("MALT_CACHE_DIR", str(tmp_path))
    compiled, before = malt.compile(f), signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind, match="^from the handler") as caught:
            sys.setprofile(signalling_in(place))
            compiled(np.ones(3), True)
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGUSR1, before)
    assert str(caught.value) == "from the handler"
    assert compiled(np.ones(3), False).tolist() == [1.0, 1.5, 2.0]
