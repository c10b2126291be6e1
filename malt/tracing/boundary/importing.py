"""Builds on the heap what a call passes in columns, and changes the caller's objects afterwards.

Each round of the trace emits this again, as the layouts may have widened. The records stay until
the call ends. Their addresses go into an array of the caller's, by which it knows its own objects.
"""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from malt.delivery import recipes
from malt.delivery.messages import Recipe
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.types import RECORD, Handle, literal, scalar
from malt.ir.walk import keep_quiet
from malt.signature import objects
from malt.signature.columns import CONTAINERS, MAPPINGS, Column, Description, Option
from malt.tracing.boundary import purity
from malt.tracing.boundary.decoding import Decoder
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, state, trusted
from malt.tracing.core.scalar import PYTHON_DTYPES, Scalar, Size, atom_of, maximum, python_value
from malt.tracing.values import escapes, heap
from malt.tracing.values.lists import List
from malt.tracing.values.references import Heap, handle_of, key_of
from malt.tracing.values.strings import Char, Str
from malt.tracing.values.tuples import StoredTuple

_INT32 = np.dtype(np.int32)
_Read = Callable[[Size], Any]
"""Gives the value at a position of a column."""


@dataclass
class _Group:
    key: Hashable
    cls: type
    setting: Any
    addresses: Array
    offsets: Array | None
    columns: dict[str, _Read]
    records: Any = None
    """A list of its members, in the current round."""


@dataclass
class Imports:
    groups: list[_Group] = field(default_factory=list)
    members: list[tuple[object, int, Size]] = field(default_factory=list)
    """The stand-ins that copied objects hold, each with its group and its position there."""
    has_arrays: bool = False
    _started: Any = None
    _emitted: list[Any] = field(default_factory=list)

    def key_for(self, number: int, cls: type) -> Hashable:
        return ("group", number) if cls in CONTAINERS else cls

    def has(self, value: object) -> bool:
        """Whether an object on the heap may be one of the caller's."""
        return any(group.key == key_of(value) for group in self.groups)

    def member(self, number: int, cls: type, setting: object, position: Size) -> object:
        """Its record is not there before the next round."""
        builder = current().builder
        with builder.inside(Block()):
            heap.allocate(result := _blank(cls, setting), self.key_for(number, cls))
        state(Heap).handles[id(result)] = result, builder.emit(p.undefined, [], [RECORD])[0]
        self.members.append((result, number, position))
        state(Heap).has_widened = True
        return result

    def add(
        self, groups: Sequence[Description], others: Sequence[object], take: Callable[[], Array]
    ) -> None:
        """`take` gives the stand-in of each array in turn."""
        chosen = current().policy.on_heap = current().policy.on_heap or set()
        chosen.update([escapes.CALLERS, escapes.CONTAINERS])
        self._started, reading = take(), _Reading(self, others, take)
        for cls, setting, columns in groups:
            chosen.update(() if cls in CONTAINERS else [cls])
            key, addresses = self.key_for(len(self.groups), cls), take()
            state(Heap).imported.add(key)
            offsets = take() if cls in CONTAINERS else None
            readers = {name: reading.column(column) for name, column in columns}
            self.groups.append(_Group(key, cls, setting, addresses, offsets, readers))

    def emit(self) -> None:
        """Build everything at the start of the program, in place of the last round's code."""
        builder, written = current().builder, set(state(Heap).written)
        state(Heap).has_imports, state(Heap).is_importing = False, True
        stale = set(map(id, self._emitted))
        builder.root.eqns[:] = [eqn for eqn in builder.root.eqns if id(eqn) not in stale]
        with builder.inside(Block()) as block, trusted():
            for group in self.groups:
                _allocate(group)
            for group in sorted(self.groups, key=lambda each: each.cls in CONTAINERS):
                _fill(group)  # objects first, as the hash of a key may need its attributes
            for stand_in, number, position in self.members:
                found = self.groups[number].records.storage.get(position)
                state(Heap).handles[id(stand_in)] = stand_in, handle_of(found)
            self._keep()
            clock = [literal(time.CLOCK_MONOTONIC, _INT32), self._started.buffer]
            builder.emit(p.extern, clock, [scalar(_INT32)], symbol="/:clock_gettime", writes=(1,))
        keep_quiet(block.eqns)
        builder.adopt(block.eqns)
        self._emitted = block.eqns
        state(Heap).written, state(Heap).has_imports = written, True
        state(Heap).is_importing = False

    def _keep(self) -> None:
        """A record that refers to itself is never released."""
        builder = current().builder
        for group in self.groups:
            (keeper,) = builder.emit(p.record, [], [RECORD], words=16, owners=2)
            builder.emit(p.stash, [keeper, keeper, literal(-1)], owner=0)
            (column,) = group.records.storage.columns
            builder.emit(p.stash, [keeper, column.buffer, literal(2)], owner=1)

    def write_back(self, decoder: Decoder) -> Recipe:
        """What makes the caller's objects known to a delivery, and gives them their changes."""
        heap_state = state(Heap)
        written = [
            (number, decoder.contents_of(group.key))
            for number, group in enumerate(self.groups)
            if any(_is_part_of(key, group.key) for key in heap_state.written)
        ]
        return functools.partial(recipes.write_back, written)


def _is_part_of(key: object, whole: Hashable) -> bool:
    return key == whole or (
        isinstance(key, tuple) and any(_is_part_of(each, whole) for each in key)
    )


def _blank(cls: type, setting: Any) -> Any:
    if cls is list:
        return List().growable()
    if cls not in CONTAINERS:
        return objects.blank(None, current().control.substitute(cls))
    if cls is collections.deque:
        return current().library.collection(cls, (), setting)
    return current().library.collection(cls, *[purity.routed(setting)] * (setting is not None))


def _repeat(count: Size, body: Callable[[Size], object]) -> None:
    current().control.for_each(current().control.call(range, count), body, eager=False)


def _allocate(group: _Group) -> None:
    records = List().growable()

    def one(position: Size) -> None:
        record = _blank(group.cls, group.setting)
        (heap.move if group.cls in CONTAINERS else heap.allocate)(record, group.key)
        group.addresses.store([position], heap.address_of(record))
        records.append(record)

    _repeat(group.addresses.sizes[0], one)
    group.records = records


def _fill(group: _Group) -> None:
    def attributes(position: Size) -> None:
        values = {name: read(position) for name, read in group.columns.items()}
        heap.initialise(group.records.storage.get(position), values)

    def items(position: Size) -> None:
        container, item = group.records.storage.get(position), group.columns["items"]
        assert group.offsets is not None
        start, count = _stretch(group.offsets, position)

        def one(n: Size) -> None:
            if group.cls in MAPPINGS:
                container[item(start + n)] = group.columns["values"](start + n)
            else:
                (container.add if group.cls is set else container.append)(item(start + n))

        if item is not _no_value:
            _repeat(count, one)
        if group.cls is set:
            container.keep_order()

    _repeat(group.addresses.sizes[0], items if group.cls in CONTAINERS else attributes)


def _stretch(offsets: Array, position: Size) -> tuple[Size, Size]:
    start, end = (python_value(offsets.load(position + n).atom) for n in (0, 1))
    return start, maximum(end - start, 0)


def _no_value(position: Size) -> None:
    """Reads an empty column."""


class _Reading:
    def __init__(
        self, imports: Imports, others: Sequence[object], take: Callable[[], Array]
    ) -> None:
        self._imports, self._others, self._take = imports, others, take

    def column(self, column: Column) -> _Read:
        if len(column) < 2:
            return self._option(column[0]) if column else _no_value
        tags, places = self._take(), self._take()
        options = list(map(self._option, column))

        def read(position: Size) -> object:
            tag, place = (python_value(each.load(position).atom) for each in (tags, places))
            return current().control.switch(tag, [lambda o=o: o(place) for o in options])

        return read

    def _option(self, option: Option) -> _Read:
        if option[0] == "other":
            value = self._others[option[1]]
            return lambda _: value
        if option[0] == "tuple":
            cls, parts = current().control.substitute(option[1]), list(map(self.column, option[2]))
            return lambda n: tuple.__new__(cls, [part(n) for part in parts])
        array, groups = self._take(), self._imports.groups
        if option[0] == "number":
            is_python = option[1] in PYTHON_DTYPES
            return lambda n: Scalar(array.load(n).atom, is_python)
        if option[0] == "member":
            number = option[1]
            return lambda n: groups[number].records.storage.get(python_value(array.load(n).atom))
        if option[0] == "string":
            return _string_reader(array, self._take(), option[1])
        if option[0] == "ragged":
            return _tuple_reader(array, self.column(option[1]))
        self._imports.has_arrays = True
        return _array_reader(array, option[1], option[2], option[3])


def _string_reader(codes: Array, offsets: Array, is_single: bool) -> _Read:
    def read(position: Size) -> Str:
        start, length = _stretch(offsets, position)
        return Char(codes.load(position + 1)) if is_single else Str(codes, start + 1, length)

    return read


def _tuple_reader(offsets: Array, item: _Read) -> _Read:
    def read(position: Size) -> StoredTuple:
        (start, count), items = _stretch(offsets, position), List().growable()
        _repeat(count, lambda n: items.append(item(start + n)))
        return StoredTuple((tuple, items.storage))

    return read


def _array_reader(rows: Array, dtype: np.dtype, rank: int, is_writeable: bool) -> _Read:
    def read(position: Size) -> Array:
        aval = Handle.dense_of(dtype, [None] * rank)
        (handle,) = current().builder.emit(p.fetch, [rows.buffer, atom_of(position)], [aval])
        array = Array(handle, writeable=is_writeable)
        array.is_alias = True
        return array

    return read
