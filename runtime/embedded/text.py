"""Writes numbers as Python's `format` does, in the subset of `words`. It needs no C library."""

from __future__ import annotations

from malt.runtime.embedded import digits
from malt.runtime.embedded.digits import Decimal, digit_at
from malt.runtime.native.words import (
    Indirect,
    Word,
    float_as_double,
    native,
    read_byte,
    read_int,
    stack_words,
    unsigned_quotient,
    write_byte,
)

_call_drain = Indirect("call_drain", "vpp")

INFINITY = 0x7FF << 52
MAGNITUDE = (1 << 63) - 1
SMALL = 0x3F1A36E2EB1C432D
"""The bits of 1e-4, below which a number gets an exponent."""
NUMBER_BYTES = 8 * Decimal.SIZE


class Sink:
    """Where text goes. When it is full, `DRAIN(sink)` empties it; without one the rest is lost."""

    DATA, LENGTH, CAPACITY, DRAIN, OWNER, STREAM, SIZE = range(7)


@native("vppl")
def open_sink(sink: Word, data: Word, capacity: Word) -> None:
    sink[Sink.DATA] = data
    sink[Sink.LENGTH] = 0
    sink[Sink.CAPACITY] = capacity
    sink[Sink.DRAIN] = 0
    sink[Sink.STREAM] = 1


@native("vpl")
def put(sink: Word, character: Word) -> None:
    if sink[Sink.LENGTH] == sink[Sink.CAPACITY] and sink[Sink.DRAIN]:
        _call_drain(sink[Sink.DRAIN], sink)
    if sink[Sink.LENGTH] < sink[Sink.CAPACITY]:
        write_byte(sink[Sink.DATA] + sink[Sink.LENGTH], character)
        sink[Sink.LENGTH] += 1


@native("vpll")
def repeat(sink: Word, character: Word, count: Word) -> None:
    for _ in range(count):
        put(sink, character)


@native("vpl")
def put_word(sink: Word, characters: Word) -> None:
    """Up to seven characters, the first in the lowest byte."""
    while characters:
        put(sink, characters & 0xFF)
        characters >>= 8


@native("vppl")
def put_text(sink: Word, characters: Word, length: Word) -> None:
    for position in range(length):
        put(sink, read_byte(characters + position))


def packed(word: str) -> int:
    return int.from_bytes(word.encode(), "little")


_TRUE, _FALSE, _NAN, _INF = map(packed, ("True", "False", "nan", "inf"))


@native("lpll")
def read_integer(address: Word, size: Word, is_signed: Word) -> Word:
    value = 0
    for position in range(size):
        value |= read_byte(address + position) << 8 * position
    return value << 64 - 8 * size >> 64 - 8 * size if is_signed else value


@native("lpl")
def read_real(address: Word, size: Word) -> Word:
    """The bits of the double that equals a float of any size."""
    if size == 8:
        return address[0]
    if size == 4:
        return float_as_double(read_int(address))
    half = read_integer(address, 2, 0)
    field = half >> 10 & 31
    fraction = half & 1023
    if not field and fraction:
        field = 1
        while fraction < 1024:
            fraction <<= 1
            field -= 1
    field = 0x7FF if field == 31 else field + 1008 if half & 0x7FFF else 0
    return half >> 15 << 63 | field << 52 | (fraction & 1023) << 42


@native("vplll")
def put_unsigned(sink: Word, value: Word, base: Word, letters: Word) -> None:
    """`letters` is the character for ten."""
    power = 1
    while unsigned_quotient(unsigned_quotient(value, power), base):
        power *= base
    while power:
        digit = unsigned_quotient(value, power)
        put(sink, ord("0") + digit if digit < 10 else letters + digit - 10)
        value -= digit * power
        power = unsigned_quotient(power, base)


@native("vpll")
def put_sign(sink: Word, is_negative: Word, otherwise: Word) -> None:
    put_word(sink, ord("-") if is_negative else otherwise)


@native("vpplllll")
def put_integer(
    sink: Word, address: Word, size: Word, is_signed: Word, base: Word, letters: Word, sign: Word
) -> None:
    value = read_integer(address, size, is_signed)
    is_negative = is_signed & (value < 0)
    put_sign(sink, is_negative, sign)
    put_unsigned(sink, -value if is_negative else value, base, letters)


@native("vpp")
def put_boolean(sink: Word, address: Word) -> None:
    put_word(sink, _TRUE if read_byte(address) else _FALSE)


@native("vpplll")
def put_digits(sink: Word, decimal: Word, point: Word, decimals: Word, has_point: Word) -> None:
    """The digits, with the point after `point` of them."""
    if point <= 0:
        put(sink, ord("0"))
    for position in range(point):
        put(sink, digit_at(decimal, position))
    if has_point or decimals > 0:
        put(sink, ord("."))
    for position in range(decimals):
        put(sink, digit_at(decimal, point + position))


@native("vpll")
def put_exponent(sink: Word, exponent: Word, width: Word) -> None:
    size = -exponent if exponent < 0 else exponent
    put(sink, ord("e"))
    put_sign(sink, exponent < 0, ord("+"))
    repeat(sink, ord("0"), width - 1 - (size > 9) - (size > 99))
    put_unsigned(sink, size, 10, 0)


@native("lpll")
def put_start(sink: Word, bits: Word, sign: Word) -> Word:
    """The sign of a finite number, or else the whole of it. Gives whether it is finite."""
    is_nan = bits & MAGNITUDE > INFINITY
    put_sign(sink, (bits < 0) > is_nan, sign)
    if bits & MAGNITUDE >= INFINITY:
        put_word(sink, _NAN if is_nan else _INF)
    return bits & MAGNITUDE < INFINITY


@native("vpplllll")
def put_real(
    sink: Word, address: Word, size: Word, form: Word, precision: Word, sign: Word, cutoff: Word
) -> None:
    """`form` is "f", "e" or "g"; "n" for a precision with no type; and "r" for the shortest text.

    That has an exponent from `10**cutoff`. "c" is like it, without a needless `.0`.
    """
    decimal = stack_words(Decimal.SIZE)
    bits = read_real(address, size)
    if not put_start(sink, bits, sign):
        return
    is_shortest = (form == ord("r")) | (form == ord("c"))
    limit = 17 if is_shortest else precision + (form == ord("e"))
    digits.convert(decimal, bits, size, limit, form == ord("f"), is_shortest)
    point = decimal[Decimal.POINT]
    has_exponent = form == ord("e")
    if form != ord("f") and form != ord("e"):
        is_small = (
            (bits & MAGNITUDE < SMALL) & (bits & MAGNITUDE > 0) if is_shortest else point < -3
        )
        has_exponent = is_small | (
            point > (cutoff if is_shortest else precision - (form == ord("n")))
        )
        precision = decimal[Decimal.LENGTH] - (1 if has_exponent else point)
        if precision < 1 and not has_exponent and (form == ord("r") or form == ord("n")):
            precision = 1
    put_digits(sink, decimal, 1 if has_exponent else point, precision, 0)
    if has_exponent:
        put_exponent(sink, point - 1, 2)


@native("vpplll")
def put_complex(sink: Word, address: Word, size: Word, cutoff: Word, has_brackets: Word) -> None:
    """`size` is that of a part."""
    has_real = read_real(address, size) != 0
    repeat(sink, ord("("), has_real & has_brackets)
    if has_real:
        put_real(sink, address, size, ord("c"), 0, 0, cutoff)
    put_real(sink, address + size, size, ord("c"), 0, ord("+") if has_real else 0, cutoff)
    put(sink, ord("j"))
    repeat(sink, ord(")"), has_real & has_brackets)


@native("vppllll")
def put_padded(
    sink: Word, number: Word, fill: Word, align: Word, width: Word, separator: Word
) -> None:
    """The text in the sink `number`, aligned, and with any separator between its thousands."""
    characters = number[Sink.DATA]
    length = number[Sink.LENGTH]
    start = 1 if read_byte(characters) < ord("0") else 0
    end = start
    while end < length and not unsigned_quotient(read_byte(characters + end) - ord("0"), 10):
        end += 1
    spare = width - length - ((end - start - 1) // 3 if separator else 0)
    spare = spare if spare > 0 else 0
    before = 0 if align == ord("<") else spare // 2 if align == ord("^") else spare
    first = start if align == ord("=") else 0
    put_text(sink, characters, first)
    for _ in range(before):
        put_word(sink, fill)
    for position in range(length):
        if position >= first:
            put(sink, read_byte(characters + position))
        left = end - 1 - position
        if position >= start and left > 0 and left // 3 * 3 == left:
            put_word(sink, separator)
    for _ in range(spare - before):
        put_word(sink, fill)
