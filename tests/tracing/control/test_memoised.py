"""A helper under `functools.cache` uses its cache wherever that could show."""

import functools

import numpy as np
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
