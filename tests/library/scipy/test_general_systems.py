"""LU, solutions and exponentials of `scipy.linalg` run without the interpreter."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from oracle import ROUNDING, assert_same, check, check_both, sample

import malt

A, SINGULAR = sample((4, 4)), np.ones((4, 4))


def test_solve():
    def f(a, b):
        return scipy.linalg.solve(a, b), scipy.linalg.solve(a, b[:, 0])

    calls = [(a, sample((4, 2))) for a in (A, SINGULAR, A * np.nan)]
    check(f, *calls, raises=(LinAlgError, ValueError), rtol=ROUNDING, nopython=True)


@pytest.mark.slow
def test_inverse_and_determinant():
    def f(a):
        return scipy.linalg.det(a), scipy.linalg.inv(a)

    calls = (A,), (SINGULAR,), (sample((3, 3), int),), (np.ones((1, 1)),)
    check_both(f, *calls, raises=LinAlgError, rtol=ROUNDING, nopython=True)


@pytest.mark.slow
def test_warnings():
    with pytest.warns(scipy.linalg.LinAlgWarning, match="ill-conditioned"):
        malt.compile(lambda a: scipy.linalg.solve(a, a[0]))(scipy.linalg.hilbert(14))
    with pytest.warns(scipy.linalg.LinAlgWarning, match="exactly zero"):
        malt.compile(lambda a: scipy.linalg.lu_factor(a))(SINGULAR)


@pytest.mark.slow
def test_lu():
    def f(a, b):
        factors = scipy.linalg.lu_factor(a)
        return factors, scipy.linalg.lu_solve(factors, b), scipy.linalg.lu_solve(factors, b, 1)

    check_both(f, (A, sample(4)), (A, sample((4, 3))), rtol=ROUNDING, nopython=True)


@pytest.mark.slow
def test_exponential():
    calls = [(A * scale,) for scale in (0, 1e-3, 1, 20)]
    calls += [(A * 1j,), (sample((3, 3), int),), (np.ones((1, 1)),)]
    calls += [(np.diag([-1e20, 1]),), (np.array([[1, 1e12], [0, -1]]),)]
    check(lambda a: scipy.linalg.expm(a), *calls, rtol=ROUNDING, nopython=True)


@pytest.mark.slow
def test_gradients():
    def f(t):
        return np.sum(scipy.linalg.solve(scipy.linalg.expm(t * A) + 9 * np.eye(4), A[0]))

    assert_same(malt.grad(f)(2.0), (f(2 + 1e-6) - f(2 - 1e-6)) / 2e-6, rtol=1e-6)
