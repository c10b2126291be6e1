"""Puts together, for each kind, the reader that makes Python values of it."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from malt.delivery import plain, readers, recipes
from malt.delivery.messages import Recipe
from malt.delivery.readers import Column, Fill, ItemsReader, Maker, Reader
from malt.ir.types import RECORD, Aval, Handle
from malt.runtime.native.layout import WORD, Boxed, descriptor_words
from malt.signature import objects
from malt.tracing.core.context import refuse, state
from malt.tracing.core.staged import Deferred
from malt.tracing.values import escapes
from malt.tracing.values.basic_kinds import Buffer, Jax, Kind, Never, Number, Same
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import original_of
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.growth import AnyLength
from malt.tracing.values.jax_value import maker_of
from malt.tracing.values.kinds import Either, Record
from malt.tracing.values.mixed import Numbers
from malt.tracing.values.packed import Packed, PackedList
from malt.tracing.values.references import Heap, Layout, Place, Ref
from malt.tracing.values.remote import RemoteKind
from malt.tracing.values.storage import StorageKind
from malt.tracing.values.strings import CharKind, StrKind
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.wide import WideKind


class Decoder:
    def __init__(
        self,
        constant: Callable[[object], Recipe],
        real_class: Callable[[type], type],
        leaving: escapes.Leaving | None,
    ) -> None:
        """Without `leaving`, the identity of objects does not matter."""
        self._constant, self._real_class = constant, real_class
        self._leaving = leaving
        self._species: dict[Hashable, int] = {}
        self._makers: dict[int, Maker] = {}

    def reader(self, kind: Kind, at: int = 0) -> Reader:
        """`at` is where in the row the kind's atoms start."""
        if isinstance(kind, Never | Same):
            value = kind.value if isinstance(kind, Same) else None
            return partial(readers.by_recipe, self._constant(value))
        if isinstance(kind, Number) and not kind.python:
            return partial(readers.converted, kind.dtype.type, at)
        if isinstance(kind, Number | Packed):
            return partial(readers.atom, at)
        if isinstance(kind, WideKind):
            return partial(readers.wide, kind.is_signed, at, at + len(kind.avals()))
        if isinstance(kind, Numbers):
            channels = [aval.dtype for aval in kind.avals()[1:]]
            places = [at + 1 + channels.index(each.dtype) for each in kind.types]
            return partial(readers.one_of, list(map(self.reader, kind.types, places)), at)
        if isinstance(kind, Either):
            return partial(readers.one_of, self._readers(kind.options, at + 1), at)
        if isinstance(kind, CharKind):
            return partial(readers.converted, chr, at)
        if isinstance(kind, StrKind):
            return partial(readers.string, at)
        if isinstance(kind, AnyLength):
            cls = tuple if tuple in kind.classes else list
            if cls is list and self._leaving is not None:
                self._leaving.add_stored(list)
            return partial(readers.applied, cls, self.reader(kind.storage, at))
        if isinstance(kind, RemoteKind):
            return partial(readers.reference, at)
        if isinstance(kind, Buffer):
            return _array_reader(kind, at)
        if isinstance(kind, Jax):
            convert = maker_of(kind.weak, kind.foreign) or np.asarray
            return partial(readers.applied, convert, self.reader(kind.data, at))
        if isinstance(kind, StorageKind):
            columns = list(map(_column, kind.item.avals()))
            return partial(readers.list_of, columns, self._items_reader(kind.item, 0), at)
        if isinstance(kind, Record) and not issubclass(kind.cls, Cursor):
            return self._record_reader(kind, at)
        if not isinstance(kind, Ref):
            refuse(
                "a function or an iterator made in compiled code cannot leave it",
                "return numbers, arrays and containers of them",
            )
        if kind.key not in self._species:  # its own attributes may refer to it
            number = self._species[kind.key] = len(self._species)
            self._makers[number] = self._maker(kind.key)
        return partial(readers.record, self._makers, self._species[kind.key], at)

    def _readers(self, kinds: Iterable[Kind], at: int) -> list[Reader]:
        kinds = list(kinds)
        return list(map(self.reader, kinds, _starts(kinds, at)))

    def _record_reader(self, kind: Record, at: int) -> Reader:
        parts, cls = self._readers(kind.items, at), kind.cls
        if issubclass(cls, StoredTuple):
            return partial(readers.applied, cls.python_type, parts[1])
        if issubclass(cls, Deferred):
            return partial(readers.called, parts[0], parts[1:])
        if issubclass(cls, tuple):
            return partial(readers.tuple_of, self._real_class(cls), parts)
        if self._leaving is not None:
            escapes.require_distinct(cls, kind.sample)
            self._leaving.add_stored(cls)
        by_key = dict(zip(kind.keys, parts))
        if issubclass(cls, Collection):
            return partial(readers.copied_collection, cls.plain_form(), by_key)
        return partial(readers.copied_object, *self._builders(cls, kind.sample), by_key)

    def _builders(self, cls: type, sample: object = None) -> tuple[Callable[[], Any], Fill]:
        """What makes an empty object, and what fills it."""
        if issubclass(cls, PackedList):
            return partial(plain.packed, cls.typecode), readers.extend
        if issubclass(cls, list) and issubclass(cls, objects.Stateful):
            return list, readers.extend
        is_list = issubclass(cls, list) and objects.is_library(cls.__module__)
        return maker_like(sample, list if is_list else self._real_class(cls)), objects.set_slots

    def _maker(self, key: Hashable) -> Maker:
        species = state(Heap).species[key]
        if issubclass(species.plain, Collection):
            return self.contents_of(key)
        contents = self._contents(species.layout)
        return partial(readers.object_at, *self._builders(species.plain), contents)

    def contents_of(self, key: Hashable) -> Maker:
        """Gives a new container like the one at an address, or the attributes of an object."""
        species = state(Heap).species[key]
        contents = self._contents(species.layout)
        if issubclass(species.plain, Collection):
            return partial(readers.collection_at, species.plain.plain_form(), contents)
        return partial(readers.items_at, contents) if issubclass(species.plain, list) else contents

    def _contents(self, layout: Layout) -> Maker:
        places = [place for places in layout.places.values() for place in places]
        by_name = dict(zip(layout.kinds, self._readers(layout.kinds.values(), 0)))
        atoms = list(map(_atom, places))
        return partial(readers.slots_at, _format(places, layout.words), atoms, by_name)

    def _items_reader(self, kind: Kind, at: int) -> ItemsReader:
        """Numbers, and tuples of them, are read a column at a time."""
        if isinstance(kind, Number) and not kind.python:
            return partial(readers.numpy_numbers, at)
        if isinstance(kind, Number | Packed):
            return partial(readers.python_numbers, at)
        if isinstance(kind, Record) and kind.cls is tuple and kind.items:
            parts = list(map(self._items_reader, kind.items, _starts(kind.items, at)))
            return partial(readers.tuples, parts)
        return partial(readers.by_rows, self.reader(kind), at, at + len(kind.avals()))


def maker_like(like: object, cls: type) -> Callable[[], object]:
    """What makes an empty object of this class, with the settings of that one."""
    if isinstance(like, collections.deque):
        return partial(recipes.blank, cls, like.maxlen)
    factory = like.default_factory if isinstance(like, collections.defaultdict) else None
    keys_are_attributes = isinstance(like, dict) and getattr(like, "__dict__", None) is like
    return partial(recipes.blank, cls, original_of(factory), keys_are_attributes)


def _starts(kinds: Sequence[Kind], at: int) -> Iterator[int]:
    return itertools.accumulate((len(kind.avals()) for kind in kinds), initial=at)


def _array_reader(kind: Buffer, at: int) -> Reader:
    axes = [kind.order.index(axis) for axis in range(len(kind.order))]
    flags = (False, True) if kind.writeable is None else (kind.writeable,)
    boxes = [Boxed("array", kind.handle.dtype, len(axes), flag) for flag in flags]
    return partial(readers.array, boxes, axes, at)


def _column(aval: Aval) -> Column:
    if not isinstance(aval, Handle):
        return Column(aval.dtype)
    return Column(aval.dtype, descriptor_words(len(aval.shape)), aval is RECORD)


def _format(places: Sequence[Place], words: int) -> str:
    """That of a record for `struct`, with one item for each word."""
    codes = ["q"] * words
    for place in places:
        if place.owner is None:
            dtype = place.aval.dtype
            part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
            padded = part.char.ljust(1 + WORD - part.itemsize, "x")
            count = dtype.itemsize // part.itemsize
            code = {"i": "q", "u": "Q"}.get(part.kind, padded)
            codes[place.word : place.word + count] = [code] * count
    return "<" + "".join(codes)


def _atom(place: Place) -> tuple[int, int]:
    if place.owner is None:
        return readers.COMPLEX if place.aval.dtype.kind == "c" else readers.NUMBER, place.word
    return (readers.NUMBER, place.owner) if place.aval is RECORD else (readers.HANDLE, place.word)
