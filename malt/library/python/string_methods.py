"""The operators and the methods of `str`, for run-time strings."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from malt.delivery.plain import call_method
from malt.ir.dtypes import INT
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_index
from malt.library.numpy.arrays.indexing import slice_bounds
from malt.library.python.characters import OF_CHARACTERS
from malt.library.python.spelling import (
    as_string,
    generated,
    joined,
    new_string,
)
from malt.rewriter.operators import COMPARISONS
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import Generator, collect
from malt.tracing.control.truth import negation, truth
from malt.tracing.core import nests
from malt.tracing.core.context import Verbatim, check, natively, refuse, trusted
from malt.tracing.core.rejections import require_method_call, require_types
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    cast,
    maximum,
    minimum,
    select,
)
from malt.tracing.core.staged import UNARY
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.strings import Char, Str, acts_as_string, is_string
from malt.tracing.values.text import text
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split

F = TypeVar("F", bound=Callable[..., object])

METHODS: dict[str, Callable[..., object]] = dict(OF_CHARACTERS)
_RELATIONS = {function.__name__: function for function in COMPARISONS.values()}
_FORMATTING = "capitalize center expandtabs format ljust rjust title translate zfill".split()
"""These give a text, which Python spells if that is ever needed."""
_SPACES = [code for code in range(0x3001) if chr(code).isspace()]
_UNROLLED = 8
_FNV_START, _FNV_PRIME = 0x4BF29CE484222325, 0x100000001B3


def on_strings(name: str, /, *operands: Any, **keywords: object) -> Any:
    name = name.removeprefix("i") if name in ("iadd", "imul", "imod") else name
    if name != "join" and any(isinstance(each, Union) for each in operands):
        return split(lambda *chosen: on_strings(name, *chosen, **keywords), *operands)
    if name in _RELATIONS:
        return _compared(name, *operands)
    if name in _FORMATTING:
        return text(call_method, operands[0], name, operands[1:], keywords)
    if name not in METHODS:
        if name in UNARY:  # for which Python does not look at a `NotImplemented`
            require_types(getattr(operator, name), *operands)
        if not hasattr(str, name):
            return NotImplemented
        refuse(f"`str.{name}` is not supported on a run-time string", "write it with a loop")
    try:
        natively(inspect.signature(METHODS[name]).bind, *operands, **keywords)
    except TypeError:
        require_method_call(name, operands, keywords)
        raise
    return METHODS[name](*operands, **keywords)


def _method(function: F) -> F:
    METHODS[function.__name__.strip("_")] = function
    return function


# Operators


@_method
def _add(left: object, right: object) -> object:
    if not acts_as_string(left) or not acts_as_string(right):
        return NotImplemented
    if isinstance(left, Str) or isinstance(right, Str):
        return joined([as_string(left), as_string(right)])
    return text(operator.add, left, right)


@_method
def _mul(left: object, right: object) -> Str:
    string, times = (left, right) if is_string(left) else (right, left)
    unit, count = as_string(string), maximum(as_index(times), 0)
    return generated(unit.length * count, lambda n: unit.code(n % maximum(unit.length, 1)))


@_method
def _mod(template: object, values: object) -> object:
    return text(operator.mod, template, values) if is_string(template) else NotImplemented


@_method
def _getitem(string: object, key: object) -> Str:
    s = as_string(string)
    if isinstance(key, slice):
        start, length, step = slice_bounds(key, s.length)
        if isinstance(step, int) and step == 1:
            return s.part(start, length)
        return generated(length, lambda n: s.code(start + n * step))
    position = as_index(key)
    is_inside = (position >= -s.length) & (position < s.length)
    check(is_inside, IndexError, Verbatim("string index out of range"))
    with trusted():
        return Char(s.code(select(position < 0, position + s.length, position)))


def _compared(name: str, left: object, right: object) -> Any:
    if not acts_as_string(left) or not acts_as_string(right):
        return NotImplemented
    a, b = as_string(left), as_string(right)
    if isinstance(a, Char) and isinstance(b, Char):
        return truth(_RELATIONS[name](a.code(), b.code()))
    if name not in ("eq", "ne"):
        return _RELATIONS[name](_order(a, b), 0)
    a, b = (b, a) if isinstance(a.length, int) else (a, b)
    is_equal = branch(a.length == b.length, lambda: _stands_at(a, 0, b), lambda: False)
    return is_equal if name == "eq" else negation(is_equal)


def _stands_at(string: Str, position: Size, part: Str) -> Condition:
    """The part must fit there."""
    if isinstance(part.length, int) and part.length <= _UNROLLED:
        same = (string.code(position + n) == part.code(n) for n in range(part.length))
        return truth(functools.reduce(operator.and_, same, True))
    return _order(string.part(position, part.length), part) == 0


@algorithm
def _order(a: Str, b: Str) -> Size:
    for n in range(min(a.length, b.length)):
        if a.code(n) != b.code(n):
            return -1 if a.code(n) < b.code(n) else 1
    return a.length - b.length


def hash_of(string: object) -> Scalar:
    """FNV-1a, as an `int64`."""
    if isinstance(string, str):
        codes = map(ord, string)
        whole = functools.reduce(lambda h, c: (h ^ c) * _FNV_PRIME % 2**64, codes, _FNV_START)
        return cast(np.uint64(whole), INT)
    s = as_string(string)

    def step(index: tuple[Size, ...], total: Any) -> list[Any]:
        return [(total ^ cast(s.code(*index), INT)) * _FNV_PRIME]

    return cast(nests.fold([s.length], [np.int64(_FNV_START)], step)[0], INT)


# Searching


def _window(string: object, start: object, end: object) -> tuple[Str, Size, Size]:
    """The string, and where a search in it starts and ends. The start may lie beyond the end."""
    s = as_string(string)
    first, last = (
        as_index(0 if start is None else start),
        s.length if end is None else as_index(end),
    )
    with trusted():
        first, last = (select(x < 0, maximum(x + s.length, 0), x) for x in (first, last))
    return s, minimum(first, s.length + 1), minimum(last, s.length)


@algorithm
def _first(string: Str, part: Str, start: Size, end: Size) -> Size:
    for position in range(start, end - part.length + 1):
        if _stands_at(string, position, part):
            return position
    return -1


@algorithm
def _last(string: Str, part: Str, start: Size, end: Size) -> Size:
    for position in range(end - part.length, start - 1, -1):
        if _stands_at(string, position, part):
            return position
    return -1


def _register_search(prefix: str, search: Callable[[Str, Str, Size, Size], Size]) -> None:
    def find(string: object, part: object, start: object = None, end: object = None, /) -> Size:
        s, first, last = _window(string, start, end)
        return search(s, as_string(part), first, last)

    def index(string: object, *args: object) -> Size:
        check((found := find(string, *args)) >= 0, ValueError, Verbatim("substring not found"))
        return found

    def partition(string: object, separator: object, /) -> tuple[object, ...]:
        s, middle = as_string(string), _separator(separator)
        at = search(s, middle, 0, s.length)
        count = select(at < 0, 0, middle.length)
        at = select(at < 0, 0 if prefix else s.length, at)
        return s.part(0, at), s.part(at, count), s.part(at + count, s.length - at - count)

    METHODS.update({f"{prefix}{each.__name__}": each for each in (find, index, partition)})


_register_search("", _first)
_register_search("r", _last)


@_method
def _contains(string: object, part: object) -> Condition:
    if isinstance(part, Char) and isinstance(string, str) and len(string) <= 2 * _UNROLLED:
        return truth(functools.reduce(operator.or_, (part.code() == ord(c) for c in string), False))
    s = as_string(string)
    return _first(s, as_string(part), 0, s.length) >= 0


def _register_affix(name: str, removal: str, is_at_end: bool) -> None:
    def has(
        string: object, affix: object, start: object = None, end: object = None, /
    ) -> Condition:
        if isinstance(affix, StoredTuple):
            return call(any, Generator(affix, lambda each: has(string, each, start, end)))
        if isinstance(affix, tuple):
            return functools.reduce(
                operator.or_, (has(string, x, start, end) for x in affix), False
            )
        (s, first, last), part = _window(string, start, end), as_string(affix)
        at = last - part.length if is_at_end else first
        return branch(last - first >= part.length, lambda: _stands_at(s, at, part), lambda: False)

    def without(string: object, affix: object, /) -> Str:
        s, count = as_string(string), select(has(string, affix), as_string(affix).length, 0)
        return s.part(0 if is_at_end else count, s.length - count)

    METHODS.update({name: has, removal: without})


_register_affix("startswith", "removeprefix", is_at_end=False)
_register_affix("endswith", "removesuffix", is_at_end=True)


@_method
def _count(string: object, part: object, start: object = None, end: object = None, /) -> Size:
    s, first, last = _window(string, start, end)
    return _occurrences(s, as_string(part), first, last)


@algorithm
def _occurrences(string: Str, part: Str, start: Size, end: Size) -> Size:
    count = 0
    while (start := _first(string, part, start, end)) >= 0:
        count, start = count + 1, start + max(part.length, 1)
    return count


# Cutting and joining


def _separator(value: object) -> Str:
    check((separator := as_string(value)).length > 0, ValueError, Verbatim("empty separator"))
    return separator


def _is_space(code: Scalar) -> Condition:
    table = nests.constant(np.isin(np.arange(_SPACES[-1] + 2), _SPACES))
    return truth(table.load(minimum(cast(code, INT), _SPACES[-1] + 1)))


@_method
def _split(string: object, /, sep: object = None, maxsplit: object = -1) -> List:
    if sep is None:
        return _words(as_string(string), as_index(maxsplit))
    return _pieces(as_string(string), _separator(sep), as_index(maxsplit))


@algorithm
def _pieces(string: Str, separator: Str, most: Size) -> Any:
    pieces = []
    start: Size = 0
    while most != 0 and (end := _first(string, separator, start, string.length)) >= 0:
        pieces.append(string.part(start, end - start))
        start, most = end + separator.length, most - 1
    pieces.append(string.part(start, string.length - start))
    return pieces


@algorithm
def _words(string: Str, most: Size) -> Any:
    words: list[Str] = []
    end: Size = 0
    while True:
        start = end
        while start < string.length and _is_space(string.code(start)):
            start += 1
        if start == string.length:
            return words
        end = start if most != 0 else string.length
        while end < string.length and not _is_space(string.code(end)):
            end += 1
        words.append(string.part(start, end - start))
        most -= 1


@_method
def _splitlines(string: object, /, keepends: bool = False) -> List:
    return _lines(as_string(string), truth(keepends))


@algorithm
def _lines(string: Str, keeps_ends: Condition) -> Any:
    lines = []
    start: Size = 0
    while start < string.length:
        end = start
        while end < string.length and not _contains(
            "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029", Char(string.code(end))
        ):
            end += 1
        following = min(end + 1, string.length)
        if following < string.length and _stands_at(string, end, as_string("\r\n")):
            following += 1
        lines.append(string.part(start, (following if keeps_ends else end) - start))
        start = following
    return lines


def _register_strip(name: str, left: bool, right: bool) -> None:
    def strip(string: object, characters: object = None, /) -> Str:
        return _stripped(as_string(string), characters, left, right)

    METHODS[name] = strip


_register_strip("strip", left=True, right=True)
_register_strip("lstrip", left=True, right=False)
_register_strip("rstrip", left=False, right=True)


def _is_among(code: Scalar, characters: object) -> Condition:
    return _is_space(code) if characters is None else _contains(characters, Char(code))


@algorithm
def _stripped(string: Str, characters: object, left: bool, right: bool) -> Str:
    start, end = 0, string.length
    while left and start < end and _is_among(string.code(start), characters):
        start += 1
    while right and start < end and _is_among(string.code(end - 1), characters):
        end -= 1
    return string.part(start, end - start)


@_method
def _join(separator: object, items: Any, /) -> object:
    if isinstance(items := collect(items), GrowableList):
        return _all_joined(as_string(separator), items)
    for each in items:
        if not acts_as_string(each) and not isinstance(each, Union):
            as_string(each)  # which raises
    return text(str.join, separator, tuple(items))


@algorithm
def _all_joined(separator: Str, items: Any) -> Str:
    result, is_first = new_string(0), True
    for item in items:
        gap = separator.part(0, 0 if is_first else separator.length)
        result, is_first = joined([result, gap, as_string(item)]), False
    return result


@_method
def _replace(string: object, old: object, new: object, count: object = -1, /) -> Str:
    return _replaced(as_string(string), as_string(old), as_string(new), as_index(count))


@algorithm
def _replaced(string: Str, old: Str, new: Str, most: Size) -> Str:
    result = new_string(0, string.length)
    done: Size = 0
    start: Size = 0
    while most != 0 and (found := _first(string, old, start, string.length)) >= 0:
        result = joined([result, string.part(done, found - done), new])
        done, start, most = found + old.length, found + max(old.length, 1), most - 1
    return joined([result, string.part(done, string.length - done)])
