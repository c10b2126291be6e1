"""A number has the type that the path taken gave it."""

import itertools
import math
import operator

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import ROUNDING, assert_raises_like, assert_same, check, check_both, outcome, sample

import malt

VALUES = (True, 3, 0, -2.5, np.False_, np.uint8(200), np.int64(-7), np.float32(0.1), np.float64(2))


@pytest.mark.parametrize("name", "add mul truediv floordiv mod lt eq and_ lshift".split())
def test_operators_on_every_pair_of_types(name):
    def program(values, i, j):
        return operation(values[i], values[j])

    operation, compiled = getattr(operator, name), malt.compile(program)
    for pair in itertools.product(range(len(VALUES)), repeat=2):
        error, want = outcome(program, VALUES, *pair)
        if error is None:
            assert_same(compiled(VALUES, *pair), want, str(pair))
        else:
            assert_raises_like(error, compiled, VALUES, *pair)


def total_of(x, start):
    for v in x:
        start += v
    return start


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint8, np.complex128])
def test_a_sum_of_nothing_keeps_its_type(dtype):
    calls = [(sample(n, dtype), start) for start in (0, 0.0) for n in (0, 5)]
    check(total_of, *calls, dynamic=True)


def test_the_usual_sum_tests_no_tag():
    for start in 0, 0.0:
        jaxpr = malt.compile(total_of).lower("f64[n]", start).passes
        jaxpr = jaxpr[jaxpr.rindex("{ lambda ;") :]
        loop = jaxpr[jaxpr.index("for[") : jaxpr.index("in (")]
        assert "add" in loop and "if" not in loop and "select" not in loop


def uses(x, k):
    s = 1
    for v in x[:k]:
        s = s * v
    small = np.ones(2, np.float32)
    small[0] = s
    return (
        small * s,
        np.where(small > 0, small, s),
        np.full(2, s),
        np.array([s, 2]),
        np.array([(s, k), (1, 2)]),
        np.mean([s, s]),
        np.hstack((x, s)),
        (abs(s), -s, s**2, round(s), int(s), bool(s), max(s, 0.5), math.floor(s), divmod(s, 2)),
        (type(s), isinstance(s, int), f"{s!r}", s in (1, 2)),
    )


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_uses(dtype):
    x = np.array([3, 5], dtype)
    check(uses, (x, 0), (x, 2), rtol=ROUNDING)


def listed(x, k):
    items = [0]
    for v in x[:k]:
        items.append(v)
    counts = {}
    for v in items:
        counts[v] = counts.get(v, 0) + v
    return items, np.array(items), np.sum(items), sorted(items), counts, min(items)


@pytest.mark.slow
def test_items_keep_their_types():
    check(listed, (np.array([1.5, 0.0, -2.0]), 0), (np.array([1.5, 0.0, -2.0]), 3))


def followed(links, steps):
    node = 0
    for _ in range(steps):
        node = links[node]
    return links[node:], np.zeros(node), [10, 20, 30][node], list(range(node)), node + (2**63 - 1)


def test_an_index():
    check_both(followed, *((np.array([2, 0, 1]), steps) for steps in range(3)))


def stored(x, k):
    value = 300 if k else x[0]
    out = np.zeros(1, np.uint8)
    out[0] = value
    return out


def test_only_a_python_integer_is_checked():
    check(stored, (np.array([300]), 1), (np.array([3]), 0), raises=OverflowError)


def with_jax(x, k):
    scale = total_of(x[:k], 0.5)
    return jnp.ones(2, jnp.float32) * scale, jnp.where(x > 0, scale, 0.0)


def test_jax_operands():
    for k, dtype in (0, np.float32), (2, np.float64):
        assert malt.compile(with_jax)(np.ones(2), k)[0].dtype == dtype


def test_gradient():
    slope = malt.compile(malt.grad(lambda x, k: total_of(x[:k] ** 2, 0) * total_of(x[:k], 1.0)))
    assert [slope(np.ones(2), k).tolist() for k in (0, 2)] == [[0, 0], [8, 8]]


def ten_sums(x):
    a = b = c = d = e = f = g = h = i = j = 0
    for v in x:
        a += v
        b += a * v
        c = max(c, v) + b
        d = d * 0.5 + c
        if v > 0:
            e += d / (1 + a * a)
            f = e - f
        g, h = h + f, g - e
        i += g * h
        j = j + i if v > 1 else j
    return a, b, c, d, e, f, g, h, i, j


def test_many_such_variables_do_not_multiply():
    check(ten_sums, (sample(9),), (sample(0),), (-np.ones(2),), dynamic=True, max_work=2)


@pytest.mark.slow
def test_the_array_of_an_empty_list_of_mixed_numbers():
    def rows(x):
        return np.array([[i, x[i]] for i in range(len(x)) if x[i] > 0])

    def integers(x):
        return np.array([np.int8(1) if v > 1 else 2 for v in x if v > 0])

    for function in rows, integers:
        check(function, (np.zeros(2),), (np.ones(2),), (np.full(2, 2.0),), dynamic=True)
