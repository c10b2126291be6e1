"""Describes the Python state that a call can reach, so that like calls can share a function.

An object that is reached through slots alone is named by the order in which it is found, so that
two calls may have different ones. Any other is named by its identity. A slot of one of the caller's
objects is left out until it has changed, as the function finds it among the program's parameters.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Hashable
from dataclasses import dataclass

from malt.signature import objects
from malt.tracing.core.context import current, state
from malt.tracing.core.staged import Deferred
from malt.tracing.values import heap, kinds, walk
from malt.tracing.values.basic_kinds import Kind, Same, Scope
from malt.tracing.values.copies import Copies
from malt.tracing.values.snapshot import Roots, Snapshot, has_open_keys, referents, value_in
from malt.tracing.values.storage import Storage
from malt.tracing.values.union import Union

Name = int | tuple[int]
"""An object's position, or its identity in a tuple."""
Place = tuple[Name, Hashable]
"""An object's name, and a key in it."""
ARGUMENTS = 0
"""The name of the dict that holds the function and its arguments."""


@dataclass(frozen=True)
class Reference(Kind):
    """The object of this name."""

    name: Name

    def is_storable(self) -> bool:
        return False


class Reach:
    def __init__(self, arguments: dict[Hashable, object]) -> None:
        self.snapshot = Snapshot(arguments)
        copies, held = state(Copies), self._held()
        self.nodes: dict[Name, object] = {}
        self.names: dict[int, Name] = {}
        positions = itertools.count(ARGUMENTS)
        self.values: dict[Place, object] = {}
        self.layout: dict[Name, Hashable] = {}
        """What two calls must have in common, however their kinds may be joined."""
        for node, cls, contents in self.snapshot.nodes:
            name = (id(node),) if id(node) in held else next(positions)
            self.nodes[name], self.names[id(node)] = node, name
            before = copies[id(node)].before if id(node) in copies else None
            if before is not None and (before.keys() == contents.keys() or _is_open(node)):
                contents = {
                    key: value
                    for key, value in contents.items()
                    if key not in before or not objects.identical(before[key], value)
                }
            else:
                self.layout[name] = (cls, *((k, _outline(v)) for k, v in contents.items()))
            self.values.update(((name, key), value) for key, value in contents.items())

    def _held(self) -> set[int]:
        """The caller's objects, the roots, and those that a closure or its like refers to."""
        holders = [each for each in self.snapshot.reached() if not is_transparent(each)]
        found = walk.reachable(
            (*holders, *state(Roots)), lambda x: () if objects.is_mutable(x) else referents(x)
        )
        return {*state(Copies), *(id(each) for each in found)}

    def has(self, name: Name) -> bool:
        return name in self.nodes or (isinstance(name, tuple) and name[0] in state(Copies))

    def node(self, name: Name) -> object:
        """One of the caller's objects may have been met since this was made."""
        if isinstance(name, tuple) and name not in self.nodes:
            return state(Copies)[name[0]].value
        return self.nodes[name]

    def value(self, place: Place) -> object:
        return self.values[place] if place in self.values else self.unchanged(place)

    def unchanged(self, place: Place) -> object:
        node = self.node(place[0])
        return value_in(node, state(Copies)[id(node)].before, place[1])

    def kinds(self, values: dict[Place, object], scope: Scope) -> dict[Place, Kind]:
        """Kinds that mean the same in every call."""

        def portable(kind: Kind) -> Kind:
            if isinstance(kind, Same) and isinstance(kind.value, Union):
                return kinds.mapped(kinds.loosened(kind), portable)
            name = self.names.get(id(kind.value)) if isinstance(kind, Same) else None
            return Reference(name) if isinstance(name, int) else kind

        found = heap.kinds_of(values, scope)
        return {place: kinds.mapped(kind, portable) for place, kind in found.items()}

    def kind_of(self, place: Place, value: object) -> Kind:
        return self.kinds({place: value}, Scope(current().builder.is_outermost, _always))[place]

    def resolved(self, kind: Kind) -> Kind:
        """What such a kind means in this call."""
        return kinds.mapped(
            kind, lambda k: Same(self.node(k.name)) if isinstance(k, Reference) else k
        )


def _always(_: object) -> bool:
    return True


def _is_open(node: object) -> bool:
    return has_open_keys(node) and not isinstance(node, list)


def is_transparent(value: object) -> bool:
    """Whether its kind tells all that it refers to."""
    return objects.is_mutable(value) or isinstance(value, tuple | Union | Deferred | Storage)


def _outline(value: object) -> Hashable:
    """Tuples of two lengths, or two functions, would make unions that grow with each call."""
    if isinstance(value, types.FunctionType):
        return value.__code__
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    return None
