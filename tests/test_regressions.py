"""The smallest programs that show faults which the compiler has had."""

import numpy as np
from oracle import check, check_both, sample


def test_unused_array_whose_elements_take_a_loop():
    def powers(a):
        np.gcd(a, a + 2)
        return (2 ** a[a > 0]).sum()

    check_both(powers, (np.array([4, 0, -2, 3]),))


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

    check(scatter, (sample(3), np.array([1, 2]), 5, 0))
