"""Evaluates SciPy's piecewise polynomials and B-splines, and their derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from malt.ir.dtypes import FLOAT
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_array
from malt.library.core.registry import once_imported, remote_method
from malt.tracing.boundary import insides
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Scalar, Size, as_scalar, is_number, select, static
from malt.tracing.values.remote import Remote

Piece = Callable[..., Scalar]
"""The value for a point, the number of its interval, and the position among the outputs."""
Form = tuple[Array, int, Piece]
"""The breakpoints, how many of them at each end lie outside the domain, and the pieces."""


@algorithm
def _interval(knots: Array, low: Size, high: Size, point: Scalar, sign: Scalar) -> Size:
    """The last knot from `low` up to `high` that is not beyond the point, or else `low`."""
    while high - low > 1:
        middle = (low + high) >> 1
        is_passed = sign * knots.load(middle) <= sign * point
        low, high = select(is_passed, middle, low), select(is_passed, high, middle)
    return low


def _polynomials(found: Mapping[str, Any], order: int) -> Form:
    knots, coefficients = found["x"], found["c"]
    count = static(coefficients.sizes[0], "the degree of a spline")

    def piece(point: Scalar, interval: Size, *output: Size) -> Scalar:
        offset, power, total = point - knots.load(interval), 1.0, as_scalar(np.float64(0))
        for degree in range(order, count):
            coefficient = coefficients.load(count - 1 - degree, interval, *output)
            total += coefficient * power * float(math.perm(degree, order))
            power = power * offset
        return total

    return knots, 0, piece


def _b_splines(found: Mapping[str, Any], order: int) -> Form:
    knots, coefficients, degree = found["t"], found["c"], int(found["k"])

    def piece(point: Scalar, interval: Size, *output: Size) -> Scalar:
        """By the recurrence of Cox and de Boor, whose last steps differentiate."""
        basis: list[Any] = [1.0 if order <= degree else 0.0]
        for level in range(1, degree + 1):
            lower, basis = basis, [0.0]
            for n, each in enumerate(lower, 1):
                left, right = knots.load(interval + n - level), knots.load(interval + n)
                is_slope = level > degree - order
                scaled = each * level if is_slope else each
                weight = select(right == left, 0.0, scaled / select(right == left, 1, right - left))
                basis[-1] += -weight if is_slope else weight * (right - point)
                basis.append(weight if is_slope else weight * (point - left))
        first = interval - degree
        terms = (coefficients.load(first + n, *output) * each for n, each in enumerate(basis))
        return sum(terms, as_scalar(np.float64(0)))

    return knots, degree, piece


def _evaluate(
    form: Callable[[Mapping[str, Any], int], Form],
    spline: Remote,
    /,
    x: object = None,
    nu: object = 0,
    extrapolate: object = None,
    *more: object,
    **named: object,
) -> Any:
    found = insides.read(spline)
    arrays = [found[name] for name in ("c", "x", "t") if name in found]
    is_real = len(arrays) == 2 and all(isinstance(a, Array) and a.dtype == FLOAT for a in arrays)
    gives_numpy = "numpy" in found.get("asarray", np.asarray).__module__.split(".")
    is_usual = is_real and gives_numpy and found["axis"] == 0
    if more or named or not is_usual or not (is_number(x) or isinstance(x, Array)):
        return NotImplemented
    beyond = found["extrapolate"] if extrapolate is None else extrapolate
    is_fixed = type(nu) is int and nu >= 0 and type(beyond) in (bool, np.bool_, str)
    if not is_fixed or as_array(x).dtype.kind == "c" or beyond not in (True, False, "periodic"):
        return NotImplemented
    points, (knots, margin, piece) = as_array(x, FLOAT), form(found, nu)  # type: ignore[arg-type]
    last = knots.sizes[0] - 1 - margin
    start, end = knots.load(margin), knots.load(last)
    sign = as_scalar(select(end >= start, np.float64(1), np.float64(-1)))
    if beyond == "periodic":
        points = as_array(start + (points - start) % (end - start))

    def value(*index: Size) -> Scalar:
        point = points.load(*index[: points.ndim])
        result = piece(point, _interval(knots, margin, last, point, sign), *index[points.ndim :])
        is_inside = (sign * point >= sign * start) & (sign * point <= sign * end)
        is_taken = point == point if beyond and beyond != "periodic" else is_inside
        return as_scalar(select(is_taken, result, math.nan))

    outputs = found["c"].sizes[1 if "t" in found else 2 :]
    result = nests.allocate([*points.sizes, *outputs], FLOAT)
    nests.fill(result, value)
    return result


@once_imported("scipy.interpolate")
def _register(module: ModuleType) -> None:
    remote_method(module.PPoly, "__call__")(functools.partial(_evaluate, _polynomials))
    remote_method(module.BSpline, "__call__")(functools.partial(_evaluate, _b_splines))
