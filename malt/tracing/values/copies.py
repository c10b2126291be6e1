"""What traced code holds in place of the caller's objects, and the way back to those."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from malt.delivery import recipes
from malt.delivery.messages import Recipe
from malt.ir.builder import Block
from malt.tracing.core.callers import lines_here
from malt.tracing.core.context import UserGlobals, current, state
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.remote import Remote


@dataclass
class Copy:
    value: object
    before: dict[Hashable, object]
    """Its slots when it was made."""
    origin: Any
    """The position of the caller's own object among those that a call passes, or else itself."""

    @property
    def name(self) -> Hashable:
        """It is the same in every trace."""
        return self.origin if type(self.origin) is int else (id(self.origin),)

    @property
    def locate(self) -> Recipe:
        is_passed = type(self.origin) is int
        return functools.partial(recipes.passed if is_passed else recipes.constant, self.origin)


class Copies(dict[int, Copy]):
    """The copies of mutable objects from outside, by their identity."""


class Originals(dict[int, tuple[object, object]]):
    """By its identity, each substitute for a class or a module, with what it stands for."""

    def add(self, substitute: object, original: object) -> None:
        self[id(substitute)] = (substitute, original)


class LocalClasses(set[type]):
    """Those that `class` statements in traced code have made."""

    def __init__(self) -> None:
        self.keys: dict[type, Hashable] = {}
        self._blocks: dict[Hashable, list[Block]] = {}

    def note(self, cls: type) -> None:
        """A statement that runs twice on a path gives two keys; one that is traced twice, one."""
        place = cls.__qualname__, lines_here().lines
        earlier = [block for block in self._blocks.get(place, ()) if block.is_open]
        self._blocks[place] = [*earlier, current().builder.block]
        self.keys[cls] = place, len(earlier)
        self.add(cls)


class Routed(functools.partial[object]):
    """A callable that Python's own code is to call, which must still go through the tracer."""

    @staticmethod
    def of(function: object) -> Routed:
        return Routed(current().control.call, function)


def locator(value: object) -> Recipe | None:
    """The recipe that gives the caller's own object, if this is a copy of one."""
    copy = state(Copies).get(id(value))
    return None if copy is None else copy.locate


def original_of(value: object) -> Any:
    if isinstance(value, Opaque):
        return value.needed() if value._value is None else value._value
    if isinstance(value, Remote) and value._reference.constant is not None:
        return value._reference.constant
    if isinstance(value, Routed):
        return original_of(value.args[0])
    return state(Originals).get(id(value), (value, value))[1]


def is_local(value: object) -> bool:
    """Whether this is a function or an iterator that means nothing outside the trace."""
    namespace = getattr(value, "__globals__", None)
    return isinstance(namespace, UserGlobals) or isinstance(value, Iterator)
