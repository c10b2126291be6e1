"""Views that turn an array, or stretch it by broadcasting."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from malt.library.core import broadcasting
from malt.library.core.coercion import (
    ArrayLike,
    ShapeLike,
    as_array,
    as_axes,
    as_axis,
    as_index,
    as_shape,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import flip, moveaxis, swapaxes
from malt.tracing.control.branches import switch
from malt.tracing.core.array import Array, same_shape, shape_of
from malt.tracing.core.context import fail
from malt.tracing.core.scalar import Size, static


@implements(np.rollaxis)
def _rollaxis(a: ArrayLike, axis: Size, start: Size = 0) -> Array:
    array = as_array(a)
    axis = as_axis(axis, array.ndim)
    start = array.ndim if static(start, "an axis") == array.ndim else as_axis(start, array.ndim)
    return moveaxis(array, axis, start - 1 if axis < start else start)


def _flipped(m: ArrayLike, axis: int) -> Array:
    if as_array(m).ndim <= axis:
        fail(ValueError, f"Input must be >= {axis + 1}-d.")
    return flip(m, axis)


implements(np.flipud)(lambda m: _flipped(m, 0))
implements(np.fliplr)(lambda m: _flipped(m, 1))


@implements(np.rot90)
def _rot90(m: ArrayLike, k: Size = 1, axes: Sequence[int] = (0, 1)) -> Array:
    array, axes = as_array(m), static(axes, "an axis")
    if len(axes) != 2 or not all(-array.ndim <= axis < array.ndim for axis in axes):
        fail(ValueError, f"Axes={axes} are not a plane of an array of ndim={array.ndim}.")
    first, second = as_axes(axes, array.ndim)
    turned = [
        array.permute(range(array.ndim)),
        swapaxes(flip(array, second), first, second),
        flip(array, (first, second)),
        swapaxes(flip(array, first), first, second),
    ]
    return switch(as_index(k) % 4, [functools.partial(as_array, view) for view in turned])


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: ShapeLike) -> tuple[Size, ...]:
    return shape_of(broadcasting.broadcast_shapes(*map(as_shape, args)))


@implements(np.broadcast_arrays, folds=False)
def _broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    arrays = [as_array(each) for each in args]
    shape = broadcasting.broadcast_shapes(*(array.sizes for array in arrays))
    return tuple(
        x if same_shape(x.sizes, shape) else broadcasting.stretch(x, shape) for x in arrays
    )


@implements(np.broadcast_to, folds=False)
def _broadcast_to(array: ArrayLike, shape: ShapeLike) -> Array:
    view = broadcasting.broadcast_to(as_array(array), as_shape(shape))
    view.writeable = False
    return view
