"""Sequences in memory other than lists, and `heapq` and `bisect` on run-time values."""

from __future__ import annotations

import bisect
import collections
import heapq
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from malt.delivery import plain
from malt.delivery.readers import PlainForm
from malt.errors import CompileError
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_index
from malt.library.core.registry import F, implements
from malt.library.python.sets import GrowableSet
from malt.library.python.tables import (
    GrowableCounter,
    GrowableDefaultDict,
    GrowableDict,
    GrowableOrderedDict,
)
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import Indexed, Pushed, Range, collect, for_each, indexed
from malt.tracing.control.operators import item_of
from malt.tracing.control.truth import compare, negation, truth
from malt.tracing.control.unrolling import Body, Until
from malt.tracing.core.context import Verbatim, check, natively, refuse, trusted
from malt.tracing.core.scalar import Condition, Size, maximum, select
from malt.tracing.values import walk
from malt.tracing.values.containers import Collection
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.tuples import StoredTuple


def _skip() -> None:
    return None


class GrowableDeque(Collection):
    """The items of a list from `_head` on."""

    python_type = collections.deque

    def __init__(self, iterable: Iterable[object] = (), maxlen: Size | None = None) -> None:
        self.maxlen = None if maxlen is None else as_index(maxlen)
        check(self.maxlen is None or self.maxlen >= 0, ValueError, "maxlen must be non-negative")
        self._items: GrowableList = List().growable()
        self._head: Size = 0
        self._changes: Size = 0
        self.extend(iterable)

    @property
    def length(self) -> Size:  # type: ignore[override]
        with trusted():
            return self._items.length - self._head

    def _trim(self, drop: Callable[[], object]) -> None:
        def discard() -> None:
            drop()

        self._changes += 1
        if self.maxlen is not None:
            branch(self.length > self.maxlen, discard, _skip)

    def append(self, item: object, /) -> None:
        self._items.append(item)
        self._trim(self.popleft)

    def appendleft(self, item: object, /) -> None:
        def make_room() -> None:
            self._head = self._items.length + 1
            room = List([item]).growable().repeated(self._head)
            self._items = (room + self._items).growable()

        branch(self._head == 0, make_room, _skip)
        self._head -= 1
        self._items[self._head] = item
        self._trim(self.pop)

    def extend(self, items: Iterable[object], /) -> None:
        for_each(self.as_list() if items is self else items, self.append)

    def pop(self) -> object:
        check(self.length > 0, IndexError, "pop from an empty deque")
        self._changes += 1
        return self._items.pop()

    def popleft(self) -> object:
        check(self.length > 0, IndexError, "pop from an empty deque")
        item = self._items[self._head]
        self._head, self._changes = self._head + 1, self._changes + 1

        def compact() -> None:
            self._items, self._head = self.as_list(), 0

        branch(self._head > 2 * self.length + 64, compact, _skip)
        return item

    def clear(self) -> None:
        self._items, self._head, self._changes = List().growable(), 0, self._changes + 1

    def copy(self) -> GrowableDeque:
        return GrowableDeque(self.as_list(), self.maxlen)

    def _position(self, key: Size) -> Size:
        index, length = as_index(key), self.length
        check(
            (index >= -length) & (index < length), IndexError, Verbatim("deque index out of range")
        )
        return self._head + select(index < 0, index + length, index)

    def __getitem__(self, key: Size) -> object:
        return self._items[self._position(key)]

    def __setitem__(self, key: Size, item: object) -> None:
        self._items[self._position(key)] = item

    def as_list(self) -> GrowableList:
        return self._items[self._head :]

    def stream(self) -> Pushed:
        def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
            changes = self._changes

            def visit(index: Size) -> None:
                body(self[index])
                stopped = until is not None and truth(until())
                unchanged = stopped | (self._changes == changes)
                check(unchanged, RuntimeError, "deque mutated during iteration")

            for_each(Range(0, self.length, 1), visit, until, code, False)

        return Pushed(run, self)

    def by_position(self) -> Indexed:
        changes = self._changes

        def item(index: Size) -> object:
            check(self._changes == changes, RuntimeError, "deque mutated during iteration")
            return self[index]

        return Indexed(self.length, item, self)

    @classmethod
    def plain_form(cls) -> PlainForm:
        return plain.deque_of, (), ("_items", "_head", "maxlen")


class LongTuple(Collection):
    """A tuple whose length is a run-time value."""

    python_type = tuple

    def __init__(self, items: GrowableList) -> None:
        self._items, self.length = items, items.length

    def __getitem__(self, key: Size | slice) -> object:
        return LongTuple(self._items[key]) if isinstance(key, slice) else self._items[key]

    def copy(self) -> LongTuple:
        return self

    def as_list(self) -> GrowableList:
        return self._items

    def stream(self) -> GrowableList:
        return self._items

    def by_position(self) -> Indexed | None:
        return indexed(self._items)

    @classmethod
    def plain_form(cls) -> PlainForm:
        return tuple, (), ("_items",)


def transposed(rows: GrowableList) -> object:
    """`zip(*rows)`, for a list in memory."""
    if not issubclass(getattr(rows.storage.item, "cls", object), tuple):
        return call(zip, *rows)
    check(rows.length > 0, CompileError, "`zip(*rows)` has no rows\ntest for the empty list first")

    def column(position: int) -> LongTuple:
        return LongTuple(collect(call(map, operator.itemgetter(position), rows)).growable())

    return iter([column(position) for position in range(len(rows[0]))])


_IN_MEMORY: tuple[type[Collection], ...] = (
    GrowableDict,
    GrowableDefaultDict,
    GrowableOrderedDict,
    GrowableCounter,
    GrowableSet,
    GrowableDeque,
)


def collection(cls: type, /, *args: object, **kwargs: object) -> object:
    if cls is tuple:
        return StoredTuple.over(*args)  # type: ignore[arg-type]
    return next(each for each in _IN_MEMORY if each.python_type is cls)(*args, **kwargs)


def _less(a: object, b: object) -> Condition:
    return truth(compare(a, "<", b))


@algorithm
def _rise(items: GrowableList, position: Size, top: Size, item: object) -> None:
    """Put an item at a free position, or as far above it as it belongs."""
    heap = items.storage  # which is not the argument, as a call may widen that in a copy
    while position > top and _less(item, heap.get((position - 1) >> 1)):
        heap.put(position, heap.get((position - 1) >> 1))
        position = (position - 1) >> 1
    heap.put(position, item)


@algorithm
def _sink(items: GrowableList, top: Size, item: object) -> None:
    """Replace the item at `top`. Going by way of a leaf settles ties as `heapq` does."""
    heap, free = items.storage, top
    while 2 * free + 1 < heap.length:
        child = 2 * free + 1
        if child + 1 < heap.length and negation(_less(heap.get(child), heap.get(child + 1))):
            child += 1
        heap.put(free, heap.get(child))
        free = child
    _rise(items, free, top, item)


def _on_heap(original: Callable[..., object]) -> Callable[[F], F]:
    def register(function: F) -> F:
        @implements(original, folds=False)
        def run(heap: list[object], /, *args: object) -> object:
            if not walk.holds_staged((heap, args)) and not walk.holds_mutable((*heap, *args)):
                return natively(original, heap, *args)
            if not isinstance(heap, List):
                refuse("this heap is not a list that compiled code made", "make it with `list()`")
            return function(heap.growable(), *args)

        return function

    return register


@_on_heap(heapq.heappush)
def _push(heap: GrowableList, item: object) -> None:
    heap.append(item)
    _rise(heap, heap.length - 1, 0, item)


@_on_heap(heapq.heapreplace)
def _replace(heap: GrowableList, item: object) -> object:
    least = heap[0]
    heap[0] = item
    _sink(heap, 0, item)
    return least


@_on_heap(heapq.heappop)
def _pop(heap: GrowableList) -> object:
    last = heap.pop()
    return branch(heap.length > 0, lambda: _replace(heap, last), lambda: last)


@_on_heap(heapq.heappushpop)
def _push_pop(heap: GrowableList, item: object) -> object:
    stays = branch(heap.length > 0, lambda: _less(heap[0], item), lambda: False)
    return branch(stays, lambda: _replace(heap, item), lambda: item)


@_on_heap(heapq.heapify)
def _heapify(heap: GrowableList) -> None:
    def settle(top: Size) -> None:
        item = heap[top]
        heap[top] = item  # which marks a caller's list as changed
        _sink(heap, top, item)

    for_each(Range(heap.length // 2 - 1, -1, -1), settle, eager=False)


def _register_best(original: Callable[..., object], reverse: bool) -> None:
    @implements(original)
    def best(
        n: Size, iterable: Iterable[object], key: Callable[..., object] | None = None
    ) -> list[object]:
        return call(sorted, iterable, key=key, reverse=reverse)[: maximum(as_index(n), 0)]


_register_best(heapq.nsmallest, reverse=False)
_register_best(heapq.nlargest, reverse=True)


@algorithm
def _halve(
    items: Sequence[object], low: Size, high: Size, is_before: Callable[[object], Condition]
) -> Size:
    while low < high:
        middle = (low + high) // 2
        if is_before(item_of(items, middle)):
            low = middle + 1
        else:
            high = middle
    return low


def _register_bisect(
    search: Callable[..., object], insert: Callable[..., object], right: bool
) -> None:
    @implements(search)
    def place(a: Sequence[object], x: object, lo: Size = 0) -> Size:
        check(as_index(lo) >= 0, ValueError, "lo must be non-negative")

        def is_before(item: object) -> Condition:
            return negation(_less(x, item)) if right else _less(item, x)

        return _halve(a, as_index(lo), call(len, a), is_before)

    @implements(insert, folds=False)
    def insort(a: Any, x: object) -> None:
        position = call(search, a, x)
        (a if isinstance(position, int) else a.growable()).insert(position, x)


_register_bisect(bisect.bisect_left, bisect.insort_left, right=False)
_register_bisect(bisect.bisect_right, bisect.insort_right, right=True)
