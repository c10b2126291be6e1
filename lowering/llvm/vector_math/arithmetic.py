"""Floating-point building blocks that the kernels share."""

import math
from collections.abc import Sequence
from fractions import Fraction

from .builder import Format, Value, intrinsic, select

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603332790")


def split(number: Fraction, form: Format, parts: int, spare_bits: int = 0) -> list[float]:
    """Floats of falling size whose sum is close to `number`.

    The product of any but the last with an integer of `spare_bits` bits is exact.
    """
    pieces = []
    for _ in range(parts - 1):
        kept_bits = form.fraction_bits + 1 - spare_bits
        unit = Fraction(2) ** (math.frexp(number)[1] - kept_bits)
        piece = round(number / unit) * unit
        pieces.append(float(piece))
        number -= piece
    return [*pieces, form.round(float(number))]


def split_for_exponent(number: Fraction, form: Format) -> list[float]:
    """Two floats that sum to `number`; the first times any exponent of the format is exact."""
    return split(number, form, 2, spare_bits=form.size - form.fraction_bits - 1)


def mul_add(a: Value, b: Value | float, c: Value | float) -> Value:
    """`a * b + c`, rounded once if the target can fuse them."""
    return intrinsic("fma", a, b, c) if a.body.has_fma else a * b + c


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial in `x`, lowest degree first.

    A long one is split into its even and odd terms, whose two chains run side by side.
    """
    if len(coefficients) < 5:
        return _horner(x, coefficients)
    square = x * x
    return mul_add(_horner(square, coefficients[1::2]), x, _horner(square, coefficients[::2]))


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    value = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = mul_add(value, x, coefficient)
    return value


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum and its rounding error. `large` is zero or no smaller than `small`."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded product and its rounding error."""
    product = a * b
    if a.body.has_fma:
        return product, mul_add(a, b, -product)
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Value) -> tuple[Value, Value]:
    high = (x.bits() & -(1 << (x.format.fraction_bits // 2 + 1))).as_float()
    return high, x - high


def at_most(x: Value, limit: Value | float) -> Value:
    """The smaller of the two; NaN where `x` is."""
    return select(x > limit, x.like(limit), x)


def at_least(x: Value, limit: Value | float) -> Value:
    """The larger of the two; NaN where `x` is."""
    return select(x < limit, x.like(limit), x)


def sign_of(x: Value) -> Value:
    """The sign bit of `x`, in place in an integer."""
    return x.bits() & x.format.sign_bit


def parity_of(rounded: Value) -> Value:
    """A sign bit that is set where `rounded`, a sum with `Format.rounder`, holds an odd integer."""
    return rounded.bits() << (rounded.format.size - 1)


def flip(x: Value, sign: Value) -> Value:
    """`x`, negated where the sign bit `sign` is set."""
    return (x.bits() ^ sign).as_float()


def copy_sign(magnitude: Value, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)
