"""Derivatives of smooth functions at zeros, ties and extreme scales, where optimisers start."""

import math

import numpy as np
import pytest
from derivative_oracle import check_derivatives
from oracle import sample
from scipy import special
from tiers import sweep

import malt


def tail(z):
    return np.log1p(np.exp(-np.abs(z)))


def in_python(z):
    return sum(max(x, 0) + math.log1p(math.exp(-abs(x))) for x in z)


SOFTPLUS = {
    "maximum": lambda z: np.sum(np.maximum(z, 0) + tail(z)),
    "turned": lambda z: np.sum(np.maximum(0, -z) + z + tail(z)),
    "minimum": lambda z: np.sum(z - np.minimum(z, 0) + tail(-2 * z / 2)),
    "clip": lambda z: np.sum(np.clip(z, 0, None) + tail(z)),
    "builtin": in_python,
    "logaddexp": lambda z: np.sum(np.logaddexp(z, 0)),
}


@sweep("name", SOFTPLUS, quick=["turned"])
def test_kinks_that_cancel(name):
    slope, zeros = malt.grad(SOFTPLUS[name]), np.zeros(2)
    np.testing.assert_allclose(slope(zeros), [0.5, 0.5])
    first, second = malt.jvp(slope, (zeros,), (np.ones(2),))
    np.testing.assert_allclose([first, second], [[0.5, 0.5], [0.25, 0.25]])


def test_a_true_kink_has_the_mean_of_its_slopes():
    assert malt.grad(lambda x: abs(x) + 3 * max(x, 0.0))(0.0) == 1.5


def powers(x):
    total = 0.0
    for k in range(len(x) + 3):
        total += x[0] ** k
    return total


CURVATURES = {
    "powers": (powers, 2),
    "abs": (lambda x: np.sum(np.abs(x) ** 2), 2),
    "norm": (lambda x: np.linalg.norm(x) ** 2, 2),
    "hypot": (lambda x: math.hypot(x[0], 2 * x[0]) ** 2, 10),
    "spectrum": (lambda x: np.sum(np.abs(np.fft.fft(x)) ** 2), 2),
    "sinc": (lambda x: np.sinc(x).sum(), -(np.pi**2) / 3),
    "near sinc": (lambda x: np.sinc(x + 1e-9).sum(), -(np.pi**2) / 3),
}


@sweep("name", CURVATURES, quick=["norm"])
def test_second_derivatives_at_zero(name):
    function, want = CURVATURES[name]
    found = malt.compile(malt.jacobian(malt.grad(function)), dynamic=True)(np.zeros(1))
    np.testing.assert_allclose(found, [[want]])


def test_the_distance_of_a_point_to_itself():
    def kernel(points):
        return np.exp(-np.sqrt(((points[:, None] - points) ** 2).sum(axis=-1))).sum()

    check_derivatives(kernel, (sample((3, 2)),))


def test_a_weight_of_zero():
    logs = np.array([-1.0, -0.5, np.inf])
    slope = malt.grad(lambda weights: special.logsumexp(logs, b=weights))(np.array([0.5, 0, 0]))
    np.testing.assert_allclose(slope, [2, 2 * np.exp(0.5), np.inf])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales(scale):
    slope = malt.grad(lambda x: np.arctan2(x[0] * scale, x[1] * scale))(np.array([1.0, 2.0]))
    np.testing.assert_allclose(slope, [0.4, -0.2])
    np.testing.assert_allclose(malt.grad(np.arcsinh)(scale), 1 / np.hypot(scale, 1))


@pytest.mark.slow
def test_null_vectors():
    def normals(a):
        by_qr = np.linalg.qr(a.T, mode="complete")[0][:, -1]
        return np.linalg.svd(a)[2][-1] ** 2, np.linalg.svd(a.T)[0][:, -1] ** 2, by_qr**2

    check_derivatives(normals, (sample((2, 3)),))
    assert np.isnan(malt.grad(lambda a: normals(a)[0][0])(sample((2, 4)))).all()


@pytest.mark.slow
def test_repeated_eigenvalues():
    def vector(a, column):
        return np.linalg.eigh(a)[1][:, column].sum() ** 2

    a = np.diag([1.0, 1.0, 3.0])
    assert np.isnan(malt.grad(vector)(a, 0)).any()
    np.testing.assert_allclose(malt.grad(vector)(a, 2), [[0, 0, 0], [0, 0, 0], [1, 1, 0]])


@pytest.mark.slow
def test_the_pseudo_inverse_with_repeated_singular_values():
    check_derivatives(np.linalg.pinv, (np.eye(3, 2),), (np.eye(2, 3) * (1 + 1j),))
