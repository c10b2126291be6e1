"""Functions that cut an array into views."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    ShapeLike,
    as_array,
    as_axes,
    as_axis,
    as_index,
    as_shape,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.editing import on_axis
from malt.library.numpy.arrays.joining import concatenate
from malt.library.numpy.arrays.reshaping import moveaxis
from malt.tracing.control import iteration
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, natively, trusted
from malt.tracing.core.scalar import Size, is_number, minimum, static
from malt.tracing.values.lists import List


def _is_count(sections: object) -> bool:
    return is_number(sections) or (isinstance(sections, Array) and not sections.ndim)


def _is_fixed_sequence(sections: object) -> TypeGuard[Sequence[Size]]:
    return isinstance(sections, tuple | range) or type(sections) in (list, List)


def _size_along(array: Array, axis: Size) -> Size:
    return natively(array.sizes.__getitem__, static(axis, "an axis"))


@implements(np.array_split)
def array_split(ary: ArrayLike, indices_or_sections: ShapeLike, axis: Size = 0) -> List:
    array = as_array(ary)
    size, axis = _size_along(array, axis), as_axis(axis, array.ndim)
    if _is_fixed_sequence(indices_or_sections):
        cuts = itertools.pairwise([0, *indices_or_sections, size])
        return List(array[on_axis(axis, slice(*cut))] for cut in cuts)
    if _is_count(indices_or_sections):
        count = as_index(indices_or_sections)
        check(count > 0, ValueError, "number sections must be larger than 0.")

        def piece(i: Size) -> Array:
            with trusted():
                length, longer = size // count, size % count
                return array.narrow(axis, i * length + minimum(i, longer), length + (i < longer))

    else:
        ends = concatenate(([0], as_array(indices_or_sections, np.dtype(int)), [size]))
        count = ends.size - 1

        def piece(i: Size) -> Array:
            return array[on_axis(axis, slice(ends.load(i), ends.load(i + 1)))]

    return iteration.collect(iteration.Indexed(count, piece))


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: ShapeLike, axis: Size = 0) -> List:
    if _is_count(indices_or_sections):
        remainder = _size_along(as_array(ary), axis) % as_index(indices_or_sections)
        check(remainder == 0, ValueError, "array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _register_split(function: Callable[..., object], axis: int, rank: int) -> None:
    @implements(function)
    def split_along(ary: ArrayLike, indices_or_sections: ShapeLike) -> List:
        array = as_array(ary)
        if array.ndim < rank:
            name = function.__name__
            fail(ValueError, f"{name} only works on arrays of {rank} or more dimensions")
        return split(array, indices_or_sections, min(axis, array.ndim - 1))


_register_split(np.vsplit, axis=0, rank=2)
_register_split(np.hsplit, axis=1, rank=1)
_register_split(np.dsplit, axis=2, rank=3)


@implements(np.unstack)
def _unstack(x: Array, /, *, axis: Size = 0) -> tuple[Operand, ...]:
    if not x.ndim:
        fail(ValueError, "Input array must be at least 1-d.")
    return tuple(moveaxis(x, axis, 0))


@implements(sliding_window_view)
def _sliding_window_view(x: ArrayLike, window_shape: ShapeLike, axis: AxisLike = None) -> Array:
    array, window = as_array(x), as_shape(window_shape)
    if isinstance(axis, tuple | list):  # which may name an axis twice
        axes = tuple(as_axis(each, array.ndim) for each in axis)
    else:
        axes = as_axes(axis, array.ndim)
    if len(axes) != len(window):
        fail(ValueError, "`window_shape` must have a size for each axis that it slides along")
    shape = list(array.sizes)
    for each, size in zip(axes, window):
        check(size <= shape[each], ValueError, "the window is larger than the array")
        shape[each] = shape[each] - size + 1
    view = array.remap([*shape, *window], [(0, each, 1) for each in range(array.ndim)])
    for steps in view.steps:
        steps.update({new: steps[old] for new, old in enumerate(axes, array.ndim) if old in steps})
    view.writeable = False
    return view
