"""Functions that pick elements by their places or by conditions, and that convert places."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from malt.ir.dtypes import BOOL, INT
from malt.library.core.broadcasting import broadcast_shapes, elementwise, into, reader, shape_of
from malt.library.core.coercion import (
    ArrayLike,
    Operand,
    ShapeLike,
    as_array,
    as_index,
    as_integers,
    as_shape,
    operand,
    result_type,
    unwrapped,
    weak_cast,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays import creation, gather
from malt.library.numpy.arrays.editing import with_axis
from malt.library.numpy.arrays.flat_iterator import confined, unravelled
from malt.library.numpy.arrays.grids import along
from malt.library.numpy.arrays.joining import stack
from malt.library.numpy.arrays.reshaping import flat, transpose
from malt.tracing.core import nests
from malt.tracing.core.array import Array, dense_strides
from malt.tracing.core.context import check, fail, refuse
from malt.tracing.core.scalar import Scalar, Size, cast, dtype_of, select


def _require_within(places: Array, size: Size, message: str) -> None:
    check(np.all((places >= 0) & (places < size)), ValueError, message)


def _delivered(out: Array | None, result: Array) -> Operand:
    if out is not None and out.dtype != result.dtype:
        refuse("`out` must have the dtype of the result here", "assign the result to it instead")
    return unwrapped(result) if out is None else into(out, result)


@implements(np.take, method="take")
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: Size | None = None,
    out: Array | None = None,
    mode: str = "raise",
) -> Operand:
    array, axis = with_axis(a, axis if as_array(a).ndim else None)
    places, size = as_integers(indices), array.sizes[axis]
    shape = [*array.sizes[:axis], *places.sizes, *array.sizes[axis + 1 :]]
    message = "cannot do a non-empty take from an empty axes."
    check((size > 0) | (math.prod(shape) == 0), IndexError, message)
    if mode == "raise":
        places = gather.checked_indices(places, size, axis)

    def element(*index: Size) -> Scalar:
        place = as_index(places.load(*index[axis : axis + places.ndim]))
        place = place if mode == "raise" else confined(place, size, mode)
        return array.load(*index[:axis], place, *index[axis + places.ndim :])

    return _delivered(out, nests.generate(shape, element))


def _index_along(array: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if as_array(indices).dtype.kind not in "iu":
        fail(IndexError, "`indices` must be an integer array")
    if indices.ndim != array.ndim:
        fail(ValueError, "`indices` and `arr` must have the same number of dimensions")
    return tuple(
        indices if each == axis else along(creation.arange(size), each, array.ndim)
        for each, size in enumerate(array.sizes)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: Array, axis: Size | None = -1) -> Array:
    array, axis = with_axis(arr, axis)
    return array[_index_along(array, indices, axis)]


@implements(np.put_along_axis)
def _put_along_axis(arr: ArrayLike, indices: Array, values: ArrayLike, axis: Size | None) -> None:
    if axis is None:
        refuse("`np.put_along_axis` is not supported with `axis=None`", "use `np.put`")
    array, axis = with_axis(arr, axis)
    array[_index_along(array, indices, axis)] = values


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Array:
    return gather.nonzero_indices(flat(a))[0]


@implements(np.argwhere)
def _argwhere(a: ArrayLike) -> Array:
    if not as_array(a).ndim:
        return _argwhere(flat(a))[:, :0]
    return transpose(stack(gather.nonzero_indices(a)))


@implements(np.compress)
def _compress(
    condition: ArrayLike, a: ArrayLike, axis: Size | None = None, out: Array | None = None
) -> Operand:
    if as_array(condition).ndim != 1:
        fail(ValueError, "condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis, out)


@implements(method="compress")
def _compress_method(
    a: ArrayLike, condition: ArrayLike, axis: Size | None = None, out: Array | None = None
) -> Operand:
    return _compress(condition, a, axis, out)


@implements(np.extract)
def _extract(condition: ArrayLike, arr: ArrayLike) -> Operand:
    return take(arr, flatnonzero(condition))


@implements(np.choose)
def _choose(a: ArrayLike, choices: Any, out: Array | None = None, mode: str = "raise") -> Operand:
    picks = as_integers(a, "safe")
    if isinstance(choices, Array):
        count, shapes = len(choices) if not choices.ndim else choices.sizes[0], [choices.sizes[1:]]
    else:
        choices = [operand(each) for each in choices]
        count, shapes = len(choices), [shape_of(each) for each in choices]
    check(count > 0, ValueError, "0-length sequence.")
    shape = broadcast_shapes(picks.sizes, *shapes)
    if mode == "raise":
        inside = np.all((picks >= 0) & (picks < count)) | (math.prod(shape) == 0)
        check(inside, ValueError, "invalid entry in choice array")
    read_pick = reader(picks, shape)

    def element(*index: Size) -> Scalar:
        pick = confined(as_index(read_pick(*index)), count, mode)
        if isinstance(choices, Array):
            return reader(choices.pick({0: pick}), shape)(*index)
        first, *others = (cast(reader(x, shape)(*index), result_type(*choices)) for x in choices)
        for number, other in enumerate(others, 1):
            first = select(pick == number, other, first)
        return first

    return _delivered(out, nests.generate(shape, element))


@implements(method="choose")
def _choose_method(
    a: ArrayLike, *choices: ArrayLike, out: Array | None = None, mode: str = "raise"
) -> Operand:
    return _choose(a, choices[0] if len(choices) == 1 else choices, out, mode)


@implements(np.select)
def _select(
    condlist: Iterable[ArrayLike], choicelist: Iterable[ArrayLike], default: ArrayLike = 0
) -> Array:
    conditions = [operand(each) for each in condlist]
    choices = [operand(each) for each in (*choicelist, default)]
    if not conditions or len(conditions) != len(choices) - 1:
        fail(ValueError, "there must be as many cases as conditions, and at least one")
    if any(dtype_of(each) != BOOL for each in conditions):
        fail(TypeError, "invalid entry in condlist: should be boolean ndarray")
    dtype = result_type(*choices)
    choices = [each if isinstance(each, Array) else weak_cast(each, dtype) for each in choices]

    def first_match(*elements: Scalar) -> Scalar:
        *values, result = (cast(each, dtype) for each in elements[len(conditions) :])
        for condition, value in reversed(list(zip(elements, values))):
            result = select(condition, value, result)
        return result

    return nests.copy(as_array(elementwise(first_match, *conditions, *choices)))


def _places(value: ArrayLike) -> Array:
    if as_array(value).dtype.kind not in "iub":
        fail(TypeError, "only int indices permitted")
    return as_array(value, INT)


def _direction(order: str) -> int:
    if order not in ("C", "F"):
        fail(ValueError, "only 'C' or 'F' order is permitted")
    return 1 if order == "C" else -1


@implements(np.unravel_index)
def _unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[Operand, ...]:
    places, direction = _places(indices), _direction(order)
    sizes = as_shape(shape)[::direction]
    if places.ndim and not sizes:
        fail(ValueError, "multiple indices are not supported for 0d arrays")
    _require_within(places, math.prod(sizes), "an index is out of bounds for the shape")

    def coordinate(axis: int, place: Scalar) -> Scalar:
        return cast(unravelled(as_index(place), sizes)[axis], INT)

    axes = range(len(sizes))[::direction]
    return tuple(elementwise(functools.partial(coordinate, axis), places) for axis in axes)


@implements(np.ravel_multi_index)
def _ravel_multi_index(
    multi_index: Iterable[ArrayLike],
    dims: ShapeLike,
    mode: str | Sequence[str] = "raise",
    order: str = "C",
) -> Operand:
    coordinates, sizes = [_places(each) for each in multi_index], as_shape(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(coordinates) == len(sizes) == len(modes):
        fail(ValueError, f"parameter multi_index must be a sequence of length {len(sizes)}")
    count = math.prod(broadcast_shapes(*map(shape_of, coordinates)))
    check((math.prod(sizes) > 0) | (count == 0), ValueError, "the shape has no elements")
    for places, size, each in zip(coordinates, sizes, modes):
        if each == "raise":
            _require_within(places, size, "invalid entry in coordinates array")
    strides = dense_strides(sizes[:: _direction(order)])[:: _direction(order)]

    def place(*index: Scalar) -> Scalar:
        inside = map(confined, map(as_index, index), sizes, modes)
        return cast(sum(i * stride for i, stride in zip(inside, strides)), INT)

    return elementwise(place, *coordinates)
