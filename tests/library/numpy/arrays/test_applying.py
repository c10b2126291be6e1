"""The NumPy functions that call the user's own, against NumPy."""

import numpy as np
import pytest
from oracle import assert_same, check, check_both, refusal, sample, summable

CALLS = [(summable((3, 4)), 2), (summable((0, 2)), 1), (summable((2, 1)), 0)]


def test_fromfunction():
    check_both(lambda a, k: np.fromfunction(lambda i, j: i * k + j, a.shape, dtype=int), *CALLS)


def test_fromiter():
    def consume(a, count):
        return np.fromiter((2 * x for x in a if x > 0), float), np.fromiter(a, np.int8, count)

    calls = [*[(sample(4), n) for n in (-1, 0, 2, 5)], (sample(0), -1)]
    check(consume, *calls, dynamic=True, raises=ValueError)


def test_apply_along_axis():
    def apply(a, k):
        return (
            np.apply_along_axis(np.sum, 0, a),
            np.apply_along_axis(lambda row, scale: np.outer(row, row) * scale, 1, a, k),
        )

    check_both(apply, *CALLS, raises=ValueError)


@pytest.mark.slow
def test_piecewise():
    check_both(lambda a, k: np.piecewise(a, [a < 0, a > 1], [lambda x: -x, k, np.sqrt]), *CALLS)


def test_vectorize_inside():
    def apply(a, k):
        inverse = np.vectorize(lambda x, p: (x > 0, x / p[0]), otypes="?f", excluded=["p"])
        return inverse(a, p=(k, 0)), np.vectorize(abs)(k), np.vectorize(max)(a, 0.5)

    check_both(apply, *CALLS, raises=(ValueError, ZeroDivisionError))


def test_vectorize_keeps_the_effects_of_each_call():
    def count_calls(a):
        calls = 0

        @np.vectorize
        def shifted(x):
            nonlocal calls
            calls += 1
            return x + calls

        return shifted(a), calls

    check(count_calls, (sample((2, 3)),), (sample((3, 2)).T,))


def test_vectorize_from_outside_does_not_go_stale():
    scale = 2
    scaled = np.vectorize(lambda x: x * scale)

    def apply(a):
        return scaled(a)

    compiled = check(apply, (sample(3),), (sample(3),))
    scaled.otypes = "f"
    assert_same(compiled(sample(3)), apply(sample(3)))
    scale = 3
    assert_same(compiled(sample(3)), apply(sample(3)))


def test_vectorize_with_a_signature_is_refused():
    total = np.vectorize(np.sum, signature="(n)->()")
    assert "signature" in str(refusal(lambda a: total(a), sample((2, 2))))
