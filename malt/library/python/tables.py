"""Dicts and sets whose keys are run-time values, as hash tables that keep their order."""

from __future__ import annotations

import collections
import dataclasses
import enum
import operator
import zlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn

import numpy as np

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT, INT
from malt.library.core import limbs
from malt.library.core.algorithm import algorithm
from malt.library.core.registry import implements
from malt.signature import objects
from malt.tracing.boundary.classes import is_synthesised
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import (
    Body,
    Generator,
    Indexed,
    Pushed,
    Range,
    Until,
    collect,
    for_each,
)
from malt.tracing.control.operators import item_of
from malt.tracing.control.truth import matches, truth
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, natively, refuse, state, trusted
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    dtype_of,
    is_number,
)
from malt.tracing.core.staged import Staged
from malt.tracing.values import escapes, heap, walk
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import Copies, locator
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.text import Text
from malt.tracing.values.union import Union, split
from malt.tracing.values.wide import Wide

_Pick = Callable[[object, object], object]
"""Makes an item of a loop from an entry's key and value."""

_MISSING = object()
_END, _REMOVED = -1, -2
"""In place of the next entry of a chain."""
_FIRST_BUCKETS = 16
_ODD = 0x2545F4914F6CDD1D


def _hash(key: Any) -> Scalar:
    """An `int64`. Numbers are hashed as floats, so that equal ones of different types agree."""
    if isinstance(key, Union):
        return split(_hash, key)
    if isinstance(key, Wide):
        return _hash(limbs.to_float(key))
    if isinstance(key, tuple):
        total = as_scalar(np.int64(len(key)))
        for part in key:
            total = _mixed(total + _hash(part))
        return total
    if is_number(key) and dtype_of(key).kind != "c":
        number = cast(key, FLOAT) + np.float64(0)  # which turns -0.0 into 0.0
        if dtype_of(key).kind == "f":
            check(number == number, CompileError, "NaN as a key is not supported\nleave it out")
        return _mixed(apply(p.bitcast, number, dtype=INT))
    if key is None or isinstance(key, str):
        return as_scalar(np.int64(zlib.crc32(ascii(key).encode())))
    if objects.is_record(type(key)) and not isinstance(key, Staged):
        return _hash_of_object(key)
    if isinstance(key, enum.Enum):
        return _hash(key.value if isinstance(key, int | float | str) else key.name)
    if isinstance(key, Array | list | dict | set | Collection):
        fail(TypeError, "unhashable type")
    name = "str that holds run-time values" if isinstance(key, Text) else type(key).__name__
    refuse(
        f"a `{name}` cannot be a key of a dict or a set that changes at run time",
        "use numbers, constant strings and tuples of them",
    )


def _hash_of_object(key: Any) -> Scalar:
    cls = heap.plain_class(key)
    if cls.__hash__ is None:
        fail(TypeError, f"unhashable type: '{cls.__name__}'")
    if cls.__hash__ is object.__hash__:
        if objects.is_on_heap(key):
            return _mixed(heap.address_of(key))
        if locator(key) is None or not escapes.is_chosen(escapes.CALLERS):
            escapes.needs_identity(key, f"this `{cls.__name__}` cannot be a key")
        return as_scalar(np.int64(list(state(Copies)).index(id(key))))
    if dataclasses.is_dataclass(cls) and is_synthesised(cls.__hash__):  # type: ignore[arg-type]
        fields = (each for each in dataclasses.fields(cls) if each.compare)
        return _hash(tuple(getattr(key, each.name) for each in fields))
    outer, state(_Hashing).is_on = state(_Hashing).is_on, True
    try:
        return _hash(call(cls.__hash__, key))
    finally:
        state(_Hashing).is_on = outer


class _Hashing:
    is_on = False
    """Whether a `__hash__` of the user's is being traced for a table, which needs just any hash."""


@implements(hash, folds=False, splits=False)
def _builtin_hash(value: object, /) -> object:
    if state(_Hashing).is_on:
        return Scalar(_hash(value).atom, python=True)
    if walk.holds_staged(value) or walk.holds_mutable(value):
        refuse("`hash` is supported on run-time values only inside `__hash__`", "write your own")
    return natively(hash, value)


def _mixed(bits: Scalar) -> Scalar:
    bits = (bits ^ (bits >> 32)) * _ODD
    return bits ^ (bits >> 29)


@algorithm
def _search(table: _Table, key: object, code: Scalar) -> tuple[Size, Size]:
    """A key's entry, and the entry before that in its chain."""
    entry, previous = int(table._buckets[code & (len(table._buckets) - 1)]), _END
    while entry >= 0 and not matches(table._keys.storage.get(entry), key):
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
        if links.get(entry) != _REMOVED:
            bucket = codes.get(entry) & (size - 1)
            table._move(entry, kept)
            links.put(kept, int(buckets[bucket]))
            buckets[bucket] = kept
            kept += 1
    table._truncate(kept)
    table._buckets = buckets


class _Table(Collection):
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

    def copy(self) -> _Table:
        result = heap.shallow_copy(self)
        result._buckets = nests.copy(self._buckets)
        result._keys, result._values, result._codes, result._next = (
            column.copy() for column in self._columns()
        )
        return result

    def _locate(self, key: object) -> tuple[Size, Size, Scalar]:
        with trusted():
            code = _hash(key)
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
        heap.share((key, value))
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
            links.put(entry, _REMOVED)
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
        live = collect(Generator(everything, lambda n: n, lambda n: self._next[n] != _REMOVED))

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
                    self._next.storage.get(entry) != _REMOVED,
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
    def __init__(self, table: _Table, cls: type, pick: _Pick) -> None:
        self._table, self.python_type, self._pick = table, cls, pick

    @property
    def length(self) -> Size:  # type: ignore[override]
        return self._table.length

    def stream(self) -> Pushed:
        return self._table._entries(self._pick)

    def by_position(self) -> Indexed:
        return self._table._by_position(self._pick)

    def has(self, item: object) -> Condition:
        return self._table.has(item) if self._pick is _key else super().has(item)


def _key(key: object, value: object) -> object:
    return key


def _value(key: object, value: object) -> object:
    return value


def _pair(key: object, value: object) -> tuple[object, object]:
    return key, value


def _plain_dict(
    empty: Callable[[], dict[object, object]], keys: list, values: list, links: list
) -> dict[object, object]:
    result = empty()
    for key, value, link in zip(keys, values, links):
        if link != _REMOVED:
            result[key] = value
    return result


class GrowableDict(_Table):
    python_type: type = dict

    def __init__(self, items: object = (), /, **more: object) -> None:
        super().__init__()
        self.update(items, **more)

    def update(self, items: object = (), /, **more: object) -> None:
        def store(pair: tuple[object, object]) -> None:
            key, value = pair
            self._write(key, value)

        for_each(items.items() if isinstance(items, dict | GrowableDict) else items, store)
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

    def exported(self) -> tuple[object, ...]:
        return _plain_dict, self.python_type, self._keys, self._values, self._next


class GrowableDefaultDict(GrowableDict):
    python_type = collections.defaultdict

    def __init__(
        self, factory: Callable[[], object] | None = None, items: object = (), /, **more: object
    ) -> None:
        super().__init__(items, **more)
        self.default_factory = factory

    def _missing(self, key: object) -> object:
        if self.default_factory is None:
            return super()._missing(key)
        self._write(key, value := call(self.default_factory))
        return value

    def exported(self) -> tuple[object, ...]:
        return _plain_default_dict, self.default_factory, self._keys, self._values, self._next


def _plain_default_dict(
    factory: Callable[[], object] | None, *columns: list
) -> dict[object, object]:
    return _plain_dict(lambda: collections.defaultdict(factory), *columns)


class GrowableCounter(GrowableDict):
    python_type = collections.Counter

    def update(self, items: object = (), /, **more: object) -> None:
        def count(key: object, times: Size = 1) -> None:
            self._write(key, self[key] + times)

        if isinstance(items, dict | GrowableDict):
            for_each(items.items(), lambda pair: count(*pair))
        elif items is not None:
            for_each(items, count)
        for_each(more.items(), lambda pair: count(*pair))

    def _missing(self, key: object) -> object:
        return 0

    def __delitem__(self, key: object) -> None:
        self._take(key, None)

    def total(self) -> NumberLike:
        return call(sum, self.values())

    def most_common(self, n: Size | None = None) -> object:
        ranked = call(sorted, self.items(), key=operator.itemgetter(1), reverse=True)
        return item_of(ranked, slice(None if n is None else call(max, n, 0)))


def _plain_set(keys: list, links: list) -> set[object]:
    return {key for key, link in zip(keys, links) if link != _REMOVED}


class GrowableSet(_Table):
    """Python orders a set by the details of its own table, so nothing may depend on the order."""

    python_type = set

    def __init__(self, items: Iterable[object] = (), /) -> None:
        super().__init__()
        self.update(items)

    def add(self, item: object, /) -> None:
        self._write(item, None)

    def update(self, *others: Iterable[object]) -> None:
        for other in others:
            for_each(other.unordered() if isinstance(other, GrowableSet) else other, self.add)

    def remove(self, item: object, /) -> None:
        self._take(item)

    def discard(self, item: object, /) -> None:
        self._take(item, None)

    def unordered(self) -> Pushed:
        return self._entries(_key)

    def stream(self) -> NoReturn:
        refuse(
            "the order of a set that changes at run time is not reproduced",
            "loop over `sorted(...)` of it",
        )

    def exported(self) -> tuple[object, ...]:
        return _plain_set, self._keys, self._next
