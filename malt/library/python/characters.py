"""What the characters of a run-time string mean: their classes, their case, and their numbers.

Beyond ASCII, Python itself is asked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from malt.ir.dtypes import INT
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_index
from malt.library.core.registry import implements
from malt.library.python.spelling import (
    as_string,
    by_host,
    generated,
    number_by_host,
)
from malt.tracing.control.branches import branch
from malt.tracing.control.truth import negation, truth
from malt.tracing.core import nests
from malt.tracing.core.context import check
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    cast,
    python_value,
)
from malt.tracing.values import strings
from malt.tracing.values.strings import Char, Str

OF_CHARACTERS: dict[str, Callable[..., object]] = {}
"""The methods of `str` that are defined here."""
_ASCII = 128


def _all(string: Str, test: Callable[[Scalar], Any]) -> Condition:
    if isinstance(string, Char):
        return truth(test(string.code()))
    found = nests.fold(
        [string.length], [np.True_], lambda i, so_far: [so_far & test(string.code(*i))]
    )
    return truth(found[0])


def _is_ascii(string: Str) -> Condition:
    return _all(string, lambda code: code < _ASCII)


def _table(function: Callable[[str], object]) -> Callable[[Scalar], Scalar]:
    """For the characters of ASCII."""
    table = nests.constant(np.array([function(chr(code)) for code in range(_ASCII)]))
    return lambda code: table.load(cast(code, INT))


def _register_test(name: str) -> None:
    method = getattr(str, name)

    def in_ascii(s: Str) -> Condition:
        if name not in ("islower", "isupper"):
            return (s.length > 0) & _all(s, _table(method))
        has_no_other = _all(s, _table(lambda c: method(c) or not c.isalpha()))
        return has_no_other & negation(_all(s, _table(lambda c: not c.isalpha())))

    def test(string: object, /) -> Condition:
        s = as_string(string)
        return branch(_is_ascii(s), lambda: in_ascii(s), lambda: number_by_host(bool, method, s))

    OF_CHARACTERS[name] = test


def _register_case(name: str) -> None:
    method = getattr(str, name)

    def in_ascii(s: Str) -> Str:
        changed = _table(lambda c: ord(method(c)))
        if isinstance(s, Char):
            return strings.constant("".join(method(chr(n)) for n in range(_ASCII))).part(
                python_value(cast(s.code(), INT).atom), 1
            )
        return generated(s.length, lambda n: changed(s.code(n)))

    def change(string: object, /) -> Str:
        s = as_string(string)
        return branch(_is_ascii(s), lambda: in_ascii(s), lambda: by_host(method, s))

    OF_CHARACTERS[name] = change


for _name in "isalnum isalpha isdecimal isdigit islower isnumeric isspace isupper".split():
    _register_test(_name)
for _name in "casefold lower swapcase upper".split():
    _register_case(_name)
OF_CHARACTERS["isascii"] = lambda string, /: _is_ascii(as_string(string))


@implements(ord)
def _ord(character: object, /) -> Size:
    check((s := as_string(character)).length == 1, TypeError, "ord() expected a character")
    return python_value(cast(s.code(0), INT).atom)


@implements(chr)
def _chr(code: object, /) -> Char:
    number = as_index(code)
    check((number >= 0) & (number < 0x110000), ValueError, "chr() arg not in range(0x110000)")
    return Char(number)


def _narrow(string: str, base: int) -> int:
    if not -(2**63) <= (number := int(string, base)) < 2**63:
        raise OverflowError(f"{number} does not fit in the 64 bits that malt gives an integer")
    return number


def parsed(string: object, base: Size = 10) -> Size:
    """`int` of a string. Python takes those with spaces, a prefix or many digits, and errors."""
    s = as_string(string)
    value, is_plain = _digits_of(s, base)
    return branch(is_plain, lambda: value, lambda: number_by_host(int, _narrow, s, base))


@algorithm
def _digits_of(string: Str, base: Size) -> tuple[Size, Condition]:
    is_negative = string.length > 1 and bool(string.code(0) == ord("-"))
    value: Size = 0
    is_plain = string.length > 0 and 2 <= base <= 36
    for n in range(int(is_negative), string.length):
        code = int(string.code(n))
        digit = (
            code - ord("0")
            if code <= ord("9")
            else (code | 32) - ord("a") + 10
            if code >= ord("A")
            else -1
        )
        is_plain = is_plain and 0 <= digit < base and value < 2**57
        value = value * base + digit if is_plain else 0
    return -value if is_negative else value, is_plain
