"""Large independent loops run on threads, and give just what they give on one."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import ROUNDING, assert_same, check, sample
from tiers import sweep

import malt

M = sample((301, 700))


def array_operations(m):
    m[1:] -= 0.5 * np.sin(m[1:, ::-1] * 3)
    return np.exp(m.T) + 1, (m * m).sum(axis=1), (m + 1).sum(), m > 0


def independent_rows(m):
    out = np.zeros(m.shape)
    for i in range(m.shape[0]):
        window = np.zeros(3)
        for j in range(1, m.shape[1]):
            window[j % 3] = m[i, j]
            out[i, j] = 0.5 * out[i, j - 1] + window.sum()
    return out


def dependent_rows(m):
    for i in range(1, m.shape[0]):
        for j in range(m.shape[1]):
            m[i, j] += 0.5 * m[i - 1, j]


def shared_cell(m):
    totals = np.zeros(m.shape[1])
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            totals[j] = 0.9 * totals[j] + m[i, j]
    return totals


def transposing(m):
    for i in range(300):
        for j in range(300):
            m[i, j] = 0.5 * m[j, i] + np.sqrt(abs(m[i, j]))


@sweep("dynamic", [False, True], quick=[False])
@pytest.mark.parametrize(
    ("function", "threaded"),
    [
        (array_operations, True),
        (independent_rows, True),
        (dependent_rows, False),
        (shared_cell, False),
        (transposing, False),
    ],
)
def test_same_bits_with_and_without_threads(function, threaded, dynamic):
    compiled, alone = (
        check(function, (M,), dynamic=dynamic, rtol=ROUNDING),
        malt.compile(function, parallel=False, dynamic=dynamic),
    )
    a, b = M.copy(), M.copy()
    assert_same((compiled(a), a), (alone(b), b))
    assert "@part" not in alone.lower(M).mlir
    if threaded or not dynamic:
        assert ("@part" in compiled.lower(M).mlir) == threaded


def test_overlapping_arguments_are_not_taken_to_be_independent():
    def f(source, target):
        for i in range(len(source)):
            target[i] = np.sqrt(abs(source[i]) + 1)

    def overlapping():
        memory = sample(100_001)
        return memory[:-1], memory[1:]

    check(f, overlapping)


def test_small_work_stays_serial():
    assert "@part" not in malt.compile(array_operations).lower(M[:5, :5].copy()).mlir


def test_many_threads_call_at_once():
    compiled, want = (
        malt.compile(independent_rows),
        malt.compile(independent_rows, parallel=False)(M),
    )
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(got, want) for got in pool.map(compiled, [M] * 40))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_too():
    compiled = malt.compile(independent_rows)
    want = compiled(M)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(not np.array_equal(compiled(M), want)))
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_thread_count_is_obeyed():
    program = (
        "import os, malt, numpy as np\n"
        "malt.compile(np.gcd)(4, 6)\n"  # its loop starts the clock for Ctrl-C
        "f = malt.compile(np.sin); f(np.ones(3)); before = len(os.listdir('/proc/self/task'))\n"
        "f(np.ones(10**6)); print(len(os.listdir('/proc/self/task')) - before)"
    )
    environment = {**os.environ, "MALT_NUM_THREADS": "5"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"4\n"
