"""Grids of coordinates, and NumPy's objects that turn slices into arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from malt.ir.dtypes import BOOL, FLOAT, INT
from malt.library.core import registry
from malt.library.core.broadcasting import stretch
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    Operand,
    as_array,
    as_dtype,
    as_index,
    as_indices,
    as_shape,
    operand,
    result_type,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays import creation, gather
from malt.library.numpy.arrays.joining import concatenate
from malt.library.numpy.arrays.ranges import linspace
from malt.library.numpy.arrays.reshaping import expand_dims, flat, moveaxis
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import fail, natively, refuse
from malt.tracing.core.scalar import Scalar, Size, cast, dtype_of, maximum, select, static


def along(vector: Array, axis: int, rank: int) -> Array:
    """A view of a vector in which all other axes have length 1."""
    return expand_dims(vector, tuple(other for other in range(rank) if other != axis))


def _open_grid(vectors: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(along(vector, axis, len(vectors)) for axis, vector in enumerate(vectors))


def _dense_grid(vectors: Sequence[Array], dtype: np.dtype) -> Array:
    shape = [vector.sizes[0] for vector in vectors]
    result = nests.allocate(as_shape([len(vectors), *shape]), dtype)
    for axis, view in enumerate(_open_grid(vectors)):
        nests.fill(result.pick({0: axis}), stretch(view, shape).load)
    return result


@implements(np.indices, folds=False)
def indices(
    dimensions: Iterable[Size], dtype: DTypeLike = int, sparse: bool = False
) -> Array | tuple[Array, ...]:
    dtype = as_dtype(dtype, FLOAT)
    sizes = as_shape(natively(tuple, dimensions))
    vectors = [nests.generate([size], lambda i: cast(i, dtype)) for size in sizes]
    return _open_grid(vectors) if static(sparse, "`sparse`") else _dense_grid(vectors, dtype)


@implements(np.meshgrid, folds=False)
def _meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        fail(ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    vectors, axes = [flat(each) for each in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [along(vector, axis, len(xi)) for vector, axis in zip(vectors, axes)]
    if not static(sparse, "`sparse`"):
        shape = [vectors[axis].sizes[0] for axis in axes]
        grids = [stretch(grid, shape) for grid in grids]
    return tuple(map(nests.copy, grids) if static(copy, "`copy`") else grids)


@implements(np.ix_)
def _ix(*args: ArrayLike) -> tuple[Array, ...]:
    vectors = [as_indices(each) for each in args]
    if any(vector.ndim != 1 for vector in vectors):
        fail(ValueError, "Cross index must be 1 dimensional")
    return _open_grid([gather.nonzero_indices(v)[0] if v.dtype == BOOL else v for v in vectors])


class _Span:
    """A slice of numbers, in which an imaginary step is a count that includes the stop."""

    def __init__(self, key: object) -> None:
        if not isinstance(key, slice) or key.stop is None:
            refuse("each part of this index must be a slice with a stop")
        self.start = creation.as_number(0 if key.start is None else key.start)
        self.stop = creation.as_number(key.stop)
        step = creation.as_number(1 if key.step is None else key.step)
        self.is_counted = dtype_of(step).kind == "c"
        self.step = abs(step) if self.is_counted else step

    def count(self) -> Size:
        if self.is_counted:
            return call(int, self.step)
        if result_type(self.start, self.stop, self.step, INT) == INT:
            return -(-as_index(self.stop - self.start) // as_index(self.step))
        return call(int, np.ceil((self.stop - self.start) / self.step))

    def points(self, count: Size, dtype: np.dtype) -> Array:
        step = self.step
        if self.is_counted:
            step = (self.stop - self.start) / (select(count == 1, 2, count) - 1.0)
        return nests.generate(as_shape(count), lambda i: cast(i, dtype) * step + self.start)


class _Grid:
    """`np.mgrid` and `np.ogrid`."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: object) -> Array | tuple[Array, ...]:
        spans = [_Span(part) for part in (key if isinstance(key, tuple | list) else [key])]
        dtype = result_type(0, *(x for span in spans for x in (span.start, span.stop, span.step)))
        if isinstance(key, slice):
            (span,) = spans
            if span.is_counted:
                return span.points(span.count(), dtype)
            return creation.arange(span.start, span.stop, span.step)
        if self.sparse:
            return _open_grid([span.points(maximum(span.count(), 0), dtype) for span in spans])
        return _dense_grid([span.points(span.count(), dtype) for span in spans], dtype)


class _Concatenator:
    """`np.r_` and `np.c_`: joins along `axis` what has been given at least `rank` axes.

    The axes that an item has of its own begin at `place`, or end there if it is negative.
    """

    def __init__(self, axis: int, rank: int, place: int) -> None:
        self.settings: tuple[int, ...] = (axis, rank, place)

    def __getitem__(self, key: object) -> Array:
        items, settings = list(key if isinstance(key, tuple) else [key]), self.settings
        if items and isinstance(directive := items[0], str):
            del items[0]
            if directive in ("r", "c") or not items:
                refuse("`np.matrix` is not supported", "use an array")
            given = [natively(int, number) for number in directive.split(",")]
            settings = (*given, *settings[len(given) :])[:3]
        axis, rank, place = settings
        values = [self._value(item) for item in items]
        dtype = result_type(*values) if values else FLOAT
        pieces = []
        for value in values:
            array = as_array(value, dtype)
            own, extra = array.ndim, max(rank - array.ndim, 0)
            array = expand_dims(array, tuple(range(extra)))
            if extra and own:
                first = place + extra + 1 if place < 0 else place
                array = moveaxis(array, tuple(range(extra, rank)), tuple(range(first, first + own)))
            pieces.append(array)
        return concatenate(pieces, axis)

    @staticmethod
    def _value(item: object) -> Operand:
        if isinstance(item, str):
            fail(ValueError, "special directives must be the first entry.")
        if not isinstance(item, slice):
            return operand(item)
        span = _Span(item)
        if span.is_counted:
            return linspace(span.start, span.stop, span.count())
        return creation.arange(span.start, span.stop, span.step)


class _IndexExpression:
    """`np.s_` and `np.index_exp`."""

    def __init__(self, as_tuple: bool) -> None:
        self.as_tuple = as_tuple

    def __getitem__(self, key: object) -> object:
        return (key,) if self.as_tuple and not isinstance(key, tuple) else key


registry.STAND_INS.update(
    {
        id(np.mgrid): _Grid(sparse=False),
        id(np.ogrid): _Grid(sparse=True),
        id(np.r_): _Concatenator(0, 1, -1),
        id(np.c_): _Concatenator(-1, 2, 0),
        id(np.s_): _IndexExpression(as_tuple=False),
        id(np.index_exp): _IndexExpression(as_tuple=True),
    }
)


@implements(np.vander)
def _vander(x: ArrayLike, N: Size | None = None, increasing: bool = False) -> Array:
    bases = as_array(x)
    if bases.ndim != 1:
        fail(ValueError, "x must be a one-dimensional array or sequence.")
    shape = as_shape((bases.sizes[0], bases.sizes[0] if N is None else N))
    result = nests.allocate(shape, np.promote_types(bases.dtype, INT))
    rising = result if static(increasing, "`increasing`") else result[:, ::-1]

    def row(i: Size) -> None:
        def step(index: tuple[Size, ...], power: Scalar) -> list[Scalar]:
            rising.store([i, *index], power)
            base = cast(bases.load(i), result.dtype)
            return [select(index[0] == 0, base, power * base)]

        nests.fold(shape[1:], [cast(1, result.dtype)], step)

    nests.for_each(shape[:1], row)
    return result
