"""The smallest programs that show faults which the compiler has had."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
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

    check(scatter, (sample(3), np.array([1, 2]), 5, 0), raises=ZeroDivisionError)


def test_argument_whose_elements_share_memory():
    def increment(a):
        a[:] = a + 1

    check_both(
        increment,
        lambda: (as_strided(np.zeros(1), (2, 5), (0, 0)),),
        lambda: (as_strided(np.arange(6.0), (3, 3), (8, 8)),),
        lambda: (as_strided(np.arange(6.0), (3, 3), (8, 8))[::-1],),
    )
    separate = check(increment, (sample((6, 8))[::-2, 1::3],), cache=False)
    assert separate.stats.compilations == 1


def test_memory_order_survives_where_paths_meet():
    def f(m, n):
        for _ in range(n):
            m = m.T
        r = (m.T if n > 2 else m) + 1
        r.ravel()[0] = 100
        return r

    check_both(f, *((np.arange(9.0).reshape(3, 3), n) for n in range(5)))


def test_a_store_checks_its_index_before_its_value():
    def store(u, i, value):
        u[i] = value

    calls = [(np.zeros(2, np.uint8), i, value) for i in (1, 2) for value in (-1, 3)]
    check(store, *calls, raises=(IndexError, OverflowError))


def test_abs_of_none_raises_only_on_its_path():
    check(
        lambda x: abs(None if x[0] > 0 else x[0]), (np.ones(1),), (-np.ones(1),), raises=TypeError
    )
