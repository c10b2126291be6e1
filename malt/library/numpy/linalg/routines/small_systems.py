"""Gaussian elimination, written out, for a matrix that fits in a small CPU's registers."""

from __future__ import annotations

import numpy as np

from malt.ir import primitives as p
from malt.library.core import folding
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import current
from malt.tracing.core.scalar import Condition, Scalar, Size, apply, cast, select

_LARGEST = 4


def is_suitable(matrices: Array, dtype: np.dtype) -> bool:
    is_small = 0 < (extent(matrices.sizes[-1]) or 0) <= _LARGEST
    return is_small and dtype == np.float32 and current().options.is_bare


def _less_product(total: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return folding.add(total, apply(p.mul, -a, b, reorder=True))


def _factorised(matrix: Array, size: int, dtype: np.dtype) -> tuple[list[list[Scalar]], list[Size]]:
    """The rows of L and U together, and the row of the matrix that each comes from."""
    rows = [[cast(matrix.load(i, j), dtype) for j in range(size)] for i in range(size)]
    order: list[Size] = list(range(size))
    for k in range(size):
        for i in range(k + 1, size):
            is_larger, pairs = abs(rows[i][k]) > abs(rows[k][k]), list(zip(rows[i], rows[k]))
            rows[k] = [select(is_larger, own, top) for own, top in pairs]
            rows[i] = [select(is_larger, top, own) for own, top in pairs]
            own_place, top_place = order[i], order[k]
            order[k] = select(is_larger, own_place, top_place)
            order[i] = select(is_larger, top_place, own_place)
        for row in rows[k + 1 :]:
            row[k] /= rows[k][k]
            for j in range(k + 1, size):
                row[j] = _less_product(row[j], row[k], rows[k][j])
    return rows, order


def solve(matrix: Array, sides: Array, result: Array) -> Condition:
    """Store the solutions, and tell whether the matrix is regular."""
    size = extent(matrix.sizes[-1])
    assert size
    rows, order = _factorised(matrix, size, result.dtype)

    def substitute(column: Size) -> None:
        x = [cast(sides.load(place, column), result.dtype) for place in order]
        for i in range(size):
            for j in range(i):
                x[i] = _less_product(x[i], rows[i][j], x[j])
        for i in reversed(range(size)):
            for j in range(i + 1, size):
                x[i] = _less_product(x[i], rows[i][j], x[j])
            x[i] /= rows[i][i]
            result.store([i, column], x[i])

    nests.for_each(sides.sizes[1:], substitute)
    is_regular = rows[0][0] != 0
    for k in range(1, size):
        is_regular &= rows[k][k] != 0
    return is_regular
