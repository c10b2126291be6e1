"""Rounding, approximate equality, and the tests and repairs of special values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from malt.ir.dtypes import BOOL, FLOAT
from malt.library.core.broadcasting import assign, elementwise, into
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_index, operand, unwrapped
from malt.library.core.registry import implements
from malt.library.numpy.maths import ufuncs
from malt.tracing.control.truth import truth
from malt.tracing.core.array import Array
from malt.tracing.core.context import fail
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    as_scalar,
    cast,
    dtype_of,
    make_complex,
    parts,
    select,
    static,
)


def _nearest(x: Scalar) -> Scalar:
    return as_scalar(np.rint(x))


@implements(np.round, np.around, method="round")
def round_(a: ArrayLike, decimals: Size = 0, out: Array | None = None) -> Operand:
    values, digits = operand(a), static(as_index(decimals), "a number of decimals")
    dtype = dtype_of(values)
    if dtype == BOOL:
        if digits:
            fail(TypeError, "booleans cannot be rounded to a number of decimals")
        return ufuncs.call(np.rint, values, out=out)
    scale = math.prod([10.0] * min(abs(digits), 309))

    def rounded(x: Scalar) -> Scalar:
        if x.dtype.kind == "c":
            return make_complex(*map(rounded, parts(x)))
        if x.dtype.kind != "f":
            return cast(x if digits >= 0 else rounded(cast(x, FLOAT)), dtype)
        x = cast(x, x.dtype)
        if digits == 0:
            return _nearest(x)
        return _nearest(x * scale) / scale if digits > 0 else _nearest(x / scale) * scale

    return into(out, elementwise(rounded, values))


@implements(np.fix)
def _fix(x: ArrayLike, out: Array | None = None) -> Operand:
    return ufuncs.call(np.trunc, x, out=out)


@implements(np.isclose)
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: Condition = False,
) -> Operand:
    def is_close(
        x: Scalar, y: Scalar, relative: Scalar, absolute: Scalar, nans_agree: Scalar
    ) -> Scalar:
        y = y * 1.0 if dtype_of(y).kind in "biu" else y
        near = np.less_equal(abs(x - y), absolute + relative * abs(y)) & np.isfinite(y)
        return as_scalar(near | (x == y) | (np.isnan(x) & np.isnan(y) & cast(nans_agree, BOOL)))

    return elementwise(is_close, *map(operand, (a, b, rtol, atol, equal_nan)))


@implements(np.allclose)
def _allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: Condition = False,
) -> Condition:
    return truth(np.all(isclose(a, b, rtol, atol, equal_nan)))


def _register_infinity(function: Callable[..., object], infinity: float) -> None:
    @implements(function)
    def is_infinity(x: ArrayLike, out: Array | None = None) -> Operand:
        if dtype_of(values := operand(x)).kind == "c":
            fail(
                TypeError,
                "This operation is not supported for complex values because it would be ambiguous.",
            )
        return ufuncs.call(np.equal, values, infinity, out=out)


_register_infinity(np.isposinf, math.inf)
_register_infinity(np.isneginf, -math.inf)


@implements(np.isreal)
def _isreal(x: ArrayLike) -> Operand:
    return operand(x).imag == 0


@implements(np.iscomplex)
def _iscomplex(x: ArrayLike) -> Operand:
    return elementwise(lambda z: parts(z)[1] != 0, operand(x))


@implements(np.nan_to_num)
def _nan_to_num(
    x: ArrayLike,
    copy: Condition = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike = None,
    neginf: ArrayLike = None,
) -> Operand:
    array = as_array(x)
    largest = np.finfo(array.dtype).max if array.dtype.kind in "fc" else 0

    def repaired(value: Scalar, *substitutes: Scalar) -> Scalar:
        if value.dtype.kind == "c":
            return make_complex(*(repaired(part, *substitutes) for part in parts(value)))
        if value.dtype.kind != "f":
            return value
        for_nan, high, low = (cast(each, value.dtype) for each in substitutes)
        finite = select(value == math.inf, high, select(value == -math.inf, low, value))
        return select(value != value, for_nan, finite)

    substitutes = (
        nan,
        largest if posinf is None else posinf,
        -largest if neginf is None else neginf,
    )
    result = elementwise(repaired, array, *map(operand, substitutes))
    if static(copy, "`copy`"):
        return result
    assign(array, result)
    return unwrapped(array)
