"""Functions that repeat the elements of an array, or move them round."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from malt.library.core.broadcasting import broadcast_to
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    ShapeLike,
    as_array,
    as_axis,
    as_index,
    as_integers,
    as_shape,
    as_sizes,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims, flat, reshaped
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent, memory_order
from malt.tracing.core.context import check, fail, natively, trusted
from malt.tracing.core.scalar import Scalar, Size, maximum, minimum, select, static


def _copies(array: Array, counts: dict[int, Size], shape: Sequence[Size]) -> Array:
    """A new array in which an axis of each count is inserted at its place, then reshaped."""
    view = expand_dims(array, tuple(counts))
    sizes = [counts.get(axis, size) for axis, size in enumerate(view.sizes)]
    sources = [(0, None if axis in counts else axis, 1) for axis in range(view.ndim)]
    return reshaped(nests.copy(view.remap(sizes, sources)), shape)


@implements(np.repeat, method="repeat", folds=False)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: Size | None = None) -> Array:
    array = flat(a) if axis is None or not as_array(a).ndim else as_array(a)
    axis, counts = as_axis(0 if axis is None else axis, array.ndim), as_integers(repeats, "safe")
    shape = list(array.sizes)
    if counts.ndim > 1:
        fail(ValueError, "object too deep for desired array")
    if extent(counts.size) == 1:
        count = as_index(repeats if isinstance(repeats, int | Scalar) else flat(counts).load(0))
        shape[axis] = shape[axis] * count
        return _copies(array, {axis + 1: maximum(count, 0)}, as_shape(shape))
    counts = broadcast_to(counts, [shape[axis]], "operands could not be broadcast together: {} {}")
    check(np.all(counts >= 0), ValueError, "repeats may not contain negative values.")
    check(np.sum(counts, dtype=float) < 2.0**62, ValueError, "array is too big")
    shape[axis] = as_index(np.sum(counts))
    result = nests.allocate(as_shape(shape), array.dtype)

    def line(*outer: Size) -> None:
        old, new = (each.pick(dict(enumerate(outer))) for each in (array, result))

        def step(index: tuple[Size, ...], filled: Size) -> list[Size]:
            count = as_index(counts.load(*index))
            nests.fill(new.narrow(0, filled, count), lambda _, *rest: old.load(*index, *rest))
            return [filled + count]

        nests.fold(counts.sizes, [0], step)

    nests.for_each(shape[:axis], line)
    return result


@implements(np.tile, folds=False)
def _tile(A: ArrayLike, reps: ShapeLike) -> Array:
    array, counts = as_array(A), as_shape(reps)
    array = expand_dims(array, tuple(range(len(counts) - array.ndim)))
    counts = [1] * (array.ndim - len(counts)) + counts
    if all(extent(count) == 1 for count in counts):
        return nests.copy(array, memory_order([array]))
    shape = as_shape([count * size for count, size in zip(counts, array.sizes)])
    return _copies(array, {2 * axis: count for axis, count in enumerate(counts)}, shape)


@implements(np.resize, folds=False)
def _resize(a: ArrayLike, new_shape: ShapeLike) -> Array:
    source, shape = flat(a), as_shape(new_shape)
    (total,), period = as_shape(math.prod(shape)), source.sizes[0]
    result = nests.allocate([total], source.dtype)

    def copy(turn: Size) -> None:
        start = turn * period
        nests.fill(result.narrow(0, start, minimum(period, total - start)), source.load)

    nests.when(period == 0, lambda: nests.fill(result, lambda _: 0))
    with trusted():
        nests.when(period > 0, lambda: nests.for_each([(total + period - 1) // period], copy))
    return reshaped(result, shape)


def _rolled(array: Array, axis: int, shift: Size, order: list[int]) -> Array:
    size = array.sizes[axis]
    with trusted():
        shift = shift % maximum(size, 1)
        rest = size - shift
    if axis == order[-1]:  # two plain copies vectorise, where a wrapping index would not
        result = nests.allocate(array.sizes, array.dtype, order)
        for start, source, length in ((0, rest, shift), (shift, 0, rest)):
            nests.fill(result.narrow(axis, start, length), array.narrow(axis, source, length).load)
        return result

    def element(*index: Size) -> Scalar:
        i = index[axis]
        return array.load(*index[:axis], select(i < shift, i + rest, i - shift), *index[axis + 1 :])

    return nests.generate(array.sizes, element, order)


@implements(np.roll)
def roll(a: ArrayLike, shift: ShapeLike, axis: AxisLike = None) -> Array:
    array = as_array(a)
    if axis is None:
        return reshaped(roll(flat(array), shift, 0), array.sizes)
    shifts, axes = as_sizes(shift), as_sizes(static(axis, "an axis"))
    (count,) = natively(np.broadcast_shapes, len(shifts), len(axes))
    totals: dict[int, Size] = {}
    for n in range(count):
        each = as_axis(axes[n % len(axes)], array.ndim)
        totals[each] = totals.get(each, 0) + shifts[n % len(shifts)]
    order = memory_order([array])
    if not totals:
        return nests.copy(array, order)
    for each in sorted(totals, key=order.index):
        array = _rolled(array, each, totals[each], order)
    return array
