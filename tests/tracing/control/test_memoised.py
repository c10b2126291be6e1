"""A helper under `functools.cache` uses its cache wherever that could show."""

import functools
import random

import numpy as np
import pytest
from oracle import check

import malt


def test_an_effect_happens_once():
    made = []

    @functools.cache
    def table(n):
        made.append(n)
        return np.arange(n) * 2.0

    compiled = malt.compile(lambda n: table(n).sum() + table(3)[1])
    assert [compiled(4), compiled(4), compiled(3)] == [14.0, 14.0, 8.0]
    assert made == [4, 3] and table.cache_info().hits == 4


def test_a_result_is_shared():
    @functools.cache
    def counts(name):
        return np.zeros(2)

    def count():
        counts("a")[0] += 1

    compiled = malt.compile(count)
    compiled(), compiled()
    assert counts("a")[0] == 2


def test_an_old_result_outlives_what_it_was_made_of():
    factor = 2

    @functools.lru_cache
    def scaled(n):
        return factor * n

    compiled = malt.compile(lambda n: scaled(n))
    assert compiled(5) == 10
    factor = 3
    assert (compiled(5), compiled(6)) == (10, 18)


def test_a_function_of_numbers_alone_is_compiled():
    @functools.cache
    def square(n):
        return n * n

    assert not check(lambda n: square(n), (3,)).stats.python_calls


@functools.cache
def noise(i):
    return random.random()


class Settings:
    scale = 1


@functools.cache
def by_a_class(n):
    return sum(Settings.scale for _ in range(n))


def test_draws_and_classes_count_as_outside_state(monkeypatch):
    compiled = malt.compile(lambda n: (noise(n) == noise(n), by_a_class(n)))
    assert compiled(3) == (True, 3)
    monkeypatch.setattr(Settings, "scale", 2)
    assert compiled(3) == (True, 3)


@pytest.mark.slow
def test_a_local_function_has_a_table():
    def f(n):
        calls, factor = 0, 1

        @functools.cache
        def scaled(i):
            nonlocal calls
            calls += 1
            return factor * i

        total = sum(scaled(i % 3) for i in range(n))
        factor = 5
        old = scaled(2)
        scaled.cache_clear()
        return total, old, scaled(2), calls

    check(f, (10,), nopython=True)


def test_a_result_from_the_cache_keeps_its_type():
    table = {"a": 2.0}

    @functools.cache
    def parts(name, n):
        return table[name] * n, n + 1

    def f(n):
        x, count = parts("a", n)
        return x * 2, count * 2

    assert sum(check(f, (3,)).stats.python_calls.values()) == 1
