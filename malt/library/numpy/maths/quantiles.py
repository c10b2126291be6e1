"""Medians and quantiles, with and without NaNs."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import FLOAT
from malt.library.core.broadcasting import into
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    as_array,
    as_axes,
    operand,
    unwrapped,
)
from malt.library.core.radix import Sorter, as_size, from_key, key_dtype, to_key
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims
from malt.library.numpy.maths.reductions import as_one_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array, dense_strides
from malt.tracing.core.context import check, fail, natively, refuse, trusted
from malt.tracing.core.derivatives import is_differentiating, is_differentiating_twice
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    as_scalar,
    cast,
    dtype_of,
    is_number,
    is_python,
    maximum,
    minimum,
    select,
    static,
)

AtRank = Callable[[Size], Scalar]
Estimate = Callable[[AtRank, Size, Scalar], Scalar]
"""Gives a quantile from the element at each rank, the number of elements, and the fraction."""

_ROUNDINGS: dict[str, np.ufunc] = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _order_statistics(
    array: Array,
    fractions: Array,
    axis: AxisLike,
    keepdims: Condition,
    skips_nan: bool,
    estimate: Estimate,
    dtype: np.dtype,
) -> Operand:
    """The estimate for each fraction and each slice. A slice is sorted only where that matters."""
    axes = as_axes(axis, array.ndim)
    kept = [each for each in range(array.ndim) if each not in axes]
    result = nests.allocate([*fractions.sizes, *(array.sizes[each] for each in kept)], dtype)
    with trusted():
        length = math.prod(array.sizes[each] for each in axes)
    sorter = Sorter(length, key_dtype(array.dtype))
    lowest, highest = (
        cast(extreme(fractions, initial=start), FLOAT)
        for extreme, start in ((np.min, 1), (np.max, 0))
    )

    def one_slice(*outer: Size) -> None:
        values = array.pick(dict(zip(kept, outer)))
        strides = dense_strides(values.sizes)

        def take(index: tuple[Size, ...], nans: Size) -> list[Size]:
            value = values.load(*index)
            sorter.keys.store([sum(i * stride for i, stride in zip(index, strides))], to_key(value))
            return [nans + as_size(as_scalar(np.isnan(value)))]

        count = length - nests.fold(values.sizes, [0], take)[0]
        slack = 1 + (count >> 22)  # for fractions in single precision
        sorter.sort((as_size(lowest * (count - 1)) - slack, as_size(highest * (count - 1)) + slack))
        defined = (count > 0) & (skips_nan or count == length)

        def at_rank(rank: Size) -> Scalar:
            rank = minimum(maximum(rank, 0), count - 1)
            value = from_key(sorter.keys.load(rank), array.dtype)
            if is_differentiating_twice():  # of elements that tie, earlier ones count as larger
                line = as_array(np.ravel(values))
                is_chosen = np.cumsum(line == value) == np.sum(line <= value) - rank
                return as_scalar(as_one_of(value, line, [0], as_array(is_chosen)))
            if is_differentiating():
                return as_scalar(as_one_of(value, values, range(values.ndim)))
            return value

        def quantile(*index: Size) -> None:
            value = nests.choose(
                defined,
                lambda: cast(estimate(at_rank, count, fractions.load(*index)), dtype),
                lambda: np.float64("nan"),
            )
            result.store([*index, *outer], value)

        nests.for_each(fractions.sizes, quantile)

    nests.for_each([array.sizes[each] for each in kept], one_slice)
    if static(keepdims, "`keepdims`"):
        return unwrapped(expand_dims(result, tuple(fractions.ndim + each for each in axes)))
    return unwrapped(result)


def _register_median(function: Callable[..., object], skips_nan: bool) -> None:
    @implements(function)
    def median(
        a: ArrayLike,
        axis: AxisLike = None,
        out: Array | None = None,
        *,
        keepdims: Condition = False,
    ) -> Operand:
        array = as_array(a)
        if array.dtype.kind == "c":
            refuse("the median of complex numbers is not supported", "take their real parts")
        dtype = array.dtype if array.dtype.kind == "f" else FLOAT
        working = np.promote_types(dtype, np.float32)

        def middle(at_rank: AtRank, count: Size, _: Scalar) -> Scalar:
            low, high = (cast(at_rank(rank), working) for rank in ((count - 1) >> 1, count >> 1))
            return select(count & 1, low, (low + high) / 2)

        result = _order_statistics(array, as_array(0.5), axis, keepdims, skips_nan, middle, dtype)
        return into(out, result, "unsafe")


def _estimator(method: str, is_weak: bool) -> Estimate:
    def estimate(at_rank: AtRank, count: Size, fraction: Scalar) -> Scalar:
        if fraction.dtype.kind != "f":
            return at_rank((count - 1) * as_size(fraction))
        place = (count - 1) * fraction
        if method in _ROUNDINGS:
            return at_rank(as_size(_ROUNDINGS[method](place)))
        whole = as_scalar(np.floor(place))
        rank, share = as_size(whole), place - whole
        share = as_scalar(select(share == 0, share, 0.5)) if method == "midpoint" else share
        share = Scalar(cast(share, fraction.dtype).atom, python=is_weak)
        low, high = at_rank(rank), at_rank(rank + 1)
        # Starting from the nearer end keeps the result monotonic.
        return select(share >= 0.5, high - (high - low) * (1 - share), low + (high - low) * share)

    return estimate


def _register_quantile(function: Callable[..., object], whole: int, skips_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: AxisLike = None,
        out: Array | None = None,
        *,
        method: str = "linear",
        keepdims: Condition = False,
    ) -> Operand:
        array, q = as_array(a), operand(q)
        is_weak = is_number(q) and is_python(q)
        example = dtype_of(q).type(0).item() if is_weak else np.zeros([1] * np.ndim(q), dtype_of(q))
        dtype = natively(function, np.ones(2, array.dtype), example, method=method).dtype
        if method not in ("linear", "midpoint", *_ROUNDINGS):
            refuse(
                f"`method={method!r}` is not supported",
                "use linear, lower, higher, nearest or midpoint",
            )
        fractions = as_array(q if whole == 1 else q / whole)
        if fractions.ndim > 2:
            fail(ValueError, "q must be a scalar or 1d")
        check(
            np.all((fractions >= 0) & (fractions <= 1)),
            ValueError,
            f"q must be in the range [0, {whole}]",
        )
        if not skips_nan:
            for each in as_axes(axis, array.ndim):
                check(array.sizes[each] > 0, IndexError, "an empty array has no quantiles")
        elif fractions.ndim or dtype != np.ones(1, array.dtype).mean().dtype:
            message = (
                "NumPy gives this quantile of an empty array another type\ntest the size first"
            )
            check(array.size > 0, CompileError, message)
        estimate = _estimator(method, is_weak and fractions.dtype == FLOAT)
        return into(
            out, _order_statistics(array, fractions, axis, keepdims, skips_nan, estimate, dtype)
        )


_register_median(np.median, skips_nan=False)
_register_median(np.nanmedian, skips_nan=True)
_register_quantile(np.quantile, 1, skips_nan=False)
_register_quantile(np.nanquantile, 1, skips_nan=True)
_register_quantile(np.percentile, 100, skips_nan=False)
_register_quantile(np.nanpercentile, 100, skips_nan=True)
