"""Threads may share a random generator, as they may in NumPy and in Python."""

import contextlib
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import malt

COUNT, CALLS = 20_000, 40


def from_global_state(_):
    out = np.empty(COUNT)
    for i in range(COUNT):
        out[i] = np.random.rand()
    return out


def from_generator(generator):
    return generator.random(COUNT)


def from_python(_):
    return np.array([random.random() for _ in range(COUNT)])


def seeded():
    np.random.seed(5), random.seed(5)
    return np.random.default_rng(5)


@pytest.mark.parametrize("function", [from_global_state, from_generator, from_python])
def test_no_draw_is_lost_or_repeated(function):
    compiled = malt.compile(function)
    compiled(seeded())
    generator = seeded()
    want = np.concatenate([function(generator) for _ in range(CALLS)])
    generator = seeded()
    versions = [function if n % 8 == 0 else compiled for n in range(CALLS)]
    with ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(lambda version: version(generator), versions)))
    np.testing.assert_array_equal(np.sort(got), np.sort(want))


def is_free(generator):
    """As another thread finds it, since the lock may be a reentrant one."""

    def attempt():
        lock = generator.bit_generator.lock
        return lock.acquire(blocking=False) and lock.release() is None

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).result()


def test_the_lock_is_free_in_a_callback_and_after_an_error():
    generator, found = np.random.default_rng(0), []

    def look(fails):
        found.append(is_free(generator))
        if fails:
            raise KeyError

    @malt.compile
    def f(rng, x, i, fails):
        value = rng.random()
        malt.debug.callback(look, fails)
        return value + rng.random() + x[i]

    f(generator, np.ones(2), 0, False)
    with pytest.raises(IndexError):
        f(generator, np.ones(2), 2, False)
    with pytest.raises(KeyError):
        f(generator, np.ones(2), 0, True)
    assert found == [True] * 3 and is_free(generator)


def test_the_lock_is_free_in_a_signal_handler():
    generator, found = np.random.default_rng(0), []

    @malt.compile
    def spin(rng, limit):
        while rng.random() < limit:
            pass

    def handler(*_):
        found.append(is_free(generator))
        raise TimeoutError

    spin(generator, 0.5)
    before = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            spin(generator, 2.0)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert found == [True] and is_free(generator)


def test_a_call_waits_for_the_lock_and_takes_a_shared_one_once():
    bits, order = np.random.PCG64(0), []
    sources = np.random.Generator(bits), np.random.RandomState(bits)
    compiled = malt.compile(lambda a, b: a.random() + b.rand())
    compiled(*sources)
    caller = threading.Thread(target=lambda: order.append(compiled(*sources)))
    with bits.lock:
        caller.start()
        time.sleep(0.1)
        order.append("released")
    caller.join()
    assert order[0] == "released" and len(order) == 2


@contextlib.contextmanager
def busy_on_a_worker(function, *args):
    """Runs `function(*args, n)` for about a second, and gives a test of whether it still does."""
    compiled = malt.compile(function)
    compiled(*args, 1)
    start = time.perf_counter()
    compiled(*args, 10**6)
    count = int(10**6 / (time.perf_counter() - start))
    worker = threading.Thread(target=compiled, args=(*args, count))
    worker.start()
    time.sleep(0.05)
    try:
        yield worker.is_alive
    finally:
        worker.join()


def drawing(source, n):
    total = 0.0
    for _ in range(n):
        total += source.random()
    return total


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("source", [np.random, np.random.default_rng(0)], ids=["global", "own"])
def test_a_child_that_is_forked_during_a_call_can_draw(source):
    with busy_on_a_worker(drawing, source):
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(3)
            source.random()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "source", [np.random, np.random.default_rng(0), random], ids=["global", "own", "python"]
)
def test_a_long_call_on_a_worker_lets_others_draw(source):
    with busy_on_a_worker(drawing, source) as is_running:
        for _ in range(2):
            source.random()
            time.sleep(0.01)
        assert is_running()


def test_a_generator_that_is_not_used_is_not_locked():
    used, unused = np.random.default_rng(0), np.random.default_rng(1)
    compiled = malt.compile(lambda a, b: b.random())
    compiled(unused, used)
    with ThreadPoolExecutor(1) as pool, unused.bit_generator.lock:
        pool.submit(compiled, unused, used).result(timeout=5)


@pytest.mark.parametrize("draw", [random.random, np.random.randn], ids=["python", "legacy"])
def test_draws_during_a_poll_are_not_repeated(draw):
    @malt.compile
    def skip(n):
        total = 0.0
        while n:
            total, n = total + draw(), n - 1
        return total

    skip(1), seeded()
    count = 30_000_000
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(skip, count)
        while not call.done():
            draw()
            count += 1
            time.sleep(0.001)
    got = draw()
    seeded(), skip(count)
    # A poll inside the polar method's loop can drop the other thread's spare normal.
    assert got in [draw() for _ in range(1 if draw is random.random else 50)]
