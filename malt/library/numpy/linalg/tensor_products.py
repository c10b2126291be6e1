"""Products of arrays that come down to a matrix product, or to one formula for each element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from malt.library.core.broadcasting import into
from malt.library.core.coercion import ArrayLike, AxisLike, Operand, as_array, as_axes, as_axis
from malt.library.core.registry import if_present, implements
from malt.library.numpy.arrays.joining import stack
from malt.library.numpy.arrays.reshaping import expand_dims, reshaped
from malt.library.numpy.linalg.einsum import einsum, estimated_size
from malt.library.numpy.linalg.products import dot, matmul
from malt.library.numpy.maths import ufuncs
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, refuse, trusted
from malt.tracing.core.scalar import Size, static

_HAS_PLANE_CROSS = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Size | Sequence[AxisLike] = 2) -> Array:
    a, b, axes = as_array(a), as_array(b), static(axes, "an axis")
    pairs = axes if isinstance(axes, tuple) else (range(-axes, 0), range(axes))
    mine, theirs = (tuple(each) if np.iterable(each) else (each,) for each in pairs)
    if len(mine) != len(theirs):
        fail(ValueError, "shape-mismatch for sum")
    mine, theirs = as_axes(mine, a.ndim), as_axes(theirs, b.ndim)
    for i, j in zip(mine, theirs):
        check(a.sizes[i] == b.sizes[j], ValueError, "shape-mismatch for sum")
    rows = [axis for axis in range(a.ndim) if axis not in mine]
    columns = [axis for axis in range(b.ndim) if axis not in theirs]
    left, right = [a.sizes[axis] for axis in rows], [b.sizes[axis] for axis in columns]
    with trusted():
        inner = math.prod(a.sizes[axis] for axis in mine)
        first = reshaped(a.permute([*rows, *mine]), [math.prod(left), inner])
        second = reshaped(b.permute([*theirs, *columns]), [inner, math.prod(right)])
    return reshaped(as_array(matmul(first, second)), [*left, *right])


@implements(np.inner)
def _inner(a: ArrayLike, b: ArrayLike, /) -> Operand:
    a, b = as_array(a), as_array(b)
    return dot(a, b.mT if a.ndim and b.ndim > 1 else b)


@implements(np.kron)
def _kron(a: ArrayLike, b: ArrayLike) -> Operand:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return ufuncs.call(np.multiply, a, b)
    rank = max(a.ndim, b.ndim)
    a, b = (expand_dims(x, tuple(range(rank - x.ndim))) for x in (a, b))
    evens, odds = (tuple(range(start, 2 * rank, 2)) for start in (0, 1))
    blocks = (expand_dims(a, odds) * expand_dims(b, evens)).copy()
    with trusted():
        return reshaped(blocks, [m * n for m, n in zip(a.sizes, b.sizes)])


def _last(a: ArrayLike, axis: Size) -> Array:
    array = as_array(a)
    moved = as_axis(axis, array.ndim)
    return array.permute([*(each for each in range(array.ndim) if each != moved), moved])


@implements(np.cross)
def _cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: Size = -1,
    axisb: Size = -1,
    axisc: Size = -1,
    axis: Size | None = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    vectors = _last(a, axisa), _last(b, axisb)
    lengths = static([each.sizes[-1] for each in vectors], "the length of a cross product")
    if not set(lengths) <= ({2, 3} if _HAS_PLANE_CROSS else {3}):
        fail(ValueError, "incompatible dimensions for cross product")
    dtype = np.result_type(*(each.dtype for each in vectors))
    u, v = (
        [as_array(each, dtype).pick({each.ndim - 1: k}) for k in range(length)] + [dtype.type(0)]
        for each, length in zip(vectors, lengths)
    )
    if lengths == (2, 2):
        return as_array(u[0] * v[1] - u[1] * v[0])
    if 2 in lengths:
        refuse("the cross product of vectors of different lengths is not supported", "append a 0")
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@implements(np.linalg.cross)
def _spatial_cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: Size = -1) -> Array:
    for each in (x1, x2):
        check(_last(each, axis).sizes[-1] == 3, ValueError, "the vectors must be 3-dimensional")
    return _cross(x1, x2, axis=axis)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(
    x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None, *, axis: Size = -1
) -> Operand:
    a, b = _last(x1, axis), _last(x2, axis)
    check(a.sizes[-1] == b.sizes[-1], ValueError, "vecdot: the vectors differ in length")
    return into(out, einsum("...i,...i", _conjugated(a), b))


def _conjugated(array: Array) -> Array:
    return array.conj() if array.dtype.kind == "c" else array


def _with_rank(x: ArrayLike, least: int) -> Array:
    if (array := as_array(x)).ndim < least:
        fail(ValueError, "Input operand does not have enough dimensions")
    return array


@implements(*if_present(np, "matvec"))
def _matvec(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Array:
    product = as_array(matmul(_with_rank(x1, 2), expand_dims(_with_rank(x2, 1), -1)))
    return as_array(into(out, product.pick({product.ndim - 1: 0})))


@implements(*if_present(np, "vecmat"))
def _vecmat(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Array:
    return _matvec(_with_rank(x2, 2).mT, _conjugated(as_array(x1)), out)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Iterable[ArrayLike], *, out: Array | None = None) -> Operand:
    chain = [as_array(each) for each in arrays]
    if len(chain) < 2:
        fail(ValueError, "Expecting at least two arrays.")
    ends, middle = (chain[0], chain[-1]), chain[1:-1]
    if middle and (any(x.ndim != 2 for x in middle) or any(x.ndim not in (1, 2) for x in ends)):
        fail(np.linalg.LinAlgError, "Array must be two-dimensional")

    def size_after(position: int) -> int:
        return estimated_size([*chain[position].sizes[:-1], *chain[position + 1].sizes[1:]])

    while len(chain) > 2:
        first = min(range(len(chain) - 1), key=size_after)
        chain[first : first + 2] = [as_array(dot(chain[first], chain[first + 1]))]
    return dot(chain[0], chain[1], out)
