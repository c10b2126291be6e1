"""Code that was written for Numba, and still uses some of it."""

import numpy as np
import pytest
from oracle import check, refusal, sample

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def numba():
    return pytest.importorskip("numba")


def test_prange_and_scalar_types_need_no_interpreter(numba):
    def f(x):
        total = numba.float32(0)
        for i in numba.prange(1, len(x)):
            total += numba.float32(x[i])
        return total, numba.int32(x[0] * 9)

    check(f, (sample(7),), nopython=True)


def test_typed_lists_ufuncs_and_objmode(numba):
    @numba.vectorize
    def clipped(v):
        return max(v, 0.0)

    def f(x):
        places = numba.typed.List()
        for i in range(len(x)):
            if x[i] > 0:
                places.append(i)
        with numba.objmode(y="float64[:]"):
            y = clipped(x)
        return list(places), y

    check(f, (sample(9),))


def test_a_narrow_integer_that_is_only_stored_needs_no_interpreter(numba):
    @numba.njit
    def put(slots, value):
        slots[0] = value

    @numba.njit
    def put_double(slots, value):
        slots[0] = value + value

    args = np.zeros(1, int), np.uint8(200)
    check(lambda slots, value: put(slots, value), args, nopython=True)
    assert "under Numba" in refusal(lambda slots, value: put_double(slots, value), *args).cause


def test_a_jitted_helper_gives_numbas_answer(numba):
    @numba.njit
    def total(values):
        result = 0
        for value in values:
            result += value
        return result

    @numba.njit("uint32(uint32)")
    def scrambled(state):
        return state * 1664525 + 1013904223

    pixels = np.full(4, 200, np.uint8)
    check(lambda x: total(x), (sample(5),), (sample(0),), nopython=True)
    check(lambda x: (total(x), scrambled(len(x) * 9999)), (pixels,))
    assert "under Numba" in refusal(lambda x: total(x), pixels).cause
