"""Least squares, pseudo-inverses and ranks, which all rest on singular values."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from malt.ir.dtypes import FLOAT, INT, part_of
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_index, operand
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims
from malt.library.numpy.linalg import decomposition_rules, lapack
from malt.library.numpy.linalg.decompositions import svd, svdvals
from malt.library.numpy.linalg.norms import norm, squared_sizes
from malt.library.numpy.linalg.products import matmul
from malt.library.numpy.maths.reductions import count_nonzero, total
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import Verbatim, check, fail
from malt.tracing.core.derivatives import with_rule
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    as_scalar,
    cast,
    maximum,
    minimum,
    select,
    static,
)

_UNSET = object()


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: NumberLike | None = None) -> tuple[Value, ...]:
    def solve(a: Array, b: Array, cutoff: Scalar) -> Sequence[Value]:
        return _lstsq(a, b, None if rcond is None else cutoff)

    operands: list[Value] = [as_array(a), as_array(b), cast(0 if rcond is None else rcond, FLOAT)]
    return tuple(with_rule(solve, operands, decomposition_rules.LEAST_SQUARES))


def _lstsq(a: Array, b: Array, rcond: Scalar | None) -> tuple[Array, Array, Scalar, Array]:
    sides = expand_dims(b, 1) if b.ndim == 1 else b
    if a.ndim != 2 or sides.ndim != 2:
        fail(LinAlgError, "Array must be two-dimensional")
    (rows, columns), count = a.sizes, sides.sizes[1]
    check(rows == sides.sizes[0], LinAlgError, "Incompatible dimensions")
    working, dtype = lapack.dtypes(a, b)
    longest, real = maximum(rows, columns), part_of(working)
    cutoff = cast(cast(longest, real) * np.finfo(real).eps if rcond is None else rcond, real)
    matrix = lapack.column_major(a, working)
    solutions = lapack.allocate([longest, maximum(count, 1)], working)  # LAPACK needs one column
    nests.fill(solutions, lambda *_: 0)
    nests.fill(solutions.narrow(0, 0, rows).narrow(1, 0, count), sides.load)
    values, rank = (
        nests.allocate([minimum(rows, columns)], real),
        nests.allocate((), lapack.INTEGER),
    )
    status = lapack.call_with_workspace(
        "gelsd",
        *(rows, columns, solutions.sizes[1], *lapack.stored(matrix), *lapack.stored(solutions)),
        *(values, cutoff, rank),
        writes=[matrix, solutions, values, rank],
        spaces=[FLOAT, lapack.INTEGER] if working.kind == "c" else [lapack.INTEGER],
        sized=False,
    )
    check(status == 0, LinAlgError, Verbatim("SVD did not converge in Linear Least Squares"))
    is_overdetermined = (as_index(rank.load()) == columns) & (rows > columns)
    excess = solutions.narrow(0, columns, maximum(rows - columns, 0))
    residuals = total(squared_sizes(excess.narrow(1, 0, select(is_overdetermined, count, 0))), 0)
    x = solutions.narrow(0, 0, columns)
    return (
        lapack.result(x.pick({1: 0}) if b.ndim == 1 else x.narrow(1, 0, count), dtype),
        lapack.result(as_array(residuals), part_of(dtype)),
        cast(rank.load(), np.dtype(np.int32)),
        lapack.result(values, part_of(dtype)),
    )


def _rounding(values: Array, matrices: Array) -> Operand:
    """The relative size below which a singular value is taken for zero."""
    return cast(maximum(*matrices.sizes[-2:]), values.dtype) * np.finfo(values.dtype).eps


@implements(np.linalg.pinv)
def pinv(a: ArrayLike, rcond: ArrayLike = None, *, rtol: ArrayLike = _UNSET) -> Array:
    if rcond is not None and rtol is not _UNSET:
        fail(ValueError, "`rtol` and `rcond` can't be both set.")
    a = lapack.matrices(a)
    if rcond is None and rtol is _UNSET:  # which cuts off only what is zero but for rounding
        rule = decomposition_rules.PSEUDO_INVERSE
        cutoff = 1e-15 if part_of(lapack.dtypes(a)[0]) == FLOAT else None
        return as_array(with_rule(lambda a: [_pinv(a, cutoff, None)], [a], rule)[0])
    return _pinv(a, rcond, rtol)


def _pinv(a: Array, rcond: ArrayLike, rtol: ArrayLike) -> Array:
    u, values, vh = svd(a.conj(), full_matrices=False)
    if rcond is None:
        rcond = _rounding(values, a) if rtol is None else rtol
    cutoff = expand_dims(rcond, -1) * values.max(-1, keepdims=True, initial=0)
    inverses = np.where(values > cutoff, 1 / values, 0)
    return as_array(matmul(vh.mT, expand_dims(inverses, -1) * u.mT))


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: ArrayLike, tol: ArrayLike = None, *, rtol: ArrayLike = None) -> Operand:
    if tol is not None and rtol is not None:
        fail(ValueError, "`tol` and `rtol` can't be both set.")
    a = as_array(A)
    if a.ndim < 2:
        return as_index(cast(a.any(), INT))
    values = svdvals(a)
    if tol is not None:
        return count_nonzero(values > expand_dims(tol, -1), -1)
    relative = _rounding(values, a) if rtol is None else expand_dims(rtol, -1)
    return count_nonzero(values > values.max(-1, keepdims=True, **_EMPTY_RANK) * relative, -1)


def _empty_rank_options() -> dict[str, int]:
    try:
        np.linalg.matrix_rank(np.empty((0, 0)))
    except ValueError:
        return {}
    return {"initial": 0}


_EMPTY_RANK = _empty_rank_options()
"""Some versions of NumPy give an empty matrix rank 0, and others raise."""


@implements(np.polyfit)
def _polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: Size,
    rcond: NumberLike | None = None,
    full: Condition = False,
    w: ArrayLike = None,
) -> Array | tuple[Operand, ...]:
    x, y, terms = as_array(as_array(x) + 0.0), as_array(as_array(y) + 0.0), as_index(deg) + 1
    check(terms > 0, ValueError, "expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2):
        fail(TypeError, "expected 1D vector for x, and 1D or 2D array for y")
    (count,) = x.sizes
    check(count > 0, TypeError, "expected non-empty vector for x")
    check(count == y.sizes[0], TypeError, "expected x and y to have same length")
    cutoff: Any = count * np.finfo(x.dtype).eps if rcond is None else operand(rcond)
    powers = _vandermonde(x, terms)
    if w is not None:
        weights = as_array(w)
        if weights.ndim != 1:
            fail(TypeError, "expected a 1-d array for weights")
        check(weights.sizes[0] == count, TypeError, "expected w and y to have the same length")
        powers = powers * expand_dims(weights, 1)
        y = as_array((y.T * weights).T, y.dtype)
    scales = norm(powers, axis=0)
    scaled, residuals, rank, values = lstsq(powers / scales, y, cutoff)
    coefficients = (scaled.T / scales).T
    if static(full, "`full`"):
        return coefficients, residuals, rank, values, cutoff
    warning = "Polyfit may be poorly conditioned", np.exceptions.RankWarning
    nests.when(as_scalar(rank) != terms, lambda: call(warnings.warn, *warning))
    return coefficients


def _vandermonde(x: Array, terms: Size) -> Array:
    powers = lapack.allocate([x.sizes[0], terms], np.promote_types(x.dtype, INT))
    rising = powers.narrow(1, terms - 1, terms, -1)
    nests.fill(rising.pick({1: 0}), lambda _: 1)
    nests.for_each(
        [terms - 1, x.sizes[0]],
        lambda k, i: rising.store([i, k + 1], rising.load(i, k) * x.load(i)),
    )
    return powers
