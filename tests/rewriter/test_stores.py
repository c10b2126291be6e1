"""Every form of assignment, in Python's order of evaluation."""

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, sample

X = np.array([3.0, -1.0, 4.0, -1.5, 5.0])


@pytest.mark.slow
def test_every_augmented_operator():
    def f(a, m, n):
        a[0] += n
        a[1] -= n
        a[2] *= n
        a[3] //= n
        a[4] %= n
        a[5] **= n
        a[6] <<= n
        a[7] >>= n
        a[8] &= n
        a[9] |= n
        a[-1:] ^= n
        m[0, 1:] /= n
        m[:, :] @= m
        n **= 2
        return n

    check_both(f, (np.arange(20, 31), np.arange(4.0).reshape(2, 2), 3), rtol=ROUNDING)


def test_chained_and_nested_targets():
    def f(a, i):
        a[i] = a[i + 1] = b = a[0] + 1
        i, a[i] = 0, 7.0
        (p, a[1]), [q, *rest] = (a[2], a[3]), a[:3]
        return b, p, q, rest

    check(f, (X, 2), (X, 4), raises=IndexError)


def test_order_of_evaluation_in_stores():
    def f(a, log):
        def note(v):
            log[1] = log[1] * 10 + v
            a[0] += 1
            return v

        a[note(1)] = note(2)
        a[note(0)] += note(3)
        a[int(a[0]) % 3] = note(4)

    check(f, (np.zeros(3), np.zeros(2)))


def test_store_whose_value_rebinds_the_array():
    def regrown(a):
        def grow():
            nonlocal a
            a = np.zeros(9)
            return 5.0

        a[0] = grow()
        second = a
        a[1] += grow()
        return second, a

    check(regrown, (sample(3),))


def test_stored_value_raises_before_its_index():
    def scatter(a, places, i, divisor):
        a[places[i]] = 1 // divisor

    check(scatter, (sample(3), np.array([1, 2]), 5, 0), raises=ZeroDivisionError)
