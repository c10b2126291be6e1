"""Functions whose text is in no file."""

import os
import pty
import subprocess
import sys

import pytest

TYPED = "@malt.convert()\ndef f(x):\n    if x:\n        return 7\n\nexit(f(1))\nexit(1)\n"


def test_at_the_prompt(tmp_path):
    pytest.importorskip("readline")
    keyboard, terminal = pty.openpty()
    environment = {**os.environ, "HOME": str(tmp_path), "TERM": "dumb"}
    command = [sys.executable, "-i", "-c", "import malt, readline"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, env=environment) as python:
        os.write(keyboard, TYPED.encode())
        assert python.wait(60) == 7
    os.close(keyboard), os.close(terminal)


@pytest.mark.parametrize("flags", ["-Ei", "-Eui", "-E"])
def test_through_a_pipe(flags):
    program = f"import sys; sys.path[:] = {sys.path}; import malt\n{TYPED}".encode()
    assert subprocess.run([sys.executable, flags], input=program).returncode == 7


def test_a_script_on_stdin_keeps_its_lines(tmp_path):
    (path := tmp_path / "script").write_text(f"import malt\n\n{TYPED.replace('7', '1 / 0')}")
    with path.open() as script:
        done = subprocess.run([sys.executable], stdin=script, capture_output=True, text=True)
    assert 'File "<stdin>", line 6, in f' in done.stderr


@pytest.mark.slow
def test_in_timed_cells(tmp_path):
    body = "@malt.convert()\ndef f(x):\n    return 7 if x else 0\nprint('gives', f(1))"
    cells = "import malt", f"%%time\n{body}", f"%%timeit -n1 -r1\n{body}"
    code = f"""from IPython import InteractiveShell
for cell in {cells!r}:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()"""
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert printed.count(b"gives 7\n") == 2
