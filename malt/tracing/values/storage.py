"""The items of a list that lives in memory, as one column for each atom of their kind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.types import Atom, Aval, Handle, scalar
from malt.runtime.native.layout import descriptor_words
from malt.signature import objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current
from malt.tracing.core.scalar import Scalar, Size, atom_of, maximum
from malt.tracing.values import escapes, heap, kinds
from malt.tracing.values.basic_kinds import Kind, Never, Number, Scope, SelfDescribing

_FIRST_CAPACITY = 8


@dataclass(frozen=True, eq=False)
class Storage(SelfDescribing, objects.Stateless):
    """The items of a growable list: one column for each atom of their kind."""

    item: Kind
    length: Size
    columns: tuple[Array, ...]

    @property
    def traced_functions(self) -> Iterator[object]:
        """The items, or parts of them, that no column holds."""
        return self.item.constants()

    def get(self, position: Size) -> Any:
        builder = current().builder
        atoms: list[Atom] = []
        for column, aval in zip(self.columns, self.item.avals()):
            if isinstance(aval, Handle):
                atoms += builder.emit(p.fetch, [column.buffer, atom_of(position)], [aval])
            else:
                atoms.append(column.load(position).atom)
        value = self.item.build(iter(atoms))
        heap.freeze(value)
        return value

    def put(self, position: Size, value: object) -> None:
        for column, atom in zip(self.columns, kinds.flatten(self.item, value)):
            if isinstance(atom.aval, Handle):
                current().builder.emit(p.stash, [column.buffer, atom, atom_of(position)])
            else:
                column.store([position], Scalar(atom))

    def moved(
        self, item: Kind, capacity: Size, start: Size = 0, length: Size | None = None
    ) -> Storage:
        """A copy in new columns, of a kind that holds this one."""
        length = self.length if length is None else length
        result = Storage(item, length, tuple(new_column(aval, capacity) for aval in item.avals()))
        if not isinstance(self.item, Never):
            nests.for_each([length], lambda i: result.put(i, self.get(start + i)))
        return result

    def holding(self, kind: Kind) -> Storage:
        """This storage, or a copy that is wide enough for items of this kind."""
        return self.as_of(kinds.join(self.item, kind))

    def as_of(self, item: Kind) -> Storage:
        """This storage, or a copy for items of just this kind."""
        return self if item == self.item else self.moved(item, self.length)

    def with_room(self) -> Storage:
        """This storage, or a copy twice as large if it is full."""
        if not self.columns:
            return self
        capacity = self.columns[0].sizes[0]
        buffers = nests.raw_if(
            self.length < capacity,
            lambda: [column.buffer for column in self.columns],
            lambda: [
                c.buffer
                for c in self.moved(self.item, maximum(2 * capacity, _FIRST_CAPACITY)).columns
            ],
        )
        return replace(self, columns=tuple(map(Array, buffers)))

    def kind_in(self, scope: Scope) -> Kind:
        return StorageKind(self.item)


def _column_type(aval: Aval) -> Handle:
    if isinstance(aval, Handle):
        return Handle.dense_of(INT, [None, descriptor_words(len(aval.shape))])
    return Handle.dense_of(aval.dtype, [None])


def new_column(aval: Aval, capacity: Size) -> Array:
    fixed = [size for size in _column_type(aval).shape if size is not None]
    sizes = [atom_of(capacity), *map(atom_of, fixed)]
    references = isinstance(aval, Handle)
    return Array(
        current().builder.emit(p.alloc, sizes, [_column_type(aval)], references=references)[0]
    )


@dataclass(frozen=True)
class StorageKind(Kind):
    item: Kind

    def avals(self) -> list[Aval]:
        return [scalar(INT), *map(_column_type, self.item.avals())]

    def atoms(self, value: Storage) -> list[Atom]:
        if value.item != self.item and not isinstance(value.item, Never):
            escapes.note_widening(value)
        value = value.as_of(self.item)
        return [atom_of(value.length), *(column.buffer for column in value.columns)]

    def build(self, atoms: Iterator[Atom]) -> Storage:
        length = Number(INT, python=True, natural=True, counter=True).build(atoms)
        assert isinstance(length, Size)
        return Storage(self.item, length, tuple(Array(next(atoms)) for _ in self.item.avals()))

    def merge(self, other: Kind) -> Kind | None:
        return (
            StorageKind(kinds.join(self.item, other.item))
            if isinstance(other, StorageKind)
            else None
        )

    def outline(self) -> Kind:
        return StorageKind(self.item.outline())

    def inner(self) -> tuple[Kind, ...]:
        return (self.item,)


def from_array(values: Array, item: Kind) -> Storage:
    """Storage that holds a copy of a vector."""
    column = new_column(scalar(values.dtype), values.sizes[0])
    nests.fill(column.narrow(0, 0, values.sizes[0]), values.load)
    return Storage(item, values.sizes[0], (column,))


def from_items(values: Sequence[object], item: Kind) -> Storage:
    storage = Storage(item, len(values), tuple(new_column(a, len(values)) for a in item.avals()))
    for position, value in enumerate(values):
        storage.put(position, value)
    return storage
