"""Strings whose characters are run-time values.

One is a stretch of a buffer of code points, so a slice copies nothing. The buffer's first element
tells how much of it is used. The rest is free for appending to, which keeps `s += c` linear.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from malt.ir.dtypes import INT
from malt.ir.types import Atom, Aval, Handle, scalar
from malt.signature import objects
from malt.signature.columns import CODE, codes_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, state, trusted
from malt.tracing.core.scalar import Scalar, Size, atom_of, cast
from malt.tracing.core.staged import Operand
from malt.tracing.values.basic_kinds import Kind, Number, Same, Scope, SelfDescribing

_OPERATORS = "__eq__ __ne__ __lt__ __le__ __gt__ __ge__ __add__ __radd__ __contains__".split()
_SIZE = Number(INT, python=True, natural=True, counter=True)

MOST_WORDS = 64
"""A choice among more constant strings than this is a run-time string instead."""


class Characters(Operand):
    """A stand-in for a `str`. The library has its operators and methods."""

    __slots__ = ()
    python_type = str
    __array_ufunc__ = None

    def operate(self, name: str, *operands: object) -> Any:
        return current().library.on_strings(name, *operands)

    def __getitem__(self, key: object) -> Any:
        return self.operate("getitem", self, key)

    def __iter__(self) -> Iterator[Any]:
        return iter([self[n] for n in range(current().library.as_string(self).length)])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(name)
        return lambda *args, **kwargs: current().library.on_strings(name, self, *args, **kwargs)


class Str(Characters, SelfDescribing):
    __slots__ = ("codes", "length", "start")

    def __init__(self, codes: Array, start: Size, length: Size) -> None:
        self.codes, self.start, self.length = codes, start, length

    def code(self, position: Size) -> Scalar:
        with trusted():
            return self.codes.load(self.start + position)

    def part(self, start: Size, length: Size) -> Str:
        with trusted():
            return Str(self.codes, self.start + start, length)

    def kind_in(self, scope: Scope) -> Kind:
        return StrKind()


class Char(Str):
    """A string of one character, which needs no buffer."""

    __slots__ = ("_code",)

    def __init__(self, code: Size) -> None:
        self._code, self.start, self.length = cast(code, CODE), 1, 1

    @property
    def codes(self) -> Array:  # type: ignore[override]
        return nests.generate([2], lambda n: cast(n, CODE) * self._code)

    def code(self, position: Size = 0) -> Scalar:
        return self._code

    def kind_in(self, scope: Scope) -> Kind:
        return CharKind()


class _Constants(dict[str, Array]):
    """The buffer of each constant, which is made once in a call."""


def constant(text: str) -> Str:
    if len(text) == 1:
        return Char(ord(text))
    if text not in state(_Constants):
        with current().builder.apart():
            state(_Constants)[text] = nests.constant(codes_of(text))
    return Str(state(_Constants)[text], 1, len(text))


def is_string(value: object) -> bool:
    return type(value) is str or isinstance(value, Characters)


def acts_as_string(value: object) -> bool:
    """Also for a subclass, such as an enum, unless that has operators of its own."""
    is_own = any(objects.is_users_method(type(value), name) for name in _OPERATORS)
    return isinstance(value, str | Characters) and not is_own


def is_string_kind(kind: Kind) -> bool:
    if isinstance(kind, Same):
        return type(kind.value) is str
    return isinstance(kind, StrKind) or issubclass(getattr(kind, "cls", object), Characters)


@dataclass(frozen=True)
class StrKind(Kind):
    def avals(self) -> list[Aval]:
        return [Handle.dense_of(CODE, [None]), scalar(INT), scalar(INT)]

    def atoms(self, value: object) -> list[Atom]:
        string = current().library.as_string(value)
        return [string.codes.buffer, atom_of(string.start), atom_of(string.length)]

    def build(self, atoms: Iterator[Atom]) -> Str:
        codes, start, length = Array(next(atoms)), _SIZE.build(atoms), _SIZE.build(atoms)
        assert isinstance(start, Size) and isinstance(length, Size)
        return Str(codes, start, length)

    def merge(self, other: Kind) -> Kind | None:
        return StrKind() if is_string_kind(other) else None

    def holds(self, value: object) -> bool:
        return is_string(value)


@dataclass(frozen=True)
class CharKind(StrKind):
    def avals(self) -> list[Aval]:
        return [scalar(CODE)]

    def atoms(self, value: object) -> list[Atom]:
        return [current().library.as_string(value).code(0).atom]

    def build(self, atoms: Iterator[Atom]) -> Char:
        return Char(Scalar(next(atoms)))

    def merge(self, other: Kind) -> Kind | None:
        is_one = isinstance(other, Same) and type(other.value) is str and len(other.value) == 1
        return self if is_one or other == self else super().merge(other)
