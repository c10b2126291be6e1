"""Functions that join arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from malt.library.core.broadcasting import into
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    as_array,
    as_axis,
    as_dtype,
    as_shape,
    operand,
    require_cast,
    result_type,
    unless_empty,
    weak_cast,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims, flat
from malt.tracing.control.iteration import Stream
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import check, fail, refuse, trusted
from malt.tracing.core.scalar import Size, is_python
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.union import is_one_of_several
from malt.tracing.values.walk import leaves

_MISMATCH = (
    "all the input array dimensions except for the concatenation axis must match exactly, "
    "but along dimension {} the sizes are {} and {}"
)


class _Pieces:
    """The arrays of a sequence, whose length may be a run-time value."""

    def __init__(self, arrays: Iterable[ArrayLike], prepare: Callable[[ArrayLike], Array]) -> None:
        if isinstance(arrays, Stream):
            fail(
                TypeError, "arrays to stack must be passed as a sequence type such as list or tuple"
            )
        self._prepare, self._storage = prepare, getattr(arrays, "storage", None)
        if isinstance(arrays, GrowableList):
            check(arrays.length > 0, ValueError, "need at least one array to concatenate")
            self.samples = [self._piece(arrays.storage.get(0))]
        else:
            self.samples = [self._piece(each) for each in arrays]
            check(bool(self.samples), ValueError, "need at least one array to concatenate")

    def _piece(self, value: ArrayLike) -> Array:
        if is_one_of_several(value := unless_empty(value)):
            refuse(
                "an array to be joined has a type that depends on the path taken",
                "give it one dtype and rank",
            )
        return self._prepare(value)

    def fold(self, step: Callable[[Size, Array], Size]) -> Size:
        """Thread an integer that starts at 0 through the arrays."""
        total: Size = 0
        if self._storage is None:
            with trusted():
                for piece in self.samples:
                    total = step(total, piece)
            return total
        get = self._storage.get
        return nests.fold(
            [self._storage.length], [0], lambda i, n: [step(n, self._piece(get(*i)))]
        )[0]


def _join(
    arrays: Iterable[ArrayLike],
    prepare: Callable[[ArrayLike], Array],
    axis: Size | Callable[[Array], int],
    out: Array | None,
    dtype: DTypeLike,
    casting: str,
) -> Array:
    pieces = _Pieces(arrays, prepare)
    first = pieces.samples[0]
    if not first.ndim:
        fail(ValueError, "zero-dimensional arrays cannot be concatenated")
    axis = as_axis(axis(first) if callable(axis) else axis, first.ndim)
    if out is not None:
        if dtype is not None:
            fail(TypeError, "concatenate() only takes `out` or `dtype`, but both were provided.")
        dtype = as_array(out).dtype
    dtype = as_dtype(dtype, np.result_type(*(piece.dtype for piece in pieces.samples)))

    def measure(total: Size, piece: Array) -> Size:
        if piece.ndim != first.ndim:
            fail(ValueError, "all the input arrays must have same number of dimensions")
        require_cast(piece.dtype, dtype, casting)
        for other, (a, b) in enumerate(zip(first.sizes, piece.sizes)):
            check(other == axis or a == b, ValueError, _MISMATCH, other, a, b)
        return total + piece.sizes[axis]

    shape = list(first.sizes)
    shape[axis] = pieces.fold(measure)
    (shape[axis],) = as_shape(shape[axis])
    result = nests.allocate(shape, dtype, memory_order(pieces.samples))

    def place(start: Size, piece: Array) -> Size:
        nests.fill(result.narrow(axis, start, piece.sizes[axis]), piece.load)
        return start + piece.sizes[axis]

    pieces.fold(place)
    into(out, result, casting)
    return result if out is None else out


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[ArrayLike],
    /,
    axis: Size | None = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
) -> Array:
    if axis is not None:
        return _join(arrays, as_array, axis, out, dtype, casting)
    if type(arrays) in (tuple, list, List) and any(map(is_python, arrays)):  # which are weak here
        values = [operand(each) for each in arrays]
        common = result_type(*values)
        arrays = [
            weak_cast(each, common) if not isinstance(each, Array) and is_python(each) else each
            for each in values
        ]
    return _join(arrays, flat, 0, out, dtype, casting)


@implements(np.stack)
def stack(
    arrays: Iterable[ArrayLike],
    axis: Size = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
) -> Array:
    return _join(arrays, lambda each: expand_dims(each, axis), axis, out, dtype, casting)


def _at_least(value: ArrayLike, rank: int) -> Array:
    array = as_array(value)
    if array.ndim >= rank:
        return array
    new: Sequence[int] = (
        range(rank - array.ndim) if rank < 3 or not array.ndim else [0, 2][array.ndim - 1 :]
    )
    return expand_dims(array, tuple(new))


def _register_rank(function: object, rank: int) -> None:
    @implements(function)
    def at_least(*arys: ArrayLike) -> Array | tuple[Array, ...]:
        arrays = tuple(_at_least(each, rank) for each in arys)
        return arrays[0] if len(arrays) == 1 else arrays


def _register_stack(function: object, rank: int, axis: int | Callable[[Array], int]) -> None:
    @implements(function)
    def stacked(
        tup: Iterable[ArrayLike], *, dtype: DTypeLike = None, casting: str = "same_kind"
    ) -> Array:
        return _join(tup, lambda each: _at_least(each, rank), axis, None, dtype, casting)


_register_rank(np.atleast_1d, 1)
_register_rank(np.atleast_2d, 2)
_register_rank(np.atleast_3d, 3)
_register_stack(np.hstack, 1, lambda first: min(first.ndim - 1, 1))
_register_stack(np.vstack, 2, 0)
_register_stack(np.dstack, 3, 2)


@implements(np.column_stack)
def _column_stack(tup: Iterable[ArrayLike]) -> Array:
    def column(value: ArrayLike) -> Array:
        array = as_array(value)
        return array if array.ndim > 1 else expand_dims(flat(array), 1)

    return _join(tup, column, 1, None, None, "same_kind")


@implements(np.append)
def _append(arr: ArrayLike, values: ArrayLike, axis: Size | None = None) -> Array:
    return concatenate((as_array(arr), as_array(values)), axis)


@implements(np.block)
def _block(arrays: ArrayLike) -> Array:
    def depth_of(value: object) -> int:
        if isinstance(value, tuple):
            fail(TypeError, "only lists can be used to arrange blocks")
        depths = {depth_of(each) + 1 for each in value} if isinstance(value, list) else {0}
        if len(depths) != 1:
            fail(ValueError, "the lists of blocks must be equally deep, and not empty")
        return depths.pop()

    def joined(value: Any, depth: int) -> Array:
        if depth:
            return concatenate([joined(each, depth - 1) for each in value], -depth)
        array = as_array(value)
        return expand_dims(array, tuple(range(rank - array.ndim)))

    depth = depth_of(arrays)
    rank = max(depth, *(as_array(each).ndim for each in leaves(arrays)))
    return joined(arrays, depth) if depth else as_array(np.copy(as_array(arrays)))
