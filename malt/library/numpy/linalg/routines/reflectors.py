"""Householder's reflectors `1 - scale * v v*`, and the QR factorisation that is made of them.

A reflector is kept in the part of a column that it has cleared. The first element of `v` is 1, and
is not stored.
"""

from __future__ import annotations

import numpy as np

from malt.ir.dtypes import part_of
from malt.library.core.scalar_math import copysign, sqrt
from malt.library.numpy.linalg.routines.scaling import times, unit_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import (
    Scalar,
    Size,
    as_scalar,
    cast,
    maximum,
    minimum,
    parts,
    select,
)


def conjugate(z: Scalar) -> Scalar:
    return as_scalar(np.conjugate(z)) if z.dtype.kind == "c" else z


def squared(z: Scalar) -> Scalar:
    real, imag = parts(z)
    return real * real + imag * imag if z.dtype.kind == "c" else z * z


def after(array: Array, *starts: Size) -> Array:
    """`array[starts[0]:, starts[1]:]`."""
    for axis, start in enumerate(starts):
        array = array.narrow(axis, start, maximum(array.sizes[axis] - start, 0))
    return array


def set_identity(matrix: Array) -> None:
    nests.fill(matrix, lambda i, j: select(i == j, cast(1, matrix.dtype), 0))


def inner(a: Array, b: Array, start: Scalar) -> Scalar:
    """`start + vdot(a, b)`."""
    return nests.fold(
        a.sizes, [start], lambda i, total: [total + conjugate(a.load(*i)) * b.load(*i)]
    )[0]


def make_reflector(column: Array) -> Scalar:
    """Replace a column with the real number that is left of it, and `v`. Gives the scale."""
    unit, tail, real = unit_of(column), after(column, 1), part_of(column.dtype)
    inverse = 1 / unit

    def add(index: tuple[Size, ...], total: Scalar, is_clear: Scalar) -> list[Scalar]:
        value = tail.load(*index)
        return [total + squared(times(value, inverse)), is_clear & (value == 0)]

    first = column.load(0)
    head = times(first, inverse)
    total, is_clear = nests.fold(tail.sizes, [squared(head), parts(first)[1] == 0], add)
    left = -copysign(sqrt(total), cast(head, real))
    divisor = select(is_clear, cast(1, column.dtype), head - left)
    nests.fill(tail, lambda i: times(tail.load(i), inverse) / divisor)
    column.store([0], select(is_clear, first, cast(left * unit, column.dtype)))
    return select(is_clear, cast(0, column.dtype), (left - head) / left)


def reflect(matrix: Array, reflector: Array, scale: Scalar) -> None:
    """Multiply a matrix from the left."""
    tail = after(reflector, 1)

    def one_column(j: Size) -> None:
        top, rest = matrix.load(0, j), after(matrix.pick({1: j}), 1)
        amount = scale * inner(tail, rest, top)
        matrix.store([0, j], top - amount)
        nests.for_each(tail.sizes, lambda i: rest.store([i], rest.load(i) - amount * tail.load(i)))

    nests.when(scale != 0, lambda: nests.for_each(matrix.sizes[1:], one_column))


def clear_column(matrix: Array) -> Scalar:
    """Reflect a matrix so that its first column has one element. Gives the reflector's scale."""
    scale = make_reflector(column := matrix.pick({1: 0}))
    reflect(after(matrix, 0, 1), column, conjugate(scale))
    return scale


def factorise(matrix: Array, scales: Array) -> None:
    """Leave R in the upper triangle, and below it the reflectors whose product is Q."""
    count = minimum(*matrix.sizes)
    nests.for_each([count], lambda k: scales.store([k], clear_column(after(matrix, k, k))))


def multiply(matrix: Array, reflectors: Array, scales: Array) -> None:
    """Multiply the first rows of a matrix from the left by the product of the reflectors."""
    (count,), rows = scales.sizes, matrix.narrow(0, 0, reflectors.sizes[0])

    def step(number: Size) -> None:
        k = count - 1 - number
        reflect(after(rows, k), after(reflectors.pick({1: k}), k), scales.load(k))

    nests.for_each([count], step)


def expand(matrix: Array, scales: Array) -> None:
    """Replace the reflectors in the first columns of a matrix with their product."""
    (count,), one = scales.sizes, cast(1, matrix.dtype)
    nests.fill(after(matrix, 0, count), lambda i, j: select(i == count + j, one, 0))

    def step(number: Size) -> None:
        k = count - 1 - number
        column, scale = matrix.pick({1: k}), scales.load(k)
        reflect(after(matrix, k, k + 1), after(column, k), scale)
        nests.fill(column, lambda i: select(i > k, -scale * column.load(i), 0))
        column.store([k], 1 - scale)

    nests.for_each([count], step)
