"""One kind for the strings, lists or tuples that grow with each trip or each recursive call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from malt.ir.types import Atom, Aval
from malt.tracing.values import escapes, kinds
from malt.tracing.values.basic_kinds import Kind, Same
from malt.tracing.values.kinds import Either, Record
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.storage import StorageKind, from_items
from malt.tracing.values.strings import StrKind, is_string_kind
from malt.tracing.values.tuples import StoredTuple

_LISTS, _TUPLES = (List, GrowableList), (tuple, StoredTuple)
_FEWEST = 3
"""So many lengths, or strings that are parts of each other, show that something grows."""


@dataclass(frozen=True)
class AnyLength(Kind):
    """New lists, or tuples, of any length."""

    classes: tuple[type, ...]
    storage: StorageKind
    is_frozen: bool = False
    """Whether a list is reached in two ways, so that its copies may not change."""

    def avals(self) -> list[Aval]:
        return self.storage.avals()

    def atoms(self, value: Any) -> list[Atom]:
        items = value.items if isinstance(value, StoredTuple) else value
        if isinstance(items, GrowableList):
            return self.storage.atoms(items.storage)
        return self.storage.atoms(from_items(items, self.storage.item))

    def build(self, atoms: Iterator[Atom]) -> object:
        storage = self.storage.build(atoms)
        if self.classes is _TUPLES:
            return StoredTuple((tuple, storage))
        result = GrowableList.over(storage)
        if self.is_frozen:
            escapes.freeze(result)
        return result

    def merge(self, other: Kind) -> Kind | None:
        if isinstance(other, AnyLength) and other.classes is self.classes:
            items = [other.storage.item]
        elif isinstance(other, Record) and other.cls in self.classes:
            if not other.is_storable():
                cause = "a sequence that grows by recursion holds an object that was passed in"
                escapes.needs_identity(other.sample, cause)
            is_stored = other.cls in (GrowableList, StoredTuple)
            items = list(other.items[-1].inner() if is_stored else map(_as_item, other.items))
        else:
            return None
        storage = StorageKind(kinds.join(self.storage.item, *items))
        return AnyLength(self.classes, storage, self.is_frozen or other.is_frozen)

    def holds(self, value: object) -> bool:
        return type(value) in self.classes

    def inner(self) -> tuple[Kind, ...]:
        return (self.storage,)

    def outline(self) -> Kind:
        return replace(self, storage=StorageKind(self.storage.item.outline()))


def _as_item(kind: Kind) -> Kind:
    return kinds.mapped(kind, kinds.loosened)


def generalised(kind: Kind) -> Kind:
    """A kind that holds this one, and is likely to hold what it goes on to become."""
    if isinstance(kind, StorageKind):
        return StorageKind(generalised(kind.item))
    if isinstance(kind, AnyLength):
        return replace(kind, storage=StorageKind(generalised(kind.storage.item)))
    if isinstance(kind, Record):
        if is_string_kind(kind) and any(map(_holds_text, kind.items)):
            return StrKind()
        return replace(kind, items=tuple(map(generalised, kind.items)))
    if not isinstance(kind, Either):
        return kind
    options = list(map(generalised, kind.options))
    wider: list[Kind] = [StrKind()] if _strings_grow(list(filter(is_string_kind, options))) else []
    for classes in _LISTS, _TUPLES:
        found = [each.cls for each in options if isinstance(each, Record) and each.cls in classes]
        if len(found) >= _FEWEST or len(set(found)) > 1:
            wider.append(AnyLength(classes, StorageKind(kinds.join())))
    return kinds.join(*wider, *options)


def _holds_text(kind: Kind) -> bool:
    return (isinstance(kind, Record) and is_string_kind(kind)) or any(
        map(_holds_text, kind.inner())
    )


def _strings_grow(options: list[Kind]) -> bool:
    words = [str(each.value) for each in options if isinstance(each, Same)]
    longer = [b for b in words if any(a and a != b and a in b for a in words)]
    return len(longer) >= _FEWEST - 1
