"""The shadows of active arrays, in which their adjoints add up.

A shadow is made when the reverse sweep first needs it, and goes when the sweep has passed the
making of its array. Those of moving handles are kept in a table, by their buffer's number.
"""

from __future__ import annotations

import numpy as np

from malt.autodiff import buffers
from malt.autodiff.preparation import Prepared
from malt.autodiff.recall import Recall
from malt.autodiff.survey import Survey
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import Var
from malt.ir.types import Atom, Handle, as_var, handle_type, is_handle, literal
from malt.ir.walk import handle_of
from malt.runtime.native.layout import descriptor_words
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import current
from malt.tracing.core.scalar import Size, atom_of, python_value


class Shadows:
    def __init__(self, prepared: Prepared, survey: Survey, recall: Recall) -> None:
        self._prepared, self._survey, self._recall = prepared, survey, recall
        self._builder = current().builder
        self._tables: dict[np.dtype, Var] = {}
        self._dtypes: dict[Var, np.dtype] = {}
        """Of the storage of each group: complex, if any handle in it is."""
        for var in filter(is_handle, survey.home):
            group = survey.activity.group(var)
            self._dtypes[group] = np.promote_types(var.aval.dtype, self._dtypes.get(group, "?"))

    def of(self, handle: Var) -> Array:
        frame = self._recall.frame_of(handle)
        if handle not in frame.shadows:
            with self._builder.at(frame.block):
                frame.shadows[handle] = self._make(handle)
        return Array(frame.shadows[handle], self.sizes(handle))

    def add(self, handle: Var, values: Value, is_spare: bool) -> None:
        """Add to a shadow. Values that are spare, and come first, may become the shadow."""
        frame = self._recall.frame
        if (
            is_spare
            and values.is_whole
            and handle_type(values.buffer).dense
            and values.buffer.aval == handle.aval
            and self._recall.frame_of(handle) is frame
            and handle not in frame.shadows
            and not self._survey.activity.is_moving(handle)
        ):
            frame.shadows[handle] = values.buffer
        else:
            buffers.add_into(self.of(handle), values)

    def sizes(self, handle: Var) -> list[Size]:
        return [
            self._size(atom) if static is None else static
            for atom, static in zip(self._prepared.sizes[handle], handle.aval.shape)
        ]

    def number(self, handle: Var) -> Size:
        return self._size(self._prepared.locators[handle].number)

    def drop(self, handle: Var, number: Size) -> None:
        """Free the shadow of a moving handle's buffer."""
        table, aval = self._table(handle)
        (nothing,) = self._builder.emit(p.undefined, [], [aval])
        self._builder.emit(p.stash, [table, nothing, atom_of(number)])

    def _size(self, atom: Atom) -> Size:
        return python_value(self._recall.read(atom))

    def _make(self, handle: Var) -> Var:
        made, aval = self._survey.definition.get(handle), handle_type(handle)
        flags = {} if handle in self._survey.written or _is_distinct(aval) else {"repeats": True}
        if made is not None and made.primitive is p.view:
            inputs = [self.of(handle_of(made)).buffer, *map(self._recall.read, made.invars[1:])]
            return self._builder.imitate(made, inputs, **flags)[0]
        if not self._survey.activity.is_moving(handle):
            return buffers.zeros(self.sizes(handle), aval.dtype).buffer
        locator = self._prepared.locators[handle]
        offset, *strides = map(self._size, (locator.offset, *locator.strides))
        storage = self._storage(handle, self.number(handle), self._size(locator.length))
        return buffers.view_of(storage, aval, offset, self.sizes(handle), strides, **flags)

    def _storage(self, handle: Var, number: Size, length: Size) -> Var:
        table, aval = self._table(handle)
        (found,) = self._builder.emit(p.fetch, [table, atom_of(number)], [aval])

        def new() -> list[Var]:
            storage = nests.allocate([length], aval.dtype)
            nests.fill(storage, lambda _: 0)
            self._builder.emit(p.stash, [table, storage.buffer, atom_of(number)])
            return [storage.buffer]

        (storage,) = nests.raw_if(Array(found).sizes[0] < length, new, lambda: [found])
        return as_var(storage)

    def _table(self, handle: Var) -> tuple[Var, Handle]:
        dtype = self._dtypes[self._survey.activity.group(handle)]
        if dtype not in self._tables:
            with self._builder.at(self._recall.top.block):
                rows, words = (
                    self._recall.read(self._prepared.jaxpr.outvars[-1]),
                    descriptor_words(1),
                )
                aval = Handle.dense_of(INT, [None, words])
                made = self._builder.emit(p.alloc, [rows, literal(words)], [aval], references=True)
            self._tables[dtype] = made[0]
        return self._tables[dtype], Handle.dense_of(dtype, [None])


def _is_distinct(aval: Handle) -> bool:
    """Whether the type shows that no two indices name one element, as they do in a broadcast."""
    if aval.dense:
        return True
    axes = [(stride, size) for stride, size in zip(aval.strides, aval.shape) if stride is not None]
    if len(axes) < len(aval.shape):
        return False
    reach: float = 0
    for stride, size in sorted(axes, key=lambda axis: axis[0]):
        if size != 1 and stride <= reach:
            return False
        reach += stride * (float("inf") if size is None else size - 1)
    return True
