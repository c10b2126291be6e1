"""A function that hardly uses a large container stops copying it."""

import pytest
from oracle import assert_same

import malt
from malt.driver import copying


@pytest.fixture(autouse=True)
def every_copy_is_wasted(monkeypatch):
    for name in "_LONG_COPY", "_MOST_WASTED", "_SLOWDOWN":
        monkeypatch.setattr(copying, name, 0)


def count(table, key):
    table[key] += 1
    return table[key] * 2


def test_the_interpreter_takes_the_container_over():
    compiled, mine, theirs = malt.compile(count), *(dict.fromkeys(range(99), 0) for _ in "ab")
    for key in 5, 6, 5, 7, 5, 5:
        assert_same(compiled(mine, key), count(theirs, key))
    assert mine == theirs and compiled.stats.python_calls
    assert "copying containers" in compiled.stats.reasons[-1]
    with pytest.raises(KeyError):
        compiled(mine, -1)


@pytest.mark.slow
def test_nopython_goes_on_copying():
    compiled, table = malt.compile(count, nopython=True), dict.fromkeys(range(99), 0)
    assert [compiled(table, 5) for _ in range(6)] == [2, 4, 6, 8, 10, 12]
    assert not compiled.stats.python_calls


def test_a_gradient_goes_on_copying():
    slope, weights = malt.grad(lambda x, w, i: x * x * w[i]), [1.0 * n for n in range(99)]
    assert [slope(3.0, weights, i) for i in range(6)] == [0, 6, 12, 18, 24, 30]
