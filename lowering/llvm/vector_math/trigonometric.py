"""sin, cos, tan, atan and atan2.

The first three write x = n pi / 2 + r with |r| <= pi / 4, and leave large arguments to libm.
"""

import math

from .arithmetic import (
    PI,
    at_least,
    at_most,
    exact_sum,
    flip,
    mul_add,
    parity_of,
    polynomial,
    sign_of,
    split,
)
from .builder import F32, F64, Result, Value, select
from .coefficients import ATAN, COS, SIN, TAN_DENOMINATOR, TAN_NUMERATOR

# The reduction holds for |x| below two to this power.
_REDUCTION_BITS = {F64: 23, F32: 16}


def sin(x: Value) -> Result:
    rounded, r = _reduce(abs(x), 0)
    return Result(_sine_in_quadrant(rounded, r, x), rare=_is_large(x))


def cos(x: Value) -> Result:
    rounded, r = _reduce(x, 1)
    return Result(_sine_in_quadrant(rounded, r, x.like(1)), rare=_is_large(x))


def tan(x: Value) -> Result:
    """tan(r) as a fraction, which an odd n inverts and negates.

    The rounded denominator is a factor of the numerator's leading term, so its error cancels.
    """
    rounded, r = _reduce(abs(x), 0)
    z = r * r
    below = polynomial(z, TAN_DENOMINATOR[x.format])
    above = mul_add(r, below, r * z * polynomial(z, TAN_NUMERATOR[x.format]))
    parity = parity_of(rounded)
    is_even = parity < x.format.sign_bit
    value = select(is_even, above, below) / select(is_even, below, above)
    return Result(flip(value, parity ^ sign_of(x)), rare=_is_large(x))


def atan(x: Value) -> Result:
    return Result(flip(_first_quadrant_angle(abs(x), x.like(1)), sign_of(x)))


def atan2(y: Value, x: Value) -> Result:
    angle = _first_quadrant_angle(abs(y), abs(x))
    angle = _reflect(angle, x < 0, math.pi)
    size = abs(x) + abs(y)
    return Result(flip(angle, sign_of(y)), rare=~((size > 0) & (size < math.inf)))


def _is_large(x: Value) -> Value:
    return ~(abs(x) < 2.0 ** _REDUCTION_BITS[x.format])


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """A float with n + offset in its lowest bits, and r."""
    form = x.format
    rounded = mul_add(x, float(2 / PI), form.rounder + offset)
    n = rounded - (form.rounder + offset)
    if x.body.has_fma:
        first, second, third = split(PI / 2, form, 3)
        return rounded, mul_add(n, -third, mul_add(n, -second, mul_add(n, -first, x)))
    if form is F32:
        # Exact float32 products would leave only a few bits for each piece.
        first, second = split(PI / 2, F64, 2, _REDUCTION_BITS[form])
        n = n.convert(F64)
        return rounded, (x.convert(F64) - n * first - n * second).convert(form)
    first, second, third, fourth = split(PI / 2, form, 4, _REDUCTION_BITS[form])
    r, error = exact_sum(x - n * first, n * -second)
    return rounded, r + (error - n * third) - n * fourth


def _sine_in_quadrant(rounded: Value, r: Value, sign: Value) -> Value:
    """sin(q pi / 2 + r) times the sign of `sign`, where the lowest bits of `rounded` hold q."""
    form = r.format
    z = r * r
    sine = mul_add(r * z, polynomial(z, SIN[form]), r)
    cosine = mul_add(z, polynomial(z, COS[form]), 1)
    value = select(parity_of(rounded) < form.sign_bit, sine, cosine)
    return flip(value, ((rounded.bits() << (form.size - 2)) ^ sign.bits()) & form.sign_bit)


def _first_quadrant_angle(y: Value, x: Value) -> Value:
    """atan(y / x) for operands that are not negative, with a single division.

    Near the diagonal the vector is turned by pi / 4, so that the quotient is at most 1/2.
    """
    is_steep = y > x
    small, large = at_most(y, x), at_least(y, x)
    is_diagonal = small + small > large
    t = (small - select(is_diagonal, large, 0)) / (large + select(is_diagonal, small, 0))
    z = t * t
    angle = mul_add(t * z, polynomial(z, ATAN[t.format]), t)
    angle += select(is_diagonal, t.like(math.pi / 4), 0)
    return _reflect(angle, is_steep, math.pi / 2)


def _reflect(angle: Value, condition: Value, total: float) -> Value:
    return select(condition, total - angle, angle)
