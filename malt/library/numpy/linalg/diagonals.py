"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from malt.ir.dtypes import BOOL, FLOAT
from malt.ir.facts import MAX_SIZE
from malt.library.core.broadcasting import require_writeable, stretch
from malt.library.core.coercion import (
    ArrayLike,
    Operand,
    as_array,
    as_axis,
    as_dtype,
    as_index,
    as_shape,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays import creation, gather
from malt.library.numpy.arrays.reshaping import flat
from malt.library.numpy.maths import reductions
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Source
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Size,
    cast,
    maximum,
    minimum,
    select,
    static,
)


@implements(np.diagonal, method="diagonal")
def diagonal(a: ArrayLike, offset: Size = 0, axis1: Size = 0, axis2: Size = 1) -> Array:
    array, offset = as_array(a), as_index(offset)
    if array.ndim < 2:
        fail(ValueError, "diag requires an array of at least two dimensions")
    rows, columns = as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    if rows == columns:
        fail(ValueError, "axis1 and axis2 cannot be the same")
    starts = {rows: maximum(-offset, 0), columns: maximum(offset, 0)}
    length = maximum(minimum(*(array.sizes[axis] - start for axis, start in starts.items())), 0)
    kept = [axis for axis in range(array.ndim) if axis not in starts]
    sources: list[Source] = [
        (starts[axis], len(kept), 1) if axis in starts else (0, kept.index(axis), 1)
        for axis in range(array.ndim)
    ]
    view = array.remap([*(array.sizes[axis] for axis in kept), length], sources)
    view.writeable = False
    return view


@implements(np.trace, method="trace")
def _trace(
    a: ArrayLike,
    offset: Size = 0,
    axis1: Size = 0,
    axis2: Size = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Operand:
    return reductions.total(diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.diag, folds=False)
def _diag(v: ArrayLike, k: Size = 0) -> Array:
    array = as_array(v)
    if array.ndim not in (1, 2):
        fail(ValueError, "Input must be 1- or 2-d.")
    return _diagflat(array, k) if array.ndim == 1 else diagonal(array, k)


@implements(np.diagflat, folds=False)
def _diagflat(v: ArrayLike, k: Size = 0) -> Array:
    values, offset = flat(v), as_index(k)
    result = nests.generate(
        as_shape([values.size + as_index(abs(offset))] * 2), lambda *_: cast(0, values.dtype)
    )
    starts = (maximum(-offset, 0), maximum(offset, 0))
    nests.fill(result.remap(values.sizes, [(start, 0, 1) for start in starts]), values.load)
    return result


@implements(np.fill_diagonal)
def _fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: Condition = False) -> None:
    array = as_array(a)
    if array.ndim < 2:
        fail(ValueError, "array must be at least 2-d")
    for size in array.sizes[1:] if array.ndim > 2 else ():
        check(size == array.sizes[0], ValueError, "All dimensions of input must be of equal length")
    require_writeable(array)
    values = nests.copy(flat(as_array(val, array.dtype)))
    rows, columns = array.sizes[:2]
    wraps = static(wrap, "`wrap`") and array.ndim == 2

    def put(i: Size) -> None:
        # A tall matrix leaves one row out, and begins again.
        row, column = (i + i // columns, i % columns) if wraps else (i, i)
        array.store([row, *[column] * (array.ndim - 1)], values.load(i % values.size))

    with trusted():
        count = rows - rows // (columns + 1) if wraps else minimum(rows, columns)
        nests.when(values.size > 0, lambda: nests.for_each([count], put))


def _offset(k: Size) -> Size:
    """The number of a diagonal, near enough for arithmetic on it not to overflow."""
    return minimum(maximum(as_index(k), -MAX_SIZE), MAX_SIZE)


@implements(np.tri, folds=False)
def tri(N: Size, M: Size | None = None, k: Size = 0, dtype: DTypeLike | None = float) -> Array:
    shape = as_shape([maximum(as_index(size), 0) for size in (N, N if M is None else M)])
    offset, dtype = _offset(k), as_dtype(dtype, FLOAT)
    return nests.generate(shape, lambda i, j: cast(j - i <= offset, dtype))


def _register_triangle(
    function: Callable[..., object],
    indices: Callable[..., object],
    indices_from: Callable[..., object],
    is_upper: bool,
) -> None:
    def mask(rows: Size, columns: Size | None, k: Size) -> Array:
        return (
            ~tri(rows, columns, _offset(k) - 1, BOOL) if is_upper else tri(rows, columns, k, BOOL)
        )

    @implements(function)
    def triangle(m: ArrayLike, k: Size = 0) -> Array:
        array, offset = as_array(m), _offset(k)
        if not array.ndim:
            fail(TypeError, "a triangle needs an array with at least one axis")
        array = array if array.ndim > 1 else stretch(array, array.sizes * 2)

        def element(*index: Size) -> NumberLike:
            distance = index[-1] - index[-2]
            inside = distance >= offset if is_upper else distance <= offset
            return select(inside, array.load(*index), 0)

        return nests.generate(array.sizes, element)

    @implements(indices, folds=False)
    def places(n: Size, k: Size = 0, m: Size | None = None) -> tuple[Array, ...]:
        return gather.nonzero_indices(mask(n, m, k))

    @implements(indices_from)
    def places_from(arr: Array, k: Size = 0) -> tuple[Array, ...]:
        if arr.ndim != 2:
            fail(ValueError, "input array must be 2-d")
        return places(arr.shape[0], k, arr.shape[1])


_register_triangle(np.triu, np.triu_indices, np.triu_indices_from, is_upper=True)
_register_triangle(np.tril, np.tril_indices, np.tril_indices_from, is_upper=False)


@implements(np.diag_indices, folds=False)
def _diag_indices(n: Size, ndim: Size = 2) -> tuple[Array, ...]:
    return (creation.arange(n),) * static(ndim, "the rank of an array")


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2:
        fail(ValueError, "input array must be at least 2-d")
    for size in arr.shape[1:]:
        check(size == arr.shape[0], ValueError, "All dimensions of input must be of equal length")
    return _diag_indices(arr.shape[0], arr.ndim)
