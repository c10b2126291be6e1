"""Plane rotations and exchanges of columns."""

from __future__ import annotations

from malt.library.core.scalar_math import sqrt
from malt.library.numpy.linalg.routines.scaling import larger, times, unit_near
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Scalar, Size, cast, select


def rotation(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The cosine and the sine that turn `(x, y)` to `(r, 0)`, and `r`, with the sign of `x`."""
    unit = unit_near(larger(abs(x), abs(y)))
    inverse = 1 / unit
    a, b = x * inverse, y * inverse
    length = sqrt(a * a + b * b)
    length = select(a < 0, -length, length)
    is_zero = length == 0
    zero, one = cast(0, x.dtype), cast(1, x.dtype)
    return select(is_zero, one, a / length), select(is_zero, zero, b / length), length * unit


def length_of(x: Scalar, y: Scalar) -> Scalar:
    return abs(rotation(x, y)[2])


def rotate(vectors: Array | None, first: Size, second: Size, cosine: Scalar, sine: Scalar) -> None:
    """Turn two columns, if there are any."""
    if vectors is None:
        return

    def turn(row: Size) -> None:
        x, y = vectors.load(row, first), vectors.load(row, second)
        vectors.store([row, first], times(x, cosine) + times(y, sine))
        vectors.store([row, second], times(y, cosine) - times(x, sine))

    nests.for_each(vectors.sizes[:1], turn)


def swap(array: Array | None, first: Size, second: Size) -> None:
    """Exchange two places along the last axis, if there is an array."""
    if array is None:
        return

    def exchange(*row: Size) -> None:
        x, y = array.load(*row, first), array.load(*row, second)
        array.store([*row, first], y)
        array.store([*row, second], x)

    nests.for_each(array.sizes[:-1], exchange)
