"""log, log2, log10, log1p and pow.

With x = 2**k (1 + f) and 1 + f between sqrt(1/2) and sqrt(2), log(x) = k log(2) + 2 atanh(s),
where s = f / (2 + f).
"""

import math
from fractions import Fraction

from .arithmetic import (
    LN2,
    LN10,
    copy_sign,
    exact_product,
    exact_sum,
    flip,
    mul_add,
    parity_of,
    polynomial,
    split,
    split_for_exponent,
)
from .builder import Result, Value
from .coefficients import LOG, LOG_TAIL
from .exponential import exp_of_sum


def log(x: Value) -> Result:
    k, f = _reduce(x)
    return Result(mul_add(k, float(LN2), _log1p_near_zero(f)), rare=~_is_positive_normal(x))


def log2(x: Value) -> Result:
    k, f = _reduce(x)
    return Result(mul_add(_log1p_near_zero(f), float(1 / LN2), k), rare=~_is_positive_normal(x))


def log10(x: Value) -> Result:
    """The constant log10(2) is in two parts, which makes the powers of ten exact."""
    k, f = _reduce(x)
    high, low = split_for_exponent(LN2 / LN10, x.format)
    value = mul_add(k, high, mul_add(_log1p_near_zero(f), float(1 / LN10), k * low))
    return Result(value, rare=~_is_positive_normal(x))


def log1p(x: Value) -> Result:
    """The rounded 1 + x gives only k; f comes from `x` itself."""
    form = x.format
    k, exponent_field = _exponent(1 + x)
    scale = (form.encode(2.0**form.bias) - exponent_field).as_float()
    f = mul_add(x, scale, scale - 1)
    value = mul_add(k, float(LN2), _log1p_near_zero(f))
    return Result(copy_sign(value, x), rare=~((x > -1) & (x < 2.0 ** (form.bias - 1))))


def power(x: Value, y: Value) -> Result:
    """exp(y log|x|), with the exponent held as the sum of two floats."""
    form = x.format
    log_high, log_low = _extended_log(abs(x))
    high, low = exact_product(y, log_high)
    magnitude = exp_of_sum(high, mul_add(y, log_low, low))

    rounded = y + form.rounder
    is_integer = (rounded - form.rounder).equals(y) & (abs(y) < 2.0 ** (form.fraction_bits - 1))
    is_real = (x > 0) | is_integer
    in_range = _is_positive_normal(abs(x)) & (abs(high) < (form.bias - 2) * float(LN2))
    return Result(flip(magnitude, parity_of(rounded) & x.bits()), rare=~(is_real & in_range))


def _is_positive_normal(x: Value) -> Value:
    first = x.format.encode(x.format.smallest_normal)
    return x.bits() - first < x.format.encode(math.inf) - first


def _exponent(x: Value) -> tuple[Value, Value]:
    """k as a float, and the bits of 2**k."""
    form = x.format
    shifted = x.bits() + (form.encode(1) - form.encode(math.sqrt(0.5)))
    rounded = ((shifted >> form.fraction_bits) | form.encode(form.rounder)).as_float()
    return rounded - (form.rounder + form.bias), shifted & -(1 << form.fraction_bits)


def _reduce(x: Value) -> tuple[Value, Value]:
    """k and f, both exact."""
    k, exponent_field = _exponent(x)
    return k, (x.bits() + x.format.encode(1) - exponent_field).as_float() - 1


def _log1p_near_zero(f: Value) -> Value:
    """Since 2 s = f - s f, the leading term is exact and the division affects only the rest."""
    s = f / (2 + f)
    z = s * s
    return mul_add(s, mul_add(z, polynomial(z, LOG[f.format]), -f), f)


def _extended_log(x: Value) -> tuple[Value, Value]:
    """log(x) as the sum of two floats, with about 11 bits more than the format has."""
    form = x.format
    k, f = _reduce(x)
    s = f / (2 + f)
    z, z_error = exact_product(s, s)

    # The remainder of the division adds remainder / (1 + s) to the logarithm.
    if x.body.has_fma:
        remainder = mul_add(-s, f, mul_add(s, -2, f))
    else:
        product, product_error = exact_product(s, f)
        remainder = (f - 2 * s) - product - product_error
    remainder = mul_add(-s, remainder, remainder)
    remainder = mul_add(remainder, mul_add(z, z, z), remainder)

    factor_high, factor_low = split(Fraction(2, 3), form, 2)
    cube, cube_error = exact_product(s, z)
    cubic, cubic_error = exact_product(cube, x.like(factor_high))
    cubic_error = mul_add(mul_add(s, z_error, cube_error), factor_high, cubic_error)

    ln2_high, ln2_low = split_for_exponent(LN2, form)
    high, first_error = exact_sum(k * ln2_high, s + s)
    high, second_error = exact_sum(high, cubic)
    errors = (mul_add(k, ln2_low, first_error) + remainder) + (second_error + cubic_error)
    series = mul_add(z, polynomial(z, LOG_TAIL[form]), factor_low)
    return exact_sum(high, mul_add(cube, series, errors))
