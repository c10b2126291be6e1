"""Stands for an object that stays with the interpreter, which runs every operation on it.

The code holds a reference to it, and knows nothing of it but perhaps its class.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from malt.ir.types import RECORD, Atom, Aval
from malt.tracing.core.context import UserGlobals, current, natively
from malt.tracing.core.staged import Operand
from malt.tracing.values.basic_kinds import Kind, Same, Scope, SelfDescribing

_SPREADING = {dis.opmap["LIST_EXTEND"], dis.opmap["CALL_FUNCTION_EX"]}


@dataclass(frozen=True)
class Reference:
    """What is known of the object."""

    handle: Atom | None
    cls: type | None = None
    constant: object = None
    """The object itself, if it has no handle."""
    why: tuple[str, str] | None = None
    """The cause and the hint of the refusal to use it, for where there is no interpreter."""
    insides: Mapping[str, Any] | None = field(default=None, compare=False)
    """Stand-ins for the attributes that were passed beside it."""


def is_asked_by_the_program() -> bool:
    """For a `__getattr__`. To malt's own tests of a value, such an object has no attributes."""
    frame = sys._getframe(2)
    return isinstance(frame.f_globals, UserGlobals) or frame.f_code is natively.__code__


class Remote(Operand, SelfDescribing):
    __slots__ = ("_reference",)
    _reference: Reference
    __array_ufunc__ = None  # so that NumPy's scalars leave binary operators to this class

    def __init__(self, reference: Reference) -> None:
        object.__setattr__(self, "_reference", reference)

    def kind_in(self, scope: Scope) -> Kind:
        return Same(self) if self._reference.handle is None else RemoteKind(self._reference.cls)

    def operate(self, name: str, *operands: object) -> Any:
        return current().control.interpreter.operate(name, *operands)

    def __getattr__(self, name: str) -> Any:
        if not is_asked_by_the_program():
            raise AttributeError(name)
        return current().control.interpreter.attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        current().control.call(setattr, self, name, value)

    def __delattr__(self, name: str) -> None:
        current().control.call(delattr, self, name)

    def __getitem__(self, key: object) -> Any:
        return self.operate("getitem", self, key)

    def __setitem__(self, key: object, value: object) -> None:
        self.operate("setitem", self, key, value)

    def __delitem__(self, key: object) -> None:
        self.operate("delitem", self, key)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return current().control.interpreter.call(self, args, kwargs)

    def __index__(self) -> int:
        self.needed("where Python needs a fixed integer")

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        is_users = isinstance(frame.f_globals, UserGlobals)
        if not is_users or frame.f_code.co_code[frame.f_lasti] not in _SPREADING:
            self.needed("as a sequence of a fixed length", "loop over it, or index it")
        return iter([Spread(self._reference)])


class Spread(Remote):
    """`*items` or `**items` among the arguments of a call."""

    __slots__ = ()


def constant(value: object) -> Remote:
    return Remote(Reference(None, type(value), value))


_ANY = Remote(Reference(None))


@dataclass(frozen=True)
class RemoteKind(Kind):
    known_class: type | None

    def avals(self) -> list[Aval]:
        return [RECORD]

    def atoms(self, value: Remote) -> list[Atom]:
        assert value._reference.handle is not None
        return [value._reference.handle]

    def build(self, atoms: Iterator[Atom]) -> Remote:
        return Remote(Reference(next(atoms), self.known_class))

    def merge(self, other: Kind) -> Kind | None:
        if not isinstance(other, RemoteKind):
            return None
        return self if self == other else RemoteKind(None)

    def holds(self, value: object) -> bool:
        return isinstance(value, Remote) and value._reference.handle is not None

    def constants(self) -> Iterator[object]:
        """So that a walk over a list in memory finds that it holds such objects."""
        yield _ANY
