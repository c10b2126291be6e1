"""Weighted means, ranges and covariances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    as_array,
    as_axes,
    as_dtype,
    operand,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims
from malt.library.numpy.maths import reductions, ufuncs
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, fail
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    dtype_of,
    make_complex,
    select,
    static,
)
from malt.tracing.values.union import Union


@implements(np.ptp)
def _ptp(
    a: ArrayLike, axis: AxisLike = None, out: Array | None = None, keepdims: Condition = False
) -> Operand:
    high, low = (
        reductions.reduce(each, a, axis, keepdims=keepdims) for each in (np.maximum, np.minimum)
    )
    return ufuncs.call(np.subtract, high, low, out=out)


def _aligned(weights: Array, array: Array, axis: AxisLike) -> Array:
    """Weights for the whole array, or for the given axes, in a shape that broadcasts to it."""
    message = "Shape of weights must be consistent with shape of a along specified axis."
    if axis is None or weights.ndim == array.ndim:
        check(weights.shape == array.shape, TypeError if axis is None else ValueError, message)
        return weights
    axes = as_axes(axis, array.ndim)
    check(weights.ndim == len(axes), ValueError, message)
    for size, each in zip(weights.sizes, axes):
        check(size == array.sizes[each], ValueError, message)
    others = tuple(each for each in range(array.ndim) if each not in axes)
    return expand_dims(weights.permute(np.argsort(axes).tolist()), others)


@implements(np.average)
def _average(
    a: ArrayLike,
    axis: AxisLike = None,
    weights: ArrayLike = None,
    returned: Condition = False,
    *,
    keepdims: Condition = False,
) -> Operand | tuple[Operand, Operand]:
    array = as_array(a)
    if weights is None:
        result = reductions.mean(array, axis, keepdims=keepdims)
        scale: Operand = cast(reductions.length_of(array, axis), dtype_of(result))
    else:
        weights = _aligned(as_array(weights), array, axis)
        dtype = np.result_type(array.dtype, weights.dtype)
        if array.dtype.kind in "biu":
            dtype = np.result_type(array.dtype, weights.dtype, FLOAT)
        scale = reductions.total(weights, axis, dtype, keepdims=keepdims)
        check(np.all(scale != 0), ZeroDivisionError, "Weights sum to zero, can't be normalized")
        products = np.multiply(array, weights, dtype=dtype)
        result = reductions.total(products, axis, keepdims=keepdims) / scale
    if not static(returned, "`returned`"):
        return result
    return result, elementwise(lambda each, _: each, scale, result)


def _variables(values: Array, by_rows: bool, dtype: np.dtype) -> Array:
    """A matrix with one variable in each row."""
    if values.ndim > 2:
        fail(ValueError, "the observations have more than 2 dimensions")
    matrix = as_array(np.atleast_2d(values), dtype)
    return matrix if by_rows or values.ndim < 2 else matrix.T


def _observation_weights(given: ArrayLike, name: str, count: Size) -> Array:
    weights = as_array(given, FLOAT)
    if name == "fweights":
        check(np.all(weights == np.rint(weights)), TypeError, "fweights must be integer")
    check(weights.shape == (count,), RuntimeError, f"incompatible numbers of samples and {name}")
    check(~np.any(weights < 0), ValueError, f"{name} cannot be negative")
    return weights


def _covariance_matrix(
    m: ArrayLike,
    y: ArrayLike,
    rowvar: Condition,
    dtype: DTypeLike | None,
    ddof: float | Scalar = 1,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
) -> Array:
    given, rowvar = (
        [as_array(each) for each in (m, y) if each is not None],
        static(rowvar, "`rowvar`"),
    )
    dtype = as_dtype(dtype, np.result_type(FLOAT, *(each.dtype for each in given)))
    data = _variables(given[0], rowvar, dtype)
    if y is not None:
        other = _variables(given[1], True, dtype)
        other = other if rowvar else branch(other.sizes[0] == 1, lambda: other, lambda: other.T)
        first = data
        data = branch(
            first.sizes[0] == 0, lambda: first, lambda: as_array(np.concatenate((first, other)))
        )
    count = data.sizes[1]
    if fweights is None and aweights is None:
        weighted = centred = data - np.mean(data, axis=1, keepdims=True)
        freedom = count - ddof
    else:
        repeats = 1 if fweights is None else _observation_weights(fweights, "fweights", count)
        trust = 1 if aweights is None else _observation_weights(aweights, "aweights", count)
        weights = repeats * trust
        centred = as_array(data - as_array(_average(data, 1, weights, keepdims=True)), dtype)
        weighted, total = centred * weights, np.sum(weights)
        freedom = total - ddof * (np.sum(weights * trust) / total)
    product = np.dot(centred, weighted.T.conj() if dtype.kind == "c" else weighted.T)
    product *= apply(p.div, 1.0, as_scalar(np.maximum(cast(freedom, FLOAT), 0)))
    return product


def _squeezed(matrix: Array, finish: Callable[[Array], Value] = as_array) -> Value | Union:
    """One variable gives no axes, so the rank may depend on a run-time size."""
    return branch(matrix.sizes[0] == 1, lambda: finish(matrix.pick({0: 0, 1: 0})), lambda: matrix)


@implements(np.cov)
def _cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: Condition = True,
    bias: Condition = False,
    ddof: float | Scalar | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: DTypeLike | None = None,
) -> Value | Union:
    lost: Any = select(bias, 0, 1) if ddof is None else operand(ddof)
    check(lost == np.floor(lost), ValueError, "ddof must be integer")
    return _squeezed(_covariance_matrix(m, y, rowvar, dtype, lost, fweights, aweights))


def _clipped(coefficient: Scalar) -> Scalar:
    return as_scalar(np.clip(coefficient, -1, 1))


@implements(np.corrcoef)
def _corrcoef(
    x: ArrayLike, y: ArrayLike = None, rowvar: Condition = True, *, dtype: DTypeLike | None = None
) -> Value | Union:
    matrix = _covariance_matrix(x, y, rowvar, dtype)
    spread = nests.generate(matrix.sizes[:1], lambda i: np.sqrt(matrix.load(i, i).real))

    def coefficient(i: Size, j: Size) -> Scalar:
        value = matrix.load(i, j) / spread.load(i) / spread.load(j)
        if value.dtype.kind != "c":
            return _clipped(value)
        return make_complex(_clipped(value.real), _clipped(value.imag))

    return _squeezed(nests.generate(matrix.sizes, coefficient), Array.load)
