"""Makes Python values of what lies in the memory of a call: lists, and objects on the heap.

A reader is made for each kind while tracing. It takes a row, which has a number for each scalar of
the kind and an address for each handle. Objects on the heap are first made empty and filled in
later, so neither a cycle nor a long chain leads to any recursion.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from malt.ir.types import RECORD, Aval, Handle
from malt.runtime.native.layout import WORD, Boxed, Descriptor, descriptor_words
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.core.context import refuse, state
from malt.tracing.core.staged import Deferred
from malt.tracing.values import escapes
from malt.tracing.values.basic_kinds import Buffer, Jax, Kind, Never, Number, Same
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import Delivery, Recipe, original_of
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.growth import AnyLength
from malt.tracing.values.kinds import Either, Record
from malt.tracing.values.mixed import Numbers
from malt.tracing.values.packed import Packed
from malt.tracing.values.references import Heap, Layout, Place, Ref
from malt.tracing.values.remote import RemoteKind
from malt.tracing.values.storage import StorageKind
from malt.tracing.values.strings import CODE, CharKind, StrKind, decoded
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.wide import WideKind, from_limbs

Row = Sequence[Any]
Reader = Callable[[Row, Delivery], Any]
_Maker = Callable[[int, Delivery], object]
"""Gives the object whose record is at an address."""


def word_at(address: int, position: int) -> int:
    return ctypes.c_int64.from_address(address + WORD * position).value


def filled(value: object, delivery: Delivery) -> object:
    """A value that a reader has given, once all its objects have their contents."""
    while waiting := delivery.unfilled or delivery.unhashed:
        waiting.pop()()
    return value


class Decoder:
    def __init__(
        self,
        constant: Callable[[object], Recipe],
        real_class: Callable[[type], type],
        keeps_identity: bool,
    ) -> None:
        self._constant, self._real_class = constant, real_class
        self._keeps_identity = keeps_identity
        self._makers: dict[Hashable, _Maker] = {}

    def reader(self, kind: Kind, at: int = 0) -> Reader:
        """`at` is where in the row the kind's atoms start."""
        if isinstance(kind, Never):
            return lambda row, _: None
        if isinstance(kind, Same):
            recipe = self._constant(kind.value)
            return lambda row, delivery: recipe(delivery)
        if isinstance(kind, Number):
            convert = kind.dtype.type
            return (lambda row, _: row[at]) if kind.python else lambda row, _: convert(row[at])
        if isinstance(kind, WideKind):
            end = at + len(kind.avals())
            return lambda row, _: from_limbs(kind.is_signed, *row[at:end])
        if isinstance(kind, Numbers):
            channels = [aval.dtype for aval in kind.avals()[1:]]
            places = [at + 1 + channels.index(each.dtype) for each in kind.types]
            return _by_tag(list(map(self.reader, kind.types, places)), at)
        if isinstance(kind, Either):
            return _by_tag(self._readers(kind.options, at + 1), at)
        if isinstance(kind, Packed):
            return lambda row, _: row[at]
        if isinstance(kind, CharKind):
            return lambda row, _: chr(row[at])
        if isinstance(kind, StrKind):
            return lambda row, _: _string(*row[at : at + 3])
        if isinstance(kind, AnyLength):
            items, cls = self.reader(kind.storage, at), tuple if tuple in kind.classes else list
            return lambda row, delivery: cls(items(row, delivery))
        if isinstance(kind, RemoteKind):
            return lambda row, delivery: delivery.object_at(row[at])
        if isinstance(kind, Buffer):
            return _array_reader(kind, at)
        if isinstance(kind, Jax):
            return _jax_reader(self.reader(kind.data, at), kind.key_dtype)
        if isinstance(kind, StorageKind):
            return self._list_reader(kind.item, at)
        if isinstance(kind, Record) and not issubclass(kind.cls, Cursor):
            return self._record_reader(kind, at)
        if not isinstance(kind, Ref):
            refuse(
                "a function or an iterator made in compiled code cannot leave it",
                "return numbers, arrays and containers of them",
            )
        makers, key = self._makers, kind.key
        if key not in makers:
            makers[key] = _not_yet
            makers[key] = self._maker(key)
        return lambda row, d: (
            d.records[row[at]] if row[at] in d.records else makers[key](row[at], d)
        )

    def _readers(self, kinds: Iterable[Kind], at: int) -> list[Reader]:
        kinds = list(kinds)
        return list(map(self.reader, kinds, _starts(kinds, at)))

    def _record_reader(self, kind: Record, at: int) -> Reader:
        readers, cls, keys = self._readers(kind.items, at), kind.cls, kind.keys
        if issubclass(cls, StoredTuple):
            return lambda row, delivery: cls.python_type(readers[1](row, delivery))
        if issubclass(cls, Deferred):
            function, *parts = readers
            return lambda row, d: function(row, d)(*[filled(part(row, d), d) for part in parts])
        if issubclass(cls, tuple):
            real = self._real_class(cls)
            return lambda row, d: tuple.__new__(real, [each(row, d) for each in readers])
        if self._keeps_identity:
            escapes.require_distinct(cls, kind.sample)
        make, fill = self._builders(cls, kind.sample)

        def read(row: Row, delivery: Delivery) -> object:
            contents = {key: each(row, delivery) for key, each in zip(keys, readers)}
            if issubclass(cls, Collection):
                return _collection(cls, contents, delivery)
            fill(result := make(), contents)
            return result

        return read

    def _builders(
        self, cls: type, sample: object = None
    ) -> tuple[Callable[[], Any], Callable[[Any, dict[Hashable, Any]], None]]:
        """What makes an empty object, and what fills it."""
        if issubclass(cls, list) and issubclass(cls, objects.Stateful):
            return getattr(cls, "pythons", list), lambda result, contents: result.extend(
                contents["storage"]
            )
        real = (
            list
            if issubclass(cls, list) and objects.is_library(cls.__module__)
            else self._real_class(cls)
        )
        like = objects.blank(sample, real)
        if isinstance(like, collections.defaultdict):
            like.default_factory = original_of(like.default_factory)
        return lambda: objects.blank(like), objects.set_slots

    def _maker(self, key: Hashable) -> _Maker:
        species = state(Heap).species[key]
        cls, contents = species.plain, self._contents(species.layout)
        make, fill = self._builders(cls)

        def collection(address: int, delivery: Delivery) -> object:
            result = delivery.records[address] = _collection(
                cls, contents(address, delivery), delivery
            )
            return result

        def other(address: int, delivery: Delivery) -> object:
            result = delivery.records[address] = make()
            delivery.unfilled.append(lambda: fill(result, contents(address, delivery)))
            return result

        return collection if issubclass(cls, Collection) else other

    def contents_of(self, key: Hashable) -> _Maker:
        """Gives a new container like the one at an address, or the attributes of an object."""
        species = state(Heap).species[key]
        contents = self._contents(species.layout)
        if issubclass(species.plain, Collection):
            return lambda address, d: _collection(species.plain, contents(address, d), d)
        if issubclass(species.plain, list):
            return lambda address, delivery: contents(address, delivery)["storage"]
        return contents

    def _contents(self, layout: Layout) -> Callable[[int, Delivery], dict[Hashable, Any]]:
        readers = dict(zip(layout.kinds, self._readers(layout.kinds.values(), 0)))
        row_at = _record_rows(layout)

        def contents(address: int, delivery: Delivery) -> dict[Hashable, Any]:
            row = row_at(address)
            found = ((name, each(row, delivery)) for name, each in readers.items())
            return {name: value for name, value in found if value is not UNBOUND}

        return contents

    def _list_reader(self, item: Kind, at: int) -> Reader:
        avals, items = item.avals(), self._items_reader(item, 0)

        def read(row: Row, delivery: Delivery) -> list[object]:
            count = row[at]
            columns = [_column(row[at + n], aval, count) for n, aval in enumerate(avals, 1)]
            return items(columns, count, delivery) if count else []

        return read

    def _items_reader(self, kind: Kind, at: int) -> Callable[[list[Any], int, Delivery], Any]:
        """Numbers, and tuples of them, are read a column at a time."""
        if isinstance(kind, Number) and not kind.python:
            return lambda columns, *_: list(columns[at])
        if isinstance(kind, Number | Packed):
            return lambda columns, *_: columns[at].tolist()
        if isinstance(kind, Record) and kind.cls is tuple and kind.items:
            parts = list(map(self._items_reader, kind.items, _starts(kind.items, at)))
            return lambda *given: list(zip(*(part(*given) for part in parts)))
        reader, end = self.reader(kind), at + len(kind.avals())

        def read(columns: list[Any], count: int, delivery: Delivery) -> list[object]:
            rows = zip(*(each.tolist() for each in columns[at:end])) if end > at else [()] * count
            return [reader(row, delivery) for row in rows]

        return read


def _not_yet(address: int, delivery: Delivery) -> object:
    raise AssertionError("a reader is used while it is being made")


def _starts(kinds: Sequence[Kind], at: int) -> Iterator[int]:
    return itertools.accumulate((len(kind.avals()) for kind in kinds), initial=at)


def _by_tag(options: list[Reader], at: int) -> Reader:
    return lambda row, delivery: options[row[at]](row, delivery)


def _collection(cls: type, contents: dict[Hashable, Any], delivery: Delivery) -> object:
    """It gets its items last, as the hash of a key may depend on its attributes."""

    def plain(slots: dict[Hashable, Any]) -> object:
        objects.set_slots(collection := objects.blank(None, cls), slots)
        function, *parts = collection.exported()
        return function(*parts)

    result = plain({k: [] if isinstance(v, list) else v for k, v in contents.items()})
    delivery.unhashed.append(lambda: objects.set_slots(result, objects.slots(plain(contents))))
    return result


def _string(handle: int, start: int, length: int) -> str:
    address = word_at(handle, Descriptor.DATA) + CODE.itemsize * start
    return decoded(ctypes.string_at(address, CODE.itemsize * length))


def _array_reader(kind: Buffer, at: int) -> Reader:
    axes = [kind.order.index(axis) for axis in range(len(kind.order))]
    boxes = [Boxed("array", kind.handle.dtype, len(axes), flag) for flag in (False, True)]

    def read(row: Row, delivery: Delivery) -> np.ndarray:
        is_writeable = row[at + 1] if kind.writeable is None else kind.writeable
        array = delivery.array_at(row[at], boxes[is_writeable])
        delivery.made[id(array)] = array  # its memory goes when the last view of it does
        return array if axes == sorted(axes) else array.transpose(axes)

    return read


def _jax_reader(data: Reader, key_dtype: Any) -> Reader:
    if key_dtype is None:
        return lambda row, delivery: np.asarray(data(row, delivery))
    return lambda row, d: jax.random.wrap_key_data(np.array(data(row, d)), impl=key_dtype._impl)


def _column(handle: int, aval: Aval, count: int) -> np.ndarray:
    """The numbers or the addresses of a list's items, for one atom of their kind."""
    start = word_at(handle, Descriptor.DATA) if count else 0
    if not isinstance(aval, Handle):
        return np.frombuffer(ctypes.string_at(start, count * aval.dtype.itemsize), aval.dtype)
    words = descriptor_words(len(aval.shape))
    if aval is not RECORD:
        return start + WORD * words * np.arange(count)
    rows = np.frombuffer(ctypes.string_at(start, WORD * words * count), np.int64)
    return rows[Descriptor.DATA :: words]


def _record_rows(layout: Layout) -> Callable[[int], Row]:
    """What gives the row of all the attributes of a record."""
    places = [place for places in layout.places.values() for place in places]
    codes = ["q"] * layout.words
    for place in places:
        if place.owner is None:
            dtype = place.aval.dtype
            part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
            code = {"i": "q", "u": "Q"}.get(part.kind) or part.char.ljust(
                1 + WORD - part.itemsize, "x"
            )
            codes[place.word : place.word + dtype.itemsize // part.itemsize] = [code] * (
                dtype.itemsize // part.itemsize
            )
    words_in = struct.Struct("<" + "".join(codes))

    def row_at(address: int) -> Row:
        words = words_in.unpack(ctypes.string_at(address, words_in.size))
        return [_atom(place, words, address) for place in places]

    return row_at


def _atom(place: Place, words: Row, address: int) -> object:
    if place.owner is not None:
        return words[place.owner] if place.aval is RECORD else address + WORD * place.word
    if place.aval.dtype.kind == "c":
        return complex(words[place.word], words[place.word + 1])
    return words[place.word]
