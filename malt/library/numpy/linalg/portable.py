"""The BLAS and LAPACK routines that a standalone build has, as loops.

Each takes the arguments of the routine that it stands for. Matrices are column-major.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.library.core import folding
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import Operand, as_index
from malt.library.numpy.linalg.routines.interface import ORTHOGONAL
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import current, trusted
from malt.tracing.core.scalar import Scalar, Size, apply, minimum

_ROWS, _TERMS = 4, 4
"""The innermost loop of a product adds this many terms to this many rows, from registers."""
_DEPTH, _WIDTH = 128, 256
"""The tile of the right operand that stays in the cache."""


def _times(a: Scalar, b: Scalar) -> Scalar:
    return apply(p.mul, a, b, reorder=True) if a.dtype.kind == "f" else a * b


def multiply(a: Array, b: Array, result: Array) -> None:
    """Store `a @ b`. The rows of `b` and of the result are contiguous."""
    (rows, depth), width = a.sizes, b.sizes[1]

    def update(i: Size, height: int, k: Size, terms: int, left: Size, count: Size) -> None:
        factors = [[a.load(i + r, k + t) for t in range(terms)] for r in range(height)]

        def column(index: tuple[Size, ...]) -> list[Scalar]:
            j = left + index[0]
            others = [b.load(k + t, j) for t in range(terms)]
            for r, total in enumerate([result.load(i + r, j) for r in range(height)]):
                for pair in zip(factors[r], others):
                    total = folding.add(total, _times(*pair))
                result.store([i + r, j], total)
            return []

        nests.fold([count], (), column, elementwise=True)

    def tile(across: Size, down: Size) -> None:
        left, top = across * _WIDTH, down * _DEPTH
        count, terms = minimum(width - left, _WIDTH), minimum(depth - top, _DEPTH)

        def strip(i: Size, height: int) -> None:
            _in_groups(terms, _TERMS, lambda k, n: update(i, height, top + k, n, left, count))

        _in_groups(rows, _ROWS, strip)

    nests.fill(result, lambda *_: 0)
    with trusted():
        if current().options.is_bare:  # it has no cache or vectors, and little flash
            return nests.for_each([rows, depth], lambda i, k: update(i, 1, k, 1, 0, width))
        nests.for_each([(width + _WIDTH - 1) // _WIDTH, (depth + _DEPTH - 1) // _DEPTH], tile)


def _in_groups(count: Size, size: int, action: Callable[[Size, int], None]) -> None:
    """`action(start, length)` for whole groups, and then for each item that is left."""
    groups = count // size
    nests.for_each([groups], lambda number: action(number * size, size))
    if extent(rest := count - groups * size) != 0:
        nests.for_each([rest], lambda number: action(groups * size + number, 1))


def _size(z: Scalar) -> Scalar:
    return abs(z.real) + abs(z.imag) if z.dtype.kind == "c" else abs(z)


def _eliminate(target: Array, source: Array, factor: Scalar, start: Size, stop: Size) -> None:
    """`target[start:stop] -= factor * source[start:stop]`, for two different columns."""
    part, other = (each.narrow(0, start, stop - start) for each in (target, source))
    nests.fill(part, lambda i: folding.add(part.load(i), _times(-factor, other.load(i))))


def _swap_rows(matrix: Array, first: Size, second: Size) -> None:
    def swap(j: Size) -> None:
        a, b = matrix.load(first, j), matrix.load(second, j)
        matrix.store([first, j], b)
        matrix.store([second, j], a)

    nests.for_each(matrix.sizes[1:], swap)


@algorithm
def _getrf(rows: Size, columns: Size, a: Array, _: Size, pivots: Array, status: Array) -> None:
    status.store((), 0)
    for k in range(minimum(rows, columns)):
        best = k
        for i in range(k + 1, rows):
            if _size(a[i, k]) > _size(a[best, k]):
                best = i
        pivots[k] = best + 1
        _swap_rows(a, k, best)
        pivot = a[k, k]
        if pivot != 0:
            for i in range(k + 1, rows):
                a[i, k] /= pivot
        elif status.load() == 0:
            status.store((), k + 1)
        for j in range(k + 1, columns):
            _eliminate(a.pick({1: j}), a.pick({1: k}), a[k, j], k + 1, rows)


@algorithm
def _substitute(a: Array, b: Array, lower: bool, unit: bool) -> None:
    size = b.sizes[0]
    for j in range(b.sizes[1]):
        for step in range(size):
            k = step if lower else size - 1 - step
            if not unit:
                b[k, j] /= a[k, k]
            start, stop = (k + 1, size) if lower else (0, k)
            _eliminate(b.pick({1: j}), a.pick({1: k}), b[k, j], start, stop)


def _gesv(
    size: Size, _: Size, a: Array, step: Size, pivots: Array, b: Array, __: Size, status: Array
) -> None:
    _getrf(size, size, a, step, pivots, status)
    nests.for_each([size], lambda k: _swap_rows(b, k, as_index(pivots.load(k)) - 1))
    _substitute(a, b, lower=True, unit=True)
    _substitute(a, b, lower=False, unit=False)


def _trsm(_: str, triangle: str, __: str, diagonal: str, *operands: Operand) -> None:
    """From the left, and not transposed."""
    a, b = (each for each in operands if isinstance(each, Array))
    _substitute(a, b, lower=triangle == "L", unit=diagonal == "U")


@algorithm
def _potrf(triangle: str, size: Size, stored: Array, _: Size, status: Array) -> None:
    a = stored if triangle == "L" else stored.permute([1, 0])
    status.store((), 0)
    for j in range(size):
        for k in range(j):
            _eliminate(a.pick({1: j}), a.pick({1: k}), np.conjugate(a[j, k]), j, size)
        if a[j, j].real <= 0:
            status.store((), j + 1)
            break
        a[j, j] = root = np.sqrt(a[j, j].real)
        for i in range(j + 1, size):
            a[i, j] /= root


ROUTINES: dict[str, Callable[..., None]] = {
    "getrf": _getrf,
    "gesv": _gesv,
    "trsm": _trsm,
    "potrf": _potrf,
    **ORTHOGONAL,
}
