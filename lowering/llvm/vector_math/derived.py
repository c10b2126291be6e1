"""The functions that need no polynomial of their own."""

import math

from .arithmetic import LN2, copy_sign, mul_add
from .builder import Result, Value, intrinsic, select
from .exponential import exp, exp2, expm1
from .logarithm import log1p, log2
from .trigonometric import atan2


def asin(x: Value) -> Result:
    return Result(atan2(x, _other_side(x)).value, rare=~(abs(x) < 1))


def acos(x: Value) -> Result:
    return Result(atan2(_other_side(x), x).value, rare=~(abs(x) < 1))


def _other_side(x: Value) -> Value:
    """sqrt(1 - x**2)."""
    return intrinsic("sqrt", mul_add(x, -x, 1) if x.body.has_fma else (1 - x) * (1 + x))


def sinh(x: Value) -> Result:
    grown = expm1(abs(x)).value
    return Result(copy_sign(0.5 * (grown + grown / (grown + 1)), x), rare=_may_overflow(x))


def cosh(x: Value) -> Result:
    grown = exp(abs(x)).value
    return Result(mul_add(grown, 0.5, x.like(0.5) / grown), rare=_may_overflow(x))


def _may_overflow(x: Value) -> Value:
    return ~(abs(x) < x.format.bias * float(LN2))


def asinh(x: Value) -> Result:
    square = x * x
    value = log1p(abs(x) + square / (1 + intrinsic("sqrt", 1 + square))).value
    return Result(copy_sign(value, x), rare=~_has_square(x))


def acosh(x: Value) -> Result:
    excess = x - 1
    value = log1p(excess + intrinsic("sqrt", mul_add(excess, excess, excess + excess))).value
    return Result(value, rare=~((x > 1) & _has_square(x)))


def _has_square(x: Value) -> Value:
    return abs(x) < 2.0 ** (x.format.bias // 2)


def atanh(x: Value) -> Result:
    size = abs(x)
    twice = size + size
    # Near zero the leading term is kept exact.
    ratio = select(size < 0.5, twice * size, twice) / (1 - size) + select(size < 0.5, twice, 0)
    return Result(copy_sign(0.5 * log1p(ratio).value, x), rare=~(size < 1))


def cbrt(x: Value) -> Result:
    """One step of Newton's method mends the rounding of the logarithm."""
    size = abs(x)
    guess = exp2(log2(size).value * (1 / 3)).value
    value = mul_add(size / (guess * guess) - guess, 1 / 3, guess)
    is_normal = (size > x.format.smallest_normal) & (size < math.inf)
    return Result(copy_sign(value, x), rare=~is_normal)


def fmod(x: Value, y: Value) -> Result:
    """Exact: the rounded quotient is at most one too large, and either remainder is a float."""
    size, step = abs(x), abs(y)
    if not x.body.has_fma:
        return Result(x, rare=~(size < step))
    quotient = intrinsic("trunc", size / step)
    rest = mul_add(-quotient, step, size)
    is_usual = (quotient < 2.0**x.format.fraction_bits) & (step < math.inf)
    return Result(copy_sign(select(rest < 0, rest + step, rest), x), rare=~is_usual)
