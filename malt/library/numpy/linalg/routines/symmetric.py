"""Eigenvalues and eigenvectors of a Hermitian matrix.

Reflectors make it real and tridiagonal, and shifted QL steps then make that diagonal. Throughout,
`d` is the diagonal, and `e[i]` joins `d[i]` to `d[i + 1]`.
"""

from __future__ import annotations

import numpy as np

from malt.library.core.algorithm import algorithm
from malt.library.core.scalar_math import copysign
from malt.library.numpy.linalg.routines import reflectors
from malt.library.numpy.linalg.routines.reflectors import after, conjugate
from malt.library.numpy.linalg.routines.rotations import length_of, rotate, rotation, swap
from malt.library.numpy.linalg.routines.scaling import roundoff, scale, unit_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Condition, Scalar, Size, cast, maximum, select

_MOST_STEPS = 30
"""For each eigenvalue. It usually takes two."""


def _reversed(array: Array) -> Array:
    for axis, size in enumerate(array.sizes):
        array = array.narrow(axis, size - 1, size, -1)
    return array


def _mirror(matrix: Array) -> None:
    """Complete a Hermitian matrix from its lower triangle."""

    def row(i: Size) -> None:
        nests.for_each([i], lambda j: matrix.store([j, i], conjugate(matrix.load(i, j))))
        matrix.store([i, i], matrix.load(i, i).real)

    nests.for_each(matrix.sizes[:1], row)


def _tridiagonalise(matrix: Array, d: Array, e: Array, scales: Array) -> None:
    def step(k: Size) -> None:
        column, rest = after(matrix.pick({1: k}), k + 1), after(matrix, k + 1, k + 1)
        scales.store([k], factor := reflectors.make_reflector(column))
        e.store([k], column.load(0).real)

        def from_one_side(_: Size) -> None:
            """`H* A H` is `H* (H* A)*`, and Hermitian."""
            reflectors.reflect(rest, column, conjugate(factor))
            _take_adjoint(rest)

        nests.for_each([2], from_one_side)

    nests.for_each(e.sizes, step)
    nests.fill(d, lambda i: matrix.load(i, i).real)


def _take_adjoint(matrix: Array) -> None:
    def exchange(i: Size, j: Size) -> None:
        below, above = matrix.load(i, j), matrix.load(j, i)
        matrix.store([i, j], conjugate(above))
        matrix.store([j, i], conjugate(below))

    nests.for_each(matrix.sizes[:1], lambda i: nests.for_each([i + 1], lambda j: exchange(i, j)))


def _is_negligible(joint: Scalar, a: Scalar, b: Scalar) -> Scalar:
    floor = float(np.finfo(joint.dtype).tiny)
    return joint * joint <= roundoff(joint.dtype) ** 2 * abs(a * b) + floor


def _solve_pair(d: Array, e: Array, vectors: Array | None, i: Size) -> None:
    """Diagonalise the block of two rows at `i`. The eigenvalue of larger size comes first."""
    a, b, c = d.load(i), e.load(i), d.load(i + 1)
    total, difference = a + c, a - c
    gap = length_of(difference, 2 * b)
    large = (total + select(total < 0, -gap, gap)) / 2
    d.store([i], large)
    d.store([i + 1], (a * c - b * b) / large)
    e.store([i], 0)
    side = difference + select(difference < 0, -gap, gap)
    is_steep = abs(side) > abs(2 * b)
    x, y, _ = rotation(select(is_steep, side, 2 * b), select(is_steep, -2 * b, -side))
    cosine, sine = select(is_steep, y, x), select(is_steep, x, y)
    is_other = (total < 0) == (difference < 0)  # that vector is the small eigenvalue's
    rotate(vectors, i, i + 1, select(is_other, -sine, cosine), select(is_other, cosine, sine))


@algorithm
def _ql_step(d: Array, e: Array, vectors: Array | None, near: Size, far: Size, way: Size) -> None:
    """Chase a bulge from `far` to `near`, with Wilkinson's shift. `way` is the sign of the span."""
    back = select(way < 0, 1, 0)  # e[i - back] joins i to i + way
    cosine = sine = cast(1, d.dtype)
    slope = (d[near + way] - d[near]) / (2 * e[near - back])
    lead = d[far] - d[near] + e[near - back] / (slope + copysign(length_of(slope, sine), slope))
    moved = cast(0, d.dtype)
    i = far
    while i != near:
        j = i - way
        joint = cosine * e[j - back]
        cosine, sine, length = rotation(lead, sine * e[j - back])
        if i != far:
            e[i - back] = length
        rest = d[i] - moved
        turned = (d[j] - rest) * sine + 2 * cosine * joint
        moved = sine * turned
        d[i] = rest + moved
        lead = cosine * turned - joint
        rotate(vectors, i, j, cosine, sine)
        i = j
    d[near] -= moved
    e[near - back] = lead


@algorithm
def _end_of_block(d: Array, e: Array, start: Size, limit: Size, way: Size) -> Size:
    """The last place, on the way to the limit, that is still joined to the start."""
    back, end = select(way < 0, 1, 0), start
    while end != limit:
        if _is_negligible(e[end - back], d[end], d[end + way]):
            e[end - back] = 0
            break
        end += way
    return end


@algorithm
def _diagonalise(d: Array, e: Array, vectors: Array | None) -> Condition:
    """Tells whether it has converged."""
    size = d.sizes[0]
    steps = _MOST_STEPS * size
    start: Size = 0
    while start < size and steps > 0:
        stop = _end_of_block(d, e, start, size - 1, 1)
        is_rising = abs(d[stop]) >= abs(d[start])  # the small end converges first
        near, last = select(is_rising, start, stop), select(is_rising, stop, start)
        way = select(is_rising, 1, -1)
        while near != last and steps > 0:
            far = _end_of_block(d, e, near, last, way)
            if far == near:
                near += way
            elif far == near + way:
                _solve_pair(d, e, vectors, select(is_rising, near, far))
                near = far
            else:
                _ql_step(d, e, vectors, near, far, way)
                steps -= 1
        start = stop + 1
    return (steps > 0) | (size == 0)


@algorithm
def _sort(values: Array, vectors: Array | None) -> None:
    for i in range(values.sizes[0] - 1):
        least = i
        for j in range(i + 1, values.sizes[0]):
            if values[j] < values[least]:
                least = j
        swap(values, i, least)
        swap(vectors, i, least)


def decompose(matrix: Array, values: Array, lower: bool, with_vectors: bool) -> Condition:
    """Store rising eigenvalues, and the vectors over the matrix. Tells whether it has converged."""
    joints = maximum(values.sizes[0] - 1, 0)
    e, scales = nests.allocate([joints], values.dtype), nests.allocate([joints], matrix.dtype)
    # The upper triangle is the lower one of the matrix that is read backwards.
    turned = [each if lower else _reversed(each) for each in (matrix, values, e)]
    _mirror(turned[0])
    scale(matrix, 1 / (unit := unit_of(matrix)))
    _tridiagonalise(turned[0], turned[1], turned[2], scales)
    if with_vectors:
        _expand(turned[0], scales)
    vectors = matrix if with_vectors else None
    has_converged = _diagonalise(values, e, vectors)
    _sort(values, vectors)
    scale(values, unit)
    return has_converged


def _expand(matrix: Array, scales: Array) -> None:
    """Replace the reflectors, which start below the diagonal, with their product."""
    (count,), one = scales.sizes, cast(1, matrix.dtype)

    def shift(number: Size, i: Size) -> None:
        matrix.store([i + 1, count - number], matrix.load(i + 1, count - number - 1))

    nests.for_each([count, count], shift)
    reflectors.expand(after(matrix, 1, 1), scales)

    def set_edges(i: Size) -> None:
        matrix.store([i, 0], select(i == 0, one, 0))
        matrix.store([0, i], select(i == 0, one, 0))

    nests.for_each(matrix.sizes[:1], set_edges)
