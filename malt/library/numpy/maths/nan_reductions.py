"""The reductions that leave NaNs out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from malt.ir.dtypes import BOOL
from malt.library.core.broadcasting import broadcast_to, elementwise, into
from malt.library.core.coercion import Operand, as_array, as_dtype, operand
from malt.library.core.registry import implements
from malt.library.numpy.maths import reductions
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail
from malt.tracing.core.scalar import select


def _without_nan(a: Any, substitute: float) -> Array:
    array = as_array(a)
    if array.dtype.kind not in "fc":
        return array
    return as_array(elementwise(lambda x: select(np.isnan(x), substitute, x), array))


def _register_arithmetic(total: Any, running: Any, ufunc: np.ufunc) -> None:
    @implements(total)
    def reduce(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Operand:
        values = _without_nan(a, ufunc.identity)
        return reductions.reduce(ufunc, values, axis, dtype, out, keepdims, initial, where)

    @implements(running)
    def accumulate(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
        return reductions.accumulate(ufunc, _without_nan(a, ufunc.identity), axis, dtype, out)


def _register_extreme(
    extreme: Any, ufunc: np.ufunc, position: Any, plain: Any, worst: float
) -> None:
    @implements(extreme)
    def reduce(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Operand:
        return reductions.reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    @implements(position)
    def search(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Operand:
        array = as_array(a)
        all_nan = np.any(np.all(np.isnan(array), axis))
        check(~all_nan | (array.size == 0), ValueError, "All-NaN slice encountered")
        return plain(_without_nan(array, worst), axis, out, keepdims=keepdims)


_register_arithmetic(np.nansum, np.nancumsum, np.add)
_register_arithmetic(np.nanprod, np.nancumprod, np.multiply)
_register_extreme(np.nanmax, np.fmax, np.nanargmax, np.argmax, -math.inf)
_register_extreme(np.nanmin, np.fmin, np.nanargmin, np.argmin, math.inf)


def _counted(array: Array, where: Any, dtype: Any, out: Any) -> Any:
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
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Operand:
    array = as_array(a)
    return reductions.mean(
        array, axis, dtype, out, keepdims, where=_counted(array, where, dtype, out)
    )


def _register_spread(function: Any, plain: Any) -> None:
    @implements(function)
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
    ) -> Operand:
        array = as_array(a)
        counted = _counted(array, where, dtype, out)
        result = plain(array, axis, dtype, None, ddof, keepdims, where=counted)
        if array.dtype.kind in "fc":  # too few values give NaN here, and infinity in `np.var`
            enough = reductions.count_of(array, axis, keepdims, counted) > operand(ddof)
            result = elementwise(lambda ok, x: select(ok, x, math.nan), enough, result)
        return into(out, result, "unsafe")


_register_spread(np.nanvar, reductions.var)
_register_spread(np.nanstd, reductions.std)
