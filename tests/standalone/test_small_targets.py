"""Microcontrollers, 32-bit Arm Linux and plain WebAssembly, each on an emulation of its own CPU."""

import numpy as np
import pytest
from emulators import MACHINES

import malt
from malt.standalone.targets import platform_of

CALLER = r"""
#include "libf.h"

void output(const void *bytes, size_t length);

static _Alignas(8) char heap[20000];
static size_t used;
static void *allocate(void *user, size_t bytes) {
    bytes = (bytes + 7) & -8;
    return used + bytes > sizeof heap ? NULL : heap + (used += bytes) - bytes;
}
static void print(void *user, int stream, const char *text, size_t length) { output(text, length); }

static f_context context = {allocate, NULL, print};
static const float x[] = {NUMBERS};
static f_array_f32_1d kept;
static struct { double wide; int64_t whole, stack; } found;
static int call(int64_t pick) {
    return f_call(&context, sizeof x / 4, x, 0.375f, 0.7, pick, &kept, &found.wide, &found.whole);
}

enum { PAINT = 0xC0FFEE, PAINTED_WORDS = 3000 };
static volatile uint32_t *word, *top;

__attribute__((noinline)) static void paint_the_stack(void) {
    volatile uint32_t room[PAINTED_WORDS];
    for (word = top = room + PAINTED_WORDS; word > room;) *--word = PAINT;
}

int run(void) {
    paint_the_stack();
    if (call(1) != F_OK) return 1;
    while (*word == PAINT) word++;
    found.stack = 4 * (top - word);
    output(&found, sizeof found), output(kept.data, 4 * kept.shape[0]);
    if (call(-(1LL << 40)) != F_RAISED) return 2;
    for (char *letter = context.message; *letter; letter++) output(letter, 1);
    return 0;
}
"""
X = np.float32([1.75, 0.1, -2.5, 0.5, 1e-40, 3.25, -0.3, 7, 0.9])


def mixed(x, gain, scale, pick):
    limit = x[pick]
    single = np.maximum(np.tanh(x * gain), np.minimum(np.floor(3 * x), np.sqrt(np.abs(x))))
    wide = np.max(np.exp(x.astype(np.float64) * scale)) / 3
    whole = 1
    for value in x:
        whole = whole * 1000003 % (2**40 + 1) + int(value * 1e9)
    print(f"{wide:.6f}", x[3:5] * gain)
    return single[x != limit], wide, whole


@pytest.mark.slow
@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_a_program_on_each_machine(machine, tmp_path, capsys):
    lowered = malt.compile(mixed).lower("f32[n]", "f32", "f64", "i64")
    built = lowered.build(tmp_path / "libf.a", "static", machine.target, machine.cpu)
    numbers = ", ".join(float(each).hex() for each in X)
    (tmp_path / "run.c").write_text(CALLER.replace("NUMBERS", numbers))
    printed, _, rest = machine.run(tmp_path, "run.c", "libf.a").partition(b"\n")

    single, wide, whole = mixed(X, np.float32(0.375), 0.7, 1)
    assert f"{printed.decode()}\n" == capsys.readouterr().out
    [found] = np.frombuffer(rest, f"f8, i8, i8, ({len(single)},)f4", 1)
    np.testing.assert_array_max_ulp(found[0], wide, 4)
    assert found[1] == whole
    np.testing.assert_array_max_ulp(found[3], single, 4)
    message = f"IndexError: index {-(2**40)} is out of bounds for axis 0 with size {len(X)}"
    assert rest[found.nbytes :].decode().startswith(message)
    if "linux" not in machine.target:
        # The caller and the hook add a little, and the deepest chain of calls may not be taken.
        assert built.stack - 256 < found[2] < built.stack + 64


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("riscv32imc-none-elf", "riscv32-none-elf riscv32-unknown-elf riscv32-freestanding"),
        ("riscv32imac-none-elf", "riscv32imac-unknown-none-elf"),
        ("riscv32imafdc-none-elf", "riscv32gc-unknown-none-elf"),
        ("arm-linux-musleabihf", "armv7-linux-musleabihf armv7-unknown-linux-musleabihf"),
        ("wasm32-freestanding", "wasm32-unknown-unknown"),
        ("thumbv8m.main-none-eabi", "thumbv8m.main-unknown-none-eabi"),
    ],
)
def test_other_spellings(name, others):
    assert {platform_of(other, None) for other in others.split()} == {platform_of(name, None)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "cpu", "cause"),
    [
        ("thumbv7em-none-eabihf", "cortex-m3", "is Armv7-M, not Armv7E-M\nhint: it fits thumbv7m-"),
        ("thumbv6m-none-eabi", "cortex-m7", "is Armv7E-M, not Armv6-M"),
        ("thumbv7m-none-eabi", "cortex-a7", "is Armv7-A, not Armv7-M"),
        ("arm-linux-musleabihf", "cortex-r5", "is Armv7-R, not Armv7-A"),
        ("thumbv7em-none-eabihf", "generic", "has no FPU"),
        ("riscv32imafc-none-elf", "sifive-e31", "has no FPU"),
        ("riscv32imac-none-elf", "sifive-e20", "lacks the extension A"),
        ("riscv32imc-none-elf", "sifive-u74", "no CPU `sifive-u74`"),
        ("wasm32-freestanding", "cortex-m4", "no CPU `cortex-m4`"),
    ],
)
def test_a_cpu_that_does_not_fit(target, cpu, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        malt.compile(lambda x: x).lower("f32").build(tmp_path / "f.o", "object", target, cpu)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "cpu", "in_software"),
    [
        ("thumbv7em-none-eabi", None, {"__aeabi_fmul", "__aeabi_dmul"}),
        ("thumbv8m.main-none-eabi", None, {"__aeabi_fmul", "__aeabi_dmul"}),
        ("thumbv8m.main-none-eabihf", None, {"__aeabi_dmul"}),
        ("thumbv7em-none-eabihf", "cortex-m7", set()),
        ("riscv32imac-none-elf", "sifive-e34", {"__mulsf3", "__muldf3"}),
        ("riscv32imafc-none-elf", None, {"__muldf3"}),
        ("riscv32imafdc-none-elf", None, set()),
    ],
)
def test_which_floats_are_done_in_software(target, cpu, in_software, tmp_path):
    lowered = malt.compile(lambda x, y: (x * x, y * y)).lower("f32", "f64")
    calls = lowered.build(tmp_path / "f.o", "object", target, cpu).calls
    assert {name for name in calls if "mul" in name and "lmul" not in name} == in_software
    assert platform_of(target, cpu).target.float_bits == 64 - 32 * len(in_software)
