"""Gaussian elimination for small matrices of known size, on which LAPACK's overheads dominate.

Every step updates whole rows, so that the loops have fixed lengths and vectorise. A matrix that is
nearly singular, or not finite, is reported as doubtful and left to LAPACK, whose rounding decides
whether NumPy raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT, INT
from malt.library.core import folding
from malt.library.core.radix import as_size
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import current
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    apply,
    cast,
    make_complex,
    minimum,
    parts,
    select,
)

_LARGEST = 64
_FEWEST = 16
"""Fewer matrices are not worth the code, unless they are in a loop."""
_LANES = 4
_STRIP_BYTES = 256
"""So much of a row of solutions stays in registers while it is added up."""
_SMALL_PIVOT, _SAFE_SCALE = 2.0**-24, 2.0**300


def is_suitable(a: Array, sides: Size = 1) -> bool:
    """For a stack of square matrices, with this many right-hand sides."""
    size, width, trace = extent(a.sizes[-1]), extent(sides), current()
    if not size or not width or size > _LARGEST or trace.options.standalone:
        return False
    return trace.depth > 0 or math.prod(extent(n) or _FEWEST for n in a.sizes[:-2]) >= _FEWEST


def _padded(width: int) -> int:
    return width if width == 1 else math.ceil(width / _LANES) * _LANES


class _Rows:
    """A matrix with real and imaginary parts apart, whose rows are padded to whole vectors."""

    def __init__(self, height: Size, width: Size, dtype: np.dtype) -> None:
        assert isinstance(width, int)
        self.width = _padded(width)
        self._planes = [
            nests.allocate([height, self.width], FLOAT) for _ in range(dtype.itemsize // 8)
        ]
        self._dtype, self._used = dtype, width

    def load(self, i: Size, j: Size) -> Scalar:
        values = [plane.load(i, j) for plane in self._planes]
        return make_complex(*values) if len(values) == 2 else values[0]

    def store(self, i: Size, j: Size, value: NumberLike) -> None:
        value = cast(value, self._dtype)
        for plane, part in zip(self._planes, parts(value) if len(self._planes) == 2 else [value]):
            plane.store([i, j], part)

    def update(self, i: Size, element: Callable[[Size], NumberLike]) -> None:
        nests.for_each([self.width], lambda j: self.store(i, j, element(j)))

    def read(self, i: Size, row: Array) -> None:
        nests.for_each([self._used], lambda j: self.store(i, j, row.load(j)))
        for j in range(self._used, self.width):
            self.store(i, j, 0)


def _magnitude(z: Scalar) -> Scalar:
    return abs(z.real) + abs(z.imag) if z.dtype.kind == "c" else abs(z)


def _less_product(total: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """`total - a * b`. LLVM may not regroup that, or it would vectorise down the columns."""
    if total.dtype.kind != "c":
        return total - a * b

    def dot(w: Scalar, x: Scalar, y: Scalar, z: Scalar) -> Scalar:
        return folding.add(apply(p.mul, w, x, reorder=True), apply(p.mul, y, z, reorder=True))

    real, imag = dot(a.real, b.real, -a.imag, b.imag), dot(a.real, b.imag, a.imag, b.real)
    return make_complex(total.real - real, total.imag - imag)


def _divider(pivot: Scalar) -> Callable[[Scalar], Scalar]:
    if pivot.dtype.kind != "c":
        return lambda x: x / pivot
    square = pivot.real * pivot.real + pivot.imag * pivot.imag
    inverse = make_complex(pivot.real / square, -pivot.imag / square)
    return lambda z: z * inverse


class Factors:
    """The LU factors of one matrix, in double precision. Rows stay where they are."""

    def __init__(self, matrix: Array, dtype: np.dtype) -> None:
        self._size, self._dtype = matrix.sizes[0], dtype
        self._rows = _Rows(self._size, self._size, dtype)
        self._order = nests.allocate([self._size], INT)
        """The row that holds each pivot."""
        nests.fill(self._order, lambda i: i)
        nests.for_each([self._size], lambda i: self._rows.read(i, matrix.pick({0: i})))
        (scale,) = nests.fold(
            [self._size, self._rows.width],
            [np.float64(0)],
            lambda index, total: [folding.add(total, _magnitude(self._rows.load(*index)))],
        )
        least, self.sign = nests.fold([self._size], [scale, np.float64(1)], self._eliminate)
        self.is_sound = (
            (least > scale * (_SMALL_PIVOT / self._size))
            & (scale < _SAFE_SCALE)
            & (scale > 1 / _SAFE_SCALE)
        )

    def _row(self, rank: Size) -> Size:
        return as_size(self._order.load(rank))

    def pivot(self, k: Size) -> Scalar:
        return self._rows.load(self._row(k), k)

    def _eliminate(self, index: tuple[Size, ...], least: Scalar, sign: Scalar) -> list[Scalar]:
        (k,), rows = index, self._rows

        def compare(index: tuple[Size, ...], peak: Scalar, best: Size) -> list[Size]:
            size = _magnitude(rows.load(self._row(rank := k + index[0]), k))
            return [select(size > peak, size, peak), select(size > peak, rank, best)]

        peak, best = nests.fold([self._size - k], [np.float64(0), k], compare)
        top, other = self._row(best), self._row(k)
        self._order.store([best], other)
        self._order.store([k], top)
        tail = _Rows(1, self._size, self._dtype)
        tail.update(0, lambda j: select(j > k, rows.load(top, j), 0))
        divide = _divider(rows.load(top, k))

        def subtract(number: Size) -> None:
            i = self._row(k + 1 + number)
            factor = divide(rows.load(i, k))
            rows.update(
                i,
                lambda j: select(
                    j == k, factor, _less_product(rows.load(i, j), factor, tail.load(0, j))
                ),
            )

        nests.for_each([self._size - k - 1], subtract)
        return [select(peak < least, peak, least), select(best == k, sign, -sign)]

    def solve(self, sides: Array, result: Array) -> Scalar:
        """Store the solutions, and tell whether they can be trusted."""
        width = sides.sizes[1]
        assert isinstance(width, int)
        strips = math.ceil(width * self._dtype.itemsize / _STRIP_BYTES)
        columns = min(_padded(math.ceil(width / strips)), width)

        def strip(index: tuple[Size, ...], total: Scalar) -> list[Scalar]:
            left = minimum(index[0] * columns, width - columns)  # the last may repeat some
            source, target = (each.narrow(1, left, columns) for each in (sides, result))
            return [total + self._substitute(source, target)]

        return self.is_sound & (nests.fold([strips], [np.float64(0)], strip)[0] < np.inf)

    def _substitute(self, sides: Array, result: Array) -> Scalar:
        """Solve for a few columns. Gives the sum of the solutions' magnitudes."""
        size, width = sides.sizes
        values, sums = _Rows(size, width, self._dtype), _Rows(1, width, self._dtype)
        nests.for_each([size], lambda i: values.read(i, sides.pick({0: self._row(i)})))

        def solve_row(step: Size) -> None:
            """Down through L, and then up through U."""
            is_down = step < size
            i = select(is_down, step, 2 * size - 1 - step)
            start, stop, row = select(is_down, 0, i + 1), select(is_down, i, size), self._row(i)

            def subtract(number: Size) -> None:
                factor = self._rows.load(row, k := start + number)
                sums.update(0, lambda j: _less_product(sums.load(0, j), factor, values.load(k, j)))

            sums.update(0, lambda j: values.load(i, j))
            nests.for_each([stop - start], subtract)
            divide = _divider(select(is_down, cast(1, self._dtype), self._rows.load(row, i)))
            values.update(i, lambda j: divide(sums.load(0, j)))

        def write(index: tuple[Size, ...], total: Scalar) -> list[Scalar]:
            result.store(index, value := values.load(*index))
            return [folding.add(total, _magnitude(value))]

        nests.for_each([2 * size], solve_row)
        return nests.fold(sides.sizes, [np.float64(0)], write)[0]
