"""Solutions of square linear systems, inverses and determinants."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from malt.ir.types import FLOAT, part_of
from malt.library import lapack
from malt.library.broadcasting import broadcast_shapes, elementwise, stretch
from malt.library.coercion import Operand, as_array, as_index, unwrapped
from malt.library.products import matmul
from malt.library.reshaping import expand_dims
from malt.tracing import nests
from malt.tracing.array import Array
from malt.tracing.context import fail
from malt.tracing.messages import check
from malt.tracing.registry import implements
from malt.tracing.scalar import Scalar, Size, cast, select, static

_SlogdetResult = type(np.linalg.slogdet(np.eye(1)))


def _solved(a: Array, b: Array) -> Array:
    working, dtype = lapack.dtypes(a, b)
    batch, size = broadcast_shapes(a.sizes[:-2], b.sizes[:-2]), a.sizes[-1]
    factors, solutions = (
        lapack.column_major(stretch(each, [*batch, *each.sizes[-2:]]), working) for each in (a, b)
    )
    pivots = nests.allocate([size], lapack.INTEGER)

    def solve_one(matrix: Array, sides: Array) -> None:
        status = lapack.call(
            "gesv",
            *(size, sides.sizes[1], *lapack.stored(matrix), pivots, *lapack.stored(sides)),
            writes=[matrix, pivots, sides],
        )
        check(status == 0, LinAlgError, "Singular matrix")

    lapack.for_each_matrix(solve_one, factors, solutions)
    return lapack.result(solutions, dtype)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = lapack.square_matrices(a), as_array(b)
    if not b.ndim:
        fail(ValueError, "solve: Input operand 1 does not have enough dimensions")
    sides = expand_dims(b, 1) if b.ndim == 1 else b
    message = "solve: the shapes {} and {} do not match"
    check(sides.sizes[-2] == a.sizes[-1], ValueError, message, a.sizes, b.sizes)
    solutions = _solved(a, sides.narrow(sides.ndim - 2, 0, a.sizes[-1]))
    return solutions.pick({solutions.ndim - 1: 0}) if b.ndim == 1 else solutions


def _identities(like: Array) -> Array:
    return nests.generate(like.sizes, lambda *index: cast(index[-2] == index[-1], like.dtype))


@implements(np.linalg.inv)
def inv(a: Any) -> Array:
    a = lapack.square_matrices(a)
    return _solved(a, _identities(a))


def _signs_and_logarithms(a: Array) -> tuple[Operand, Operand]:
    """Of the determinants, in double precision."""
    factors, size = lapack.column_major(a, lapack.dtypes(a)[0]), a.sizes[-1]
    signs, logarithms = (nests.allocate(a.sizes[:-2], each) for each in (factors.dtype, FLOAT))
    pivots = nests.allocate([size], lapack.INTEGER)

    def factorise(matrix: Array, sign: Array, logarithm: Array) -> None:
        status = lapack.call(
            "getrf", size, size, *lapack.stored(matrix), pivots, writes=[matrix, pivots]
        )

        def step(index: tuple[Size, ...], phase: Scalar, total: Scalar) -> list[Scalar]:
            (i,) = index
            pivot = matrix.load(i, i)
            length = abs(pivot)
            turn = pivot / length if pivot.dtype.kind == "c" else select(pivot < 0, -1.0, 1.0)
            phase = select(pivots.load(i) == i + 1, phase, -phase)
            return [phase * turn, total + np.log(length)]

        phase, total = nests.fold([size], [cast(1, matrix.dtype), np.float64(0)], step)
        sign.store((), select(status == 0, phase, 0))
        logarithm.store((), select(status == 0, total, -np.inf))

    lapack.for_each_matrix(factorise, factors, signs, logarithms)
    return unwrapped(signs), unwrapped(logarithms)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> tuple[Operand, Operand]:
    a = lapack.square_matrices(a)
    dtype = lapack.dtypes(a)[1]
    signs, logarithms = _signs_and_logarithms(a)
    return _SlogdetResult(signs.astype(dtype), logarithms.astype(part_of(dtype)))


@implements(np.linalg.det)
def det(a: Any) -> Operand:
    a = lapack.square_matrices(a)
    dtype = lapack.dtypes(a)[1]
    return elementwise(
        lambda sign, logarithm: cast(sign * np.exp(logarithm), dtype), *_signs_and_logarithms(a)
    )


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Array:
    square = lapack.square_matrices(a)
    exponent = static(as_index(n), "the exponent of a matrix")
    if exponent == 0:
        return _identities(square)
    if exponent == 1:
        return as_array(a)
    if exponent < 0:
        square, exponent = inv(square), -exponent
    product = None
    for bit in range(exponent.bit_length()):
        square = matmul(square, square) if bit else square
        if exponent >> bit & 1:
            product = square if product is None else matmul(product, square)
    return as_array(product)
