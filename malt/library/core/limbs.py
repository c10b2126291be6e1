"""Exact arithmetic on `Wide` integers. Each result has as many limbs as its bounds need."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, FLOAT, INT
from malt.ir.types import as_var, is_literal
from malt.tracing.core.context import TooWide, check, current
from malt.tracing.core.scalar import (
    Scalar,
    Size,
    apply,
    as_scalar,
    atom_of,
    cast,
    python_value,
    select,
)
from malt.tracing.values.wide import LIMB, Wide, limbs_for

TOO_WIDE = "the result does not fit in the 64 bits that malt gives an integer"
_HALF = 32
_LOW_HALF = 2**_HALF - 1


def _limb(value: object) -> Scalar:
    return cast(as_scalar(value), LIMB) if not isinstance(value, int) else cast(value, LIMB)


def _sum(a: Sequence[Scalar], b: Sequence[Scalar], carry: int = 0) -> list[Scalar]:
    total, pending = [], _limb(carry)
    for x, y in zip(a, b):
        partial = apply(p.add, x, y)
        total.append(apply(p.add, partial, pending))
        pending = _limb(apply(p.or_, apply(p.lt, partial, x), apply(p.lt, total[-1], partial)))
    return total


def add(a: Wide, b: Wide) -> Wide:
    low, high = a.low + b.low, a.high + b.high
    count = limbs_for(low, high)
    return Wide(_sum(a.extended(count), b.extended(count)), low, high)


def subtract(a: Wide, b: Wide) -> Wide:
    low, high = a.low - b.high, a.high - b.low
    count = limbs_for(low, high)
    inverse = [apply(p.not_, limb) for limb in b.extended(count)]
    return Wide(_sum(a.extended(count), inverse, carry=1), low, high)


def multiply(a: Wide, b: Wide) -> Wide:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    count = limbs_for(min(corners), max(corners))
    factors = [each.extended(count) if each.low < 0 else each.limbs for each in (a, b)]
    rows = []
    for i, x in enumerate(factors[0]):
        for shift, op in enumerate((p.mul, p.mul_high)):
            row = [*[_limb(0)] * (i + shift), *(apply(op, x, y) for y in factors[1])]
            rows.append([*row, *[_limb(0)] * count][:count])
    return Wide(functools.reduce(_sum, rows), min(corners), max(corners))


def bitwise(name: str, a: Wide, b: Wide) -> Wide:
    bits = max(max(each.high, ~each.low).bit_length() for each in (a, b))
    low, high = -(2**bits) if min(a.low, b.low) < 0 else 0, 2**bits - 1
    if name == "and" and (masks := [each.high for each in (a, b) if each.low >= 0]):
        low, high = 0, min(masks)
    count, op = limbs_for(low, high), {"and": p.and_, "or": p.or_, "xor": p.xor}[name]
    return Wide([apply(op, x, y) for x, y in zip(a.extended(count), b.extended(count))], low, high)


def _funnel(upper: Scalar, lower: Scalar, bits: Size) -> Scalar:
    """The limb that starts so many bits, from 0 to 63, into the lower of two."""
    if isinstance(bits, int) and not bits:
        return lower
    above = apply(p.shift_left, apply(p.shift_left, upper, 1), _limb(63 - bits))
    return apply(p.or_, above, apply(p.shift_right, lower, _limb(bits)))


def _window(limbs: Sequence[Scalar], fill: Scalar, start: Size, count: int) -> list[Scalar]:
    """So many limbs from a bit on, which is not negative. Past the end they are `fill`."""
    padded = [*limbs, *[fill] * (count + 1)]
    whole = padded[: count + 1]
    for skipped in range(1, len(limbs) + 1):
        is_far = start >= 64 * skipped
        whole = [as_scalar(select(is_far, x, y)) for x, y in zip(padded[skipped:], whole)]
    return [_funnel(upper, lower, start & 63) for lower, upper in zip(whole, whole[1:])]


def shift_right(a: Wide, bits: Size) -> Wide:
    least = bits if isinstance(bits, int) else 0
    low = a.low >> least if a.low < 0 or isinstance(bits, int) else 0
    high = a.high >> least if a.high >= 0 or isinstance(bits, int) else -1
    return Wide(_window(a.limbs, a.sign_limb(), bits, limbs_for(low, high)), low, high)


def shift_left(a: Wide, bits: Size, most: int) -> Wide:
    """`bits` is from 0 to `most`."""
    low, high = min(a.low, a.low << most), max(a.high, a.high << most)
    below = -(-most // 64)
    padded = [*[_limb(0)] * below, *a.limbs]
    return Wide(_window(padded, a.sign_limb(), 64 * below - bits, limbs_for(low, high)), low, high)


def is_negative(a: Wide) -> Scalar:
    return apply(p.ne, a.sign_limb(), 0)


def is_zero(a: Wide) -> Scalar:
    return apply(p.eq, functools.reduce(lambda x, y: apply(p.or_, x, y), a.limbs), 0)


def fits(a: Wide, count: int, is_signed: bool) -> Scalar:
    """Whether its value is that of so many of its lowest limbs."""
    limbs = a.extended(max(count, len(a.limbs)) + 1)
    fill = Wide(limbs[:count], -(2 ** (64 * count - 1)), 0).sign_limb() if is_signed else _limb(0)
    return functools.reduce(operator.and_, (apply(p.eq, each, fill) for each in limbs[count:]))


def chosen(condition: Scalar, a: Wide, b: Wide) -> Wide:
    low, high = min(a.low, b.low), max(a.high, b.high)
    pairs = zip(a.extended(limbs_for(low, high)), b.extended(limbs_for(low, high)))
    return Wide([as_scalar(select(condition, x, y)) for x, y in pairs], low, high)


def magnitude(a: Wide) -> Wide:
    if a.low >= 0:
        return a
    either = chosen(is_negative(a), subtract(Wide.of(0), a), a)
    return Wide(either.limbs, 0, max(a.high, -a.low))


def divided(a: Wide, divisor: Scalar) -> tuple[Wide, Scalar]:
    """The quotient and the remainder of one that is not negative, by a limb that is not 0."""
    *lower, top = a.limbs
    digits, rest = [apply(p.div, top, divisor)], apply(p.rem, top, divisor)
    for limb in reversed(lower):
        digit, rest = _long_division(rest, limb, divisor)
        digits.insert(0, digit)
    return Wide(digits, 0, a.high), rest


def _long_division(upper: Scalar, lower: Scalar, divisor: Scalar) -> tuple[Scalar, Scalar]:
    """Of two limbs, the upper less than the divisor: Knuth's algorithm D, on half limbs."""
    zeros = apply(p.clz, divisor)
    divisor, shifted = apply(p.shift_left, divisor, zeros), apply(p.shift_left, lower, zeros)
    spilt = apply(p.shift_right, apply(p.shift_right, lower, 1), apply(p.sub, 63, zeros))
    rest = apply(p.or_, apply(p.shift_left, upper, zeros), spilt)
    head, tail, quotient = divisor >> _HALF, divisor & _LOW_HALF, _limb(0)
    for half in shifted >> _HALF, shifted & _LOW_HALF:
        digit = apply(p.div, rest, head)
        have, need = (apply(p.rem, rest, head) << _HALF) | half, digit * tail
        excess = select(need > have, select(need - have > divisor, _limb(2), _limb(1)), _limb(0))
        rest = have - need + excess * divisor
        quotient = (quotient << _HALF) | (digit - excess)
    return quotient, apply(p.shift_right, rest, zeros)


def bit_length(a: Wide) -> Size:
    length: Size = 0
    for position, limb in enumerate(magnitude(a).limbs):
        own = 64 * (position + 1) - Scalar(cast(apply(p.clz, limb), INT).atom, python=True)
        length = select(limb != 0, own, length)
    return length


def bit_count(a: Wide) -> Size:
    counts = (cast(apply(p.population_count, limb), INT) for limb in magnitude(a).limbs)
    return sum(Scalar(each.atom, python=True) for each in counts)


def _leading(a: Wide) -> tuple[Scalar, Size]:
    """Its highest 64 bits, of which the last is set if any below is; and how many are below."""
    below = as_scalar(np.maximum(bit_length(a) - 64, 0))
    bits = Scalar(below.atom, python=True)
    top = Wide(shift_right(a, bits).limbs, 0, 2**64 - 1)
    is_exact = is_zero(subtract(a, shift_left(top, bits, 64 * len(a.limbs) - 64)))
    return top.limbs[0] | _limb(~is_exact), bits


def to_float(a: Wide) -> Scalar:
    size = magnitude(a)
    if len(size.limbs) == 1:
        value = cast(size.limbs[0], FLOAT)
    else:
        top, below = _leading(size)
        value = as_scalar(np.ldexp(cast(top, FLOAT), below))
    return as_scalar(select(is_negative(a), -value, value))


def ratio(a: Wide, divisor: Scalar) -> Scalar:
    """One that is not negative over a limb that is not 0, rounded once."""
    quotient, rest = divided(shift_left(a, 128, 128), divisor)
    sticky = bitwise("or", quotient, Wide([_limb(rest != 0)], 0, 1))
    return to_float(sticky) * 2.0**-128


def narrowed(value: Size | Wide) -> Size:
    """An ordinary integer, where nothing wider will do."""
    if not isinstance(value, Wide):
        return value
    if value.low < -(2**63) or value.high >= 2**63:
        check(fits(value, 1, is_signed=True), TooWide, TOO_WIDE)
    result = cast(value.limbs[0], INT).atom
    if not is_literal(result) and value.low >= -(2**63) and value.high < 2**63:
        builder = current().builder  # in a variable of its own, as the bounds may rest on the path
        (result,) = builder.emit(p.add, [result, atom_of(0)], [result.aval])
        builder.facts.limit(as_var(result), value.low, value.high)
    return python_value(result)


def as_dtype(value: Wide, dtype: np.dtype) -> Scalar:
    """As NumPy takes a Python integer."""
    if dtype.kind in "fc":
        return cast(to_float(value), dtype)
    if dtype == BOOL:
        return ~is_zero(value)
    low, limits = cast(value.limbs[0], dtype), np.iinfo(dtype)
    if value.low < limits.min or value.high > limits.max:
        is_same = is_zero(subtract(value, Wide.of(low)))
        check(is_same, OverflowError, f"the integer {{}} is out of bounds for {dtype}", value)
    return low
