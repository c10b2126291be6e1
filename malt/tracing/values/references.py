"""Objects on the heap, and their kind. `heap` puts objects there, and reads and writes them.

One is a counted record of words. All those of one key have one layout, whose kinds widen as the
trace stores values. A trace in which that has happened is run again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from malt.errors import Location
from malt.ir.types import RECORD, Atom, Aval, Handle
from malt.runtime.native.layout import descriptor_words, scalar_words
from malt.signature import objects
from malt.tracing.core.array import Array
from malt.tracing.core.context import TraceAgain, state
from malt.tracing.values.basic_kinds import Kind


@dataclass(frozen=True)
class Place:
    """Where in a record an atom is."""

    aval: Aval
    word: int
    """-1 for another record, which is just its owner."""
    owner: int | None = None
    note: int | None = None
    """The word that says where a `Ledger` has it."""


class Ledger(Protocol):
    """Where a differentiated function keeps the floats that it stores in records."""

    def enter(self, note: Array, aval: Aval, atom: Atom) -> None: ...

    def recall(self, note: Array, aval: Aval, stored: Atom | None) -> Atom:
        """What was entered, or else the number that the record itself has."""


@dataclass(frozen=True)
class Layout:
    kinds: dict[Hashable, Kind]
    has_notes: bool = False

    def _is_noted(self, aval: Aval) -> bool:
        return self.has_notes and aval.dtype.kind in "fc"

    @cached_property
    def owners(self) -> int:
        return sum(isinstance(a, Handle) for kind in self.kinds.values() for a in kind.avals())

    @cached_property
    def words(self) -> int:
        avals = (aval for kind in self.kinds.values() for aval in kind.avals())
        return max(self.owners + sum(words_of(aval) + self._is_noted(aval) for aval in avals), 1)

    @cached_property
    def places(self) -> dict[Hashable, list[Place]]:
        found: dict[Hashable, list[Place]] = {name: [] for name in self.kinds}
        owner, word = 0, self.owners
        for name, kind in self.kinds.items():
            for aval in kind.avals():
                note = word + words_of(aval) if self._is_noted(aval) else None
                if isinstance(aval, Handle):
                    found[name].append(Place(aval, -1 if aval is RECORD else word, owner, note))
                    owner += 1
                else:
                    found[name].append(Place(aval, word, note=note))
                word += words_of(aval) + self._is_noted(aval)
        return found


def words_of(aval: Aval) -> int:
    if isinstance(aval, Handle):
        return 0 if aval is RECORD else descriptor_words(len(aval.shape))
    return 2 if aval.dtype.kind == "c" else scalar_words(aval.dtype)


@dataclass
class Species:
    """The objects of one key."""

    plain: type
    """Their class while they are not on the heap."""
    cls: type
    layout: Layout = field(default_factory=lambda: Layout({}))
    is_made: bool = False


@dataclass
class Heap:
    species: dict[Hashable, Species] = field(default_factory=dict)
    handles: dict[int, tuple[object, Atom]] = field(default_factory=dict)
    """By its identity, each stand-in with its record."""
    keys: dict[int, Hashable] = field(default_factory=dict)
    """By its identity, the key of each that has been put on the heap, even in an undone branch."""
    written: set[Hashable] = field(default_factory=set)
    """The keys of which the program changes an object."""
    imported: set[Hashable] = field(default_factory=set)
    """The keys of the caller's objects."""
    has_imports: bool = False
    """Whether some are the caller's, so that each exit must know which keys are written."""
    is_importing: bool = False
    """Whether the caller's objects are being built, which a round always does to the end."""
    has_widened: bool = False
    last_widened: tuple[type, Hashable, Location | None] | None = None
    """The class and the attribute, with the line that has set it."""
    ledger: Ledger | None = None
    stores: int = 0
    """How often the trace has changed an attribute of a record, or an item of a list in memory."""


class NextRound(TraceAgain):
    """A layout has widened, so what would be traced from here on would be thrown away."""


def key_of(value: object) -> Hashable:
    return getattr(type(value), objects.HEAP_KEY)


def handle_of(value: object) -> Atom:
    return state(Heap).handles[id(value)][1]


@dataclass(frozen=True)
class Ref(Kind):
    key: Hashable

    def avals(self) -> list[Aval]:
        return [RECORD]

    def atoms(self, value: object) -> list[Atom]:
        return [handle_of(value)]

    def build(self, atoms: Iterator[Atom]) -> Any:
        result = objects.blank(None, state(Heap).species[self.key].cls)
        state(Heap).handles[id(result)] = result, next(atoms)
        return result

    def merge(self, other: Kind) -> Kind | None:
        return self if other == self else None

    def holds(self, value: object) -> bool:
        return objects.is_on_heap(value) and key_of(value) == self.key
