"""Histograms, moments, quantiles, and the reductions that skip NaN."""

import numpy as np
import pytest
from oracle import check, check_both, refusal, sample


def with_nans(shape, dtype="f8"):
    values = sample(shape, dtype)
    if values.dtype.kind in "fc":
        values.flat[::3] = np.nan
        values[:1] = np.nan
    return values


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_histogram(dtype):
    def run(x, count):
        return (
            np.histogram(x, count),
            np.histogram(x, 7, (-1, 2), weights=x),
            np.histogram(x, [-2, 0, 0.1, 3], density=True),
        )

    on_edges = np.linspace(-1, 2, 71).astype(dtype)
    calls = [
        (on_edges, 10),
        (on_edges, 70),
        (sample(500, dtype), 33),
        (on_edges[:1], 3),
        (on_edges, 0),
    ]
    check(run, *calls, (with_nans(9, dtype), 2), dynamic=True)


def test_histogram_of_nothing_and_of_nan():
    check_both(lambda x: np.histogram(x), (sample((0, 2)),), (sample((5, 2)),))
    check(
        lambda x, top: np.histogram(x, 4, (0.0, top)),
        *[(with_nans(20), top) for top in (1.0, 0.0, -1.0, np.inf)],
    )
    assert "auto" in str(refusal(lambda x: np.histogram(x, "auto"), sample(3)))


def test_histogram2d():
    def run(x, y):
        return np.histogram2d(x, y, 4), np.histogram2d(
            x, y, ([-1, 0, 2], 3), [None, (0, 1)], True, x * x
        )

    check(run, (sample(200), sample(200, seed=1)), (sample(2), sample(3)), dynamic=True)


def test_bincount():
    def run(x, weights):
        return np.bincount(x), np.bincount(x, weights, minlength=12)

    calls = [(abs(sample(50, "i4")), sample(50, "f4")), (sample(9, "i4"), sample(9, "f4"))]
    check_both(run, *calls, (sample(9), sample(9)))
    check(lambda x: np.bincount(x, minlength=2), (sample(0, int),), (sample(5, bool),))


@pytest.mark.parametrize("dtype", ["i4", "f4", "c16"])
def test_covariance(dtype):
    def run(x):
        return (
            np.cov(x),
            np.cov(x, rowvar=False, bias=True),
            np.cov(x[0], x[-1], ddof=2),
            np.corrcoef(x),
            np.corrcoef(x[0]),
        )

    check(run, (sample((3, 9), dtype),), (sample((1, 5), dtype),), dynamic=True)


def test_weighted_moments():
    def run(x, w):
        return (
            np.cov(x, fweights=w, aweights=w / 3),
            np.average(x, 1, w, returned=True),
            np.average(x, weights=x * x),
            np.average(x, 0, returned=True, keepdims=True),
            np.ptp(x, 0),
        )

    weights = [np.arange(5), np.zeros(5, int), np.arange(4), -np.arange(5)]
    check(run, *[(sample((2, 5), "f4"), w) for w in weights], dynamic=True, rtol=1e-5)
