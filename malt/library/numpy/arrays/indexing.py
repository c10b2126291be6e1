"""Indexing with integers and slices, which gives views. `gather` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL
from malt.ir.types import Atom
from malt.library.core.coercion import as_array, as_index, holds_integers
from malt.library.core.scalar_math import magnitude
from malt.tracing.control.speculation import expect, expect_in_bounds
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Source
from malt.tracing.core.context import Unreachable, Verbatim, check, current, fail, refuse, trusted
from malt.tracing.core.scalar import (
    Scalar,
    Size,
    apply,
    at_least,
    atom_of,
    cast,
    dtype_of,
    is_number,
    known,
    maximum,
    minimum,
    python_value,
    select,
)
from malt.tracing.values.containers import Collection
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.union import is_one_of_several, split

Part = Size | slice | Array | EllipsisType | None
"""One part of an index. An array holds integers or booleans."""

OUT_OF_BOUNDS = Verbatim("index {} is out of bounds for axis {} with size {}")
_FAR = 2**60
_UNSIGNED = np.dtype(np.uint64)


def wrapped(index: Size, size: Size) -> Size:
    with trusted():
        return select(index < 0, index + size, index)


def position(index: Size, size: Size, axis: int) -> Size:
    """The place that an index stands for. Raises `IndexError` if there is none."""
    trace = current()
    if not trace.checked:
        return wrapped(index, size) if isinstance(index, int) else index
    if not trace.options.boundscheck:
        return wrapped(index, size)
    expect_in_bounds(index, size)
    with trusted():
        if at_least(index, 0) or at_least(-1, index) or isinstance(index, int):
            inside = index < size if at_least(index, 0) else index >= -size
            check(inside, IndexError, OUT_OF_BOUNDS, index, axis, size)
            return wrapped(index, size)
        key = ("position", index.atom, size.atom if isinstance(size, Scalar) else size)
        if (found := trace.builder.recall(key)) is None:

            def from_the_end() -> list[Atom]:
                check((index < 0) & (index >= -size), IndexError, OUT_OF_BOUNDS, index, axis, size)
                return [atom_of(index + size)]

            # One comparison covers both ends for an index that needs no wrapping.
            inside = apply(p.lt, cast(index, _UNSIGNED), cast(size, _UNSIGNED))
            (found,) = nests.raw_if(
                inside, lambda: [index.atom], lambda: _or_zero(from_the_end), likely=True
            )
            trace.builder.remember(key, found)
            trace.builder.assume(atom_of((python_value(found) >= 0) & (python_value(found) < size)))
        return python_value(found)


def _or_zero(arm: Callable[[], list[Atom]]) -> list[Atom]:
    try:
        return arm()
    except Unreachable:
        return [atom_of(0)]


def _bound(value: object, size: Size, default: Size, floor: int) -> Size:
    """A slice's start or stop, counted from the front and no lower than `floor`."""
    if value is None:
        return default
    index = as_index(value)
    if isinstance(index, int):
        index = max(min(index, _FAR), -_FAR)
    expect(index, 0)
    if at_least(index, 0):
        return index
    expect(index + size, floor)
    return select(index < 0, maximum(index + size, floor), index)


def slice_bounds(key: slice, size: Size) -> tuple[Size, Size, Size]:
    """The start, length and step of a slice. The start of an empty one may be out of bounds."""
    bounds = key.start, key.stop, key.step
    if any(map(is_one_of_several, bounds)):
        return split(lambda *chosen: slice_bounds(slice(*chosen), size), *bounds)
    step = 1 if key.step is None else as_index(key.step)
    check(step != 0, ValueError, "slice step cannot be zero")
    with trusted():
        step = minimum(maximum(step, -_FAR), _FAR)

        def forwards() -> tuple[Size, Size]:
            start, stop = _bound(key.start, size, 0, 0), known(key.stop)
            if isinstance(stop, int) and -_FAR < stop < 0:  # so that `x[:-2]` is as long as `x[2:]`
                return start, size + stop - minimum(start, _FAR)
            stop = _bound(stop, size, size, 0)
            expect(size, stop)
            return start, minimum(stop, size) - start

        def backwards() -> tuple[Size, Size]:
            start = minimum(_bound(key.start, size, size - 1, -1), size - 1)
            return start, start - _bound(key.stop, size, -1, -1)

        if at_least(step, 0) or at_least(0, step):
            start, span = forwards() if at_least(step, 0) else backwards()
        else:
            start, span = (select(step > 0, a, b) for a, b in zip(forwards(), backwards()))
        expect(span, 0)
        if isinstance(step, int) and abs(step) == 1:
            return start, maximum(span, 0), step
        return start, (maximum(span, 0) + magnitude(step) - 1) // magnitude(step), step


def parse(key: object, ndim: int) -> tuple[list[Part], bool]:
    """The parts of an index, with one for every axis, and whether it had an ellipsis."""
    parts = [_part(each) for each in (key if isinstance(key, tuple) else (key,))]
    used = sum(0 if x is None or x is Ellipsis else axes_taken(x) for x in parts)
    if used > ndim:
        fail(
            IndexError,
            f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed",
        )
    places = [n for n, part in enumerate(parts) if part is Ellipsis]
    if len(places) > 1:
        fail(IndexError, "an index can only have a single ellipsis ('...')")
    place = places[0] if places else len(parts)
    # An ellipsis of no axes still separates the index arrays on its two sides.
    whole: list[Part] = [slice(None)] * (ndim - used)
    parts[place : place + 1] = [Ellipsis] if places and not whole else whole
    return parts, bool(places)


def axes_taken(part: Part) -> int:
    return part.ndim if isinstance(part, Array) and part.dtype == BOOL else 1


def _part(value: object) -> Part:
    value = known(adopt(value))
    if value is None or value is Ellipsis or isinstance(value, slice):
        return value
    if isinstance(value, JaxValue):
        value = value.data
    if is_number(value) and dtype_of(value) != BOOL:
        return as_index(value, IndexError)
    if isinstance(value, Collection):  # a tuple would be one index for each axis
        refuse(
            "an index cannot be a container whose length is known only at run time", "use a list"
        )
    if isinstance(value, str | dict):
        fail(IndexError, "only integers, slices, ellipsis, newaxis and arrays are valid indices")
    is_list = isinstance(value, list | tuple)
    array = as_array(value, np.dtype(int) if is_list and _holds_integers(value) else None)
    if not isinstance(array, Array):
        refuse("this index is a list whose items have no single type", "make it an array")
    if array.dtype.kind not in "iub":
        fail(IndexError, "arrays used as indices must be of integer (or boolean) type")
    return array


def _holds_integers(items: object) -> bool:
    if isinstance(items, GrowableList):
        return holds_integers(items)
    return not items


def basic_view(array: Array, parts: Sequence[Part]) -> Array:
    """The view for parts that are None, slices and integers."""
    shape: list[Size] = []
    sources: list[Source] = []
    for part in parts:
        axis = len(sources)
        if part is None:
            shape.append(1)
        elif isinstance(part, slice):
            start, length, step = slice_bounds(part, array.sizes[axis])
            sources.append((start, len(shape), step))
            shape.append(length)
        elif part is not Ellipsis:
            assert not isinstance(part, Array)
            sources.append((position(part, array.sizes[axis], axis), None, 1))
    return array.remap(shape, sources)
