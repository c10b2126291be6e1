"""The singular value decomposition, and least squares by means of it.

Reflectors from both sides make the matrix bidiagonal. A wide matrix is transposed first, and one
that is far from square is first reduced to the triangle of its QR factorisation.
"""

from __future__ import annotations

import numpy as np

from malt.library.core.algorithm import algorithm
from malt.library.core.scalar_math import sqrt
from malt.library.numpy.linalg.routines import bidiagonal, reflectors
from malt.library.numpy.linalg.routines.reflectors import after, conjugate, inner, squared
from malt.library.numpy.linalg.routines.scaling import roundoff, scale, times, unit_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Condition, Scalar, Size, cast, maximum, select


def _columns(rows: Size, columns: Size, dtype: np.dtype) -> Array:
    return nests.allocate([rows, columns], dtype, [1, 0])


def _upright(matrix: Array, count: Size, factor: Scalar) -> Array:
    """A scaled copy of the matrix, or of its transpose if it is wide."""
    rows, columns = matrix.sizes
    tall, is_wide = _columns(maximum(rows, columns), count, matrix.dtype), rows < columns
    nests.fill(
        tall, lambda i, j: times(matrix.load(select(is_wide, j, i), select(is_wide, i, j)), factor)
    )
    return tall


def _triangle(factors: Array, is_transposed: Condition) -> Array:
    def element(i: Size, j: Size) -> Scalar | int:
        row, column = select(is_transposed, j, i), select(is_transposed, i, j)
        return select(row <= column, factors.load(row, column), 0)

    nests.fill(result := _columns(factors.sizes[1], factors.sizes[1], factors.dtype), element)
    return result


@algorithm
def _bidiagonalise(tall: Array, d: Array, e: Array, downs: Array, acrosses: Array) -> None:
    """The last two get the scales of the reflectors in the columns, and in the rows."""
    for k in range(d.sizes[0]):
        downs[k] = reflectors.clear_column(after(tall, k, k))
        d[k] = tall[k, k].real
        if k < e.sizes[0]:
            acrosses[k] = reflectors.clear_column(after(tall, k, k + 1).permute([1, 0]))
            e[k] = tall[k, k + 1].real


def _corner(vectors: Array | None, count: Size) -> Array | None:
    return None if vectors is None else vectors.narrow(0, 0, count).narrow(1, 0, count)


@algorithm
def _decompose(matrix: Array, values: Array, left: Array | None, right: Array | None) -> Condition:
    (rows, columns), count, dtype = matrix.sizes, values.sizes[0], matrix.dtype
    unit, is_wide = unit_of(matrix), rows < columns
    core = tall = _upright(matrix, count, 1 / unit)
    is_long = tall.sizes[0] >= (count * 17 // 9 if dtype.kind == "c" else count * 11 // 6)
    firsts, downs = nests.allocate([count], dtype), nests.allocate([count], dtype)
    e, acrosses = nests.allocate([count - 1], values.dtype), nests.allocate([count - 1], dtype)
    if is_long:
        reflectors.factorise(tall, firsts)
        core = _triangle(tall, is_wide)
    _bidiagonalise(core, values, e, downs, acrosses)
    band = bidiagonal.Bidiagonal(values, e, _corner(left, count), _corner(right, count))
    is_transposed = is_wide and not is_long
    if is_transposed:
        bidiagonal.transpose(band)
    has_converged = bidiagonal.decompose(band)
    scale(values, unit)
    if left is not None and right is not None:
        reflectors.multiply(right if is_transposed else left, core, downs)
        in_rows = after(core.narrow(0, 0, count).permute([1, 0]), 1)
        reflectors.multiply(after(left if is_transposed else right, 1), in_rows, acrosses)
        if is_long:
            reflectors.multiply(right if is_wide else left, tall, firsts)
    return has_converged


@algorithm
def decompose(matrix: Array, values: Array, left: Array | None, right: Array | None) -> Condition:
    """Store the factors of `left @ diag(values) @ right.T`, and tell whether that has worked.

    The vectors start as identity matrices. As with LAPACK, a NaN is a failure, and an infinity
    gives NaN.
    """
    has_worked: Condition = np.True_
    if not np.isfinite(matrix).all():
        has_worked = ~np.isnan(matrix).any()
        for result in (values, left, right):
            if result is not None:
                result.fill(np.nan)
    elif values.sizes[0] > 0:
        has_worked = _decompose(matrix, values, left, right)
    return has_worked


def least_squares(
    matrix: Array, sides: Array, values: Array, cutoff: Scalar
) -> tuple[Size, Condition]:
    """Store the shortest solutions over the sides, and give the rank and whether it has worked.

    The rows after the solutions get the length of what is left over, and then zeros. Singular
    values up to `cutoff` times the largest count as zero.
    """
    (rows, columns), (count,), dtype = matrix.sizes, values.sizes, matrix.dtype
    left, right = _columns(rows, count, dtype), _columns(columns, count, dtype)
    reflectors.set_identity(left)
    reflectors.set_identity(right)
    has_worked = decompose(matrix, values, left, right)
    cutoff = select((cutoff <= 0) | (cutoff >= 1), cast(roundoff(dtype), values.dtype), cutoff)

    def count_value(index: tuple[Size, ...], found: Scalar) -> list[Size]:
        return [found + select(values.load(*index) <= cutoff * values.load(0), 0, 1)]

    (rank,) = nests.fold([count], [0], count_value)
    weights = nests.allocate([count], dtype)

    def solve(j: Size) -> None:
        side = sides.pick({1: j})
        rest = side.narrow(0, 0, rows)

        def project(k: Size) -> None:
            amount = inner(vector := left.pick({1: k}), rest, cast(0, dtype))
            nests.fill(rest, lambda i: rest.load(i) - amount * vector.load(i))
            weights.store([k], amount / values.load(k))

        def combine(k: Size, i: Size) -> None:
            side.store([i], side.load(i) + weights.load(k) * conjugate(right.load(i, k)))

        nests.for_each([rank], project)
        (total,) = nests.fold(
            [rows], [cast(0, values.dtype)], lambda i, total: [total + squared(rest.load(*i))]
        )
        nests.fill(side, lambda i: select(i == columns, sqrt(total), 0))
        nests.for_each([rank, columns], combine)

    nests.for_each(sides.sizes[1:], solve)
    return rank, has_worked & np.isfinite(matrix).all()
