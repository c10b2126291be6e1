"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math

import numpy as np
from numpy.linalg import LinAlgError

from malt.ir.dtypes import FLOAT
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import ArrayLike, AxisLike, Operand, as_array, as_axes, operand
from malt.library.core.registry import implements
from malt.library.numpy.linalg import lapack
from malt.library.numpy.linalg.decompositions import svdvals
from malt.library.numpy.maths.reductions import finished, total
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, refuse
from malt.tracing.core.scalar import Condition, Scalar, static

_Order = float | str | None


def squared_sizes(array: Array) -> Operand:
    if array.dtype.kind == "c":
        return elementwise(lambda z: z.real * z.real + z.imag * z.imag, array)
    return array * array


def _euclidean(array: Array, axes: tuple[int, ...]) -> Operand:
    return operand(np.sqrt(total(squared_sizes(array), axes)))


def _vector_norm(array: Array, order: _Order, axes: tuple[int, ...]) -> Operand:
    if order is None or order == 2:
        return _euclidean(array, axes)
    if isinstance(order, str):
        fail(ValueError, f"Invalid norm order '{order}' for vectors")
    sizes = abs(array)
    if order == math.inf:
        return sizes.max(axes, initial=0)
    if order == -math.inf:
        return sizes.min(axes)
    if order == 0:
        return total(sizes != 0, axes, sizes.dtype)
    if order == 1:
        return total(sizes, axes)
    return total(sizes ** float(order), axes) ** (1 / float(order))


def _matrix_norm(array: Array, order: _Order, axes: tuple[int, ...]) -> Operand:
    if order is None or order in ("fro", "f"):
        return _euclidean(array, axes)
    stack = array.permute([*(axis for axis in range(array.ndim) if axis not in axes), *axes])
    if order == "nuc":
        return total(svdvals(stack), -1)
    if isinstance(order, str) or order not in (1, -1, 2, -2, math.inf, -math.inf):
        fail(ValueError, "Invalid norm order for matrices.")
    if abs(order) == 2:
        candidates = svdvals(stack)
    else:
        candidates = as_array(total(abs(stack), -2 if abs(order) == 1 else -1))
    return candidates.max(-1, initial=0) if order > 0 else candidates.min(-1)


def _inexact(x: ArrayLike) -> Array:
    array = as_array(x)
    return array if array.dtype.kind in "fc" else as_array(array, FLOAT)


@implements(np.linalg.norm)
def norm(
    x: ArrayLike, ord: _Order | Scalar = None, axis: AxisLike = None, keepdims: Condition = False
) -> Operand:
    array, order = _inexact(x), static(ord, "the order of a norm")
    axes = as_axes(axis, array.ndim)
    if axis is None and order is None:
        result = _euclidean(array, axes)
    elif len(axes) == 1:
        result = _vector_norm(array, order, axes)
    elif len(axes) == 2:
        result = _matrix_norm(array, order, axes)
    else:
        fail(ValueError, "Improper number of dimensions to norm.")
    return finished(result, array.ndim, axes, keepdims, None)


@implements(np.linalg.vector_norm)
def _any_vector_norm(
    x: ArrayLike, /, *, axis: AxisLike = None, keepdims: Condition = False, ord: _Order | Scalar = 2
) -> Operand:
    array = _inexact(x)
    axes = as_axes(axis, array.ndim)
    result = _vector_norm(array, static(ord, "the order of a norm"), axes)
    return finished(result, array.ndim, axes, keepdims, None)


@implements(np.linalg.matrix_norm)
def _last_matrix_norm(
    x: ArrayLike, /, *, keepdims: Condition = False, ord: _Order | Scalar = "fro"
) -> Operand:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def _cond(x: ArrayLike, p: _Order | Scalar = None) -> Operand:
    array, order = lapack.matrices(x), static(p, "the order of a norm")
    if order not in (None, 2, -2):
        refuse(f"`cond` is not supported with `p={order!r}`", "multiply two norms instead")
    rows, columns = array.sizes[-2:]
    check((rows > 0) & (columns > 0), LinAlgError, "cond is not defined on empty arrays")
    values = svdvals(array)
    largest, smallest = values.max(-1), values.min(-1)
    ratio = smallest / largest if order == -2 else largest / smallest
    infinity = values.dtype.type(math.inf)
    return np.where(np.isnan(ratio), infinity, ratio)[()]
