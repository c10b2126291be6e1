"""The singular values of a real upper bidiagonal matrix, by Demmel and Kahan's QR steps.

`d` is the diagonal, and `e[i]` joins `d[i]` to `d[i + 1]`. Rotations of rows also turn the columns
of `left`, and rotations of columns those of `right`. A step upwards is a step down the transposed
matrix that is read backwards, so one piece of code makes both.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from malt.ir.dtypes import BOOL
from malt.library.core.algorithm import algorithm
from malt.library.core.scalar_math import copysign, sqrt
from malt.library.numpy.linalg.routines.rotations import length_of, rotate, rotation, swap
from malt.library.numpy.linalg.routines.scaling import larger, roundoff, scale, smaller
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Condition, Scalar, Size, cast, select

_MOST_STEPS = 30
"""For each singular value. It usually takes two."""

_Turn = tuple[Scalar, Scalar]
"""A cosine and a sine."""


@dataclass(frozen=True)
class Bidiagonal:
    d: Array
    e: Array
    left: Array | None
    right: Array | None

    def turn(self, i: Size, j: Size, rows: _Turn, columns: _Turn, is_transposed: Condition) -> None:
        for vectors, own, other in ((self.left, rows, columns), (self.right, columns, rows)):
            cosine, sine = (select(is_transposed, *pair) for pair in zip(other, own))
            rotate(vectors, i, j, cosine, sine)


def _tolerance(dtype: np.dtype) -> float:
    return max(10, roundoff(dtype) ** -0.125) * roundoff(dtype)


def transpose(matrix: Bidiagonal) -> None:
    """Take `e` to be below the diagonal, and rotate it to above."""
    d, e = matrix.d, matrix.e

    def step(i: Size) -> None:
        cosine, sine, length = rotation(d.load(i), e.load(i))
        d.store([i], length)
        e.store([i], sine * d.load(i + 1))
        d.store([i + 1], cosine * d.load(i + 1))
        rotate(matrix.left, i, i + 1, cosine, sine)

    nests.for_each(e.sizes, step)


def _solve_pair(matrix: Bidiagonal, i: Size) -> None:
    """Diagonalise the block of two rows at `i`. The value of larger size comes first."""
    first, joint, second = matrix.d.load(i), matrix.e.load(i), matrix.d.load(i + 1)
    is_swapped = abs(second) > abs(first)
    big, small = select(is_swapped, second, first), select(is_swapped, first, second)
    gap, slope = (abs(big) - abs(small)) / abs(big), joint / big
    wide, narrow = length_of(2 - gap, slope), length_of(gap, slope)
    growth = (wide + narrow) / 2
    tangent = (slope / (wide + 2 - gap) + slope / (narrow + gap)) * (1 + growth) / 2
    cosine, sine, _ = rotation(one := cast(1, big.dtype), tangent)
    usual = [
        *(big * growth, small / growth),
        *((cosine + sine * slope) / growth, small / big * sine / growth, cosine, sine),
    ]
    lopsided = [joint, big / joint * small, one, small / joint, big / joint, one]
    is_lopsided = abs(big) < roundoff(big.dtype) * abs(joint)
    large, little, *turns = (select(is_lopsided, *pair) for pair in zip(lopsided, usual))
    a, b, c, d = (select(is_swapped, *pair) for pair in zip(turns[::-1], turns))
    matrix.d.store([i], large)
    matrix.d.store([i + 1], little)
    matrix.e.store([i], 0)
    matrix.turn(i, i + 1, (a, b), (c, d), False)


def _least_of_pair(first: Scalar, joint: Scalar, second: Scalar) -> Scalar:
    """The smaller singular value of a block of two rows."""
    a, b = abs(first), abs(second)
    return 2 * a / (length_of(a + b, joint) + length_of(a - b, joint)) * b


@algorithm
def _qr_step(matrix: Bidiagonal, start: Size, end: Size, way: Size, shift: Scalar) -> None:
    """Chase a bulge from start to end. Without a shift, nothing is subtracted."""
    d, e, back = matrix.d, matrix.e, select(way < 0, 1, 0)  # e[i - back] joins i to i + way
    has_shift, lead, bulge = shift != 0, d[start], e[start - back]
    if has_shift:
        lead = (abs(lead) - shift) * (copysign(cast(1, d.dtype), lead) + shift / lead)
    row_cosine, row_sine = cast(1, d.dtype), cast(0, d.dtype)
    i = start
    while i != end:
        j = i + way
        cosine, sine, length = rotation(lead, bulge)
        if i != start:
            e[i - way - back] = select(has_shift, length, row_sine * length)
        top = select(has_shift, cosine * d[i] + sine * e[i - back], row_cosine * length)
        joint, below = cosine * e[i - back] - sine * d[i], cosine * d[j]
        row_cosine, row_sine, d[i] = rotation(top, sine * d[j])
        lead = select(has_shift, row_cosine * joint + row_sine * below, below)
        d[j] = row_cosine * below - select(has_shift, row_sine * joint, 0)
        if j != end:
            bulge = select(has_shift, row_sine, 1) * e[j - back]
            e[j - back] *= row_cosine
        matrix.turn(i, j, (row_cosine, row_sine), (cosine, sine), way < 0)
        i = j
    e[end - way - back] = select(has_shift, lead, row_sine * lead)


@algorithm
def _split_or_step(matrix: Bidiagonal, start: Size, end: Size, way: Size, peak: Scalar) -> None:
    """Drop a joint that changes no singular value by more than the tolerance, or else step."""
    d, e, back = matrix.d, matrix.e, select(way < 0, 1, 0)
    tolerance, unit = _tolerance(d.dtype), roundoff(d.dtype)
    last = end - way - back
    if abs(e[last]) <= tolerance * abs(d[end]):
        e[last] = 0
        return
    least = bound = abs(d[start])
    i = start
    while i != end:
        if abs(e[i - back]) <= tolerance * bound:
            e[i - back] = 0
            return
        bound = abs(d[i + way]) * (bound / (bound + abs(e[i - back])))
        least = smaller(least, bound)
        i += way
    shift = _least_of_pair(d[end - way], e[last], d[end])
    would_swamp = cast(d.sizes[0], d.dtype) * tolerance * least <= unit * peak
    is_futile = shift <= unit**0.5 * abs(d[start])
    _qr_step(matrix, start, end, way, select(would_swamp | is_futile, cast(0, d.dtype), shift))


@algorithm
def _negligible(d: Array, e: Array) -> Scalar:
    """A size that is small even beside the least singular value."""
    least = bound = abs(d[0])
    for i in range(e.sizes[0]):
        if least > 0:
            bound = abs(d[i + 1]) * (bound / (bound + abs(e[i])))
            least = smaller(least, bound)
    count = cast(d.sizes[0], d.dtype)
    floor = 6 * count * count * float(np.finfo(d.dtype).tiny)
    return larger(floor, _tolerance(d.dtype) * least / sqrt(count))


@algorithm
def _diagonalise(matrix: Bidiagonal) -> Condition:
    d, e = matrix.d, matrix.e
    negligible, steps = _negligible(d, e), _MOST_STEPS * d.sizes[0]
    bottom = d.sizes[0] - 1
    old_top: Size = -1
    old_bottom: Size = -1
    is_falling: Condition = np.True_
    while bottom > 0 and steps > 0:
        top, peak = bottom, abs(d[bottom])
        while top > 0 and not abs(e[top - 1]) <= negligible:
            top -= 1
            peak = larger(peak, larger(abs(d[top]), abs(e[top])))
        if top > 0:
            e[top - 1] = 0
        if bottom - top < 2:
            if top < bottom:
                _solve_pair(matrix, top)
            bottom = top - 1
        else:
            if top > old_bottom or bottom < old_top:  # a new block, whose small end converges first
                is_falling = abs(d[top]) >= abs(d[bottom])
            old_top, old_bottom = top, bottom
            start, end = select(is_falling, top, bottom), select(is_falling, bottom, top)
            _split_or_step(matrix, start, end, select(is_falling, 1, -1), peak)
            steps -= 1
    return cast(bottom <= 0, BOOL)


@algorithm
def decompose(matrix: Bidiagonal) -> Condition:
    """Leave falling singular values in `d`, which is not empty. Tells whether it has converged."""
    d, size = matrix.d, matrix.d.sizes[0]
    has_converged = _diagonalise(matrix)
    for i in range(size):
        sign = copysign(cast(1, d.dtype), d[i])
        d[i] = abs(d[i])
        if matrix.left is not None and matrix.right is not None:
            if size == 1:
                scale(matrix.left, sign)
            else:
                scale(matrix.right.pick({1: i}), sign)
    for done in range(size - 1):
        last = size - 1 - done
        least: Size = 0
        for i in range(1, last + 1):
            if d[i] <= d[least]:
                least = i
        swap(d, least, last)
        swap(matrix.left, least, last)
        swap(matrix.right, least, last)
    return has_converged
