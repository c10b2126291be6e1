"""Takes apart what a standalone build prints or raises, as no Python will be there to format it."""

from __future__ import annotations

import collections
import itertools
import operator
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.delivery.plain import call_method
from malt.ir.dtypes import FLOAT, INT
from malt.runtime.embedded.digits import MOST_DECIMALS
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import natively
from malt.tracing.core.scalar import Scalar, cast, known
from malt.tracing.core.staged import Staged
from malt.tracing.values import walk
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.text import Text
from malt.tracing.values.union import Union

_SPEC = re.compile(r"(?:(.)?([<>=^]))?([-+ ])?(0)?(\d+)?([,_])?(?:\.(\d+))?([bdoxXefg%])?", re.S)
_PERCENT = re.compile(r"%(?:\((\w+)\))?([-+ 0]*)(\d*(?:\.\d+)?)(.)", re.DOTALL)
_SHORT_FLOATS_WIDEN = format(np.float32(0.1), "") != str(np.float32(0.1))


class Unprintable(Exception):
    """Its argument says what cannot be formatted without Python."""


@dataclass(frozen=True)
class Spec:
    """A format specification. An empty `form` is that of `str`."""

    form: str = ""
    precision: int = 0
    sign: str = ""
    fill: str = " "
    align: str = ">"
    width: int = 0
    separator: str = ""


@dataclass(frozen=True, eq=False)
class Field:
    """A scalar, or a new array in C order. In a message it is the position of its atom."""

    value: Value
    spec: Spec = Spec()


@dataclass(frozen=True, eq=False)
class Choice:
    """The text of whichever option a union holds."""

    union: Union
    conversion: str
    spec: str


Piece = str | Field | Choice


def pieces(value: object, conversion: str = "s", spec: str = "") -> Iterator[Piece]:
    """Of `format(convert(value), spec)`. `conversion` is "s", "r", or empty for none."""
    value = known(adopt(value))
    if not walk.holds_staged(value):
        yield natively(format, {"s": str, "r": repr}.get(conversion, _itself)(value), spec)
    elif isinstance(value, Union):
        yield Choice(value, conversion, spec)
    elif isinstance(value, JaxValue) and conversion != "r" and value.foreign is None:
        yield from pieces(value.data, conversion, spec)
    elif isinstance(value, Array) and conversion != "r" and not (spec and value.ndim):
        yield from (
            [Field(nests.copy(value))] if value.ndim else pieces(value.load(), conversion, spec)
        )
    elif isinstance(value, Scalar) and not (conversion and spec):
        yield from _number(value, conversion, spec)
    elif spec:
        raise Unprintable(f"the format `{spec}` for this value")
    elif isinstance(value, Text) and conversion != "r":
        yield from _text(*value.parts)
    elif isinstance(value, tuple | list | dict) and not isinstance(value, Staged):
        yield from _container(value)
    else:
        kind = getattr(value, "python_type", type(value))
        raise Unprintable(f"the {'repr' if conversion == 'r' else 'text'} of a `{kind.__name__}`")


def _itself(value: object) -> object:
    return value


def _number(value: Scalar, conversion: str, text: str) -> Iterator[Piece]:
    kind = value.dtype.kind
    if not text:
        if conversion == "r" and not value.python:
            if kind == "b":
                return iter(["np.", Field(value), "_"])
            digits = Field(value, Spec("bare" if kind == "c" else ""))
            return iter([f"np.{value.dtype.name}(", digits, ")"])
        widens = _SHORT_FLOATS_WIDEN and not conversion and kind in "fc"
        return iter([Field(cast(value, np.promote_types(value.dtype, FLOAT)) if widens else value)])
    natively(format, value.python_type(1), text)  # for Python's own complaints
    match = _SPEC.fullmatch(text)
    if match is None or kind == "c" or int(match[7] or 0) > MOST_DECIMALS:
        raise Unprintable(f"the format `{text}`")
    fill, align, sign, zero, width, separator, precision, form = match.groups(default="")
    if separator and (zero or form in tuple("boxX") or (fill, align) == ("0", "=")):
        raise Unprintable(f"the format `{text}`")
    is_real = kind == "f" or form in tuple("efg%")
    suffix = "%" if form == "%" else ""
    number = cast(value, FLOAT if is_real else INT if kind == "b" else value.dtype)
    form = "f" if suffix else form or ("d" if not is_real else "n" if precision else "r")
    spec = Spec(
        form + suffix,
        max(int(precision or 6), 1 if form in "gn" else 0),
        sign.strip("-"),
        fill or zero or " ",
        align or ("=" if zero else ">"),
        int(width or 0),
        separator,
    )
    return iter([Field(number * 100 if suffix else number, spec)])


def _container(value: tuple[object, ...] | list[object] | dict[object, object]) -> Iterator[Piece]:
    if hasattr(value, "_fields") or isinstance(
        value, collections.defaultdict | collections.Counter
    ):
        raise Unprintable(f"a `{type(value).__name__}`")
    brackets = "{}" if isinstance(value, dict) else "[]" if isinstance(value, list) else "()"
    yield brackets[0]
    for position, item in enumerate(value):
        if position:
            yield ", "
        if isinstance(value, dict):
            yield f"{item!r}: "
            item = value[item]
        yield from pieces(item, "r")
    yield ",)" if isinstance(value, tuple) and len(value) == 1 else brackets[1]


def _text(function: Callable[..., object], *args: Any) -> Iterator[Piece]:
    keywords: dict[str, object] = {}
    if function is call_method:
        owner, name, rest, keywords = args
        function, args = getattr(str, name), (owner, *rest)
    if function in (str, repr):
        yield from pieces(args[0], function.__name__[0])
    elif function is format:
        yield from pieces(args[0], "", _fixed(args[1]) if args[1:] else "")
    elif function is operator.add:
        yield from (piece for each in args for piece in pieces(each))
    elif function is str.join and not isinstance(args[1], Staged):
        for position, item in enumerate(args[1]):
            yield from pieces(args[0] if position else "")
            yield from pieces(item)
    elif function is str.format:
        yield from _formatted(_fixed(args[0]), args[1:], keywords, itertools.count())
    elif function is operator.mod:
        yield from _with_percent(_fixed(args[0]), args[1])
    else:
        raise Unprintable(f"`{function.__name__}` of a run-time value")


def _fixed(value: object) -> str:
    if not isinstance(value, str):
        raise Unprintable("a format that depends on run-time values")
    return value


def _formatted(
    template: str, args: Sequence[object], keywords: Mapping[str, object], numbers: Iterator[int]
) -> Iterator[Piece]:
    formatter = string.Formatter()
    for literal, name, spec, conversion in formatter.parse(template):
        yield literal
        if name is not None:
            name = name if name[:1] not in ".[" else f"{next(numbers)}{name}"
            value, _ = natively(formatter.get_field, name, args, keywords)
            inner = "".join(map(_fixed, _formatted(spec or "", args, keywords, numbers)))
            yield from pieces(value, (conversion or "").replace("a", "r"), inner)


def _with_percent(template: str, values: Any) -> Iterator[Piece]:
    remaining, end = iter(values if isinstance(values, tuple) else (values,)), 0
    for match in _PERCENT.finditer(template):
        (key, flags, size, form), start = match.groups(), match.start()
        yield template[end:start]
        end = match.end()
        value = "%" if form == "%" else values[key] if key else next(remaining, Unprintable)
        is_whole = isinstance(value, Scalar) and value.dtype.kind in "biu" and "." not in size
        forms = "%srefgdixXo" if is_whole else "%srefg"
        if value is Unprintable or form not in forms:
            if walk.holds_staged(value) or value is Unprintable:
                raise Unprintable(f"the format `{match[0]}` for this value")
        if form == "%" or not walk.holds_staged(value):
            yield "%" if form == "%" else natively(operator.mod, f"%{flags}{size}{form}", (value,))
        elif form in "sr":
            yield from pieces(value, form, size)
        else:
            sign = "+" if "+" in flags else " " if " " in flags else ""
            zero = "0" if "0" in flags else ""
            start_of_spec = f"<{sign}" if "-" in flags else sign + zero
            yield from pieces(value, "", start_of_spec + size + form.replace("i", "d"))
    yield template[end:]
