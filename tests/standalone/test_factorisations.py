"""QR, eigenvalues, singular values and least squares in builds, which have no LAPACK."""

import jax.numpy as jnp
import numpy as np
import pytest
from binaries import check_program, run, saved
from oracle import sample

import malt

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("c_compiler")]


def factors(a):
    count = min(a.shape)
    return *np.linalg.qr(a, "complete"), *np.linalg.eigh(a[:count, :count]), *np.linalg.svd(a)


def test_factors_have_lapacks_signs(tmp_path):
    shapes = [(1, 1), (2, 2), (7, 7), (6, 5), (9, 4), (4, 5), (3, 8), (0, 2), (3, 0)]
    calls = [(np.random.default_rng(1).normal(size=shape),) for shape in shapes]
    calls += [(np.eye(3),), (np.zeros((2, 3)),), (calls[2][0] * 1e300,), (calls[2][0] * 1e-300,)]
    calls += [(np.full((3, 3), np.nan),)]
    check_program(factors, *calls, folder=tmp_path, rtol=1e-9, raises=np.linalg.LinAlgError)


def fit(a, b):
    return *np.linalg.lstsq(a, b), *np.linalg.eigh(b[:2, :2], "U")


def test_complex_least_squares_of_any_rank(tmp_path):
    real, imag = np.random.default_rng(2).normal(size=(2, 7, 7))
    z = real + 1j * imag
    calls = [(z[:, :3], z[:, 3:5]), (z[:3, :4], z[:3, 4:]), (z[:4, :4], z[3:, :2])]
    calls += [(z[:5, :3] * [1, 0, 1], z[:5, 4:]), (z[:3] * np.nan, z[:3])]
    check_program(fit, *calls, folder=tmp_path, rtol=1e-9, raises=np.linalg.LinAlgError)


def test_jax_spellings_and_gradients(tmp_path):
    def function(a):
        slope = malt.grad(lambda a: np.linalg.eigvalsh(a @ a.T)[-1])(a)
        return jnp.linalg.qr(a)[1], jnp.linalg.norm(a, 2), slope

    malt.compile(function).lower("f64[3,4]").build(tmp_path / "program")
    a = sample((3, 4))
    assert not run(["./program"], tmp_path, *saved([a], tmp_path), "--out=out").returncode
    for number, want in enumerate(malt.compile(function)(a)):
        np.testing.assert_allclose(np.load(tmp_path / f"out/result{number}.npy"), want, 1e-9, 1e-12)
