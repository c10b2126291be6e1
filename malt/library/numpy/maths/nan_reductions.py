"""The reductions that leave NaNs out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from malt.ir.dtypes import BOOL
from malt.library.core.broadcasting import broadcast_to, elementwise, into
from malt.library.core.coercion import ArrayLike, AxisLike, Operand, as_array, as_dtype, operand
from malt.library.core.registry import implements
from malt.library.numpy.maths import reductions
from malt.tracing.control.calls import call
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail
from malt.tracing.core.scalar import Condition, NumberLike, Scalar, Size, select


def _without_nan(a: ArrayLike, substitute: float) -> Array:
    array = as_array(a)
    if array.dtype.kind not in "fc":
        return array
    return as_array(elementwise(lambda x: select(np.isnan(x), substitute, x), array))


def _register_arithmetic(
    total: Callable[..., object], running: Callable[..., object], ufunc: np.ufunc
) -> None:
    @implements(total)
    def reduce(
        a: ArrayLike,
        axis: AxisLike = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: Condition = False,
        initial: NumberLike | None = None,
        where: ArrayLike = True,
    ) -> Operand:
        values = _without_nan(a, ufunc.identity)
        return reductions.reduce(ufunc, values, axis, dtype, out, keepdims, initial, where)

    @implements(running)
    def accumulate(
        a: ArrayLike,
        axis: Size | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
    ) -> Array:
        return reductions.accumulate(ufunc, _without_nan(a, ufunc.identity), axis, dtype, out)


def _register_extreme(
    extreme: Callable[..., object],
    ufunc: np.ufunc,
    position: Callable[..., object],
    plain: Callable[..., Any],
    worst: float,
) -> None:
    @implements(extreme)
    def reduce(
        a: ArrayLike,
        axis: AxisLike = None,
        out: Array | None = None,
        keepdims: Condition = False,
        initial: NumberLike | None = None,
        where: ArrayLike = True,
    ) -> Operand:
        return reductions.reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    @implements(position)
    def search(
        a: ArrayLike,
        axis: Size | None = None,
        out: Array | None = None,
        *,
        keepdims: Condition = False,
    ) -> Operand:
        array = as_array(a)
        all_nan = np.any(call(np.all, np.isnan(array), axis))
        check(~all_nan | (array.size == 0), ValueError, "All-NaN slice encountered")
        return plain(_without_nan(array, worst), axis, out, keepdims=keepdims)


_register_arithmetic(np.nansum, np.nancumsum, np.add)
_register_arithmetic(np.nanprod, np.nancumprod, np.multiply)
_register_extreme(np.nanmax, np.fmax, np.nanargmax, np.argmax, -math.inf)
_register_extreme(np.nanmin, np.fmin, np.nanargmin, np.argmin, math.inf)


def _counted(
    array: Array, where: ArrayLike, dtype: DTypeLike | None, out: Array | None
) -> ArrayLike:
    """The `where` that also leaves out NaNs."""
    if array.dtype.kind not in "fc":
        return where
    if as_dtype(dtype, array.dtype).kind not in "fc" or (
        out is not None and out.dtype.kind not in "fc"
    ):
        fail(TypeError, "If a is inexact, then dtype and out must be inexact")
    return ~np.isnan(array) & broadcast_to(as_array(where, BOOL), array.sizes)


@implements(np.nanmean)
def _nanmean(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: Condition = False,
    *,
    where: ArrayLike = True,
) -> Operand:
    array = as_array(a)
    return reductions.mean(
        array, axis, dtype, out, keepdims, where=_counted(array, where, dtype, out)
    )


def _register_spread(function: Callable[..., object], plain: Callable[..., Operand]) -> None:
    @implements(function)
    def spread(
        a: ArrayLike,
        axis: AxisLike = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        ddof: float | Scalar = 0,
        keepdims: Condition = False,
        *,
        where: ArrayLike = True,
    ) -> Operand:
        array = as_array(a)
        counted = _counted(array, where, dtype, out)
        result = plain(array, axis, dtype, None, ddof, keepdims, where=counted)
        if array.dtype.kind in "fc":  # too few values give NaN here, and infinity in `np.var`
            lost: Any = operand(ddof)
            enough = operand(reductions.count_of(array, axis, keepdims, counted) > lost)
            result = elementwise(lambda ok, x: select(ok, x, math.nan), enough, result)
        return into(out, result, "unsafe")


_register_spread(np.nanvar, reductions.var)
_register_spread(np.nanstd, reductions.std)
