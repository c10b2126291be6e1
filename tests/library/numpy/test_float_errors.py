"""`np.errstate(...="raise")`, inside compiled code and around its call."""

import math

import numpy as np
import pytest
from oracle import ROUNDING, check

FORMULAS = {
    "divide": lambda x: 1 / x,
    "scalar": lambda x: x[0] / x[1],
    "log": lambda x: np.log(x),
    "sqrt": lambda x: np.sqrt(x - 2),
    "overflow": lambda x: np.exp(x * 1000),
    "underflow": lambda x: x * 1e-300 * 1e-300,
    "sum": lambda x: np.sum(x * 1e308),
    "integers": lambda x: 7 // x.astype(int),
    "wrapping": lambda x: np.int8(x[0] * 100) + np.int8(100),
    "store": lambda x: np.zeros(2, np.float32).__setitem__(..., x * 1e300),
    "cast": lambda x: np.asarray(x * 1e300, np.float32),
    "after a NaN": lambda x: np.cumsum(np.append(x * 1e308, np.nan)),
    "math": lambda x: math.exp(-1000 * x[0]),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_each_flag_is_raised_just_when_numpy_raises_it(name):
    def flags(formula, x):
        found = []
        for flag in "divide", "over", "under", "invalid":
            try:
                with np.errstate(all="ignore"), np.errstate(**{flag: "raise"}):
                    formula(x)
            except FloatingPointError:
                found.append(flag)
        return found

    inputs = [1.0, 1.0], [1.0, 0.0], [0.0, 0.0], [0.25, 3.0]
    check(flags, *((FORMULAS[name], np.array(x)) for x in inputs))


def test_the_callers_setting_is_obeyed_on_each_call():
    def f(x):
        x /= x[0]
        return np.log(x)

    compiled = check(f, (np.array([0.0, 1.0]),), rtol=ROUNDING)
    with np.errstate(divide="raise", invalid="ignore"):
        check(f, (np.array([0.0, 1.0]),), (np.ones(2),), raises=FloatingPointError)
        with pytest.raises(FloatingPointError, match="divide by zero encountered in divide"):
            compiled(np.array([0.0, 1.0]))
    assert compiled(np.array([0.0, 1.0]))[1] == np.inf
