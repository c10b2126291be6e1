"""A process that lives long: nothing leaks, results outlive their functions, threads share it."""

import contextlib
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from leaks import in_use
from oracle import assert_same

import malt


def busy(x, n):
    rows = [x + i for i in range(n % 3 + 1)]
    kept = rows[-1][x > 0]
    if n == 1:
        raise ValueError(f"{kept} is too long")
    return kept[n], x[1:], {"rows": rows}


def plain(x, n):
    return (x[x > 0] * 2)[n:], x[1:], n + 1, x[n]


def fails(_):
    raise KeyError


def calling_back(x, n):
    y = x[x > 0]
    return y + malt.pure_callback(fails if n else np.sin, y, y)


@pytest.mark.parametrize(
    ("function", "n", "calls", "raises"),
    [
        pytest.param(plain, 0, 1_000_000, None, marks=pytest.mark.slow),
        (plain, 9, 10_000, IndexError),
        pytest.param(busy, 2, 20_000, None, marks=pytest.mark.slow),
        (busy, 1, 5000, ValueError),
        pytest.param(calling_back, 0, 10_000, None, marks=pytest.mark.slow),
        (calling_back, 1, 10_000, KeyError),
    ],
)
def test_calls_leak_nothing(function, n, calls, raises):
    compiled, x = malt.compile(function), np.arange(5.0)

    def run(count):
        for _ in range(count):
            with pytest.raises(raises) if raises else contextlib.nullcontext():
                compiled(x, n)
        return in_use(), [sys.getrefcount(each) for each in (x, x.dtype)]

    (before, references), (after, later) = run(500), run(calls)
    assert (after - before < [50_000, 500]).all() and references == later


@pytest.mark.slow
def test_large_arrays_are_kept_for_the_next_call_within_bounds():
    scaled, x = malt.compile(lambda x, k: x * k, dynamic=True), np.ones(2**20)
    address = scaled(x, 1.0).ctypes.data
    before = in_use()[0]
    results = [scaled(x, float(k)) for k in range(9)]
    assert results[0].ctypes.data == address
    assert [(each.min(), each.max()) for each in results] == [(k, k) for k in range(9)]
    del results
    assert in_use()[0] - before < 4 * x.nbytes
    scaled(x[: 2**19], 1.0)
    assert in_use()[0] < before


@pytest.mark.slow
def test_dropped_functions_are_freed():
    def run(count):
        for n in range(count):
            compiled = malt.compile(lambda x: x + n % 5)
            assert compiled(1) == 1 + n % 5
        return in_use(), weakref.ref(compiled)

    uses, references = zip(run(50), run(500), run(500))
    gc.collect()
    # A table of the process may double in one batch. A leak shows in both.
    assert (np.diff(uses, axis=0).min(axis=0) < [500 * 1000, 500]).all()
    assert references[-1]() is None


def test_results_outlive_their_function():
    def results(x):
        return x * 2, (x + 1)[::-1], np.array([1.0, 2.0]), [x[:i] + 1 for i in range(3)], x[1:]

    compiled = malt.compile(results, cache=False)
    got, gone = compiled(np.arange(99.0)), weakref.ref(compiled)
    del compiled
    gc.collect()
    malt.compile(results, cache=False)(np.zeros(99))
    assert gone() is None
    assert_same(got, results(np.arange(99.0)))


@pytest.mark.slow
def test_many_threads_compile_and_call_at_once():
    def work(x, k):
        total = x[0]
        while total < k:
            total += np.sort(x * 2)[-1]
        return total

    def task(n):
        x = np.arange(1, 3 + n % 2, dtype=["f4", "f8", "i4"][n % 3])
        own = malt.compile(lambda x: work(x, n) + n, cache=False)
        slope = malt.grad(lambda v: v * v * n)(1.0)
        assert_same((shared(x, n), own(x)), (work(x, n), work(x, n) + n))
        return slope

    shared, interval, limit = malt.compile(work), sys.getswitchinterval(), sys.getrecursionlimit()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(task, range(24))) == list(range(0, 48, 2))
    finally:
        sys.setswitchinterval(interval)
    assert sys.getrecursionlimit() == limit
