"""Python lists. One keeps a fixed length for as long as it can, and then moves into memory."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.types import Atom, Handle, scalar
from malt.runtime.native.layout import descriptor_words
from malt.tracing.boundary.messages import check
from malt.tracing.core import nests, registry
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, natively, refuse, trusted
from malt.tracing.core.scalar import Scalar, Size, atom_of, is_number, known, maximum, select
from malt.tracing.core.staged import Staged, has_staged
from malt.tracing.values import kinds, objects
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.kinds import Kind

_FIRST_CAPACITY = 8
_LONG = 2000
"""Numbers repeated more often than this go straight into memory."""


class List(list[Any]):
    """A list made by traced code. Unlike a `list`, it can turn into a `GrowableList` in place."""

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Staged | np.ndarray | np.generic):
            return NotImplemented
        return List([*self, *_as_list(other)])

    def __iadd__(self, other: Any) -> Any:
        if _is_numpys(other) or isinstance(other, np.generic):
            return NotImplemented  # Python asks the array first, which adds its elements
        self.extend(other)
        return self

    def __mul__(self, times: Any) -> Any:
        if _is_numpys(times := known(times)) and not is_number(times):
            return NotImplemented
        is_long = isinstance(times, int) and times > _LONG and all(map(is_number, self))
        if (
            (is_long or isinstance(times, Scalar))
            and self
            and not objects.holds_mutable(tuple(self))
        ):
            return registry.HOOKS["repeat_list"](self, times)
        return List(list.__mul__(self, operator.index(times)))

    __rmul__ = __mul__

    def __imul__(self, times: Any) -> Any:
        if _is_numpys(times) and not is_number(times):
            return NotImplemented
        self[:] = self * times
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and has_staged(key):
            return List(self).growable()[key]
        item = list.__getitem__(self, key)
        return List(item) if isinstance(key, slice) else item

    def __setitem__(self, key: Any, value: Any) -> None:
        if has_staged(known(key)) or (isinstance(key, slice) and isinstance(value, GrowableList)):
            self.growable()[key] = value
        else:
            list.__setitem__(self, key, value)

    def __delitem__(self, key: Any) -> None:
        if has_staged(known(key)):
            del self.growable()[key]
        else:
            list.__delitem__(self, key)

    def insert(self, position: Any, value: Any) -> None:
        if has_staged(known(position)):
            return self.growable().insert(position, value)
        list.insert(self, position, value)

    def remove(self, value: Any) -> None:
        if has_staged((self, value)):
            return self.growable().remove(value)
        list.remove(self, value)

    def copy(self) -> Any:
        return List(self)

    def extend(self, items: Iterable[Any]) -> None:
        registry.HOOKS["for_each"](items, lambda item: self.append(item))

    def pop(self, position: Any = -1) -> Any:
        return (
            self.growable().pop(position)
            if has_staged(known(position))
            else list.pop(self, position)
        )

    def growable(self) -> Any:
        make_growable(self)
        return self


def _is_numpys(value: Any) -> bool:
    """Whether it is an array, or a number with the operators of one."""
    is_scalar = isinstance(value, Scalar) and not value.python
    return is_scalar or isinstance(value, Array | JaxValue | np.ndarray)


def _as_list(other: Any) -> list[Any]:
    return natively(operator.add, [], other)


@dataclass(frozen=True, eq=False)
class Storage:
    """The items of a growable list: one column for each atom of their kind."""

    item: Kind
    length: Size
    columns: tuple[Array, ...]

    def get(self, position: Size) -> Any:
        builder, atoms = current().builder, []
        for column, aval in zip(self.columns, self.item.avals()):
            if isinstance(aval, Handle):
                atoms += builder.emit(p.fetch, [column.buffer, atom_of(position)], [aval])
            else:
                atoms.append(column.load(position).atom)
        value = self.item.build(iter(atoms))
        kinds.freeze(value)
        return value

    def put(self, position: Size, value: Any) -> None:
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
        result = Storage(item, length, tuple(_column(aval, capacity) for aval in item.avals()))
        if not isinstance(self.item, kinds.Never):
            nests.for_each([length], lambda i: result.put(i, self.get(start + i)))
        return result

    def holding(self, value: Any) -> Storage:
        """This storage, or a copy whose kind is wide enough for the value."""
        item = kinds.join(self.item, _item_kind(value))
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

    def kind_in(self, scope: kinds.Scope) -> Kind:
        return StorageKind(self.item)


def _column_type(aval: Any) -> Handle:
    if isinstance(aval, Handle):
        return Handle.dense_of(INT, [None, descriptor_words(len(aval.shape))])
    return Handle.dense_of(aval.dtype, [None])


def _column(aval: Any, capacity: Size) -> Array:
    sizes = [atom_of(size) for size in (capacity, *_column_type(aval).shape[1:])]
    references = isinstance(aval, Handle)
    return Array(
        current().builder.emit(p.alloc, sizes, [_column_type(aval)], references=references)[0]
    )


def _item_kind(value: Any) -> Kind:
    """The kind under which a value is stored. Objects are copied, so they may no longer change.

    An inner list keeps its items in memory that the copy shares, so those can still be assigned.
    """
    for inner in objects.reachable(value):
        registry.HOOKS["share_list"](inner)
        make_growable(inner)
    kinds.freeze(value)
    return loose_kind(value)


def loose_kind(value: Any) -> Kind:
    return kinds.describe(value, kinds.Scope(lambda _: False, lambda _: False, loosens=True))


@dataclass(frozen=True)
class StorageKind(Kind):
    item: Kind

    def avals(self) -> list[Any]:
        return [scalar(INT), *map(_column_type, self.item.avals())]

    def atoms(self, value: Storage) -> list[Atom]:
        if value.item != self.item:
            value = value.moved(self.item, value.length)
        return [atom_of(value.length), *(column.buffer for column in value.columns)]

    def build(self, atoms: Iterator[Atom]) -> Any:
        length = kinds.Number(INT, python=True, natural=True, counter=True).build(atoms)
        return Storage(self.item, length, tuple(Array(next(atoms)) for _ in self.item.avals()))

    def merge(self, other: Any) -> Kind | None:
        return (
            StorageKind(kinds.join(self.item, other.item))
            if isinstance(other, StorageKind)
            else None
        )

    def outline(self) -> Kind:
        return StorageKind(self.item.outline())


class GrowableList(List, Staged, objects.Stateful):
    """A list whose length is a run-time value. All its items have one kind."""

    storage: Storage
    python_type = list
    __hash__ = None  # type: ignore[assignment]
    __repr__ = Staged.__repr__

    @staticmethod
    def over(storage: Storage) -> GrowableList:
        result = GrowableList()
        result.storage = storage
        return result

    @property
    def length(self) -> Size:
        return self.storage.length

    def _position(self, key: Any, message: str) -> Size:
        position, length = registry.HOOKS["as_index"](key), self.length
        is_inside = not self.is_untouched and (position >= -length) & (position < length)
        check(is_inside, IndexError, message)
        with trusted():
            return select(position < 0, position + length, position)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return self.storage.get(self._position(key, "list index out of range"))
        start, length, step = registry.HOOKS["slice_bounds"](key, self.length)
        source = self.storage
        result = source.moved(source.item, length, length=0)
        nests.for_each([length], lambda i: result.put(i, source.get(start + i * step)))
        return GrowableList.over(replace(result, length=length))

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice):
            return self._splice(key, value) if key.step is None else self._scatter(key, value)
        position = self._position(key, "list assignment index out of range")
        storage = self.storage.holding(value)
        storage.put(position, value)
        # New storage is what marks a caller's list as changed, so that it is written back.
        self.storage = replace(storage) if current().outside.locator(self) else storage

    def __delitem__(self, key: Any) -> None:
        self._splice(key, ()) if isinstance(key, slice) else self.pop(key)

    def _splice(self, key: slice, items: Any) -> None:
        if key.step is not None:
            _unsupported("deleting a slice with a step of")
        start, count, _ = registry.HOOKS["slice_bounds"](key, self.length)
        result = self[:start]
        result.extend(items)
        result.extend(self[start + count :])
        self.storage = result.storage

    def _scatter(self, key: slice, items: Any) -> None:
        start, count, step = registry.HOOKS["slice_bounds"](key, self.length)
        values = registry.HOOKS["call"](list, items).growable()

        def put(index: Size) -> None:
            self[start + index * step] = values[index]

        def one_by_one() -> None:
            template = "attempt to assign sequence of size {} to extended slice of size {}"
            check(values.length == count, ValueError, template, values.length, count)
            positions = registry.HOOKS["call"](range, count)
            registry.HOOKS["for_each"](positions, put, eager=False)

        arms = [one_by_one, lambda: self._splice(slice(key.start, key.stop), values)]
        registry.HOOKS["switch"](select(step == 1, 1, 0), arms)

    def count(self, value: Any) -> Any:
        return registry.HOOKS["call"](list.count, self, value)

    def index(self, value: Any) -> Any:  # type: ignore[override]
        return registry.HOOKS["call"](list.index, self, value)

    def remove(self, value: Any) -> None:
        self.pop(self.index(value))

    def append(self, value: Any) -> None:
        with trusted():
            storage = self.storage.holding(value).with_room()
            storage.put(storage.length, value)
            self.storage = replace(storage, length=storage.length + 1)

    def insert(self, position: Any, value: Any) -> None:
        start, count, _ = registry.HOOKS["slice_bounds"](slice(position, None), self.length)
        self.append(value)
        storage = self.storage
        with trusted():
            last = storage.length - 1
            nests.for_each([count], lambda i: storage.put(last - i, storage.get(last - i - 1)))
            storage.put(last - count, value)

    def pop(self, position: Any = -1) -> Any:
        check(self.length > 0, IndexError, "pop from empty list")
        storage, position = self.storage, self._position(position, "pop index out of range")
        value = storage.get(position)
        with trusted():
            self.storage = replace(storage, length=storage.length - 1)
            later = self.length - position
            nests.for_each(
                [later], lambda i: storage.put(position + i, storage.get(position + i + 1))
            )
        return value

    def clear(self) -> None:
        self.truncate(0)

    def truncate(self, length: Size) -> None:
        self.storage = replace(self.storage, length=length)

    @property
    def is_untouched(self) -> bool:
        """Whether no path has put an item in it yet."""
        return isinstance(self.storage.item, kinds.Never)

    def repeated(self, times: Any) -> Any:
        return registry.HOOKS["repeat_list"](self, times)

    def reverse(self) -> None:
        self.storage = self[::-1].storage

    def sort(self, **options: Any) -> None:
        self.storage = registry.HOOKS["call"](sorted, self, **options).growable().storage

    def copy(self) -> Any:
        return GrowableList.over(self.storage.moved(self.storage.item, self.length))

    def extend(self, items: Iterable[Any]) -> None:
        super().extend(self.copy() if items is self else items)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        result = self.copy()
        result.extend(other)
        return result

    def __mul__(self, times: Any) -> Any:
        if _is_numpys(times) and not is_number(times):
            return NotImplemented
        _unsupported("repeating")

    __rmul__ = __mul__

    def __radd__(self, other: Any) -> Any:
        return List(other).growable() + self if isinstance(other, list) else NotImplemented

    def __len__(self) -> int:
        return operator.index(self.length)

    def __iter__(self) -> Iterator[Any]:
        return iter([self.storage.get(position) for position in range(len(self))])

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(iter(self)))

    def __bool__(self) -> bool:
        return len(self) > 0

    def __eq__(self, other: object) -> Any:
        return registry.HOOKS["compare"](self, "==", other)

    def __ne__(self, other: object) -> Any:
        return registry.HOOKS["compare"](self, "!=", other)


def _unsupported(action: str) -> Any:
    refuse(
        f"{action} a list whose length is known only at run time is not supported", "use an array"
    )


for _name in "__contains__ __lt__ __le__ __gt__ __ge__".split():
    setattr(GrowableList, _name, lambda *_, name=_name: _unsupported(f"`{name.strip('_')}` of"))


def make_growable(node: Any) -> bool:
    """Move a list's items into memory. Gives false for any other container."""
    if type(node) is not List:
        return isinstance(node, GrowableList)
    items = list(node)
    item = kinds.join(*map(_item_kind, items))
    if isinstance(item, kinds.Number) and not has_staged(items):
        values = nests.constant(np.array(items, item.dtype))
        storage = from_array(values, item)
    else:
        storage = Storage(
            item, len(items), tuple(_column(aval, len(items)) for aval in item.avals())
        )
        for position, value in enumerate(items):
            storage.put(position, value)
    list.clear(node)
    node.__class__ = GrowableList
    node.storage = storage  # type: ignore[attr-defined]
    return True


def from_array(values: Array, item: Kind) -> Storage:
    """Storage that holds a copy of a vector."""
    column = _column(scalar(values.dtype), values.sizes[0])
    nests.fill(column.narrow(0, 0, values.sizes[0]), values.load)
    return Storage(item, values.sizes[0], (column,))
