"""exp, exp2, expm1 and tanh: x = n log(2) + r, a polynomial in r, and a scaling by 2**n."""

from .arithmetic import (
    LN2,
    at_least,
    at_most,
    copy_sign,
    mul_add,
    polynomial,
    split_for_exponent,
)
from .builder import Result, Value
from .coefficients import EXP, EXP2


def exp(x: Value) -> Result:
    form = x.format
    rounded, r = _reduce(_clamp(x, float(LN2)), 2 * form.bias)
    return Result(_scale(_expm1_near_zero(r), rounded))


def exp2(x: Value) -> Result:
    form = x.format
    x = _clamp(x, 1)
    rounder = form.rounder + 2 * form.bias
    rounded = x + rounder
    r = x - (rounded - rounder)
    return Result(_scale(r * polynomial(r, EXP2[form]), rounded))


def expm1(x: Value) -> Result:
    scale, fraction = _exp_parts(at_least(x, -_saturation(x)))
    value = mul_add(scale, fraction, scale - 1)
    return Result(copy_sign(value, x), rare=x > x.format.bias * float(LN2))


def tanh(x: Value) -> Result:
    """(1 - e) / (1 + e) with e = exp(-2 |x|)."""
    scale, fraction = _exp_parts(at_least(-2 * abs(x), -_saturation(x)))
    value = mul_add(scale, fraction, scale - 1) / mul_add(scale, fraction, scale + 1)
    return Result(copy_sign(value, x))


def exp_of_sum(high: Value, low: Value) -> Value:
    """exp(high + low), for a tiny `low` and a result that is a normal number.

    The error before the last rounding is well under half an ULP, so a result that the format can
    represent comes out exactly.
    """
    form = high.format
    ln2_high, ln2_low = split_for_exponent(LN2, form)
    rounded = mul_add(high, float(1 / LN2), form.rounder)
    n = rounded - form.rounder
    r_high = mul_add(n, -ln2_high, high)
    r_low = mul_add(n, -ln2_low, low)
    r = r_high + r_low
    head = 1 + r_high
    tail = mul_add(r * r, polynomial(r, EXP[form]), ((1 - head) + r_high) + r_low)
    return ((head + tail).bits() + (rounded.bits() << form.fraction_bits)).as_float()


def _saturation(x: Value) -> float:
    """A number a such that exp(-a) vanishes beside 1."""
    return (x.format.fraction_bits + 5) * float(LN2)


def _clamp(x: Value, octave: float) -> Value:
    """Limit `x` to just beyond overflow and underflow; a step of `octave` doubles the result."""
    form = x.format
    x = at_most(x, (form.bias + 2) * octave)
    return at_least(x, -(form.bias + form.fraction_bits + 2) * octave)


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """A float with n + offset in its lowest bits, and r."""
    rounder = x.format.rounder + offset
    ln2_high, ln2_low = split_for_exponent(LN2, x.format)
    rounded = mul_add(x, float(1 / LN2), rounder)
    n = rounded - rounder
    return rounded, mul_add(n, -ln2_low, mul_add(n, -ln2_high, x))


def _expm1_near_zero(r: Value) -> Value:
    return mul_add(r * r, polynomial(r, EXP[r.format]), r)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """2**n and exp(r) - 1, where the first is a normal number."""
    rounded, r = _reduce(x, x.format.bias)
    return (rounded.bits() << x.format.fraction_bits).as_float(), _expm1_near_zero(r)


def _scale(fraction: Value, rounded: Value) -> Value:
    """(1 + fraction) * 2**n, where the lowest bits of `rounded` hold n plus twice the bias.

    Two factors, each a normal number, reach the subnormals, zero and infinity.
    """
    shift = fraction.format.fraction_bits
    whole = rounded.bits()
    half = whole >> 1
    first = (half << shift).as_float()
    return mul_add(fraction, first, first) * ((whole - half) << shift).as_float()
