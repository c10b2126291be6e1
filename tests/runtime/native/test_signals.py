"""Ctrl-C, and every other signal that Python handles, reaches a compiled loop."""

import contextlib
import os
import signal
import threading
import time

import numpy as np
import pytest
from oracle import check_both
from tiers import sweep

import malt


@contextlib.contextmanager
def interrupted():
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        yield
    signal.signal(signal.SIGINT, previous)


def empty(x, n):
    while n:
        pass


def counted(x, n):
    total = 0.0
    for i in range(n):
        total = total * 0.5 + i
    return total


def leaving_early(x, n):
    for i in range(n):
        x[i % 7] += 1
        if x[0] < 0:
            break


def array_operations(x, n):
    for _ in range(n):
        x = np.sin(x) + x[::-1]
    return x


def products(x, n):
    a = np.outer(x[:200], x[:200])
    for _ in range(n):
        a = a @ a
    return a


def on_a_worker(x, n):
    for i in range(len(x)):
        value = 0.0
        while i == len(x) - 1 and value < n:
            value = (value + 1) * 0.5
        x[i] = value


def on_workers_that_allocate(x, n):
    out = np.empty(len(x))
    for i in range(len(x)):
        row = np.ones(i % 5 + 1)
        while row.sum() < n * (i > 10):
            row = row * 0.5
        out[i] = row[0]
    return out


ENDLESS = [
    empty,
    counted,
    leaving_early,
    array_operations,
    products,
    on_a_worker,
    on_workers_that_allocate,
]


@sweep("function", ENDLESS, quick=ENDLESS[::3])
def test_ctrl_c_stops_an_endless_loop(function):
    compiled = malt.compile(function)
    compiled(np.zeros(20_000), 0)
    with interrupted():
        compiled(np.zeros(20_000), 2**62)
    np.testing.assert_array_equal(compiled(np.zeros(20_000), 0), function(np.zeros(20_000), 0))


@pytest.mark.slow
def test_a_handler_that_returns_lets_the_call_go_on():
    @malt.compile
    def until_told(n):
        trips = 0
        while True:
            trips += 1
            if trips % n == 0 and malt.pure_callback(lambda: told.is_set(), bool):
                return trips % n

    told = threading.Event()
    previous = signal.signal(signal.SIGUSR1, lambda *_: told.set())
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    assert until_told(10**8) == 0
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.slow
def test_only_the_main_thread_is_stopped():
    compiled, results = malt.compile(counted), []
    compiled(None, 1)
    other = threading.Thread(target=lambda: results.append(compiled(None, 2 * 10**8)))
    other.start()
    with interrupted():
        compiled(None, 2**62)
    other.join()
    assert results == [4e8 - 4]


def test_loops_in_stretches_keep_their_meaning():
    def swapping(n, stop):
        a, b, total = np.zeros(2), np.ones(2), 0
        for i in range(n):
            a, b, total = b, a, total + i
            if i == stop:
                break
        return a, total

    sizes = [-(2**63), -1, 0, 1, 2**14 - 1, 2**14, 2**14 + 1, 40_001]
    check_both(swapping, *((n, stop) for n in sizes for stop in (-1, 2**14 - 1, 2**14, 20_000)))


def test_a_poll_leaves_values_in_vector_registers_whole():
    def mirror(m, n):
        doubled = m * 2
        for _ in range(n):
            m[...] = m[:, ::-1]
        return doubled

    compiled, m = malt.compile(mirror), np.arange(16.0).reshape(4, 4)
    for _ in range(3):
        time.sleep(0.15)  # so that a poll is due
        want = m[:, ::-1].copy()
        compiled(m, 3)
        np.testing.assert_array_equal(m, want)
