"""Lets derivatives pass through the floats and arrays that objects on the heap hold.

A record is plain words, which no derivative follows. So while a function is being differentiated,
each such value is also appended to a list, and the record notes where. A read takes it from that
list, whose derivative is that of any other. An entry has the address of its note, so that a note
from before the function began is never believed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from malt.errors import CompileError
from malt.ir.dtypes import INT
from malt.ir.types import Atom, Aval, is_handle, scalar
from malt.signature import objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import TraceAgain, check, current, refuse, state, trusted
from malt.tracing.core.scalar import Condition, Size, atom_of, python_value
from malt.tracing.values.basic_kinds import Kind
from malt.tracing.values.references import Heap
from malt.tracing.values.snapshot import Roots
from malt.tracing.values.storage import Storage, from_items

_FROM_OUTSIDE = (
    "a differentiated function gives arrays to objects of a class, and uses one from outside it"
    "\nmake that object inside the function"
)


@dataclass(frozen=True)
class _Entry(Kind):
    """An address, and an atom."""

    aval: Aval

    def avals(self) -> list[Aval]:
        return [scalar(INT), self.aval]

    def atoms(self, value: tuple[Atom, Atom]) -> list[Atom]:
        return list(value)

    def build(self, atoms: Iterator[Atom]) -> tuple[Atom, Atom]:
        return next(atoms), next(atoms)

    def merge(self, other: Kind) -> Kind | None:
        return self if other == self else None


class _Lists(objects.Stateful):
    """One for each type. They are slots, so that branches, loops and calls carry them."""


class _Ledger:
    def __init__(self, outer: _Ledger | None) -> None:
        self._outer, self._is_used, self._is_shadowed = outer, False, False
        self._names = {aval: f"list{n}" for n, aval in enumerate(current().policy.ledger_types)}
        self.lists = _Lists()
        for aval, name in self._names.items():
            setattr(self.lists, name, from_items([], _Entry(aval)))

    def enter(self, note: Array, aval: Aval, atom: Atom) -> None:
        name = self._list_for(aval)
        entries: Storage = getattr(self.lists, name)
        with trusted():
            entries = entries.with_room()
            entries.put(entries.length, (atom_of(note.address()), atom))
            note.store([], entries.length)
            setattr(self.lists, name, replace(entries, length=entries.length + 1))

    def recall(self, note: Array, aval: Aval, stored: Atom | None) -> Atom:
        entries: Storage = getattr(self.lists, self._list_for(aval))
        position = python_value(note.load().atom)
        is_entered = _has(entries, position, note.address())
        if stored is None:
            check(is_entered, CompileError, _FROM_OUTSIDE)
            return entries.get(position)[1]
        assert not is_handle(stored)
        return nests.raw_if(is_entered, lambda: [entries.get(position)[1]], lambda: [stored])[0]

    def _list_for(self, aval: Aval) -> str:
        if aval not in self._names:
            current().policy.ledger_types[aval] = None
            raise TraceAgain
        self._is_used, ledger = True, self._outer
        is_mixed = self._is_shadowed
        while ledger is not None:
            ledger._is_shadowed, is_mixed = True, is_mixed or ledger._is_used
            ledger = ledger._outer
        if is_mixed:
            refuse(
                "objects that hold floats are used both inside and outside a nested transformation",
                "pass their floats to the inner function as arguments",
            )
        return self._names[aval]


def _has(entries: Storage, position: Size, address: Size) -> Condition:
    is_inside = (position >= 0) & (position < entries.length)
    return nests.choose(
        is_inside, lambda: entries.columns[0].load(position) == address, lambda: False
    )


@contextlib.contextmanager
def keeping_a_ledger() -> Iterator[None]:
    heap, roots = state(Heap), state(Roots)
    outer = heap.ledger
    assert outer is None or isinstance(outer, _Ledger)
    heap.ledger = ledger = _Ledger(outer) if current().differentiating else None
    if ledger is not None and current().policy.ledger_types:
        roots.append(ledger.lists)
    try:
        yield
    finally:
        heap.ledger = outer
        roots[:] = [each for each in roots if ledger is None or each is not ledger.lists]
