"""Many rules at once, at zeros, ties and extreme scales, to second order.

Each test compiles one program for a whole table.
"""

import math

import numpy as np
import pytest
from numpy.linalg import norm
from scipy import special, stats

import malt

DIRECTION = np.array([1.0, -2.0])
SIGNS = np.array([1.0, -1.0])
IDENTITY = np.eye(2)


def check_table(table, point, twice_only=False):
    """Each entry is a function, its gradient and its Hessian."""

    def derivatives(function):
        slope = malt.grad(function)
        return lambda x: (*malt.jvp(slope, (x,), (DIRECTION,)), *([] if twice_only else [slope(x)]))

    def all_of(first, *rest):  # a loop over many functions would be rolled into one gradient
        own, others = derivatives(first), all_of(*rest) if rest else lambda x: ()
        return lambda x: (own(x), *others(x))

    found = malt.compile(all_of(*(entry[0] for entry in table.values())))(np.array(point, float))
    for (name, (_, gradient, hessian)), (inner, product, *alone) in zip(table.items(), found):
        for each in (inner, *alone) if gradient is not None else ():
            np.testing.assert_allclose(each, gradient, rtol=1e-9, err_msg=name)
        np.testing.assert_allclose(product, hessian @ DIRECTION, rtol=1e-9, err_msg=name)


def tail(z):
    return np.log1p(np.exp(-np.abs(z)))


def sigmoid(z):
    small = np.exp(-abs(z))
    return np.where(z >= 0, 1, small) / (1 + small)


def softplus(function):
    return function, [0.5, 0.5], IDENTITY / 4


def test_kinks_follow_a_condition():
    check_table({"where": softplus(lambda z: np.sum(np.where(z > 0, z, 0) + tail(z)))}, [0, 0])


@pytest.mark.slow
def test_kinks_take_one_side_together():
    apart = np.array([[1, -1], [-1, 1]])
    table = {
        "integer": softplus(lambda z: sum(max(0, x) + math.log1p(math.exp(-abs(x))) for x in z)),
        "mask": softplus(lambda z: np.sum(z - z * (-z >= 0) + tail(2 * z / 2))),
        "sigmoid": (lambda z: np.sum(sigmoid(z) ** 2), [0.25, 0.25], IDENTITY / 8),
        "labels": (lambda z: np.sum(np.maximum(SIGNS * z, 0) + tail(z)), SIGNS / 2, IDENTITY / 4),
        "pair": (lambda z: np.max(z) + tail(z[1] - z[0]), [0.5, 0.5], apart / 4),
        "range": (lambda z: np.ptp(z) ** 2, [0, 0], 2 * apart),
        "ranks": (lambda z: np.quantile(z, 0) * np.quantile(z, 1), [0, 0], 1 - IDENTITY),
    }
    check_table(table, [0, 0])


def test_a_check_gives_a_kink_no_side():
    def guarded(x):
        return abs(x) + 0 * math.sqrt(x)

    assert malt.grad(guarded)(0.0) == 0


@pytest.mark.slow
def test_even_functions_of_roots():
    widths = np.array([1.0, 2.0])
    curvatures = {
        "scaled": (lambda x: np.exp(-((norm(x) / widths[1]) ** 2)), -0.5),
        "rows": (lambda x: np.sum(norm(np.outer(widths, x), axis=1) ** 2), 10),
        "rotation": (lambda x: np.cos(norm(x) / 2) + np.sinc(norm(x) / np.pi), -1 / 4 - 1 / 3),
        "powers": (lambda x: math.pow((x @ x) ** 0.5, 2), 2),
        "nested": (lambda x: (math.hypot(x[0], x[1], 0 * x[0]) / 2) ** 2, 0.5),
        "complex": (lambda x: (3 * abs(x[0] + 1j * x[1])) ** 2, 18),
    }
    table = {name: (f, [0, 0], each * IDENTITY) for name, (f, each) in curvatures.items()}
    check_table(table, [0, 0], twice_only=True)


@pytest.mark.slow
def test_code_with_a_special_case_at_zero():
    def knots(x):
        return np.interp(x + np.array([0, 1]), [-1.0, 0.0, 1.0], [-2.0, 0.0, 2.0]).sum()

    table = {
        "interp": (knots, [2, 2], 0 * IDENTITY),
        "fsum": (lambda x: math.fsum(x + x * x), [1, 1], 2 * IDENTITY),
        "poisson": (lambda x: stats.poisson.pmf([1, 2], x).sum(), [1, 0], np.diag([-2, 1])),
        "gammainc": (lambda x: special.gammainc(2.0, x).sum(), [0, 0], IDENTITY),
        "power": (
            lambda x: ((x[0] + 1j * x[1]) ** np.arange(3)).sum().real,
            [1, 0],
            np.diag([2, -2]),
        ),
    }
    check_table(table, [0, 0], twice_only=True)


@pytest.mark.slow
def test_slopes_far_out():
    apart, far = np.array([[1, -1], [-1, 1]]), 1e9
    root_pi = math.sqrt(math.pi)

    def each(function, slope, curvature):
        return lambda x: function(x + far).sum(), [slope] * 2, curvature * IDENTITY

    def at_scale(scale):
        """The scale cancels, and the sides are 3 and 4."""
        sides = np.array([3.0, 4.0])
        hessian = np.array([[16, -12], [-12, 9]]) / 125
        return lambda x: np.hypot(*((x + sides) * scale)) / scale, sides / 5, hessian

    table = {
        "logaddexp": (lambda x: np.logaddexp(*(x + 1e17)), [0.5, 0.5], apart / 4),
        "log_ndtr": each(lambda x: special.log_ndtr(-x), -far, -1),
        "erfcx": each(special.erfcx, -1 / far**2 / root_pi, 2 / far**3 / root_pi),
        "dawsn": each(special.dawsn, -0.5 / far**2, 1 / far**3),
        "small hypot": at_scale(1e-160),
        "large hypot": at_scale(1e300),
    }
    check_table(table, [0, 0], twice_only=True)


@pytest.mark.slow
def test_a_repeated_spectrum_has_no_curvature():
    undefined = np.full((2, 2), np.nan)

    def matrix(x):
        return x[0] * np.diag(SIGNS) + x[1] * (1 - IDENTITY)

    table = {
        "eigvalsh": (lambda x: np.sum(np.linalg.eigvalsh(matrix(x)) ** 2), [0, 0], undefined),
        "svdvals": (lambda x: np.sum(np.linalg.svdvals(matrix(x)) ** 2), [0, 0], undefined),
    }
    check_table(table, [0, 0], twice_only=True)


@pytest.mark.slow
def test_singular_vectors_at_any_scale_and_rank():
    def squares(a):
        u, _, vh = np.linalg.svd(a, full_matrices=False)
        return u[0, -1] ** 2, vh[-1, 0] ** 2

    a, da = np.array([[1.0, 2], [3, 5], [-1, 4]]), np.arange(6.0).reshape(3, 2)
    changes = malt.compile(lambda a, da: malt.jvp(squares, (a,), (da,))[1])

    def by_differences(a):
        return np.subtract(squares(a + 1e-6 * da), squares(a - 1e-6 * da)) / 2e-6

    for scale in (1e-200, 1, 1e200):
        np.testing.assert_allclose(changes(a * scale, da * scale), by_differences(a), rtol=1e-6)
    flat = np.outer([1.0, 2, 4], [1.0, 2])
    left, right = changes(flat, da)
    assert np.isnan(left)
    np.testing.assert_allclose(right, by_differences(flat)[1], rtol=1e-6)


@pytest.mark.slow
def test_determinants_at_the_edge():
    slope, a = malt.grad(np.linalg.det), np.array([[1.0, 2], [3, 5]])
    for scale in (1e-160, 1e160):
        np.testing.assert_allclose(slope(a * scale) / scale, [[5, -3], [-2, 1]])
    with pytest.raises(malt.CompileError, match="singular matrix"):
        malt.jvp(slope, (np.array([[1, 2], [3, 6 + 1e-15]]),), (a,))
