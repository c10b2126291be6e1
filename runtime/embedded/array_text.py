"""Writes an array as NumPy's `print` does, in the subset of `words`.

The elements that are shown are visited three times: to choose between plain numbers and exponents,
to find the widths of their parts, and to write them.
"""

from __future__ import annotations

from malt.runtime.embedded import digits, text
from malt.runtime.embedded.digits import Decimal
from malt.runtime.embedded.text import INFINITY, MAGNITUDE, Sink, put, repeat
from malt.runtime.native.layout import WORD
from malt.runtime.native.words import Word, double_quotient, native, read_byte, stack_words

_THOUSAND = 0x408F400000000000
_GAP = text.packed("...")
_SIZES, _WIDTHS, _WRITING = range(3)


class Style:
    """How arrays of one dtype are printed. `CUTOFF` holds the bits of a double."""

    KIND, PART_BYTES, PRECISION, LINE, THRESHOLD, EDGE, SUPPRESSES, CUTOFF, SIZE = range(9)


class _Job:
    STYLE, SINK, RANK, SHAPE, EDGE, PHASE, COLUMN, SPACES, PARTS = range(9)


class _Part:
    """What is known of the real parts, or of the imaginary ones."""

    LARGEST, SMALLEST, LEFT, RIGHT, EXPONENT, SPECIAL, SIZE = range(7)


@native("vpll")
def _raise_to(record: Word, field: Word, value: Word) -> None:
    if value > record[field]:
        record[field] = value


@native("lp")
def _tail(part: Word) -> Word:
    """How many characters follow the point."""
    return part[_Part.RIGHT] + (part[_Part.EXPONENT] + 2 if part[_Part.EXPONENT] else 0)


@native("vppplp")
def _real(job: Word, part: Word, address: Word, sign: Word, word: Word) -> None:
    """`word` is a sink, which gets the number without its padding on the right."""
    decimal = stack_words(Decimal.SIZE)
    style = job[_Job.STYLE]
    bits = text.read_real(address, style[Style.PART_BYTES])
    size = bits & MAGNITUDE
    signed = (sign != 0) | (bits < 0) & (size <= INFINITY)
    if job[_Job.PHASE] == _SIZES:
        if size >= INFINITY:
            _raise_to(part, _Part.SPECIAL, 3 + signed)
        elif size:
            _raise_to(part, _Part.LARGEST, size)
            _raise_to(part, _Part.SMALLEST, INFINITY - size)
        return
    if size >= INFINITY:
        repeat(word, ord(" "), part[_Part.LEFT] + 1 + _tail(part) - 3 - signed)
        text.put_start(word, bits, sign)
        return
    is_plain = part[_Part.EXPONENT] == 0
    is_exact = (job[_Job.PHASE] == _WRITING) > is_plain
    limit = (part[_Part.RIGHT] if is_exact else style[Style.PRECISION]) + 1 - is_plain
    digits.convert(decimal, bits, style[Style.PART_BYTES], limit, is_plain, 1 - is_exact)
    point = decimal[Decimal.POINT] if is_plain else 1
    left = signed + (point if point > 1 else 1)
    exponent = decimal[Decimal.POINT] - 1
    if job[_Job.PHASE] == _WIDTHS:
        _raise_to(part, _Part.LEFT, left)
        _raise_to(part, _Part.RIGHT, decimal[Decimal.LENGTH] - point)
        _raise_to(part, _Part.EXPONENT, 3 * (1 - is_plain) * (exponent * exponent > 9999))
        return
    repeat(word, ord(" "), part[_Part.LEFT] - left)
    text.put_start(word, bits, sign)
    decimals = decimal[Decimal.LENGTH] - point if is_plain else part[_Part.RIGHT]
    text.put_digits(word, decimal, point, decimals, 1)
    if not is_plain:
        text.put_exponent(word, exponent, part[_Part.EXPONENT])


@native("vppp")
def _element(job: Word, address: Word, word: Word) -> None:
    number = stack_words(Sink.SIZE)
    text.open_sink(number, stack_words(3), 24)
    part = job + WORD * _Job.PARTS
    kind = job[_Job.STYLE][Style.KIND]
    size = job[_Job.STYLE][Style.PART_BYTES]
    if kind == ord("f") or kind == ord("c"):
        for which in range(1 + (kind == ord("c"))):
            end = word[Sink.LENGTH] + part[_Part.LEFT] + 1 + _tail(part) + which
            _real(job, part, address + which * size, which * ord("+"), word)
            repeat(word, ord("j"), which)
            repeat(word, ord(" "), end - word[Sink.LENGTH])
            part += WORD * _Part.SIZE
        return
    if kind == ord("b"):
        text.put_boolean(number, address)
    else:
        text.put_integer(number, address, size, kind == ord("i"), 10, 0, 0)
    _raise_to(part, _Part.LEFT, 5 if kind == ord("b") else number[Sink.LENGTH])
    text.put_padded(word, number, ord(" "), ord(">"), part[_Part.LEFT], 0)


@native("vpll")
def _emit(job: Word, character: Word, count: Word) -> None:
    """Spaces are held back, as a line ends without them."""
    if job[_Job.PHASE] != _WRITING:
        return
    job[_Job.COLUMN] += count
    if character == ord(" "):
        job[_Job.SPACES] += count
        return
    if character == ord("\n"):
        job[_Job.COLUMN] = 0
    else:
        repeat(job[_Job.SINK], ord(" "), job[_Job.SPACES])
    job[_Job.SPACES] = 0
    repeat(job[_Job.SINK], character, count)


@native("vpll")
def _new_line(job: Word, count: Word, indent: Word) -> None:
    _emit(job, ord("\n"), count)
    _emit(job, ord(" "), indent)


@native("vpllp")
def _visit(job: Word, axis: Word, stride: Word, address: Word) -> None:
    """`stride` is the size in bytes of what is at `address`."""
    word = stack_words(Sink.SIZE)
    characters = stack_words(2 * Decimal.SIZE)
    length = job[_Job.SHAPE][axis]
    inner = job[_Job.RANK] - axis - 1
    stride //= length
    _emit(job, ord("["), 1)
    position = 0
    while position < length:
        is_gap = (position == job[_Job.EDGE]) & (length > 2 * job[_Job.EDGE])
        text.open_sink(word, characters, 2 * text.NUMBER_BYTES)
        if is_gap:
            text.put_word(word, _GAP)
        elif not inner:
            _element(job, address + position * stride, word)
        end = job[_Job.COLUMN] + 1 + word[Sink.LENGTH] + job[_Job.RANK]
        if position and (inner or end > job[_Job.STYLE][Style.LINE]):
            _new_line(job, inner if inner else 1, axis + 1)
        elif position:
            _emit(job, ord(" "), 1)
        for offset in range(word[Sink.LENGTH]):
            _emit(job, read_byte(characters + offset), 1)
        if inner and not is_gap:
            _visit(job, axis + 1, stride, address + position * stride)
        position = length - job[_Job.EDGE] if is_gap else position + 1
    _emit(job, ord("]"), 1)


@native("vppplp")
def put_array(sink: Word, style: Word, data: Word, rank: Word, shape: Word) -> None:
    """Of an array in C order with at least one axis."""
    job = stack_words(_Job.PARTS + 2 * _Part.SIZE)
    for field in range(_Job.PARTS + 2 * _Part.SIZE):
        job[field] = 0
    count = 1
    for axis in range(rank):
        count *= shape[axis]
    if not count:
        put(sink, ord("["))
        put(sink, ord("]"))
        return
    job[_Job.STYLE] = style
    job[_Job.SINK] = sink
    job[_Job.RANK] = rank
    job[_Job.SHAPE] = shape
    job[_Job.EDGE] = style[Style.EDGE] if count > style[Style.THRESHOLD] else count
    size = count * style[Style.PART_BYTES] * (1 + (style[Style.KIND] == ord("c")))
    for phase in range(_WRITING + 1):
        job[_Job.PHASE] = phase
        _visit(job, 0, size, data)
        for which in range(2):
            _conclude(job + WORD * (_Job.PARTS + which * _Part.SIZE), style, phase)


@native("vppl")
def _conclude(part: Word, style: Word, phase: Word) -> None:
    largest = part[_Part.LARGEST]
    smallest = INFINITY - part[_Part.SMALLEST]
    if phase == _WIDTHS:
        _raise_to(part, _Part.LEFT, part[_Part.SPECIAL] - 1 - _tail(part))
    elif largest:
        is_spread = (smallest < text.SMALL) | (double_quotient(largest, smallest) > _THOUSAND)
        part[_Part.EXPONENT] = 2 * (
            (largest >= style[Style.CUTOFF]) | (is_spread > style[Style.SUPPRESSES])
        )
