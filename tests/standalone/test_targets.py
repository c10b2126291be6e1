"""Builds for other machines, run under emulators."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from binaries import check_program, on_the_board, require
from oracle import sample

import malt

EXAMPLES = Path(__file__).parents[2] / "examples"
WASMTIME = """
import sys, wasmtime
store, config = wasmtime.Store(), wasmtime.WasiConfig()
config.argv = sys.argv[1:]
config.inherit_stdout(), config.inherit_stderr(), config.preopen_dir(".", ".")
store.set_wasi(config)
linker = wasmtime.Linker(store.engine)
linker.define_wasi()
module = wasmtime.Module.from_file(store.engine, sys.argv[1])
try:
    linker.instantiate(store, module).exports(store)["_start"](store)
except wasmtime.ExitTrap as trap:
    sys.exit(trap.code)
"""
RUNNERS = {
    "x86_64-linux-musl": ("qemu-x86_64", ["qemu-x86_64"]),
    "aarch64-linux-musl": ("qemu-aarch64", ["qemu-aarch64"]),
    "riscv64-linux-musl": ("qemu-riscv64", ["qemu-riscv64"]),
    "wasm32-wasi": ("wasmtime", [sys.executable, "-c", WASMTIME]),
}


def energy(x, matrix):
    states = [x]
    while len(states) < 4 + abs(x[0]):
        states.append(np.tanh(np.linalg.solve(matrix, states[-1])) + np.sin(states[0]) ** 2)
    return np.sum(np.exp(states[-1]))


def variety(x, matrix, count):
    total = 1
    for i in range(count):
        total = total * 1000003 % (2**40 + 1) + int(x[i])
    x[x < 0] **= 2
    narrow = np.maximum(np.rint(x.astype(np.float32) * 3), 1).astype(np.float16)
    print(f"{total:,} {x[0]:.3f}", x[:2], narrow.max())
    return (
        np.sort(x),
        narrow,
        total,
        matrix @ matrix.T,
        np.log1p(x) ** 0.3,
        malt.grad(energy)(x, matrix),
    )


@pytest.mark.parametrize(
    ("target", "machine"),
    [("aarch64-linux-musl", 183), ("riscv64-linux-musl", 243), ("thumbv7em-none-eabihf", 40)],
)
def test_an_object_file_needs_no_toolchain(target, machine, tmp_path):
    lowered = malt.compile(lambda x: np.sum(x * x)).lower("f32[3]")
    code = lowered.build(tmp_path / "f.o", "object", target).path.read_bytes()
    assert code.startswith(b"\x7fELF") and code[18] == machine and b"f_call" in code


@pytest.mark.slow
@pytest.mark.parametrize("target", RUNNERS)
def test_hosted_target(target, tmp_path, capsys):
    tool, runner = RUNNERS[target]
    require("ziglang", tool)
    calls = [(sample(n), sample((n, n)) + n * np.eye(n), count) for n, count in ((37, 5), (2, 3))]
    finished = check_program(
        variety, *calls, folder=tmp_path, runner=runner, target=target, raises=IndexError, rtol=1e-9
    )
    assert finished[0].stdout == capsys.readouterr().out


@pytest.mark.slow
def test_the_static_example_is_small(tmp_path):
    require("ziglang")
    function = runpy.run_path(str(EXAMPLES / "iterative_layer.py"))["iterative_layer"]
    built = function.lower("f64[n,n]", "f64[n]", "f64").build(
        tmp_path / "out", target="x86_64-linux-musl"
    )
    assert built.path.stat().st_size < 100_000 and b"ld-musl" not in built.path.read_bytes()


@pytest.mark.slow
def test_the_pendulum_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", str(tmp_path)])
    example = runpy.run_path(str(EXAMPLES / "pendulum/train.py"), run_name="__main__")
    assert capsys.readouterr().out.count("and no heap") == 2
    shutil.copy(EXAMPLES / "pendulum/main.c", tmp_path)
    printed, flash = on_the_board(tmp_path, "main.c", "libpolicy.a", "libplant.a")
    state, want = np.float32([0.8, 0]), []
    for _ in range(81):
        want.append(1000 * state[0])
        example["plant"](state, example["policy"](example["weights"], state))
    angles = list(map(int, re.findall(r"-?\d+", printed)))
    np.testing.assert_allclose(angles, want[::20], atol=1.5)
    assert abs(angles[-1]) < 50 and flash < 32 * 1024


CALLER = r"""
#include "board.h"
#include "f.h"

static void print(void *user, int stream, const char *text, size_t length) {
    for (size_t n = 0; n < length; n++) board_print((char[]){text[n], 0});
}

static char heap[20000], *next = heap;
static void *allocate(void *user, size_t bytes) { return (next += bytes) - bytes; }

int main(void) {
    static f_context context = {allocate, 0, print};
    double x[] = {0.5, -1.5, 2.0}, result[3];
    uint32_t *low = (uint32_t *)0x20008000, *top = __builtin_frame_address(0), *word;
    for (word = low; word < top - 64; word++) *(volatile uint32_t *)word = 0xC0FFEE;
    if (f_call(&context, x, 1, result)) return 1;
    for (word = low; *(volatile uint32_t *)word == 0xC0FFEE;) word++;
    if (f_call(&context, x, 3, result) != F_RAISED) return 2;
    board_print(context.message), board_print("\n");
    board_print_number(next - heap), board_print(" "), board_print_number(4 * (top - word));
    return 0;
}
"""


def fixed_sizes(x, i):
    y, best = x * x[i], x
    while y @ y < 1000:
        y = np.linalg.solve(np.eye(3) / 2 + np.outer(x, x) / 99, y) + np.tanh(np.maximum(best, 0))
        best = y.copy() if y[0] < best[0] else best
    print(f"{y[0]:.6f}", np.round(best, 3))
    return y


def open_sizes(x, i):
    kept = [x[x > x[i]]]
    while len(kept) < 12:
        kept.append(np.append(kept[-1], len(kept)))
    print(kept[-1])
    return x


@pytest.mark.slow
@pytest.mark.parametrize("function", [fixed_sizes, open_sizes])
def test_bare_metal(function, tmp_path, capsys):
    lowered = malt.compile(function).lower("f64[3]", "i64")
    built = lowered.build(tmp_path / "f.o", "object", "thumbv7em-none-eabihf")
    (tmp_path / "main.c").write_text(CALLER)
    printed, flash = on_the_board(tmp_path, "main.c", "f.o")
    *lines, message, figures = printed.splitlines()
    function(np.array([0.5, -1.5, 2.0]), 1)
    assert lines == capsys.readouterr().out.splitlines()
    assert message.startswith("IndexError: index 3 is out of bounds")
    heap, stack = map(int, figures.split())
    assert built.uses_heap == bool(heap) == (function is open_sizes) and "malloc" not in built.calls
    assert built.flash < flash and built.stack / 2 < stack < built.stack + 256
