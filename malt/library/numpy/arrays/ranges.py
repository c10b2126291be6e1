"""Evenly spaced samples between two ends."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from malt.library.core import scalar_math
from malt.library.core.broadcasting import broadcast_shapes, elementwise, reader, shape_of
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    as_array,
    as_dtype,
    as_index,
    as_shape,
    operand,
    result_type,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.creation import astype
from malt.library.numpy.arrays.reshaping import expand_dims, moveaxis
from malt.tracing.control.branches import branch
from malt.tracing.control.truth import negation
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check
from malt.tracing.core.scalar import Scalar, Size, cast, maximum, select, static


@implements(np.linspace, folds=False)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Size = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: Size = 0,
) -> Any:
    """Rounds where NumPy does, so that the samples are equal to the bit."""
    start, stop, count = operand(start), operand(stop), as_index(num)
    check(count >= 0, ValueError, "Number of samples, {}, must be non-negative.", count)
    working = result_type(start, stop, 1.0)
    dtype = as_dtype(dtype, working)
    closed = static(endpoint, "`endpoint`")
    intervals = count - 1 if closed else count
    end = maximum(intervals, 1)
    divisor = cast(end, working)
    span = elementwise(lambda a, b: cast(b, working) - cast(a, working), start, stop)
    step = elementwise(lambda each: each / divisor, span)
    underflows = np.any(step == 0)
    shape = shape_of(span)
    first, last, spans, steps = (reader(each, shape) for each in (start, stop, span, step))

    def sample(i: Size, *index: Size) -> Scalar:
        place = cast(i, working)
        offset = nests.choose(
            underflows, lambda: place / divisor * spans(*index), lambda: place * steps(*index)
        )
        value = offset + cast(first(*index), working)
        if closed:
            value = select(i == end, cast(last(*index), working), value)
        return cast(scalar_math.floor(value) if dtype.kind in "iu" else value, dtype)

    samples = moveaxis(nests.generate([*as_shape(count), *shape], sample), 0, axis)
    if static(retstep, "`retstep`"):
        return samples, branch(intervals > 0, lambda: step, lambda: math.nan)
    return samples


@implements(np.logspace, folds=False)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Size = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: Size = 0,
) -> Array:
    base = operand(base)
    if shape_of(base):
        arrays = [as_array(each) for each in (start, stop, base)]
        rank = len(broadcast_shapes(*map(shape_of, arrays)))
        start, stop, base = (expand_dims(x, tuple(range(rank - x.ndim))) for x in arrays)
        base = expand_dims(base, axis)
    powers = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return astype(powers, as_dtype(dtype, powers.dtype), copy=False)


@implements(np.geomspace, folds=False)
def _geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Size = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: Size = 0,
) -> Array:
    first, last = as_array(start), as_array(stop)
    has_zero = np.any(first == 0) | np.any(last == 0)
    check(negation(has_zero), ValueError, "Geometric sequence cannot include zero")
    working = result_type(first, last, 1.0, as_dtype(dtype, np.dtype(float)))
    sign = np.sign(astype(first, working))
    first, last = astype(first, working) / sign, astype(last, working) / sign
    samples = logspace(np.log10(first), np.log10(last), num, endpoint, dtype=working)
    if static(endpoint, "`endpoint`"):
        samples[-1:] = last
    samples[:1] = first
    return astype(moveaxis(samples * sign, 0, axis), as_dtype(dtype, working), copy=False)
