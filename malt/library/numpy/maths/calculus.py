"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from malt.ir.dtypes import FLOAT
from malt.library.core.broadcasting import into
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    operand,
    result_type,
    unwrapped,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims
from malt.library.numpy.maths import reductions
from malt.library.numpy.maths.sorting import as_vector, bisect
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.derivatives import is_differentiating, like
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    as_scalar,
    cast,
    known,
    make_complex,
    maximum,
    minimum,
    parts,
    select,
    static,
)


def neighbours(array: Array, axis: int) -> tuple[Array, Array]:
    """All but the last, and all but the first, along an axis."""
    with trusted():
        count = maximum(array.sizes[axis] - 1, 0)
        return array.narrow(axis, 0, count), array.narrow(axis, minimum(count, 1), count)


def _slope(values: list[Scalar], steps: list[Scalar], at: int) -> Scalar:
    """The slope, at one of three points, of the parabola through them."""
    (f0, f1, f2), (g, h) = values, steps
    if at == 0:
        return -(2 * g + h) / (g * (g + h)) * f0 + (g + h) / (g * h) * f1 - g / (h * (g + h)) * f2
    if at == 2:
        return h / (g * (g + h)) * f0 - (g + h) / (g * h) * f1 + (2 * h + g) / (h * (g + h)) * f2
    return -h / (g * (g + h)) * f0 + (h - g) / (g * h) * f1 + g / (h * (g + h)) * f2


def _gaps(places: Array, length: Size) -> Array:
    if places.ndim > 1:
        fail(ValueError, "distances must be either scalars or 1d")
    check(places.size == length, ValueError, "when 1d, distances must match the length of the axis")
    before, after = neighbours(as_array(places, FLOAT if places.dtype.kind in "iu" else None), 0)
    return after - before


def _derivative(array: Array, axis: int, spacing: Operand, edge_order: int) -> Array:
    length, dtype = array.sizes[axis], array.dtype if array.dtype.kind in "fcb" else FLOAT
    gaps = _gaps(spacing, length) if isinstance(spacing, Array) and spacing.ndim else None
    check(
        length > edge_order,
        ValueError,
        "Shape of array too small to calculate a numerical gradient",
    )
    is_even = True if gaps is None else np.all(gaps == gaps.load(0))
    result = nests.allocate(array.sizes, dtype, memory_order([array]))

    def step(i: Size) -> NumberLike:
        if gaps is not None:
            return gaps.load(i)
        return known(spacing.load()) if isinstance(spacing, Array) else spacing

    def fill(start: Size, count: Size, at: int, points: int, evenly: bool = False) -> None:
        """Each slope from `points` neighbouring values, among which its own is number `at`."""

        def slope(*index: Size) -> Scalar:
            first = start + index[axis] - at
            values = [
                cast(array.load(*index[:axis], first + n, *index[axis + 1 :]), dtype)
                for n in range(points)
            ]
            if points == 2 or evenly:
                return as_scalar(np.divide(values[-1] - values[0], (points - 1.0) * step(first)))
            return _slope(
                values, [cast(step(first + n), result_type(step(first), 1.0)) for n in (0, 1)], at
            )

        nests.fill(result.narrow(axis, start, count), slope)

    with trusted():
        branch(
            is_even,
            lambda: fill(1, length - 2, 1, 3, evenly=True),
            lambda: fill(1, length - 2, 1, 3),
        )
        fill(0, 1, 0, edge_order + 1)
        fill(length - 1, 1, edge_order, edge_order + 1)
    return result


@implements(np.gradient)
def _gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: AxisLike = None, edge_order: Size = 1
) -> Array | tuple[Array, ...]:
    array, edge_order = as_array(f), static(edge_order, "`edge_order`")
    axes, spacings = as_axes(axis, array.ndim), [operand(each) for each in varargs or [1.0]]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        fail(TypeError, "invalid number of arguments")
    if edge_order not in (1, 2):
        fail(ValueError, "'edge_order' must be 1 or 2")
    results = tuple(_derivative(array, *each, edge_order) for each in zip(axes, spacings))
    return results[0] if len(results) == 1 else results


@implements(np.trapezoid)
def _trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: Size = -1) -> Operand:
    heights = as_array(y)
    along = as_axis(axis, heights.ndim)
    if x is not None:
        places = as_array(x)
        if places.ndim == 1:
            places = expand_dims(places, tuple(n for n in range(heights.ndim) if n != along))
        before, after = neighbours(places, as_axis(axis, places.ndim))
        dx = after - before
    left, right = neighbours(heights, along)
    return reductions.total(operand(dx) * (right + left) / 2.0, axis)


def _register_cumulative(function: Callable[..., object], ufunc: np.ufunc) -> None:
    @implements(function)
    def cumulative(
        x: ArrayLike,
        /,
        *,
        axis: Size | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        include_initial: Condition = False,
    ) -> Operand:
        array = as_array(np.atleast_1d(as_array(x)))
        if axis is None and array.ndim > 1:
            fail(ValueError, "For arrays which have more than one dimension `axis` is required.")
        axis = as_axis(0 if axis is None else axis, array.ndim)
        if not static(include_initial, "`include_initial`"):
            return reductions.accumulate(ufunc, array, axis, dtype, out)
        dtype = dtype if out is None else as_dtype(dtype, out.dtype)
        steps = reductions.accumulate(ufunc, array, axis, dtype)
        shape = [1 if n == axis else size for n, size in enumerate(steps.sizes)]
        initial = nests.generate(shape, lambda *_: steps.dtype.type(ufunc.identity))
        return into(out, as_array(np.concatenate((initial, steps), axis)), "unsafe")


_register_cumulative(np.cumulative_sum, np.add)
_register_cumulative(np.cumulative_prod, np.multiply)


def _periodic(xp: Array, fp: Array, period: float | Scalar) -> tuple[Array, Array]:
    """One period of a table, with a point of the next at each end."""
    order = np.argsort(xp := xp % period)
    xp, fp = xp[order], fp[order]
    places = np.concatenate((xp[-1:] - period, xp, xp[:1] + period))
    return as_array(places), as_array(np.concatenate((fp[-1:], fp, fp[:1])))


def _between(x: Scalar, x0: Scalar, x1: Scalar, f0: Scalar, f1: Scalar) -> Scalar:
    if f0.dtype.kind == "c":
        return make_complex(*(_between(x, x0, x1, *pair) for pair in zip(parts(f0), parts(f1))))
    slope = (f1 - f0) / (x1 - x0)
    forward, backward = slope * (x - x0) + f0, slope * (x - x1) + f1
    # An infinite value spoils the formula from one end, and perhaps not from the other.
    fallback = select((backward != backward) & (f0 == f1), f0, backward)
    value = select(x == x0, f0, select(forward == forward, forward, fallback))
    if not is_differentiating():
        return value
    # On a knot the value is copied, but it still moves with the line.
    return like(value, select(abs(slope) < math.inf, forward, value))


@implements(np.interp)
def _interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: float | Scalar | None = None,
) -> Operand:
    points, xp, fp = as_array(x), as_vector(xp), as_vector(fp)
    if "c" in (points.dtype.kind, xp.dtype.kind):
        fail(TypeError, "Cannot cast array data from complex to float64")
    dtype = np.promote_types(fp.dtype, FLOAT)
    points, xp, fp = as_array(points, FLOAT), as_array(xp, FLOAT), as_array(fp, dtype)
    check(xp.size == fp.size, ValueError, "fp and xp are not of the same length.")
    check((xp.size > 0) | (points.size == 0), ValueError, "array of sample points is empty")
    if period is not None:
        check(period != 0, ValueError, "period must be a non-zero value")
        length: Any = abs(period)
        points, (xp, fp) = as_array(points % length), _periodic(xp, fp, length)
        left = right = None
    ends = [None if each is None else cast(as_array(each).load(), dtype) for each in (left, right)]
    last = xp.size - 1

    def interval(value: Scalar) -> Size:
        return bisect(last, lambda n: xp.load(n + 1) <= value)

    def height(value: Scalar, i: Size) -> Scalar:
        j = minimum(i + 1, last)
        if is_differentiating():  # the last knot has the slope of the line that ends there
            j = select(i == last, maximum(last - 1, 0), j)
        inside = _between(value, xp.load(i), xp.load(j), fp.load(i), fp.load(j))
        low, high = (fp.load(n) if end is None else end for n, end in zip((0, last), ends))
        inside = select(
            last == 0, fp.load(0), select(value == value, inside, cast(math.nan, dtype))
        )
        return select(value < xp.load(0), low, select(value > xp.load(last), high, inside))

    def one_by_one() -> Array:
        return nests.generate(points.sizes, lambda *i: height(x := points.load(*i), interval(x)))

    def in_order() -> Array:
        """A point then mostly lies where the one before did, or just after."""
        result = nests.allocate(points.sizes, dtype)

        def step(index: tuple[Size, ...], guess: Size) -> list[Size]:
            value = points.load(*index)

            def search(i: Size, tries: int) -> Size:
                if not tries:
                    return interval(value)
                following = minimum(i + 1, last)
                fits = (xp.load(i) <= value) & (value < xp.load(following))
                return nests.choose(fits, lambda: i, lambda: search(following, tries - 1))

            i = search(guess, 3)
            result.store(index, height(value, i))
            return [i]

        nests.fold(points.sizes, [0], step)
        return result

    is_ordered = points.ndim == 1 and np.all(np.less_equal(*neighbours(points, 0)))
    return unwrapped(branch(is_ordered, in_order, one_by_one))
