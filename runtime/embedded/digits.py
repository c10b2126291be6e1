"""The exact decimal digits of a float, in the subset of `words`. It needs no C library.

This is Steele and White's method: the value is a fraction of two large integers, with a margin on
each side within which a decimal still reads back as the same float.
"""

from __future__ import annotations

from malt.runtime.native.layout import WORD
from malt.runtime.native.words import Word, native, read_byte, stack_words, write_byte

_LIMBS = 36
"""Of 32 bits each, one to a word: enough for 2**1076 times 10."""
MOST_DECIMALS = 100


class Decimal:
    """The number `0.d1 d2 ... * 10**POINT`, without trailing zeros. Its digits are bytes."""

    LENGTH, POINT, DIGITS = range(3)
    SIZE = DIGITS + (310 + MOST_DECIMALS) // WORD + 1


@native("vpl")
def _scale(number: Word, factor: Word) -> None:
    """Multiply by a factor of at most 2**30."""
    carry = 0
    for limb in range(_LIMBS):
        carry += number[limb] * factor
        number[limb] = carry & 0xFFFFFFFF
        carry >>= 32


@native("vpll")
def _set(number: Word, value: Word, shift: Word) -> None:
    """To `value * 2**shift`, or to the value for a negative shift."""
    for limb in range(_LIMBS):
        number[limb] = value & 0xFFFFFFFF
        value >>= 32
    while shift > 0:
        _scale(number, 1 << (30 if shift > 30 else shift))
        shift -= 30


@native("vpp")
def _subtract(number: Word, other: Word) -> None:
    carry = 0
    for limb in range(_LIMBS):
        carry += number[limb] - other[limb]
        number[limb] = carry & 0xFFFFFFFF
        carry >>= 32


@native("lpp")
def _compare(a: Word, b: Word) -> Word:
    """Its sign is that of `a - b`."""
    limb = _LIMBS - 1
    while limb and a[limb] == b[limb]:
        limb -= 1
    return a[limb] - b[limb]


@native("lppp")
def _compare_sum(a: Word, b: Word, other: Word) -> Word:
    """Its sign is that of `a + b - other`."""
    carry = 0
    is_positive = 0
    for limb in range(_LIMBS):
        carry += a[limb] + b[limb] - other[limb]
        is_positive |= carry & 0xFFFFFFFF
        carry >>= 32
    return carry if carry else is_positive


@native("vpl")
def _round(decimal: Word, is_up: Word) -> None:
    digits = decimal + WORD * Decimal.DIGITS
    length = decimal[Decimal.LENGTH]
    while length and read_byte(digits + length - 1) == (9 if is_up else 0):
        length -= 1
    if is_up and length:
        write_byte(digits + length - 1, read_byte(digits + length - 1) + 1)
    elif is_up:
        write_byte(digits, 1)
        length = 1
        decimal[Decimal.POINT] += 1
    elif not length:
        decimal[Decimal.POINT] = 1
    decimal[Decimal.LENGTH] = length


@native("vplllll")
def convert(
    decimal: Word, bits: Word, size: Word, limit: Word, is_fraction: Word, is_shortest: Word
) -> None:
    """The digits of a finite double's magnitude, which holds a float of `size` bytes.

    There are at most `limit` of them, or that many after the point if `is_fraction`. With
    `is_shortest` they end as soon as they tell the float from its neighbours.
    """
    rest = stack_words(_LIMBS)
    whole = stack_words(_LIMBS)
    above = stack_words(_LIMBS)
    below = stack_words(_LIMBS)
    decimal[Decimal.LENGTH] = 0
    decimal[Decimal.POINT] = 1
    field = bits >> 52 & 0x7FF
    mantissa = bits & (1 << 52) - 1 | (field > 0) << 52
    if not mantissa:
        return
    exponent = (field if field else 1) - 1075
    precision = 53 if size == 8 else 24 if size == 4 else 11
    lowest = -1074 if size == 8 else -149 if size == 4 else -24
    unused = 53 - precision if exponent + 53 - precision > lowest else lowest - exponent
    mantissa >>= unused
    exponent += unused
    is_even = 1 - (mantissa & 1)
    _set(rest, 4 * mantissa, exponent)
    _set(whole, 4, -exponent)
    _set(above, 2, exponent)
    _set(below, 1 if mantissa == 1 << precision - 1 and exponent > lowest else 2, exponent)
    point = 1
    while _compare(rest, whole) >= 0:
        _scale(whole, 10)
        point += 1
    while _compare(rest, whole) < 0:
        _scale(rest, 10)
        _scale(above, 10)
        _scale(below, 10)
        point -= 1
    decimal[Decimal.POINT] = point
    wanted = limit + (point if is_fraction else 0)
    if wanted <= 0:
        _scale(whole, 5)
        _round(decimal, _compare(rest, whole) > 0 if wanted == 0 else 0)
        return
    while True:
        digit = 0
        while _compare(rest, whole) >= 0:
            _subtract(rest, whole)
            digit += 1
        write_byte(decimal + WORD * Decimal.DIGITS + decimal[Decimal.LENGTH], digit)
        decimal[Decimal.LENGTH] += 1
        may_stay = is_shortest & (_compare(rest, below) < is_even)
        may_rise = is_shortest & (_compare_sum(rest, above, whole) > -is_even)
        if may_stay or may_rise or decimal[Decimal.LENGTH] == wanted:
            is_nearer_up = _compare_sum(rest, rest, whole) > -(digit & 1)
            _round(decimal, is_nearer_up if may_stay == may_rise else may_rise)
            return
        _scale(rest, 10)
        _scale(above, 10)
        _scale(below, 10)


@native("lpl")
def digit_at(decimal: Word, position: Word) -> Word:
    """A digit's character. Those before the first and after the last are zeros."""
    if position < 0 or position >= decimal[Decimal.LENGTH]:
        return ord("0")
    return ord("0") + read_byte(decimal + WORD * Decimal.DIGITS + position)
