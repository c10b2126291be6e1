"""Weighted means, ranges and covariances."""

from __future__ import annotations

from typing import Any

import numpy as np

from malt.ir.dtypes import FLOAT
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import Operand, as_array, as_axes, as_dtype, operand
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims
from malt.library.numpy.maths import reductions, ufuncs
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail
from malt.tracing.core.scalar import Size, cast, dtype_of, make_complex, select, static


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Operand:
    high, low = (
        reductions.reduce(each, a, axis, keepdims=keepdims) for each in (np.maximum, np.minimum)
    )
    return ufuncs.call(np.subtract, high, low, out=out)


def _aligned(weights: Array, array: Array, axis: Any) -> Array:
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
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    array = as_array(a)
    if weights is None:
        result = reductions.mean(array, axis, keepdims=keepdims)
        scale = cast(reductions.count_of(array, axis, keepdims, True), dtype_of(result))
    else:
        weights = _aligned(as_array(weights), array, axis)
        dtype = np.result_type(array.dtype, weights.dtype, *([FLOAT] * (array.dtype.kind in "biu")))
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


def _observation_weights(given: Any, name: str, count: Size) -> Array:
    weights = as_array(given, FLOAT)
    if name == "fweights":
        check(np.all(weights == np.rint(weights)), TypeError, "fweights must be integer")
    check(weights.shape == (count,), RuntimeError, f"incompatible numbers of samples and {name}")
    check(~np.any(weights < 0), ValueError, f"{name} cannot be negative")
    return weights


def _covariance_matrix(
    m: Any,
    y: Any,
    rowvar: Any,
    dtype: Any,
    ddof: Any = 1,
    fweights: Any = None,
    aweights: Any = None,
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
        data = branch(first.sizes[0] == 0, lambda: first, lambda: np.concatenate((first, other)))
    count = data.sizes[1]
    if fweights is None and aweights is None:
        weighted = centred = data - np.mean(data, axis=1, keepdims=True)
        freedom = count - ddof
    else:
        repeats = 1 if fweights is None else _observation_weights(fweights, "fweights", count)
        trust = 1 if aweights is None else _observation_weights(aweights, "aweights", count)
        weights = repeats * trust
        centred = as_array(data - _average(data, 1, weights, keepdims=True), dtype)
        weighted, total = centred * weights, np.sum(weights)
        freedom = total - ddof * (np.sum(weights * trust) / total)
    product = np.dot(centred, weighted.T.conj() if dtype.kind == "c" else weighted.T)
    product *= 1 / np.maximum(cast(freedom, FLOAT), 0)
    return product


def _squeezed(matrix: Array, finish: Any = None) -> Any:
    """One variable gives no axes, so the rank may depend on a run-time size."""
    return branch(
        matrix.sizes[0] == 1,
        lambda: (finish or as_array)(matrix.pick({0: 0, 1: 0})),
        lambda: matrix,
    )


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    ddof = select(bias, 0, 1) if ddof is None else operand(ddof)
    check(ddof == np.floor(ddof), ValueError, "ddof must be integer")
    return _squeezed(_covariance_matrix(m, y, rowvar, dtype, ddof, fweights, aweights))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    matrix = _covariance_matrix(x, y, rowvar, dtype)
    spread = nests.generate(matrix.sizes[:1], lambda i: np.sqrt(matrix.load(i, i).real))

    def coefficient(i: Size, j: Size) -> Any:
        value = matrix.load(i, j) / spread.load(i) / spread.load(j)
        if value.dtype.kind != "c":
            return np.clip(value, -1, 1)
        return make_complex(np.clip(value.real, -1, 1), np.clip(value.imag, -1, 1))

    return _squeezed(nests.generate(matrix.sizes, coefficient), Array.load)
