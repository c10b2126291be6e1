"""Histograms, moments, quantiles, and the reductions that skip NaN."""

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal, sample
from tiers import sweep


def with_nans(shape, dtype="f8"):
    values = sample(shape, dtype)
    if values.dtype.kind in "fc":
        values.flat[::3] = np.nan
        values[:1] = np.nan
    return values


@sweep("dtype", ["i2", "f4"], quick=["f4"])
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
    check(run, *calls, (with_nans(9, dtype), 2), dynamic=True, raises=ValueError, rtol=ROUNDING)


@pytest.mark.slow
def test_long_inputs_are_counted_in_parts():
    def run(x, k):
        return np.histogram(x, 9), np.histogram(x, [-1, 0, 2], weights=k), np.bincount(k + 9)

    check_both(run, (sample(200_003), sample(200_003, int)), (sample(257), sample(257, int)))


@pytest.mark.slow
def test_histogram_of_nothing_and_of_nan():
    check_both(lambda x: np.histogram(x), (sample((0, 2)),), (sample((5, 2)),))
    calls = [(with_nans(20), top) for top in (1.0, 0.0, -1.0, np.inf)]
    check(lambda x, top: np.histogram(x, 4, (0.0, top)), *calls, raises=ValueError)
    assert "auto" in str(refusal(lambda x: np.histogram(x, "auto"), sample(3)))


def test_histogram2d():
    def run(x, y):
        return np.histogram2d(x, y, 4), np.histogram2d(
            x, y, ([-1, 0, 2], 3), [None, (0, 1)], True, x * x
        )

    calls = [(sample(200), sample(200, seed=1)), (sample(2), sample(3))]
    check(run, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)


@pytest.mark.slow
def test_bincount():
    def run(x, weights):
        return np.bincount(x), np.bincount(x, weights, minlength=12)

    calls = [(abs(sample(50, "i4")), sample(50, "f4")), (sample(9, "i4"), sample(9, "f4"))]
    check_both(run, *calls, (sample(9), sample(9)), raises=(TypeError, ValueError), rtol=ROUNDING)
    check(lambda x: np.bincount(x, minlength=2), (sample(0, int),), (sample(5, bool),))


@pytest.mark.slow
def test_covariance():
    def run(x):
        return (
            np.cov(x),
            np.cov(x, rowvar=False, bias=True),
            np.cov(x[0], x[-1], ddof=2),
            np.corrcoef(x),
            np.corrcoef(x[0]),
        )

    check(run, (sample((3, 9), "f4"),), (sample((1, 5), "f4"),), dynamic=True, rtol=ROUNDING)
    check(lambda z: np.corrcoef(z), (sample((2, 5), "c16"),), rtol=ROUNDING)


@pytest.mark.slow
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
    check(
        run,
        *[(sample((2, 5), "f4"), w) for w in weights],
        dynamic=True,
        rtol=1e-5,
        raises=(RuntimeError, ValueError, ZeroDivisionError),
    )


@sweep("dtype", ["i4", "f4"], quick=["f4"])
def test_quantiles(dtype):
    def run(x, q):
        return (
            np.median(x),
            np.nanmedian(x, 1, keepdims=True),
            np.percentile(x, q, axis=0),
            np.nanquantile(x, [0, 0.3, 1], axis=-1),
        )

    calls = [
        (sample((61, 30), dtype), 12.5),
        (with_nans((4, 7), dtype)[::-1].copy(), 100.0),
        (sample((1, 1), dtype), 0.0),
    ]
    check(
        run,
        *calls,
        (sample((2, 2), dtype), 101.0),
        (sample((0, 2), dtype), 1.0),
        dynamic=True,
        raises=(IndexError, ValueError),
    )


@pytest.mark.slow
def test_quantile_methods():
    def run(x):
        methods = ("lower", "higher", "nearest", "midpoint")
        return [
            np.quantile(x, [0.25, 0.5], (0, 2), method=each, keepdims=True) for each in methods
        ], np.quantile(x, 1)

    check(run, (sample((2, 3, 3), "i2"),))
    check(lambda x: np.median(x, 0), (sample((0, 2)),), (sample((4, 2), bool),))
    assert "hazen" in str(refusal(lambda x: np.quantile(x, 0.5, method="hazen"), sample(3)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_nan_reductions(dtype):
    def run(x):
        return (
            (np.nansum(x), np.nanprod(x, 0), np.nancumsum(x), np.nancumprod(x, 1)),
            (np.nanmean(x, 1), np.nanvar(x, 0, ddof=2), np.nanstd(x, keepdims=True)),
            (
                np.nanmax(x, 1),
                np.nanmin(x),
                np.nanargmax(x),
                np.nanargmin(x, 1 if x.dtype.kind == "i" else None),
            ),
        )

    calls = [(with_nans(shape, dtype),) for shape in [(4, 5), (1, 3), (0, 2)]]
    check(run, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)


@sweep("shape", [(140_001,), (3001, 5), (3, 50_000)], quick=[(140_001,)])
def test_any_and_all_find_one_element_anywhere(shape):
    def run(x):
        return x.any(), (x == 0).all(), (x[::-1] != 0).argmax(), np.any(x.T, where=x.T > 0)

    calls = [(np.zeros(shape),) for _ in range(6)]
    for (x,), place in zip(calls, (0, 2047, 2048, calls[0][0].size // 2, -1)):
        x.flat[place] = np.nan if place % 2 else 1
    check(run, *calls, dynamic=len(shape) == 1)


@sweep("dtype", ["f8", "f4"], quick=[])
def test_long_histograms_add_weights_in_numpys_order(dtype):
    def run(x, weights):
        places = (abs(x) * 9).astype(int)
        return np.histogram(x, 70, (-3.3, 3.7), weights=weights), np.bincount(places, weights)

    x = np.round(sample(200_000, dtype), 1)  # on the edges, or next to them
    weights = sample(200_000, seed=1)
    check(run, (x, weights), (x[:99], weights[:99]), dynamic=True)
