"""Polynomials, as vectors of coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import FLOAT, INT
from malt.library.core.algorithm import algorithm
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_index, operand, unwrapped
from malt.library.core.registry import implements
from malt.library.numpy.maths.calculus import neighbours
from malt.library.numpy.maths.sorting import as_vector
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import check, fail, refuse
from malt.tracing.core.scalar import Scalar, Size, cast, maximum, static
from malt.tracing.values.union import Union

_UNROLLED_DEGREE = 16


@implements(np.polyval)
def _polyval(p: ArrayLike, x: ArrayLike) -> Operand:
    coefficients, points = as_array(p), as_array(x)
    if coefficients.ndim != 1:
        refuse(
            "`polyval` is supported for a vector of coefficients", "write Horner's rule as a loop"
        )
    count, dtype = coefficients.sizes[0], np.promote_types(coefficients.dtype, points.dtype)
    if isinstance(count, int) and count <= _UNROLLED_DEGREE:

        def horner(value: Scalar) -> Scalar:
            total = cast(0, value.dtype)
            for i in range(count):
                total = total * value + coefficients.load(i)
            return total

        return elementwise(horner, points)
    if dtype != points.dtype:
        check(
            count > 0,
            CompileError,
            "a polynomial without coefficients is not supported\ngive it a zero",
        )
    # With the points in the inner loop, it vectorises.
    result = nests.allocate(points.sizes, dtype, memory_order([points]))
    nests.fill(result, lambda *_: 0)

    def step(i: Size) -> None:
        coefficient = coefficients.load(i)
        nests.fill(result, lambda *index: result.load(*index) * points.load(*index) + coefficient)

    nests.for_each([count], step)
    return unwrapped(result)


@implements(np.polyder)
def _polyder(p: ArrayLike, m: Size = 1) -> Array:
    result, times = as_vector(p), static(as_index(m), "the order of a derivative")
    if times < 0:
        fail(ValueError, "Order of derivative must be positive (see polyint)")
    for _ in range(times):
        leading, _ = neighbours(result, 0)
        result = nests.generate(
            leading.sizes, lambda i: leading.load(i) * cast(leading.size - i, INT)
        )
    return result


@implements(np.polyint)
def _polyint(p: ArrayLike, m: Size = 1) -> Array:
    result = as_vector(p)
    if (times := static(as_index(m), "the order of an integral")) < 0:
        fail(ValueError, "Order of integral must be positive (see polyder)")
    for _ in range(times):
        result = as_array(np.append(result / (result.size - _counted(result.size)), 0.0))
    return result


def _counted(length: Size) -> Array:
    return nests.generate([length], lambda i: cast(i, INT))


def _coefficients(p: ArrayLike) -> Array:
    return as_vector(np.atleast_1d(as_array(p)))


def _aligned(*polynomials: ArrayLike) -> list[Array]:
    """With leading zeros, to one length."""
    vectors = list(map(_coefficients, polynomials))
    length = maximum(*(each.size for each in vectors))
    return [as_array(np.pad(v, (length - v.size, 0))).narrow(0, 0, length) for v in vectors]


@implements(np.polyadd)
def _polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    first, second = _aligned(a1, a2)
    return first + second


@implements(np.polysub)
def _polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    first, second = _aligned(a1, a2)
    return first - second


@algorithm
def _significant(p: Array) -> Any:
    """Without leading zeros, unless that leaves nothing."""
    rest = np.trim_zeros(p, "f")
    return rest if len(rest) else np.zeros(1, p.dtype)


@implements(np.polymul)
def _polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    first, second = (_significant(_coefficients(each)) for each in (a1, a2))
    return as_array(np.convolve(first, second))


@algorithm
def _companion_roots(p: Array) -> Any:
    used = np.flatnonzero(p)
    if len(used) == 0:
        return np.zeros(0)
    zeros, p = len(p) - 1 - used[-1], p[used[0] : used[-1] + 1]
    if len(p) == 1:
        return np.zeros(zeros)
    companion = np.eye(len(p) - 1, k=-1, dtype=p.dtype)
    companion[0] = -p[1:] / p[0]
    roots = np.linalg.eigvals(companion)
    if _ROOTS_MAY_BE_REAL and p.dtype.kind == "f" and np.all(roots.imag == 0):
        return np.append(roots.real, np.zeros(zeros, p.dtype))
    return np.append(roots, np.zeros(zeros, p.dtype))


_ROOTS_MAY_BE_REAL = np.roots([1.0, -1.0]).dtype.kind == "f"


@implements(np.roots)
def _roots(p: ArrayLike) -> Array | Union:
    vector = _coefficients(p)
    return _companion_roots(vector if vector.dtype.kind in "fc" else as_array(vector, FLOAT))


@algorithm
def _horner(x: Operand, rising: Array) -> Operand:
    total = rising[-1] + x * 0
    for coefficient in rising[-2::-1]:
        total = coefficient + total * x
    return total


@implements(np.polynomial.polynomial.polyval)
def _rising_polyval(x: ArrayLike, c: ArrayLike) -> Operand:
    rising = as_array(np.atleast_1d(as_array(c)))
    if rising.ndim != 1:
        refuse("`polyval` is supported for a vector of coefficients", "loop over the columns")
    check(rising.size > 0, IndexError, "index -1 is out of bounds for axis 0 with size 0")
    return _horner(operand(x), rising if rising.dtype.kind in "fc" else rising + 0.0)
