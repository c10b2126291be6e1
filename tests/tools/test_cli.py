"""The `malt` command."""

import os
import pty
import subprocess
import sys

import pytest

SCRIPT = """\
import sys

import malt
import numpy as np
from lowering import clipped
from runtime import LIMIT

@malt.compile
def total(x):
    s = 0.0
    for v in x:
        s += clipped(v, LIMIT)
    return s

if __name__ == "__main__":
    print("total", total(np.arange(5.0)), sys.argv[1:])
    sys.exit(3)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "runtime.py").write_text("LIMIT = 2\n")
    (tmp_path / "lowering.py").write_text(
        "def clipped(v, top):\n    return v if v < top else top\n"
    )
    (tmp_path / "script.py").write_text(SCRIPT)
    return str(tmp_path / "script.py")


def malt(*args):
    return subprocess.run(
        [sys.executable, "-m", "malt", *args], capture_output=True, text=True, cwd="/"
    )


@pytest.mark.slow
def test_run_shows_the_rewritten_source_whether_or_not_it_is_cached(script):
    first = malt("run", "--show-transformed", script, "-n", "1")
    second = malt("run", script, "-n", "--show-transformed", "1")
    assert (first.returncode, first.stderr) == (3, "") and second.stdout == first.stdout
    assert "ag.for_stmt(x, for_body)" in first.stdout and "def clipped" in first.stdout
    assert first.stdout.endswith("total 7.0 ['-n', '1']\n") and "\x1b" not in first.stdout


def test_source_is_highlighted_on_a_terminal(script):
    reader, writer = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    subprocess.run(
        [sys.executable, "-m", "malt", "show", f"{script}:total"], stdout=writer, env=environment
    )
    assert b"\x1b[" in os.read(reader, 4096)


@pytest.mark.slow
def test_show_a_stage(script):
    result = malt("show", f"{script}:total", "--stage", "mlir", "--arg", "f32[n]")
    assert (
        result.returncode == 0 and "scf.for" in result.stdout and "memref<?xf32>" in result.stdout
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "missing.py"], "cannot open missing.py"),
        (["show", "{}"], "expected script.py:FUNC"),
        (["show", "{}:nothing"], "has no function `nothing`"),
        pytest.param(
            ["show", "{}:total", "--stage", "asm"],
            "give one --arg for each argument",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ["show", "{}:total", "--arg", "float[3]"],
            "neither a signature nor",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_mistakes_get_one_message(script, args, message):
    result = malt(*(arg.format(script) for arg in args))
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_errors_in_the_script(tmp_path):
    path = tmp_path / "bad.py"
    path.write_text("import malt, os\nmalt.compile(lambda: os.getcwd(), nopython=True)()\n")
    result = malt("run", str(path))
    assert result.returncode == 1 and result.stderr.startswith(f"malt.CompileError: {path}:2: ")
    path.write_text("1 / 0\n")
    assert (
        malt("run", str(path)).stderr
        == subprocess.run([sys.executable, path], capture_output=True, text=True).stderr
    )


def test_cache_command(tmp_path, monkeypatch):
    monkeypatch.setenv("MALT_CACHE_DIR", str(tmp_path))
    (tmp_path / "old.malt").write_bytes(b"x")
    assert [malt("cache", action).stdout.split()[1:3] for action in ("info", "clear", "info")] == [
        ["holds", "1"],
        ["removed", "1"],
        ["holds", "0"],
    ]
