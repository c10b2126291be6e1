"""Python lists. One keeps a fixed length for as long as it can, and then moves into memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NoReturn, Self, SupportsIndex

import numpy as np

from malt.signature import objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    Verbatim,
    check,
    current,
    natively,
    refuse,
    state,
    trusted,
)
from malt.tracing.core.naming import disguise
from malt.tracing.core.scalar import Scalar, Size, is_number, known, select
from malt.tracing.core.staged import Staged
from malt.tracing.values import escapes, kinds
from malt.tracing.values.basic_kinds import Kind, Never, Number
from malt.tracing.values.copies import locator, original_of
from malt.tracing.values.heap import plain_class, stored_kind
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.references import Heap
from malt.tracing.values.storage import Storage, from_array, from_items
from malt.tracing.values.strings import MOST_WORDS, StrKind
from malt.tracing.values.union import Union, split
from malt.tracing.values.walk import has_staged

_LONG = 2000
"""Numbers repeated more often than this go straight into memory."""


class List(list[Any]):
    """A list made by traced code. Unlike a `list`, it can turn into a `GrowableList` in place."""

    python_type: type = list

    def __add__(self, other: Iterable[object]) -> List:
        if isinstance(other, Staged | np.ndarray | np.generic):
            return NotImplemented
        return List([*self, *_as_list(other)])

    def __iadd__(self, other: Iterable[object]) -> Self:
        if _is_numpys(other) or isinstance(other, np.generic) or _has_own(other, "__radd__"):
            return NotImplemented  # Python asks the other first: an array adds its elements
        split(self.extend, other)
        return self

    def __mul__(self, times: SupportsIndex) -> Any:
        if _multiplies_itself(times := known(times)):
            return NotImplemented
        is_long = isinstance(times, int) and times > _LONG and all(map(is_number, self))
        if (is_long or isinstance(times, Scalar)) and self:
            return current().library.repeat_list(self, times)
        return List(list.__mul__(self, operator.index(times)))

    __rmul__ = __mul__

    def __imul__(self, times: SupportsIndex) -> Self:
        if _multiplies_itself(times):
            return NotImplemented
        self[:] = self * times
        return self

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        if isinstance(key, slice) and has_staged(key):
            return List(self).growable()[key]
        item = list.__getitem__(self, key)
        return List(item) if isinstance(key, slice) else item

    def __setitem__(self, key: SupportsIndex | slice, value: Any) -> None:
        if has_staged(known(key)) or (isinstance(key, slice) and isinstance(value, GrowableList)):
            self.growable()[key] = value
        else:
            list.__setitem__(self, key, value)

    def __delitem__(self, key: SupportsIndex | slice) -> None:
        if has_staged(known(key)):
            del self.growable()[key]
        else:
            list.__delitem__(self, key)

    def insert(self, position: SupportsIndex, value: object) -> None:
        if has_staged(known(position)):
            return self.growable().insert(position, value)
        list.insert(self, position, value)

    def remove(self, value: object) -> None:
        if has_staged((self, value)):
            return self.growable().remove(value)
        list.remove(self, value)

    def copy(self) -> List:
        return List(self)

    def extend(self, items: Iterable[object]) -> None:
        current().control.for_each(items, lambda item: self.append(item))

    def pop(self, position: SupportsIndex = -1) -> Any:
        return (
            self.growable().pop(position)
            if has_staged(known(position))
            else list.pop(self, position)
        )

    def growable(self) -> GrowableList:
        make_growable(self)
        assert isinstance(self, GrowableList)
        return self


disguise(List, "list")


def _is_numpys(value: object) -> bool:
    """Whether it is an array, or a number with the operators of one."""
    is_scalar = isinstance(value, Scalar) and not value.python
    return is_scalar or isinstance(value, Array | JaxValue | np.ndarray)


def _has_own(value: object, method: str) -> bool:
    return objects.is_users_method(original_of(type(value)), method)


def _multiplies_itself(times: object) -> bool:
    return (_is_numpys(times) and not is_number(times)) or _has_own(times, "__rmul__")


def _as_list(other: object) -> list[object]:
    return natively(operator.add, [], other)


class GrowableList(List, Staged, objects.Stateful):
    """A list whose length is a run-time value. All its items have one kind."""

    storage: Storage
    __hash__ = None  # type: ignore[assignment]
    __repr__ = Staged.__repr__

    @classmethod
    def over(cls, storage: Storage) -> Self:
        result = cls()
        result.storage = storage
        return result

    def _like(self, storage: Storage) -> Any:
        return plain_class(self).over(storage)  # type: ignore[attr-defined]

    @property
    def length(self) -> Size:
        return self.storage.length

    def _position(self, key: object, message: str) -> Size:
        position, length = current().library.as_index(key), self.length
        is_inside = not self.is_untouched and (position >= -length) & (position < length)
        check(is_inside, IndexError, message)
        with trusted():
            return select(position < 0, position + length, position)

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        if _may_be_a_slice(key):
            return split(self.__getitem__, key)
        if not isinstance(key, slice):
            return self.storage.get(self._position(key, Verbatim("list index out of range")))
        start, length, step = current().library.slice_bounds(key, self.length)
        source = self.storage
        _note_duplicates(source.item)
        result = source.moved(source.item, length, length=0)
        nests.for_each([length], lambda i: result.put(i, source.get(start + i * step)))
        return self._like(replace(result, length=length))

    def __setitem__(self, key: SupportsIndex | slice, value: Any) -> None:
        if _may_be_a_slice(key):
            return split(lambda key: self.__setitem__(key, value), key)
        if isinstance(key, slice):
            return self._splice(key, value) if key.step is None else self._scatter(key, value)
        position = self._position(key, Verbatim("list assignment index out of range"))
        kind = stored_kind(value)
        storage = (before := self.storage).holding(kind)
        storage.put(position, value)
        state(Heap).stores += 1
        # New storage is what marks a caller's list as changed, so that it is written back.
        if (
            storage is not before
            or locator(self)
            or (objects.is_on_heap(self) and state(Heap).has_imports)
        ):
            self.storage = replace(storage)

    def __delitem__(self, key: SupportsIndex | slice) -> None:
        if _may_be_a_slice(key):
            return split(self.__delitem__, key)
        if isinstance(key, slice):
            self._splice(key, ())
        else:
            self.pop(key)

    def _splice(self, key: slice, items: Iterable[object]) -> None:
        if key.step is not None:
            _unsupported("deleting a slice with a step of")
        start, count, _ = current().library.slice_bounds(key, self.length)
        result = self[:start]
        result.extend(items)
        result.extend(self[start + count :])
        self.storage = result.storage

    def _scatter(self, key: slice, items: object) -> None:
        start, count, step = current().library.slice_bounds(key, self.length)
        values = current().control.call(list, items).growable()

        def put(index: Size) -> None:
            self[start + index * step] = values[index]

        def one_by_one() -> None:
            template = "attempt to assign sequence of size {} to extended slice of size {}"
            check(values.length == count, ValueError, template, values.length, count)
            positions = current().control.call(range, count)
            current().control.for_each(positions, put, eager=False)

        arms = [one_by_one, lambda: self._splice(slice(key.start, key.stop), values)]
        current().control.switch(select(step == 1, 1, 0), arms)

    def count(self, value: object) -> Any:
        return current().control.call(list.count, self, value)

    def index(self, value: object) -> Any:  # type: ignore[override]
        return current().control.call(list.index, self, value)

    def remove(self, value: object) -> None:
        self.pop(self.index(value))

    def append(self, value: object) -> None:
        with trusted():
            kind = stored_kind(value)  # which may move this very list
            storage = self.storage.holding(kind).with_room()
            storage.put(storage.length, value)
            self.storage = replace(storage, length=storage.length + 1)

    def insert(self, position: SupportsIndex, value: object) -> None:
        start, count, _ = current().library.slice_bounds(slice(position, None), self.length)
        self.append(value)
        storage = self.storage
        with trusted():
            last = storage.length - 1
            nests.for_each([count], lambda i: storage.put(last - i, storage.get(last - i - 1)))
            storage.put(last - count, value)

    def pop(self, position: SupportsIndex = -1) -> Any:
        check(self.length > 0, IndexError, Verbatim("pop from empty list"))
        storage, position = (
            self.storage,
            self._position(position, Verbatim("pop index out of range")),
        )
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
        return isinstance(self.storage.item, Never)

    def repeated(self, times: Size) -> object:
        return current().library.repeat_list(self, times)

    def reverse(self) -> None:
        self.storage = self[::-1].storage

    def sort(self, **options: object) -> None:
        self.storage = current().control.call(sorted, self, **options).growable().storage

    def copy(self) -> GrowableList:
        _note_duplicates(self.storage.item)
        return self._like(self.storage.moved(self.storage.item, self.length))

    def extend(self, items: Iterable[object]) -> None:
        super().extend(self.copy() if items is self else items)

    def __add__(self, other: Iterable[object]) -> GrowableList:
        if getattr(other, "python_type", list) is not list or not isinstance(other, list):
            return NotImplemented
        result = self.copy()
        result.extend(other)
        return result

    def __mul__(self, times: SupportsIndex) -> List:
        if _multiplies_itself(times):
            return NotImplemented
        return self.repeated(times)  # type: ignore[arg-type, return-value]

    __rmul__ = __mul__

    def __radd__(self, other: object) -> List:
        return List(other).growable() + self if isinstance(other, list) else NotImplemented

    def __len__(self) -> int:
        return operator.index(self.length)

    def __iter__(self) -> Iterator[Any]:
        return iter([self.storage.get(position) for position in range(len(self))])

    def __reversed__(self) -> Iterator[object]:
        return reversed(list(iter(self)))

    def __contains__(self, item: object) -> bool:
        return bool(current().control.operators.in_(item, self))

    def __bool__(self) -> bool:
        return len(self) > 0

    def __eq__(self, other: object) -> Any:
        return current().control.compare(self, "==", other)

    def __ne__(self, other: object) -> Any:
        return current().control.compare(self, "!=", other)


def _may_be_a_slice(key: object) -> bool:
    return isinstance(key, Union) and any(isinstance(each, slice) for each in key._options)


def _note_duplicates(kind: Kind) -> None:
    if isinstance(kind, kinds.Record):
        state(escapes.Repeated).add(kind.cls)
    for each in kind.inner():
        _note_duplicates(each)


def _unsupported(action: str) -> NoReturn:
    refuse(
        f"{action} a list whose length is known only at run time is not supported", "use an array"
    )


def _comparison(symbol: str) -> Callable[[GrowableList, object], object]:
    return lambda self, other: current().control.compare(self, symbol, other)


for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    setattr(GrowableList, f"__{_name}__", _comparison(_symbol))


def make_growable(node: object) -> bool:
    """Move a list's items into memory. Gives false for any other container."""
    if type(node) is not List:
        return isinstance(node, GrowableList)
    items = list(node)
    has_many_words = len({each for each in items if type(each) is str}) > MOST_WORDS
    item = kinds.join(*([StrKind()] if has_many_words else []), *map(stored_kind, items))
    if isinstance(item, Number) and not has_staged(items):
        values = nests.constant(np.array(items, item.dtype))
        storage = from_array(values, item)
    else:
        storage = from_items(items, item)
    list.clear(node)
    objects.become(node, GrowableList)
    assert isinstance(node, GrowableList)
    node.storage = storage
    return True
