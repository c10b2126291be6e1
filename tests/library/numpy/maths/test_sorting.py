"""Sorting, searching and sets."""

import numpy as np
import pytest
from oracle import EITHER_ZERO, check, check_both, sample
from tiers import sweep

import malt


def awkward(count, dtype):
    """Repeats, both zeros, extremes, and NaNs of both signs."""
    values = sample(count, dtype)
    if values.dtype.kind in "fc":
        special = [np.nan, -0.0, np.inf, 0.0, -np.nan, -np.inf, 1.0, -0.0, 1.0]
        values[::3] = np.resize(special, len(values[::3]))
        if values.dtype.kind == "c":
            values.imag[::2] = np.resize(special[:4], len(values[::2]))
    elif values.dtype.kind in "iu":
        values[::7], values[3::11] = np.iinfo(dtype).max, np.iinfo(dtype).min
    return values


@sweep("dtype", ["?", "i1", "u8", "f2", "f8", "c8"], quick=["f8"])
def test_sort_and_search(dtype):
    def run(x):
        ordered = np.sort(x)
        return (
            ordered,
            x.argsort(kind="stable"),
            x[::-1].argsort(),
            np.searchsorted(ordered, x),
            ordered.searchsorted(x, "right"),
        )

    calls = [(awkward(n, dtype),) for n in (0, 1, 2, 24, 25, 3000)]
    check(run, *calls, dynamic=True, rtol=EITHER_ZERO)


def test_sort_copes_with_every_spread_of_keys():
    rng = np.random.default_rng(0)
    nested = 2 ** rng.integers(0, 62, 50_000) + rng.integers(0, 3, 50_000)
    ramps = [np.arange(50_000), np.arange(50_000)[::-1].copy(), np.zeros(50_000, int)]
    wide = rng.integers(-(2**63), 2**63 - 1, 50_000)
    calls = [(x,) for x in (nested, wide, *ramps)]
    check(lambda x: (np.sort(x), np.argsort(x, stable=True)), *calls, dynamic=True)


@pytest.mark.slow
def test_ties_are_in_numpys_order():
    def run(x):
        ranks = [np.argsort(-row)[:3] for row in x]
        return np.argsort(x), np.argsort(x, 0), np.sort(x, 0), np.array(ranks)

    check_both(run, (sample((700, 300), int),), (np.round(sample((5, 9), "f4")),), rtol=EITHER_ZERO)
    x = np.round(sample(99))
    got = malt.grad(lambda x: x[np.argsort(x * x)] @ np.arange(99.0))(x)
    assert np.array_equal(got, np.argsort(np.argsort(x * x)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", "f8", "c16"])
def test_positions_of_extremes(dtype):
    def run(x):
        flat = x.argmax(), x.argmin(), np.fmax.reduce(x, None), np.minimum.accumulate(x, 1)
        return flat, x.argmax(0), x.argmin(1, keepdims=True), np.fmin.reduce(x)

    def tame(shape, last):
        values = np.zeros(shape, dtype)
        values[::2] = -0.0
        values[-1, -1] = last
        return values

    arrays = [awkward(3300, dtype).reshape(3, 1100), sample((40, 17), dtype), sample((0, 2), dtype)]
    arrays += [sample((3, 1100), dtype), tame((6, 513), 1), tame((6, 5), 0)]
    arrays += [np.full((6, 600), awkward(9, dtype)[n]) for n in (0, 3, 6)]
    check(run, *[(each,) for each in arrays], dynamic=True, raises=ValueError, rtol=EITHER_ZERO)
    check(run, (arrays[0].T,), rtol=EITHER_ZERO)


@pytest.mark.slow
def test_sort_along_axes():
    def run(x):
        x[::2].sort(axis=0, stable=True)
        return (
            np.sort(x, None),
            np.argsort(x, axis=1, stable=True),
            np.signbit(np.sort(x, kind="stable")),
        )

    check_both(run, (np.round(sample((30, 4))),), (sample((0, 3)),), rtol=EITHER_ZERO)
    check(lambda x: np.sort(x, 2), (sample((2, 2)),), raises=np.exceptions.AxisError)
    check(lambda x: np.sort(x, kind="bogus"), (sample(2),), raises=ValueError)


def test_partition():
    @malt.compile(dynamic=True)
    def run(x, k):
        return np.partition(x, k), x[np.argpartition(x, [k])]

    x = sample(5000)
    for k in (0, 17, 2500, -1):
        for result in run(x, k):
            assert result[:k].max(initial=-9) <= result[k] == np.sort(x)[k] == result[k:].min()
            assert np.array_equal(np.sort(result), np.sort(x))
    with pytest.raises(ValueError):
        run(x, 5000)


def test_lexsort():
    def run(a, b, table):
        return np.lexsort((a, b)), np.lexsort(table)

    calls = [
        (awkward(n, "f4"), sample(m, "u1"), sample((3, n), int) // 4)
        for n, m in [(90, 90), (0, 0), (3, 4)]
    ]
    check(run, *calls, dynamic=True, raises=ValueError)


@pytest.mark.slow
def test_searches():
    def run(x, bins):
        order = np.argsort(bins)
        return (
            np.digitize(x, bins),
            np.digitize(x, bins, right=True),
            np.digitize(0.5, bins),
            np.searchsorted(bins, 1, sorter=order),
        )

    tables = ([-1, 0, 1], [1, 0, -1], [0, 2, 1], [])
    calls = [(awkward(12, "f4").reshape(3, 4), np.array(t, int)) for t in tables]
    check(run, *calls, dynamic=True, raises=ValueError)


@pytest.mark.slow
def test_unique():
    def run(x):
        named = np.unique_all(x), np.unique_counts(x).counts, np.unique_inverse(x > 0)
        return np.unique(x, equal_nan=False), np.unique(x, True, True, True), named

    calls = [(awkward(3 * n, "f8").reshape(n, 3),) for n in (0, 1, 40)]
    check(run, *calls, dynamic=True, rtol=EITHER_ZERO)


@pytest.mark.slow
def test_unique_rows():
    def run(x):
        return np.unique(x, True, True, True, axis=1)

    check(run, (sample((2, 40), int) // 5,), (sample((2, 0), int),), dynamic=True)


@pytest.mark.slow
def test_sets():
    def run(a, b):
        return (
            np.isin(a, b),
            np.union1d(a, b),
            np.intersect1d(a, b),
            np.setdiff1d(a, b, True),
            np.setxor1d(a, b, True),
        )

    pool = np.random.default_rng(0).permutation(60)
    calls = [(pool[:n], pool[20 : 20 + m] / 2) for n, m in [(30, 40), (30, 3), (0, 3), (3, 0)]]
    check(run, *calls, dynamic=True)
    check(
        lambda a, b: (np.intersect1d(a, b, return_indices=True), np.isin(3, a, invert=True)),
        (sample(9, int), sample((2, 4), int, 1)),
    )


@pytest.mark.slow
def test_stable_sorts_of_runs():
    def run(x):
        return np.sort(x, stable=True), np.argsort(x[::-1], stable=True)

    x = awkward(3000, "f8")
    runs = [np.concatenate([np.sort(p) for p in np.array_split(x, n)]) for n in (1, 2, 5, 33, 90)]
    ramp = np.arange(3000.0)
    strays = ramp.copy()
    strays[[5, 700, 2999]] = 2000, 3, 0
    lines = [x, x[:0], x[:1], ramp, strays, *runs]
    check(run, *[(each,) for line in lines for each in (line, line[::-1])], dynamic=True)


@pytest.mark.slow
def test_partition_copes_with_ties_and_order():
    run = malt.compile(lambda x, k: x[np.argpartition(x, k)], dynamic=True)
    ramp = np.arange(3000.0)
    for x in (awkward(3000, "f8"), ramp, ramp[::-1].copy(), ramp % 2, ramp * 0, abs(ramp - 999)):
        for k in ([0], [2999], [1500], [40, 45], [10, 2000]):
            got, want = run(x, np.array(k)), np.sort(x)
            for part, expected in zip(np.split(got, k), np.split(want, k)):
                np.testing.assert_array_equal(np.sort(part), expected)
            np.testing.assert_array_equal(got[k], want[k])


@sweep("dtypes", ["i8 i8", "u1 i1", "u8 u8"], quick=["i8 i8"])
def test_isin_by_a_table(dtypes):
    own, other = dtypes.split()
    values, limits = awkward(200, own), np.iinfo(other)
    steps = np.arange(0, 60, 3).astype(other)
    tests = [steps, limits.max - steps, limits.min + steps, awkward(40, other)]
    calls = [(values[::-1], each) for each in tests] + [(values[:0][::-1], steps)]
    check(lambda x, y: np.isin(x, y), *calls, dynamic=True)


def test_stable_order_of_narrow_dtypes():
    def run(*arrays):
        return [np.argsort(x, stable=True) for x in arrays]

    rows = awkward(600, "u1").reshape(2, 300)[:, ::-1]
    check(run, (rows, awkward(300, "?"), awkward(70_000, "i2"), awkward(70_000, "f2")))
