"""Describes the Python objects of a message, so that machine code can make them."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from malt.runtime.native import cpython as py
from malt.runtime.native.layout import WORD, Boxed, descriptor_words, scalar_words
from malt.runtime.native.tables import Box

_PYTHON_FORMS = {"b": Box.BOOL, "i": Box.INT, "f": Box.FLOAT, "c": Box.COMPLEX}
_WITH_A_WORD = (Box.ROWS, Box.EITHER, Box.KEEP, Box.AGAIN)
_FORMS = {"scalar": Box.SCALAR, "array": Box.ARRAY, "raw": Box.RAW, "reference": Box.REFERENCE}


@dataclass(frozen=True, eq=False)
class Leaf:
    """The value of the message at this position; or, with a `cell`, an item of that column."""

    position: int
    cell: Boxed | None = None


@dataclass(eq=False)
class Node:
    """A `Box` of this form.

    The first part of `ROWS` is their length, and that of `EITHER` its tag. That of `KEEP` is the
    word in which it leaves its object, for an `AGAIN` with the same first part.
    """

    form: int
    parts: tuple[Form, ...] = ()
    value: Any = None
    """A constant, the position of a caller's object, or the keywords of a call."""


Form = Leaf | Node


def constant(value: object) -> Node:
    return Node(Box.CONSTANT, value=value)


def call(function: object, *args: Form) -> Node:
    return Node(Box.CALL, (constant(function), *args))


def words_of(box: Boxed) -> int:
    """How many it takes in the outbox."""
    is_handle = box.form in ("array", "raw", "reference")
    return descriptor_words(box.rank) if is_handle else scalar_words(box.dtype)


class Writer:
    """Lays records out in memory, and keeps alive whatever they point to."""

    def __init__(self) -> None:
        self.kept: list[Any] = []

    def object(self, value: Any) -> int:
        self.kept.append(value)
        return id(value)

    def words(self, values: Sequence[int]) -> int:
        return self.buffer((ctypes.c_int64 * (len(values) or 1))(*values))

    def buffer(self, array: Any) -> int:
        self.kept.append(array)
        return ctypes.addressof(array)

    def records(self, size: int, records: Sequence[dict[int, int]]) -> int:
        return self.words([record.get(field, 0) for record in records for field in range(size)])

    def form(self, form: Form, boxes: Sequence[Boxed]) -> int:
        """The address of its `Box`, for a message with these values."""
        slots = list(itertools.accumulate(map(words_of, boxes), initial=0))
        return self.records(Box.SIZE, [self._record(form, boxes, slots)])

    def _record(self, form: Form, boxes: Sequence[Boxed], slots: list[int]) -> dict[int, int]:
        if isinstance(form, Leaf):
            box = form.cell or boxes[form.position]
            row_bytes = (
                WORD * words_of(box) if box.form in ("raw", "reference") else box.dtype.itemsize
            )
            return {
                Box.FORM: _FORMS[box.form] if box.form in _FORMS else _PYTHON_FORMS[box.dtype.kind],
                Box.SLOT: slots[form.position],
                Box.ROW_BYTES: row_bytes if form.cell else 0,
                Box.OBJECT: self.object(box.dtype),
                Box.COUNT: box.rank,
                Box.ITEM_BYTES: box.dtype.itemsize,
                Box.FLAGS: py.WRITEABLE if box.writeable else 0,
            }
        if form.form == Box.KEEP and len(form.parts) == 1:  # nothing needs it again
            return self._record(form.parts[0], boxes, slots)
        if form.form == Box.OUTSIDE:
            return {Box.FORM: form.form, Box.COUNT: form.value}
        parts = [self._record(each, boxes, slots) for each in form.parts]
        record = parts.pop(0) if form.form in _WITH_A_WORD else {}
        has_value = form.form == Box.CONSTANT or form.value
        return record | {
            Box.FORM: form.form,
            Box.OBJECT: self.object(form.value) if has_value else 0,
            Box.COUNT: len(parts),
            Box.PARTS: self.records(Box.SIZE, parts),
        }
