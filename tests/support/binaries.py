"""Builds functions ahead of time, and runs what was built."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same, clone, expecting

import malt
from malt.ir.dtypes import short_name

VALGRIND = ["valgrind", "-q", "--error-exitcode=77", "--leak-check=full"]
ZIG = [sys.executable, "-m", "ziglang"]


def require(*tools):
    """Skip without a program or a module, or with `MALT_TEST_ALL_TARGETS` fail."""
    for tool in tools:
        if not shutil.which(tool) and not importlib.util.find_spec(tool):
            absent = pytest.fail if os.environ.get("MALT_TEST_ALL_TARGETS") else pytest.skip
            absent(f"{tool} is not installed")


def signature(value, position):
    """With every axis open."""
    name = short_name(np.asarray(value).dtype)
    if not isinstance(value, np.ndarray):
        return name
    return f"{name}[{','.join(f'n{position}_{axis}' for axis in range(value.ndim))}]"


def run(command, folder, *words):
    """In an empty environment."""
    command = [shutil.which(command[0]) or command[0], *command[1:], *words]
    return subprocess.run(
        list(map(str, command)), cwd=folder, env={}, capture_output=True, text=True
    )


def on_the_board(folder, *files):
    """Link for a Cortex-M4 without a C library, and give what it prints and its bytes of flash."""
    require("ziglang", "qemu-system-arm")
    board = Path(__file__).parents[2] / "examples/pendulum"
    machine = ["-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp", "-Os"]
    paths = ["-I.", f"-I{board}", f"-T{board / 'board.ld'}", board / "board.c"]
    subprocess.run(
        [*ZIG, "cc", *machine, *paths, *files, "-o", "image.elf"], cwd=folder, check=True
    )
    subprocess.run(
        [*ZIG, "objcopy", "-O", "binary", "image.elf", "image.bin"], cwd=folder, check=True
    )
    emulator = ["qemu-system-arm", "-M", "mps2-an386", "-nographic", "-semihosting", "-kernel"]
    finished = run(emulator, folder, "image.elf")
    assert finished.returncode == 0, finished
    return finished.stdout + finished.stderr, (folder / "image.bin").stat().st_size


def saved(args, folder):
    """The words that pass these arguments to an executable."""
    for position, value in enumerate(args):
        if isinstance(value, np.ndarray):
            np.save(folder / f"{position}.npy", value)
    return [f"{n}.npy" if isinstance(x, np.ndarray) else str(x) for n, x in enumerate(args)]


def leaves(result):
    if isinstance(result, dict):
        result = tuple(result.values())
    if isinstance(result, tuple):
        return [leaf for each in result for leaf in leaves(each)]
    return [] if result is None else [np.asarray(result)]


def _check_call(function, run_plainly, command, args, folder, rtol):
    """Compare an executable's results, changed arguments and error with plain Python's."""
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    finished, plain = run(command, folder, *saved(args, folder), "--out", "out"), clone(tuple(args))
    error, result = run_plainly(function, *plain)
    if error is not None:
        assert finished.returncode == 1 and f": {type(error).__name__}" in finished.stderr, finished
        return finished
    want = leaves(result)
    assert finished.returncode == 0, finished.stderr
    assert len(list(out.glob("result*"))) == len(want)
    for number, value in enumerate(want):
        got = np.load(out / f"result{number}.npy")
        # A C function has one type for a result, whichever path gives it.
        assert_same(got, value if value.ndim and value.size else value.astype(got.dtype), rtol=rtol)
    for name, before, after in zip(function.__code__.co_varnames, args, plain):
        if isinstance(before, np.ndarray):
            path = out / f"{name}.npy"
            assert_same(np.load(path) if path.exists() else before, after, name, rtol)
    return finished


def check_program(function, *calls, folder, runner=(), raises=(), rtol=0, **options):
    """Build once for the types of the first call, and compare all calls as `oracle.check` does."""
    signatures = [signature(value, position) for position, value in enumerate(calls[0])]
    malt.compile(function).lower(*signatures).build(folder / "program", **options)
    command = [*runner, folder / "program"]
    with expecting(raises) as run_plainly:
        return [_check_call(function, run_plainly, command, args, folder, rtol) for args in calls]
