"""Dicts and sets whose keys are run-time values, as hash tables that keep their order."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Hashable, ItemsView, KeysView, Mapping
from typing import Any

import numpy as np

from malt.delivery import plain
from malt.delivery.plain import REMOVED
from malt.delivery.readers import PlainForm
from malt.errors import CompileError
from malt.library.core.algorithm import algorithm
from malt.library.core.registry import implements
from malt.library.python.hashing import hash_key
from malt.library.python.spelling import as_string
from malt.tracing.control import outlining
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import Generator, Indexed, Pushed, Range, collect, for_each
from malt.tracing.control.operators import OPERATORS, item_of
from malt.tracing.control.truth import matches, negation, truth
from malt.tracing.control.unrolling import Body, Until
from malt.tracing.core import nests
from malt.tracing.core.context import check, current, trusted
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    as_scalar,
)
from malt.tracing.values import heap
from malt.tracing.values.containers import Collection
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.remote import Remote
from malt.tracing.values.text import Text
from malt.tracing.values.union import split

_Pick = Callable[[object, object], object]
"""Makes an item of a loop from an entry's key and value."""

_MISSING = object()
_END = -1
"""In place of the next entry of a chain."""
_FIRST_BUCKETS = 16


@algorithm
def _search(table: Table, key: object, code: Scalar) -> tuple[Size, Size]:
    """A key's entry, and the entry before that in its chain."""
    entry, previous = int(table._buckets[code & (len(table._buckets) - 1)]), _END
    while entry >= 0 and not (
        table._codes.storage.get(entry) == code and matches(table._keys.storage.get(entry), key)
    ):
        entry, previous = table._next.storage.get(entry), entry
    return entry, previous


@algorithm
def _rehash(table: Any) -> None:
    """Drop the removed entries, and chain the others into enough buckets."""
    size, kept = _FIRST_BUCKETS, 0
    while size < 4 * table.length:
        size *= 2
    buckets, links, codes = np.full(size, _END), table._next.storage, table._codes.storage
    for entry in range(links.length):
        if links.get(entry) != REMOVED:
            bucket = codes.get(entry) & (size - 1)
            table._move(entry, kept)
            links.put(kept, int(buckets[bucket]))
            buckets[bucket] = kept
            kept += 1
    table._truncate(kept)
    table._buckets = buckets


class Table(Collection):
    """Entries in the order of their insertion. Those of one bucket form a chain."""

    def __init__(self) -> None:
        self._keys, self._values, self._codes, self._next = (List().growable() for _ in range(4))
        self.clear()

    def _columns(self) -> tuple[GrowableList, ...]:
        return self._keys, self._values, self._codes, self._next

    def _move(self, source: Size, target: Size) -> None:
        for column in self._columns()[:-1]:
            column.storage.put(target, column.storage.get(source))

    def _truncate(self, length: Size) -> None:
        for column in self._columns():
            column.truncate(length)

    def clear(self) -> None:
        self._truncate(0)
        self._buckets = nests.generate([_FIRST_BUCKETS], lambda _: as_scalar(np.int64(_END)))
        self.length: Size = 0

    def copy(self) -> Table:
        result = heap.shallow_copy(self)
        result._buckets = nests.copy(self._buckets)
        result._keys, result._values, result._codes, result._next = (
            column.copy() for column in self._columns()
        )
        return result

    def _locate(self, key: object) -> tuple[Size, Size, Scalar]:
        with trusted():
            code = hash_key(key)
        if self._keys.is_untouched:
            return _END, _END, code
        return (*_search(self, key, code), code)

    def _bucket(self, code: Scalar) -> Size:
        return code & (self._buckets.sizes[0] - 1)

    def has(self, item: object) -> Condition:
        return self._locate(item)[0] >= 0

    def _read(self, key: object, missing: Callable[[], object]) -> object:
        entry = self._locate(key)[0]
        return branch(entry >= 0, lambda: self._values.storage.get(entry), missing)

    def _write(self, key: object, value: object) -> None:
        heap.share((key := as_string(key) if isinstance(key, Text) else key, value))
        outlining.shared(Table._put, self, key, value)

    def _put(self, key: object, value: object) -> None:
        entry, _, code = self._locate(key)

        def insert() -> None:
            with trusted():
                link = call(int, self._buckets.load(self._bucket(code)))
                self._buckets.store([self._bucket(code)], self._next.length)
                for column, item in zip(self._columns(), (key, value, code, link)):
                    column.append(item)
                self.length += 1
            branch(self._next.length > self._buckets.sizes[0], lambda: _rehash(self), lambda: None)

        branch(entry >= 0, lambda: self._values.__setitem__(entry, value), insert)

    def _take(self, key: object, default: object = _MISSING) -> object:
        entry, previous, code = self._locate(key)

        def remove() -> object:
            links = self._next.storage
            branch(
                previous >= 0,
                lambda: links.put(previous, links.get(entry)),
                lambda: self._buckets.store([self._bucket(code)], links.get(entry)),
            )
            links.put(entry, REMOVED)
            self.length -= 1
            return self._values.storage.get(entry)

        def missing() -> object:
            if default is _MISSING:
                _absent(key)
            return default

        return branch(entry >= 0, remove, missing)

    def _picked(self, pick: _Pick, entry: Size) -> object:
        return pick(self._keys.storage.get(entry), self._values.storage.get(entry))

    def _by_position(self, pick: _Pick) -> Indexed:
        length, used = self.length, self._next.length
        everything = Range(0, used, 1)
        live = collect(Generator(everything, lambda n: n, lambda n: self._next[n] != REMOVED))

        def item(position: Size) -> object:
            check((self.length == length) & (self._next.length == used), CompileError, _CHANGED)
            return self._picked(pick, live[position])

        live.growable()
        return Indexed(length, item, self, live)

    def _entries(self, pick: _Pick) -> Pushed:
        def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
            length, used = self.length, self._next.length

            def visit(entry: Size) -> None:
                check(
                    self.length == length, RuntimeError, "container changed size during iteration"
                )
                check(self._next.length == used, CompileError, _CHANGED)
                branch(
                    self._next.storage.get(entry) != REMOVED,
                    lambda: body(self._picked(pick, entry)),
                    lambda: None,
                )

            if not self._keys.is_untouched:
                for_each(Range(0, used, 1), visit, until, code, False)
                stopped = until is not None and truth(until())
                unchanged = stopped | (self.length == length)
                check(unchanged, RuntimeError, "container changed size during iteration")
                check(stopped | (self._next.length == used), CompileError, _CHANGED)

        return Pushed(run, self)


_CHANGED = "the keys of a dict change in a loop over it\nloop over a list of its keys"


def _absent(key: object) -> None:
    check(False, KeyError, "{}", key)


class _View(Collection):
    def __init__(self, table: Table, cls: type, pick: _Pick) -> None:
        self._table, self.python_type, self._pick = table, cls, pick

    @property
    def length(self) -> Size:  # type: ignore[override]
        return self._table.length

    def stream(self) -> Pushed:
        return self._table._entries(self._pick)

    def by_position(self) -> Indexed:
        return self._table._by_position(self._pick)

    def as_set(self) -> Any:
        return (
            current().library.collection(set, self)
            if self._pick is not _value
            else self._unsupported("set algebra on")
        )

    def has(self, item: object) -> Condition:
        return self._table.has(item) if self._pick is _key else super().has(item)


def _through_a_set(name: str) -> Callable[[_View, object], object]:
    def method(self: _View, other: Any) -> object:
        is_view = isinstance(other, _View | KeysView | ItemsView)
        return getattr(self.as_set(), name)(
            current().library.collection(set, other) if is_view else other
        )

    return method


for _name in "and rand or ror sub rsub xor rxor eq ne le lt ge gt".split():
    setattr(_View, f"__{_name}__", _through_a_set(f"__{_name}__"))


def _key(key: object, value: object) -> object:
    return key


def _value(key: object, value: object) -> object:
    return value


def _pair(key: object, value: object) -> tuple[object, object]:
    return key, value


@algorithm
def _next_entry(table: Table, entry: Size, step: int) -> Size:
    """The first that is in use, from this one on."""
    while table._next.storage.get(entry) == REMOVED:
        entry += step
    return entry


@algorithm
def _have_same_items(a: Any, b: Any) -> Any:
    return len(a) == len(b) and all(key in a and matches(a[key], value) for key, value in b.items())


@algorithm
def _counts_agree(a: Any, b: Any) -> Any:
    return all(a[key] == b[key] for key in a) and all(a[key] == b[key] for key in b)


class GrowableDict(Table):
    python_type: type = dict

    def __init__(self, items: object = (), /, **more: object) -> None:
        super().__init__()
        self.update(items, **more)

    def update(self, items: object = (), /, **more: object) -> None:
        def store(pair: tuple[object, object]) -> None:
            key, value = pair
            self._write(key, value)

        split(lambda each: for_each(_pairs_of(each), store), items)
        for_each(more.items(), store)

    def __getitem__(self, key: object) -> Any:
        return self._read(key, lambda: self._missing(key))

    def _missing(self, key: object) -> object:
        _absent(key)
        return None

    def __setitem__(self, key: object, value: object) -> None:
        self._write(key, value)

    def __delitem__(self, key: object) -> None:
        self._take(key)

    def get(self, key: object, default: object = None, /) -> object:
        return self._read(key, lambda: default)

    def pop(self, key: object, default: object = _MISSING, /) -> object:
        return self._take(key, default)

    def setdefault(self, key: object, default: object = None, /) -> object:
        def insert() -> object:
            self._write(key, default)
            return default

        heap.share((key, default))
        return self._read(key, insert)

    def popitem(self) -> tuple[object, object]:
        check(self.length > 0, KeyError, "{}", "popitem(): dictionary is empty")
        last = _next_entry(self, self._next.length - 1, -1)
        key = self._keys.storage.get(last)
        value = self._take(key)
        self._truncate(last)
        return key, value

    def __or__(self, other: object) -> Any:
        is_alike = isinstance(other, dict | GrowableDict) and call(type, other) in (
            dict,
            self.python_type,
        )
        if not is_alike or self.python_type is collections.Counter:
            return self._unsupported("this `|` of")
        return self.copy().__ior__(other)

    def __ior__(self, other: object) -> Any:
        if self.python_type is collections.Counter:
            self._unsupported("`|=` of")
        self.update(other)
        return self

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, dict | GrowableDict):
            return NotImplemented
        if collections.Counter is self.python_type is call(type, other):
            return _counts_agree(self, other)
        return _have_same_items(self, other)

    def __ne__(self, other: object) -> Any:
        return negation(self == other)

    __hash__ = Collection.__hash__

    def keys(self) -> _View:
        return _View(self, type({}.keys()), _key)

    def values(self) -> _View:
        return _View(self, type({}.values()), _value)

    def items(self) -> _View:
        return _View(self, type({}.items()), _pair)

    def stream(self) -> Pushed:
        return self._entries(_key)

    def by_position(self) -> Indexed:
        return self._by_position(_key)

    @classmethod
    def plain_form(cls) -> PlainForm:
        return plain.dict_of, (cls.python_type,), ("_keys", "_values", "_next")


def _pairs_of(items: Any) -> object:
    """Whatever has `keys` is taken as a mapping."""
    if isinstance(items, dict | GrowableDict):
        return items.items()
    if hasattr(type(items), "keys"):
        return Generator(call(items.keys), lambda key: (key, item_of(items, key)))
    if isinstance(items, Remote):
        return call(call(dict, items).items)
    return items


@implements(dict.fromkeys, folds=False)
def _from_keys(keys: object, value: object = None, /) -> object:
    return OPERATORS.dict_of(Generator(keys, lambda key: (key, value)))


class GrowableDefaultDict(GrowableDict):
    python_type = collections.defaultdict

    def __init__(
        self, factory: Callable[[], object] | None = None, items: object = (), /, **more: object
    ) -> None:
        super().__init__(items, **more)
        self.default_factory = factory

    def _missing(self, key: object) -> object:
        def make(factory: object) -> object:
            if factory is None:
                return GrowableDict._missing(self, key)
            self._write(key, value := call(factory))
            return value

        return split(make, self.default_factory)

    @classmethod
    def plain_form(cls) -> PlainForm:
        return plain.default_dict_of, (), ("default_factory", "_keys", "_values", "_next")


class GrowableOrderedDict(GrowableDict):
    python_type = collections.OrderedDict

    def _truncate(self, length: Size) -> None:
        super()._truncate(length)
        self._oldest: Size = 0
        """No entry before this one is in use."""

    def move_to_end(self, key: object, last: Condition = True) -> None:
        if last is not True:
            self._unsupported("moving a key to the start of")
        stored = self._keys.storage.get
        entry = self._locate(key)[0]
        branch(
            entry >= 0, lambda: self._write(stored(entry), self._take(key)), lambda: _absent(key)
        )

    def popitem(self, last: Condition = True) -> tuple[object, object]:
        def first() -> tuple[object, object]:
            check(self.length > 0, KeyError, "{}", "dictionary is empty")
            self._oldest = _next_entry(self, self._oldest, 1)
            key = self._keys.storage.get(self._oldest)
            return key, self._take(key)

        return branch(truth(last), super().popitem, first)

    def __eq__(self, other: object) -> Any:
        return self._unsupported("`==` of")

    __hash__ = Collection.__hash__


class GrowableCounter(GrowableDict):
    python_type = collections.Counter

    def update(self, items: object = (), /, **more: object) -> None:
        def count(key: object, times: Size = 1) -> None:
            self._write(key, self[key] + times)

        def count_all(items: object) -> None:
            if isinstance(items, Mapping | GrowableDict) and self._keys.is_untouched:
                GrowableDict.update(self, items)
            elif isinstance(items, Mapping | GrowableDict):
                for_each(_pairs_of(items), lambda pair: count(*pair))
            elif isinstance(items, Remote):  # which may be a mapping
                for_each(_pairs_of(call(collections.Counter, items)), lambda pair: count(*pair))
            elif items is not None:
                for_each(items, count)

        split(count_all, items)
        count_all(more)

    def _missing(self, key: object) -> object:
        return 0

    def __delitem__(self, key: object) -> None:
        self._take(key, None)

    def total(self) -> NumberLike:
        return call(sum, self.values())

    def most_common(self, n: Size | None = None) -> object:
        ranked = call(sorted, self.items(), key=operator.itemgetter(1), reverse=True)
        return item_of(ranked, slice(None if n is None else call(max, n, 0)))
