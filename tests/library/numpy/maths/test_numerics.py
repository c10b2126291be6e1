"""Rounding, sampled functions, polynomials and signals."""

import math

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, sample
from tiers import sweep

EDGES = np.array(
    [0.0, -0.0, 0.5, 1.5, -2.5, 1.0, -1.0, 2.0, 2.675, 1e-9, 125.0, np.inf, -np.inf, np.nan]
)


@sweep("dtype", ["i2", "f4", "c8"], quick=["f4"])
def test_rounding_and_closeness(dtype):
    def run(x):
        return (
            (np.round(x), x.round(2), np.around(x, -1), np.round(x[3], 1)),
            (
                np.isclose(x, x[::-1], 0.5, equal_nan=True),
                np.isclose(x, 1),
                np.allclose(x, x),
                np.isclose(1.0, x[5]),
            ),
            (
                np.nan_to_num(x),
                np.nan_to_num(x.copy(), False, 3, neginf=-7),
                np.isreal(x),
                np.iscomplex(x),
            ),
            (np.fix(x.real), np.isposinf(x.real), np.isneginf(x.real)),
        )

    with np.errstate(invalid="ignore"):
        check(run, (EDGES.astype(dtype),), dynamic=True)


def test_rounding_python_numbers():
    check(
        lambda x, n: (np.round(x, 1), np.round(n, -1), np.isclose(x, n), np.angle(x), np.sinc(n)),
        (2.25, 15),
        rtol=ROUNDING,
    )


@pytest.mark.slow
def test_gradient():
    def run(f, x):
        return np.gradient(f), np.gradient(f, 0.5, x, edge_order=2), np.gradient(f, x, axis=1)

    uneven = np.array([0, 1, 3, 4, 8])
    calls = [
        (sample((3, 5), "u1"), uneven),
        (sample((4, 5), "u1"), np.arange(5)),
        (sample((2, 5), "u1"), uneven),
        (sample((3, 4), "u1"), uneven),
    ]
    check(run, *calls, dynamic=True, raises=ValueError)


@pytest.mark.slow
def test_sums_and_differences():
    def run(y, x):
        return (
            (np.trapezoid(y, x), np.trapezoid(y, dx=0.5, axis=0), np.trapezoid(x)),
            (np.cumulative_sum(y, axis=1, include_initial=True), np.cumulative_prod(x)),
            (
                np.unwrap(y * 3),
                np.unwrap(y * 3, axis=0, period=4),
                np.angle(y * 1j + 1, deg=True),
                np.sinc(y),
            ),
        )

    calls = [(sample((2, n), "i4"), sample(n, "i4")) for n in (6, 1, 0)]
    check(run, *calls, dynamic=True, rtol=ROUNDING)


@pytest.mark.slow
def test_interp():
    def run(x, xp, fp):
        return (
            np.interp(x, xp, fp),
            np.interp(x, xp, fp * 2 + 1j, -5, 5),
            np.interp(0.7, xp, fp, period=2.1),
        )

    x = np.concatenate([EDGES, np.linspace(-2, 3, 41)])
    tables = [([-1, 0, 0.5, 2], [3, 1, 4, 1]), ([1], [2]), ([], []), ([0, 1], [1])]
    calls = [(x, np.array(xp, float), np.array(fp, int)) for xp, fp in tables]
    check(run, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)
    check(
        lambda x, fp: np.interp(x, [0, 1, 1, 2, 3], fp),
        (x, np.array([np.inf, np.inf, 1, 2, -np.inf])),
    )


def test_polynomials():
    def run(p, x):
        return np.polyval(p, x), np.polyval(p, 2), np.polyder(p), np.polyder(p, 3)

    check_both(run, (sample(5), sample((2, 3), "f4")), (sample(2, "i4"), sample(0, "i8")))


@pytest.mark.slow
def test_arithmetic_of_polynomials():
    def run(p, q):
        rising = np.polynomial.polynomial.polyval
        values = rising(q, p), rising(0.5, p), rising(2, [1, 2, q[0]])
        return np.polyadd(p, q), np.polysub(p, q), np.polymul(p, q), np.polyint(p, 2), values

    pairs = [([0.0, 2, 1], [3.0, 4]), ([0.0], [1.0, 0, 2]), ([], [1.0])]
    calls = [tuple(map(np.array, pair)) for pair in pairs]
    check(run, *calls, dynamic=True, raises=IndexError, rtol=ROUNDING)
    check(
        run, (sample(4, "f4"), sample(2, "i1")), (sample(2, "i4"), sample(3, "c8")), rtol=ROUNDING
    )


@pytest.mark.slow
def test_roots():
    polynomials = [1.0, -3, 2], [1.0, 0, 1], [0.0, 2, 1, 0, 0], [0.0, 0], [3.0, 0], [], [1, np.nan]
    calls = [(np.array(p, float),) for p in polynomials]
    check(lambda p: np.roots(p), *calls, dynamic=True, raises=np.linalg.LinAlgError, rtol=ROUNDING)
    check(
        lambda p: np.roots(p), (sample(4, "f4"),), (sample(4, "c16"),), ([1, -3, 2],), rtol=ROUNDING
    )


@pytest.mark.slow
def test_convolution():
    def run(a, v):
        modes = ("full", "same", "valid")
        return [(np.convolve(a, v, mode), np.correlate(a, v, mode)) for mode in modes]

    sizes = [(1100, 5), (7, 4), (4, 7), (3, 8), (1, 1), (90, 60), (50, 71), (0, 2)]
    calls = [(sample(n, "f8"), sample(m, "f8", 1)) for n, m in sizes]
    check(run, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)
    check(lambda a, v: np.correlate(a, v), (sample(6, "i2"), sample(3, "c8")), rtol=ROUNDING)


def test_windows():
    check(
        lambda n: (np.hanning(n), np.hamming(n), np.blackman(n), np.bartlett(n)),
        *[(n,) for n in (-1, 0, 1, 2, 9)],
        rtol=ROUNDING,
    )


def test_fsum():
    cases = [
        [1e100, 1.0, -1e100, 1e-100],
        [0.1] * 10,
        [],
        [1e16, 1.0, 1e-16],
        [np.inf, 1],
        [np.inf, -np.inf],
        [1e308, 1e308],
        [np.nan, 1],
    ]
    wide = sample(500) * 10.0 ** (30 * sample(500, int))
    calls = [(wide,), *[(np.array(each),) for each in cases]]
    check(lambda x: math.fsum(x), *calls, dynamic=True, raises=(OverflowError, ValueError))
    check(
        lambda a, n: (math.fsum([a, 1, -a]), math.fsum(a / k for k in range(1, n))),
        (1e20, 50),
    )
