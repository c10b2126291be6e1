"""Describes a value that machine code is to take from Python: an argument, or a call's result."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.runtime import loader
from malt.runtime.forms import Writer
from malt.runtime.native import cpython as py
from malt.runtime.native.layout import descriptor_words, scalar_words
from malt.runtime.native.tables import Input

MISSING = object()
"""What is expected of a dict that must not have the key, or of an object without the attribute."""

_LAYOUTS = {
    "C": (py.C_CONTIGUOUS, Input.ANY),
    "F": (py.F_CONTIGUOUS, Input.TRANSPOSED),
    "rows": (0, Input.ROWS),
    "any": (0, Input.ANY),
}


@dataclass(frozen=True)
class Place:
    """Where an input is found."""

    access: int
    key: Any
    """A position, a key, an attribute's name, or the fixed object."""
    parent: int = 0
    holder: object = None
    """What is looked into, unless that is the input whose number is `parent`."""


@dataclass(frozen=True)
class Expected:
    """What an input must be. Numbers, arrays, references and texts are passed to the code."""

    kind: int
    value: Any = None
    """The object, its class or its dtype; or the number of the input that it must be."""
    length: int = -1
    shape: tuple[int | None, ...] = ()
    layout: str = "any"
    writeable: bool = True

    @property
    def words(self) -> int:
        """How many it takes in the frame."""
        if self.kind in (Input.INTEGER, Input.BOOLEAN, Input.VALUE):
            return scalar_words(np.dtype(self.value))
        if self.kind in (Input.ARRAY, Input.REFERENCE, Input.TEXT):
            return descriptor_words(len(self.shape) + (self.kind == Input.TEXT))
        return 0


def number(cls: type) -> Expected:
    return Expected({int: Input.INTEGER, bool: Input.BOOLEAN}.get(cls, Input.VALUE), cls)


def fixed(value: object) -> Expected:
    """A value that is compiled in."""
    if isinstance(value, float | complex | np.number):
        return Expected(Input.BITS, value)
    is_by_value = type(value) in (int, str, bytes) or isinstance(value, np.dtype)
    return Expected(Input.EQUAL if is_by_value else Input.SAME, value)


def record(expected: Expected, writer: Writer, place: Place | None = None) -> dict[int, int]:
    kind, value = expected.kind, expected.value
    fields = {Input.KIND: kind, Input.COUNT: expected.length}
    if kind == Input.SEEN:
        fields[Input.EXPECTED] = value
    elif value is not MISSING and (value is not None or kind == Input.SAME):
        fields[Input.EXPECTED] = writer.object(value)
    if kind in (Input.BITS, Input.INTEGER, Input.BOOLEAN, Input.VALUE):
        fields[Input.ITEM_BYTES] = np.dtype(type(value) if kind == Input.BITS else value).itemsize
    if kind == Input.ARRAY:
        contiguity, layout = _LAYOUTS[expected.layout]
        either = contiguity or py.C_CONTIGUOUS | py.F_CONTIGUOUS
        fields |= {
            Input.COUNT: len(expected.shape),
            Input.SHAPE: writer.words([-1 if size is None else size for size in expected.shape]),
            Input.ITEM_BYTES: value.itemsize,
            Input.FLAG_MASK: either | py.ALIGNED | py.WRITEABLE,
            Input.FLAGS: contiguity | py.ALIGNED | (py.WRITEABLE if expected.writeable else 0),
            Input.LAYOUT: layout,
        }
    if place is not None:
        is_position = place.access in (Input.ARGUMENT, Input.TUPLE_ITEM, Input.LIST_ITEM)
        fields |= {
            Input.ACCESS: place.access,
            Input.KEY: place.key if is_position else writer.object(place.key),
            Input.PARENT: place.parent,
            Input.HOLDER: 0 if place.holder is None else writer.object(place.holder),
        }
    return fields


def as_vector(items: list[Any]) -> np.ndarray | None:
    """A list's numbers, if they all have the class of the first, and its dtype holds them."""
    cls: Any = type(items[0])
    vector = np.empty(len(items), cls)
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)
    take = signature(loader.runtime_symbol("malt_take_numbers"))
    return vector if take(items, _number_record(cls)[0], vector.ctypes.data) else None


@functools.cache
def _number_record(cls: type) -> tuple[int, Writer]:
    writer = Writer()
    return writer.records(Input.SIZE, [record(number(cls), writer)]), writer
