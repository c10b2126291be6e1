"""Puts the characters of strings into memory: of constants, of numbers, and of what is formatted.

Integers and joins are spelled by compiled code. Python itself formats the rest, such as floats.
"""

from __future__ import annotations

import functools
import operator
import re
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.delivery import host
from malt.errors import CompileError
from malt.ir.dtypes import INT
from malt.library.core.algorithm import algorithm
from malt.signature import objects
from malt.tracing.boundary import messages
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.operators import item_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, fail, refuse, trusted
from malt.tracing.core.scalar import Scalar, Size, cast, known, python_value
from malt.tracing.core.staged import Deferred
from malt.tracing.values import strings, walk
from malt.tracing.values.exceptions import Wording
from malt.tracing.values.strings import CODE, Char, Str, is_string
from malt.tracing.values.text import Text, text
from malt.tracing.values.union import Union, split

_USUAL_LENGTH = 64
_LONGEST = 2**32 - 2
_INTEGER_FORMAT = re.compile(r"(0?)(\d*)([bodxX]?)")
_BASES = {"b": 2, "o": 8, "x": 16, "X": 16}
_DIGITS = string.digits + string.ascii_lowercase


def as_string(value: Any) -> Str:
    if isinstance(value, Str):
        return value
    if isinstance(value, str):
        return strings.constant(str.__str__(value))
    if isinstance(value, Union):
        if all(type(each) is str and len(each) == 1 for each in value._options):
            return Char(item_of(tuple(ord(str(each)) for each in value._options), value._tag))
        return split(as_string, value)
    if isinstance(value, Wording):
        refuse("the text of this exception would be malt's, and not Python's", "use its class")
    if not isinstance(value, Text):
        name = getattr(value, "python_type", type(value)).__name__
        fail(TypeError, f"expected str instance, {name} found")
    return _once(value)


class _Spelled(dict[int, tuple[Text, Str]]):
    """By its identity, each text that has been spelled where it was made."""


def _once(value: Text) -> Str:
    """Spell a text where it was made, and not in each trip of a loop that looks at it."""
    trace = current()
    builder, spelled = trace.builder, trace.state(_Spelled)
    if not builder.can_reach(value.home) or trace.catchers or walk.holds_mutable(value):
        return _spell(*value.parts)
    if id(value) not in spelled:
        with builder.at(value.home), builder.facts.suspended():
            spelled[id(value)] = value, _spell(*value.parts)
    return spelled[id(value)][1]


def _spell(function: Any, *args: Any) -> Str:
    if function is operator.add:
        return joined(list(map(as_string, args)))
    if function is str.join:
        return joined([as_string(each) for item in args[1] for each in (args[0], item)][1:])
    if function is str and len(args) == 1:
        return _field(args[0], "s", "")
    if function is repr:
        return _field(args[0], "r", "")
    if function is format and all(type(each) is str for each in args[1:]):
        return _field(args[0], None, "".join(args[1:]))
    if function in (bin, oct, hex) and _is_integer(args[0]):
        letter = {bin: "b", oct: "o", hex: "x"}[function]
        sign = as_string(branch(args[0] < 0, lambda: f"-0{letter}", lambda: f"0{letter}"))
        return joined([sign, _integer(args[0], _BASES[letter], _DIGITS, 0, "0", False)])
    if function is str.format and type(args[0]) is str:
        fields = list(string.Formatter().parse(args[0]))
        if not any(name or "{" in (spec or "") for _, name, spec, _ in fields):
            values, pieces = iter(args[1:]), []
            for literal, name, spec, conversion in fields:
                pieces += [as_string(literal)] * bool(literal)
                pieces += [] if name is None else [_field(next(values), conversion, spec or "")]
            return joined(pieces)
    return by_host(function, *args)


def _is_integer(value: object) -> bool:
    return isinstance(value, Scalar) and np.can_cast(value.dtype, INT) and value.dtype.kind != "b"


def _field(value: Any, conversion: str | None, spec: str) -> Str:
    value = known(value)
    if isinstance(value, Union):
        return split(lambda option: _field(option, conversion, spec), value)
    names = ["__repr__"] if conversion in ("r", "a") else ["__str__", "__repr__"]
    owner = next(
        (name for name in names if getattr(type(value), name) is not getattr(object, name)), ""
    )
    is_plain = conversion or type(value).__format__ is object.__format__
    if is_plain and conversion != "a" and objects.is_users_method(type(value), owner):
        return _field(call(getattr(type(value), owner), value), None, spec)
    if is_string(value) and conversion in (None, "s") and not spec:
        return as_string(value)
    is_bare = conversion is None or (
        not spec and (conversion == "s" or getattr(value, "python", False))
    )
    if _is_integer(value) and is_bare and (found := _INTEGER_FORMAT.fullmatch(spec)):
        zero, width, letter = found.groups()
        digits = _DIGITS.upper() if letter == "X" else _DIGITS
        return _integer(value, _BASES.get(letter, 10), digits, int(width or 0), zero or " ", True)
    template = "{" + (f"!{conversion}" if conversion else "") + f":{spec}}}"
    if not walk.holds_staged(value):
        return as_string(text(str.format, template, value))
    return by_host(str.format, template, value)


def _integer(value: Scalar, base: int, digits: str, width: int, fill: str, signs: bool) -> Str:
    room = 1 + max(width, 65 if base < 10 else 21)
    codes = nests.allocate([room], CODE)
    codes.store([0], 0)
    start = _write_digits(codes, cast(value, INT), base, as_string(digits), width, ord(fill), signs)
    with trusted():
        return Str(codes, start, room - start)


@algorithm
def _write_digits(
    codes: Array, value: Any, base: int, digits: Str, width: int, fill: int, signs: bool
) -> Size:
    """From the end backwards. Gives where they start."""
    rest, place, has_sign = np.uint64(abs(value)), len(codes), signs and bool(value < 0)
    while True:
        place -= 1
        codes[place] = digits.code(int(np.int64(rest % base)))
        rest //= base
        if rest == 0:
            break
    while fill == ord("0") and len(codes) - place + has_sign < width:
        place -= 1
        codes[place] = fill
    if has_sign:
        place -= 1
        codes[place] = ord("-")
    while len(codes) - place < width:
        place -= 1
        codes[place] = fill
    return place


def new_string(length: Size, capacity: Size | None = None) -> Str:
    """One whose characters are not set."""
    check(length <= _LONGEST // 2, MemoryError, "the string would be too long")
    with trusted():
        codes = nests.allocate([1 + (length if capacity is None else capacity)], CODE)
        codes.store([0], 1 + length)
    return Str(codes, 1, length)


def put(target: Str, position: Size, source: Str) -> None:
    with trusted():
        first = target.start + position
        nests.for_each([source.length], lambda n: target.codes.store([first + n], source.code(n)))


def generated(length: Size, code: Callable[[Size], Any]) -> Str:
    result = new_string(length)
    with trusted():
        nests.for_each([length], lambda n: result.codes.store([n + 1], code(n)))
    return result


def joined(pieces: Sequence[Str]) -> Str:
    if len(pieces) < 2:
        return pieces[0] if pieces else as_string("")
    first, *others = pieces
    with trusted():
        length = sum(each.length for each in pieces)

    def anew(capacity: Size) -> Str:
        put(result := new_string(length, capacity), 0, first)
        return result

    def in_place() -> Str:
        first.codes.store([0], first.start + length)
        return first.part(0, length)

    with trusted():
        if isinstance(first.length, int):
            result = anew(length)
        else:
            is_last = first.codes.load(0) == first.start + first.length
            has_room = first.start + length <= first.codes.sizes[0]
            result = branch(is_last & has_room, in_place, lambda: anew(2 * length))
        position = first.length
        for each in others:
            put(result, position, each)
            position += each.length
    return result


def _needs_python() -> None:
    if current().options.standalone:
        check(False, CompileError, "only Python can work out this string\nuse integers, and ASCII")


def by_host(function: Callable[..., str], *args: object) -> Str:
    """`function(*args)`, for a pure function of Python's own."""

    def asked(room: Size) -> Str:
        codes = new_string(room).codes
        result = Deferred((function, *args))
        messages.send("format", host.store_string, result, codes.address(), room, codes, fills=1)
        length = python_value(cast(codes.load(0), INT).atom)
        codes.store([0], 0)
        return Str(codes, 1, length)

    _needs_python()
    first = asked(_USUAL_LENGTH)
    return branch(first.length <= _USUAL_LENGTH, lambda: first, lambda: asked(first.length))


def number_by_host(cls: type, function: Callable[..., object], *args: object) -> Scalar:
    """Like `by_host`, for a function that gives a `bool`, an `int` or a `float`."""
    dtype = np.dtype(cls)
    write = functools.partial(host.store_number, dtype)
    _needs_python()
    answer = nests.allocate([1], dtype)
    messages.send("parse", write, Deferred((function, *args)), answer.address(), answer, fills=1)
    return Scalar(answer.load(0).atom, python=True)
