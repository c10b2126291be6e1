"""The oracles fail when they should."""

import numpy as np
import pytest
from jax_oracle import check_jax
from oracle import EITHER_ZERO, ROUNDING, assert_same, check, compare

X = np.array([1.0, 0.0, np.nan])


@pytest.mark.parametrize("oracle", [check, check_jax])
def test_a_misspelt_name_fails(oracle):
    with pytest.raises(AssertionError, match="does not declare AttributeError"):
        oracle(lambda x: np.sqaure(x), (X,))
    with pytest.raises(AssertionError, match="does not declare NameError"):
        oracle(lambda x: y, (X,), raises=IndexError)  # noqa: F821


def test_each_declared_exception_must_occur():
    def item(x, i):
        return x[i]

    check(item, (X, 0), (X, 3), raises=IndexError)
    with pytest.raises(AssertionError, match="no call raised IndexError"):
        check(item, (X, 0), raises=IndexError)
    with pytest.raises(AssertionError, match="no call raised ValueError"):
        check(item, (X, 3), raises=(IndexError, ValueError))


def test_a_subclass_is_another_exception():
    with pytest.raises(AssertionError, match="AxisError"):
        compare(lambda: int("a"), lambda: X.sum(1), (), raises=ValueError)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_one_ulp_fails_unless_rounding_is_allowed(dtype):
    def nudged(x):
        return np.nextafter(x, 2 * x)

    with pytest.raises(AssertionError, match="result"):
        compare(np.copy, nudged, (X.astype(dtype),))
    compare(np.copy, nudged, (X.astype(dtype),), rtol=ROUNDING)


def test_zeros_have_signs_and_nans_do_not():
    assert_same(-np.nan, np.nan)
    assert_same(-0.0, 0.0, rtol=EITHER_ZERO)
    for got, want in (-0.0, 0.0), (complex(1, -0.0), 1 + 0j), (0.0, np.nan):
        with pytest.raises(AssertionError):
            assert_same(got, want)
    with pytest.raises(AssertionError):
        assert_same(5e-324, 0.0, rtol=EITHER_ZERO)


def test_arguments_are_compared_even_if_they_can_be_called():
    class Counter:
        def __init__(self):
            self.count = 0

        def __call__(self):
            self.count += 1

    with pytest.raises(AssertionError, match="count"):
        compare(lambda counter: counter(), lambda counter: None, (Counter(),))
    with pytest.raises(AssertionError):
        assert_same(KeyError, IndexError)
