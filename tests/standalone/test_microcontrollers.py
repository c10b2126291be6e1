"""The schedules and the planned memory of bare-metal builds, run on an emulated Cortex-M4."""

import jax
import numpy as np
import pytest
from binaries import on_the_board
from oracle import sample

import malt

CALLER = """
#include "board.h"
#include "f.h"

static struct { _Alignas(16) char room[F_WORKSPACE_BYTES]; int32_t guard; } memory = {.guard = 7};
static int32_t given[] = {%s}, result[%d];

int main(void) {
    if (f_call(0, memory.room + 4, (void *)given, (void *)result) != F_BAD_ARGUMENTS) return 1;
    if (f_call(0, memory.room, (void *)given, (void *)result) || memory.guard != 7) return 2;
    for (unsigned n = 0; n < sizeof result / 4; n++)
        board_print_number(result[n]), board_print(" ");
    return 0;
}
"""
KERNELS = [sample(shape, np.float32) for shape in ((3, 3, 2, 4), (3, 2, 2, 6))]
MATRIX = sample((9, 9), np.float32) / 3
BYTES = np.random.default_rng(0).integers(-128, 128, (23, 70), np.int8)


def built(function, given, folder, **options):
    lowered = malt.compile(function).lower(given)
    return lowered.build(folder / "f.o", "object", "thumbv7em-none-eabihf", **options)


def convolutions(x):
    for kernel, groups, gap in zip(KERNELS, (1, 2), (1, 2)):
        axes = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, (gap, 1), axes, groups)
        window = (1, 2, 2, 1)
        x = jax.lax.reduce_window(jax.nn.relu(x), -np.inf, jax.lax.max, window, window, "VALID")
    return x


def products_of_bytes(x):
    hidden = (x.astype(np.int32) @ BYTES.astype(np.int32) >> 7).astype(np.int8)
    return BYTES.astype(np.int32) @ hidden.astype(np.int32)


def lifetimes(x):
    kept, turned = x @ MATRIX, x.T.copy()
    for _ in range(3):
        turned[:] = turned @ MATRIX
        newer, x = x @ turned / 9, np.tanh(x + kept)
        x = x if x[0, 0] > 0 else newer
    return (x + turned).sum(0) @ kept


def gradient(plan):
    def cost(plan):
        x = before = MATRIX[0]
        total = np.float32(0)
        for push in plan:
            x, before = np.tanh(MATRIX @ x + push - before), x
            total += x @ before
        return total

    return malt.grad(cost)(plan)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "given", "room"),
    [
        (convolutions, sample((1, 12, 12, 2), np.float32), 6 * 6 * 4 * 4),
        (products_of_bytes, np.arange(23, dtype=np.uint8) * 11, 512),
        (lifetimes, sample((9, 9), np.float32), 3000),
        (gradient, sample((10, 9), np.float32), 3000),
    ],
)
def test_results_in_the_callers_workspace(function, given, room, tmp_path):
    report = built(function, given, tmp_path, workspace=True)
    assert report.workspace <= room and not report.uses_heap and not report.doubles
    want = np.asarray(function(given))
    words = np.frombuffer(given.tobytes() + bytes(-given.nbytes % 4), np.int32)
    (tmp_path / "main.c").write_text(CALLER % (str(words.tolist())[1:-1], want.size))
    printed, _ = on_the_board(tmp_path, "main.c", "f.o")
    got = np.array(printed.split(), np.int32).view(want.dtype)
    np.testing.assert_allclose(got, want.ravel(), rtol=1e-4 * (want.dtype.kind == "f"), atol=1e-5)


def test_the_report_names_lines_with_doubles(tmp_path):
    def function(x):
        y = x * 0.1
        return y * np.float64(0.3)

    report, line = built(function, "f32[4]", tmp_path), function.__code__.co_firstlineno + 2
    assert [each.line for each in report.doubles] == [line]
    assert f"test_microcontrollers.py:{line}" in str(report)


def test_a_tape_that_has_no_room_in_a_workspace_names_its_loop(tmp_path):
    def growth(x):
        while x < 9:
            x = x * x + 1
        return x

    with pytest.raises(malt.BuildError, match="needs fixed sizes.*\n +while x < 9:"):
        built(malt.grad(growth), "f32", tmp_path, workspace=True)


def test_a_workspace_needs_bare_metal_and_fixed_sizes(tmp_path):
    with pytest.raises(malt.BuildError, match="needs fixed sizes"):
        built(lambda x: x[x > 0], "f32[4]", tmp_path, workspace=True)
    with pytest.raises(ValueError, match="for bare metal"):
        malt.compile(lambda x: x).lower("f32").build(tmp_path / "f.o", "object", workspace=True)
