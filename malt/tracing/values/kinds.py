"""The types of Python values where paths meet.

A kind says which parts of a value are fixed and which travel as atoms through an `if` or round
a loop. `describe` gives a value's kind, `join` the kind that holds two, `flatten` a value's atoms
and `Kind.build` the value that some atoms stand for.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import Var
from malt.ir.types import Atom, Aval, Handle, literal, scalar
from malt.signature import objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Shape
from malt.tracing.core.context import current, state, user_location
from malt.tracing.core.scalar import (
    Scalar,
    Size,
    is_number,
    known,
    python_value,
)
from malt.tracing.values import walk
from malt.tracing.values.basic_kinds import (
    ANY_SIZE,
    NOTHING,
    Buffer,
    Jax,
    Kind,
    Never,
    Number,
    Same,
    Scope,
    SelfDescribing,
)
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.text import Text
from malt.tracing.values.union import Union


@dataclass(frozen=True)
class Record(Kind):
    """A tuple, a string in the making, or a mutable object that was made inside the region."""

    cls: type
    keys: tuple[Hashable, ...]
    items: tuple[Kind, ...]
    sample: object = field(compare=False, default=None)

    def avals(self) -> list[Aval]:
        return [aval for item in self.items for aval in item.avals()]

    def atoms(self, value: object) -> list[Atom]:
        contents = _contents(value)
        return [a for key, item in zip(self.keys, self.items) for a in flatten(item, contents[key])]

    def build(self, atoms: Iterator[Atom]) -> object:
        items = [item.build(atoms) for item in self.items]
        if self.cls is Text:
            return Text(tuple(items))
        if issubclass(self.cls, tuple):
            return walk.make_tuple(self.cls, items)
        result = objects.blank(self.sample, self.cls)
        objects.set_slots(result, dict(zip(self.keys, items)))
        return result

    def merge(self, other: Kind) -> Kind | None:
        if not isinstance(other, Record) or (other.cls, other.keys) != (self.cls, self.keys):
            return None
        return replace(self, items=tuple(map(join, self.items, other.items)))

    def outline(self) -> Kind:
        return replace(self, items=tuple(item.outline() for item in self.items))


@dataclass(frozen=True)
class Either(Kind):
    options: tuple[Kind, ...]

    def avals(self) -> list[Aval]:
        return [scalar(INT), *(aval for option in self.options for aval in option.avals())]

    def atoms(self, value: object) -> list[Atom]:
        exact = [n for n, option in enumerate(self.options) if option == Same(value)]
        tag = exact[0] if exact else next(n for n, o in enumerate(self.options) if _holds(o, value))
        parts = (flatten(o, value if n == tag else NOTHING) for n, o in enumerate(self.options))
        return [literal(tag), *(atom for part in parts for atom in part)]

    def build(self, atoms: Iterator[Atom]) -> object:
        tag = next(atoms)
        options = [option.build(atoms) for option in self.options]
        if not isinstance(tag, Var):
            return options[int(tag.val)]
        current().builder.facts.limit(tag, 0, len(options) - 1)
        return Union(python_value(tag), options)

    def outline(self) -> Kind:
        return join(*(option.outline() for option in self.options))


def _contents(value: object) -> dict[Hashable, object]:
    return walk.items_of(value.parts if isinstance(value, Text) else value)


def _holds(kind: Kind, value: object) -> bool:
    """Whether a value belongs to this option of a union."""
    if hasattr(kind, "holds"):
        return kind.holds(value)
    if isinstance(kind, Record):
        cls = tuple if type(value) is Shape else type(value)
        return cls is kind.cls and tuple(_contents(value)) == kind.keys
    if isinstance(kind, Same) or objects.is_mutable(value):
        return False
    other = loosened(Same(value))
    return (kind.merge(other) or other.merge(kind)) is not None


def describe(value: object, scope: Scope) -> Kind:
    value = known(adopt(value))
    if value is NOTHING:
        return Never()
    if isinstance(value, np.ndarray):
        value = current().library.as_array(value)
    if objects.is_mutable(value) and not scope.is_old(value):
        if id(value) in scope.seen or _is_frozen(value):
            scope.has_aliases = True
        scope.seen[id(value)] = value
        return _varying(value, scope)
    return Same(value) if _lasts(value, scope) else _varying(value, scope)


class Frozen(list[tuple[object, dict[Hashable, object], Location | None]]):
    """The objects that have been copied, each with the slots that it must keep, and where."""


def _is_frozen(value: object) -> bool:
    """Whether this is a copy already, so that a further copy of it must not change either."""
    return not isinstance(value, SelfDescribing) and any(
        node is value for node, _, _ in state(Frozen)
    )


def _lasts(value: object, scope: Scope) -> bool:
    if is_number(value):
        return scope.outlives(value.atom) if isinstance(value, Scalar) else not scope.loosens
    if isinstance(value, Array):
        return all(map(scope.outlives, value.atoms()))
    if isinstance(value, JaxValue):
        return _lasts(value.data, scope)
    if isinstance(value, tuple | Text):
        return False
    if isinstance(value, Union):
        return _lasts(value._tag, scope)
    return not isinstance(value, SelfDescribing)


def _varying(value: Any, scope: Scope) -> Kind:
    """The kind of the values that are like this one."""
    if is_number(value):
        kind = Number.of(value)
        return replace(kind, natural=False, counter=False) if scope.loosens else kind
    if isinstance(value, Array):
        return Buffer.of(value, scope)
    if isinstance(value, JaxValue):
        return Jax(_varying(value.data, scope), value.weak, value.key_dtype)
    if isinstance(value, Union):
        return join(*(describe(option, scope) for option in value._options))
    if isinstance(value, SelfDescribing):
        return value.kind_in(scope)
    contents = _contents(value)
    items = tuple(describe(item, scope) for item in contents.values())
    return Record(tuple if type(value) is Shape else type(value), tuple(contents), items, value)


def loosened(kind: Kind) -> Kind:
    if not isinstance(kind, Same) or objects.is_mutable(kind.value):
        return kind
    value = kind.value
    if is_number(value) or isinstance(value, Array | JaxValue | Union | SelfDescribing):
        return _varying(value, Scope(current().builder.is_visible, lambda _: True))
    return kind


def join(*kinds: Kind) -> Kind:
    present = [kind for kind in kinds if not isinstance(kind, Never)]
    if all(kind == present[0] for kind in present):
        return present[0] if present else Never()
    options: list[Kind] = []
    pending = present[::-1]
    while pending:
        kind = pending.pop()
        loose = loosened(kind)
        if isinstance(loose, Either):
            pending += loose.options[::-1]
            continue
        for position, option in enumerate(options):
            other = loosened(option)
            merged = option if option == kind else other.merge(loose) or loose.merge(other)
            if merged is not None:
                options[position] = merged
                break
        else:
            options.append(kind)
    return options[0] if len(options) == 1 else Either(tuple(options))


def is_complete(kind: Kind) -> bool:
    """Whether nothing of an outline is left in a kind."""
    if isinstance(kind, Buffer):
        return ANY_SIZE not in kind.sizes
    if isinstance(kind, Jax):
        return is_complete(kind.data)
    return all(map(is_complete, getattr(kind, "options", None) or getattr(kind, "items", ())))


def flatten(kind: Kind, value: object) -> list[Atom]:
    value = known(adopt(value))
    if isinstance(kind, Same | Never):
        return []
    if value is NOTHING:
        return list(map(_placeholder, kind.avals()))
    if isinstance(value, np.ndarray):
        value = current().library.as_array(value)
    return (
        _flatten_union(kind, value._tag, value._options)
        if isinstance(value, Union)
        else kind.atoms(value)
    )


def _flatten_union(kind: Kind, tag: Size, options: Sequence[object], first: int = 0) -> list[Atom]:
    if first == len(options) - 1:
        return flatten(kind, options[first])
    return nests.raw_if(
        tag == first,
        lambda: flatten(kind, options[first]),
        lambda: _flatten_union(kind, tag, options, first + 1),
    )


def _placeholder(aval: Aval) -> Atom:
    if isinstance(aval, Handle):
        return current().builder.emit(p.undefined, [], [aval])[0]
    return literal(0, aval.dtype)


def freeze(value: object, is_old: Callable[[object], bool] = lambda _: False) -> None:
    """Forbid changes to the mutable objects in a value, which are copies of shared ones."""
    for each in walk.reachable(value):
        if objects.is_mutable(each) and not is_old(each):
            state(Frozen).append((each, objects.slots(each), user_location()))
