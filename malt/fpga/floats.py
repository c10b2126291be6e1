"""IEEE 754 arithmetic as logic, correctly rounded. The width of the bits gives their format.

XLS's own library flushes subnormals to zero, and has no division or square root.
"""

from __future__ import annotations

from malt.fpga import integers
from malt.fpga.bits import FALSE, Bits, constant, join, magnitude, padded, select

_FRACTION_BITS = {16: 10, 32: 23, 64: 52}


def _bias(width: int) -> int:
    return (1 << width - _FRACTION_BITS[width] - 2) - 1


def _infinite(width: int) -> int:
    return (2 * _bias(width) + 1) << _FRACTION_BITS[width]


def infinity(sign: Bits, width: int) -> Bits:
    return join(sign, constant(_infinite(width), width - 1))


def nan(width: int) -> Bits:
    return constant(_infinite(width) | 1 << _FRACTION_BITS[width] - 1, width)


class Float:
    """A number taken apart: if finite, its size is `significand * 2**exponent`."""

    def __init__(self, bits: Bits) -> None:
        fraction = _FRACTION_BITS[bits.width]
        field = bits[fraction:-1]
        self.sign, self.size = bits[-1], bits[:-1]
        self.significand = join(field.any(), bits[:fraction])
        self.field = select(field.any(), field, 1)
        self.exponent = self.field.resized(field.width + 3) - (_bias(bits.width) + fraction)
        is_special = field.equals(-1)
        self.is_zero = self.size.equals(0)
        self.is_nan = is_special & bits[:fraction].any()
        self.is_infinite = is_special & ~bits[:fraction].any()

    def normalised(self) -> tuple[Bits, Bits]:
        """The exponent, and a significand whose highest bit is set even for a subnormal."""
        zeros = self.significand.leading_zeros()
        return self.exponent - zeros.resized(self.exponent.width), self.significand << zeros

    def scaled(self, places: int, width: int) -> Bits:
        """The low bits of the whole part of `abs(x) * 2**places`."""
        wide = padded(self.significand, width)
        count = -self.exponent.resized(self.exponent.width + 1, True) + (width - places)
        return (wide >> count)[:width]


def _shifted_out(bits: Bits, count: Bits) -> Bits:
    """A right shift whose lowest bit also says whether anything was lost."""
    lost = bits & ~(constant(-1, bits.width) << count)
    return bits >> count | lost.any().resized(bits.width)


def rounded(
    sign: Bits, exponent: Bits, significand: Bits, width: int, may_underflow: bool = True
) -> Bits:
    """The float nearest to `significand * 2**exponent`, where the exponent is signed.

    An inexact significand must have two bits to spare, and the lowest set.
    """
    fraction = _FRACTION_BITS[width]
    size = max(exponent.width, width - fraction + 2)
    room = exponent.resized(size, True) + (significand.width + _bias(width) - 2)
    significand = padded(significand, fraction + 3 - significand.width)
    zeros = significand.leading_zeros().resized(size)
    left = select(zeros.below(room), zeros, room)
    aligned, field = significand << left[: significand.width.bit_length()], room - left
    if may_underflow:
        aligned = select(room[-1], _shifted_out(significand, -room), aligned)
    field = select(aligned[-1], field, 0)
    kept, rest = aligned[-fraction - 1 :], aligned[: -fraction - 1]
    goes_up = rest[-1] & (rest[:-1].any() | kept[0])
    # The leading bit, and a carry out of the rounding, each add 1 to the exponent.
    whole = join(field + kept[-1].resized(size), kept[:-1]) + goes_up.resized(size + fraction)
    return join(sign, select(whole.below(_infinite(width)), whole[: width - 1], _infinite(width)))


def special(result: Bits, is_nan: Bits, is_infinite: Bits, sign: Bits) -> Bits:
    finite_or_not = select(is_infinite, infinity(sign, result.width), result)
    return select(is_nan, nan(result.width), finite_or_not)


def negate(a: Bits) -> Bits:
    return join(~a[-1], a[:-1])


def absolute(a: Bits) -> Bits:
    return join(FALSE, a[:-1])


def copysign(a: Bits, b: Bits) -> Bits:
    return join(b[-1], a[:-1])


def add(a: Bits, b: Bits) -> Bits:
    for zero, other in ((a, b), (b, a)):
        if zero.known == 0:  # as a sum starts
            return select(Float(other).is_zero, zero, other)
    swaps = a[:-1].below(b[:-1])
    large, small = Float(select(swaps, b, a)), Float(select(swaps, a, b))
    subtracts = a[-1] ^ b[-1]
    x = join(FALSE, padded(large.significand, 3))
    y = join(FALSE, _shifted_out(padded(small.significand, 3), large.field - small.field))
    total = x + select(subtracts, ~y, y) + subtracts.resized(x.width)
    sign = large.sign & (total.any() | ~subtracts)
    result = rounded(sign, large.exponent - 3, total, a.width, may_underflow=False)
    is_nan = large.is_nan | (small.is_infinite & subtracts)
    return special(result, is_nan, large.is_infinite, large.sign)


def subtract(a: Bits, b: Bits) -> Bits:
    return add(a, negate(b))


def multiply(a: Bits, b: Bits) -> Bits:
    x, y = Float(a), Float(b)
    sign, is_infinite = x.sign ^ y.sign, x.is_infinite | y.is_infinite
    result = rounded(sign, x.exponent + y.exponent, x.significand.times(y.significand), a.width)
    is_nan = x.is_nan | y.is_nan | (is_infinite & (x.is_zero | y.is_zero))
    return special(result, is_nan, is_infinite, sign)


def divide(a: Bits, b: Bits) -> Bits:
    x, y = Float(a), Float(b)
    (high, dividend), (low, divisor) = x.normalised(), y.normalised()
    sign, places = x.sign ^ y.sign, dividend.width + 1
    quotient, remainder = integers.long_division(
        join(FALSE, dividend[1:]), padded(dividend[0], places), divisor
    )
    significand = select(y.is_infinite, 0, join(quotient, remainder.any()))
    result = rounded(sign, high - low - (places + 1), significand, a.width)
    is_nan = x.is_nan | y.is_nan | (x.is_zero & y.is_zero) | (x.is_infinite & y.is_infinite)
    return special(result, is_nan, x.is_infinite | y.is_zero, sign)


def square_root(a: Bits) -> Bits:
    x = Float(a)
    exponent, significand = x.normalised()
    places = significand.width + 3
    exponent, square = exponent - places, join(FALSE, padded(significand, places))
    root, is_inexact = integers.square_root(square << exponent[0])
    result = rounded(x.sign, exponent[1:] - 1, join(root, is_inexact), a.width, False)
    return special(result, x.is_nan | (x.sign & ~x.is_zero), x.is_infinite, FALSE)


def _ordered(a: Bits, b: Bits) -> Bits:
    return ~(Float(a).is_nan | Float(b).is_nan)


def _precedes(a: Bits, b: Bits) -> Bits:
    """In the order that has -0 before 0."""
    x, y = (join(~each[-1], select(each[-1], ~each[:-1], each[:-1])) for each in (a, b))
    return x.below(y)


def equal(a: Bits, b: Bits) -> Bits:
    return _ordered(a, b) & (a.equals(b) | (a[:-1] | b[:-1]).equals(0))


def less(a: Bits, b: Bits) -> Bits:
    return _ordered(a, b) & _precedes(a, b) & (a[:-1] | b[:-1]).any()


def maximum(a: Bits, b: Bits) -> Bits:
    return select(_ordered(a, b), select(_precedes(a, b), b, a), nan(a.width))


def minimum(a: Bits, b: Bits) -> Bits:
    return select(_ordered(a, b), select(_precedes(a, b), a, b), nan(a.width))


def converted(a: Bits, width: int) -> Bits:
    x = Float(a)
    result = rounded(x.sign, x.exponent, x.significand, width, may_underflow=width < a.width)
    return special(result, x.is_nan, x.is_infinite, x.sign)


def from_integer(a: Bits, is_signed: bool, width: int) -> Bits:
    sign, size = (a[-1], magnitude(a)) if is_signed else (FALSE, a)
    return rounded(sign, constant(0, 9), size, width, may_underflow=False)


def to_integer(a: Bits, is_signed: bool, width: int) -> Bits:
    """It truncates and saturates, and a NaN gives 0."""
    x, digits = Float(a), width - is_signed
    size = x.scaled(0, width)
    fits = x.exponent.below(digits - x.significand.width + 1, is_signed=True) & ~x.is_infinite
    positive = select(fits, size, (1 << digits) - 1)
    negative = select(fits, -size, 1 << digits) if is_signed else constant(0, width)
    return select(x.is_nan, 0, select(x.sign, negative, positive))


def whole(a: Bits, rule: str) -> Bits:
    """C's `trunc`, `floor`, `ceil`, `rint` or `round`."""
    x = Float(a)
    quarters = _shifted_out(padded(x.significand, 2), -x.exponent)
    goes_up = {
        "trunc": FALSE,
        "floor": x.sign & quarters[:2].any(),
        "ceil": ~x.sign & quarters[:2].any(),
        "rint": quarters[1] & (quarters[0] | quarters[2]),
        "round": quarters[1],
    }[rule]
    size = quarters[2:] + goes_up.resized(x.significand.width)
    return select(x.exponent[-1], copysign(from_integer(size, False, a.width), a), a)
