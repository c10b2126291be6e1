"""Functions that lengthen or shorten an array along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from malt.ir.dtypes import BOOL, INT
from malt.library.core.broadcasting import assign, stretch
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    as_array,
    as_axes,
    as_axis,
    as_index,
    as_indices,
    as_shape,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays import creation, gather
from malt.library.numpy.arrays.indexing import OUT_OF_BOUNDS, slice_bounds, wrapped
from malt.library.numpy.arrays.joining import concatenate
from malt.library.numpy.arrays.reshaping import flat, moveaxis
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.scalar import Size, is_number, maximum, minimum, nonzero, select, static


def on_axis(axis: int, part: object) -> tuple[object, ...]:
    """The index that applies `part` to one axis."""
    return (*[slice(None)] * axis, part)


def with_axis(a: ArrayLike, axis: Size | None) -> tuple[Array, int]:
    """An array and an axis of it, where None stands for the flattened array."""
    array = flat(a) if axis is None else as_array(a)
    return array, as_axis(0 if axis is None else axis, array.ndim)


def _resized(array: Array, axis: int, size: Size) -> list[Size]:
    return [*array.sizes[:axis], size, *array.sizes[axis + 1 :]]


@implements(np.diff)
def diff(
    a: ArrayLike, n: Size = 1, axis: Size = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Any:
    order = as_index(static(n, "the order of a difference"))
    if order == 0:
        return a
    if order < 0:
        fail(ValueError, f"order must be non-negative but got {order}")
    array = as_array(a)
    if not array.ndim:
        fail(ValueError, "diff requires input that is at least one dimensional")
    axis = as_axis(axis, array.ndim)
    pieces = [as_array(each) for each in (prepend, array, append) if each is not None]
    if len(pieces) > 1:
        layer = _resized(array, axis, 1)
        array = concatenate([x if x.ndim else stretch(x, layer) for x in pieces], axis)
    for _ in range(order):
        later, earlier = (array[on_axis(axis, x)] for x in (slice(1, None), slice(None, -1)))
        array = later != earlier if array.dtype == BOOL else later - earlier
    return array


@implements(np.ediff1d)
def _ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Array:
    values = flat(ary)
    pieces = [as_array(x) for x in (to_begin, values[1:] - values[:-1], to_end) if x is not None]
    return pieces[0] if len(pieces) == 1 else concatenate(pieces, None, dtype=values.dtype)


def _allocate_like(array: Array, axis: int, size: Size) -> Array:
    order = creation.axis_order("A", array.ndim, array)
    return nests.allocate(as_shape(_resized(array, axis, size)), array.dtype, order)


def _spliced(array: Array, axis: int, place: Size, removed: Size, added: Size) -> Array:
    """A copy in which a gap that is not set takes the place of some elements."""
    with trusted():
        rest = array.sizes[axis] - place - removed
        result = _allocate_like(array, axis, array.sizes[axis] - removed + added)
        for new, old, length in ((0, 0, place), (place + added, place + removed, rest)):
            nests.fill(result.narrow(axis, new, length), array.narrow(axis, old, length).load)
    return result


@implements(np.delete)
def _delete(arr: ArrayLike, obj: ArrayLike, axis: Size | None = None) -> Array:
    array, axis = with_axis(arr, axis)
    size = array.sizes[axis]
    places = obj if isinstance(obj, slice) else as_indices(obj)
    if isinstance(places, Array) and places.dtype == BOOL:
        message = "boolean array argument obj to delete must match the axis length of {}"
        check(places.ndim == 1 and places.sizes[0] == size, ValueError, message, size)
        return array[on_axis(axis, ~places)]
    if isinstance(places, Array) and not places.ndim:
        place = as_index(obj, IndexError)
        check((place >= -size) & (place < size), IndexError, OUT_OF_BOUNDS, place, axis, size)
        return _spliced(array, axis, wrapped(place, size), 1, 0)
    kept = nests.generate([size], lambda _: np.True_)
    kept[places] = False
    return array[on_axis(axis, kept)]


@implements(np.insert)
def _insert(arr: ArrayLike, obj: ArrayLike, values: ArrayLike, axis: Size | None = None) -> Array:
    array, axis = with_axis(arr, axis)
    size = array.sizes[axis]
    if isinstance(obj, slice):
        start, length, step = slice_bounds(obj, size)
        places = nests.generate([length], lambda i: start + i * step)
    else:
        places = as_indices(obj)
    if places.ndim > 1 or (places.dtype == BOOL and not places.ndim):
        fail(ValueError, "index array argument obj to insert must be one dimensional or scalar")
    if places.dtype == BOOL:
        (places,) = gather.nonzero_indices(places)

    def at_one_place() -> Array:
        place = as_index(obj if is_number(obj) else flat(places).load(0))
        check((place >= -size) & (place <= size), IndexError, OUT_OF_BOUNDS, place, axis, size)
        new = creation.array(values, array.dtype, copy=None, ndmin=array.ndim)
        new = new if places.ndim else moveaxis(new, 0, axis)
        result = _spliced(array, axis, wrapped(place, size), 0, new.sizes[axis])
        assign(result.narrow(axis, wrapped(place, size), new.sizes[axis]), new)
        return result

    return branch(places.size == 1, at_one_place, lambda: _interleaved(array, axis, places, values))


def _interleaved(array: Array, axis: int, places: Array, values: ArrayLike) -> Array:
    """Inserts before several places. Counting those that come earlier says where each lands."""
    size, count = array.sizes[axis], places.sizes[0]
    if places.dtype.kind not in "iu":
        fail(TypeError, "the places to insert at must be integers")
    places = as_array(places, INT)
    inside = np.all((places >= -size) & (places <= size))
    check(inside, IndexError, "an index is out of bounds for axis {} with size {}", axis, size)
    places = as_array(np.where(places < 0, places + size, places))
    counts = nests.generate([size + 1], lambda _: 0)
    rank = nests.allocate([count], INT)

    def tally(i: Size) -> None:
        place = as_index(places.load(i))
        rank.store([i], counts.load(place))
        counts.store([place], counts.load(place) + 1)

    nests.for_each([count], tally)
    old = as_array(np.cumsum(counts)) + creation.arange(size + 1)
    result = _allocate_like(array, axis, size + count)
    result[on_axis(axis, (old - counts)[places] + rank)] = values
    nests.for_each(
        array.sizes,
        lambda *index: result.store(
            [*index[:axis], as_index(old.load(index[axis])), *index[axis + 1 :]], array.load(*index)
        ),
    )
    return result


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb", axis: AxisLike = None) -> Any:
    array, ends = as_array(filt), trim.lower()
    if ends not in ("fb", "bf", "f", "b"):
        fail(ValueError, f"unexpected character(s) in `trim`: {trim!r}")
    key = [slice(None)] * array.ndim
    for each in as_axes(axis, array.ndim):
        start, stop = _occupied(array, each)
        front = minimum(start, stop) if "f" in ends else 0
        key[each] = slice(front, stop if "b" in ends else select(stop > 0, array.sizes[each], 0))
    return filt[key[0] if len(key) == 1 else tuple(key)] if key else filt


def _occupied(array: Array, axis: int) -> Sequence[Size]:
    """The start and the stop, along an axis, of the elements that are not zero."""

    def widen(index: tuple[Size, ...], start: Size, stop: Size) -> list[Size]:
        found, i = nonzero(array.load(*index)), index[axis]
        return [select(found, minimum(start, i), start), select(found, maximum(stop, i + 1), stop)]

    return nests.fold(array.sizes, [array.sizes[axis], 0], widen)
