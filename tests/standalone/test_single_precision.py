"""Float32 on a Cortex-M4, whose doubles are software."""

import jax
import numpy as np
import pytest
from binaries import on_the_board

import malt

pytestmark = pytest.mark.slow

CALLER = r"""
#include "board.h"
#include "f.h"

static const float a[] = {%s};
static union { float value; int32_t bits; } results[%d];

int main(void) {
    if (f_call(0, a, &results[0].value)) return 1;
    for (size_t n = 0; n < sizeof results / 4; n++)
        board_print_number(results[n].bits), board_print(" ");
    return 0;
}
"""


def build(function, folder, *signatures, **options):
    lowered = malt.compile(function, **options).lower(*signatures)
    built = lowered.build(folder / "f.o", "object", "thumbv7em-none-eabihf")
    assert not [name for name in built.calls if name.startswith("__aeabi_d") or name.endswith("2d")]
    assert not built.uses_heap


def algebra(a):
    square, (u, values, vh) = a[:4, :4], np.linalg.svd(a[:3, :4], full_matrices=False)
    return (
        np.linalg.solve(square, a[:4, 3:]),
        np.linalg.inv(a),
        np.linalg.det(a * np.float32([1e25, 1e25, 1e-25, 1e-25, 1])),
        np.linalg.cholesky(square @ square.T),
        np.linalg.qr(square)[1],
        np.linalg.eigvalsh(a),
        (u * values**2) @ vh,
    )


def signals(a):
    spectrum, chirped = np.fft.rfft(a.ravel(), 24), np.fft.fft(a.ravel(), 47)
    many = np.broadcast_to(a[0] + np.float32(0.1), (100_000, 5))
    noise = np.random.default_rng(5).random(3, np.float32)
    return spectrum.real, spectrum.imag, chirped.imag, many.mean(), noise


@pytest.mark.parametrize("function", [algebra, signals])
def test_on_the_board_without_doubles(function, tmp_path):
    def flattened(a):
        return np.concatenate([np.ravel(each) for each in function(a)])

    a = np.random.default_rng(3).normal(size=(5, 5)).astype(np.float32)
    build(flattened, tmp_path, "f32[5,5]")
    want = flattened(a.astype(float))
    (tmp_path / "main.c").write_text(CALLER % (", ".join(map(str, a.ravel())), len(want)))
    printed, _ = on_the_board(tmp_path, "main.c", "f.o")
    got = np.array(printed.split(), np.int32).view(np.float32)
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=1e-5)


def test_jax_random_needs_no_doubles(tmp_path):
    def function(key, x):
        return jax.random.truncated_normal(key, x, x + 1), jax.random.poisson(key, x)

    build(function, tmp_path, "u32[2]", "f32", x64=False)
