"""Convolution, windows and phases."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from malt.ir.dtypes import FLOAT
from malt.library.core import folding
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import (
    ArrayLike,
    Operand,
    as_array,
    as_axis,
    as_index,
    as_shape,
    converted,
    operand,
    result_type,
)
from malt.library.core.registry import implements
from malt.library.numpy.maths.calculus import neighbours
from malt.library.numpy.maths.sorting import as_vector
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    as_scalar,
    cast,
    maximum,
    minimum,
    select,
    static,
)

_FEW_TAPS = 48
"""With up to this many taps the vectorised loop runs over outputs, and with more over taps."""
_BLOCK = 512
"""So many outputs stay in the cache while every tap is added to them."""


def _sliding_products(signal: Array, taps: Array, lag: Size, length: Size) -> Array:
    """At each `i`, the sum of `signal[lag + i + j] * taps[j]` over the `j` that are in bounds."""
    dtype = np.promote_types(signal.dtype, taps.dtype)
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    signal, taps = as_array(signal, working), converted(taps, working)
    result, (size,), (count,) = nests.allocate([length], working), signal.sizes, taps.sizes

    def dot(i: Size) -> Scalar:
        first = maximum(-lag - i, 0)

        def term(index: tuple[Size, ...], total: Scalar) -> list[Scalar]:
            j = first + index[0]
            return [folding.add(total, signal.load(lag + i + j) * taps.load(j))]

        return nests.fold(
            [minimum(count, size - lag - i) - first], [working.type(0)], term, reduction=True
        )[0]

    def add_tap(block: Size, j: Size) -> None:
        first, tap = maximum(block * _BLOCK, -lag - j), taps.load(j)
        stop = minimum(minimum((block + 1) * _BLOCK, length), size - lag - j)
        outputs = result.narrow(0, first, maximum(stop - first, 0))
        nests.fill(outputs, lambda i: outputs.load(i) + signal.load(lag + j + first + i) * tap)

    def by_taps() -> None:
        nests.fill(result, lambda _: 0)
        nests.for_each([(length + _BLOCK - 1) // _BLOCK, count], add_tap)

    with trusted():
        nests.when(count <= _FEW_TAPS, by_taps)
        nests.when(count > _FEW_TAPS, lambda: nests.fill(result, dot))
    return as_array(result, dtype)


def _window(a: Array, v: Array, mode: str | int) -> tuple[Size, Size]:
    """Where a mode's part of the full convolution starts, and its length."""
    check((a.size > 0) & (v.size > 0), ValueError, "the arguments cannot be empty")
    short, long = minimum(a.size, v.size), maximum(a.size, v.size)
    if (mode := static(mode, "`mode`")) in ("full", 2):
        return 0, long + short - 1
    if mode in ("same", 1):
        return (short - 1) // 2, long
    if mode not in ("valid", 0):
        fail(ValueError, f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    return short - 1, long - short + 1


@implements(np.convolve)
def _convolve(a: ArrayLike, v: ArrayLike, mode: str | int = "full") -> Array:
    signal, taps = (as_vector(np.atleast_1d(as_array(each))) for each in (a, v))
    start, length = _window(signal, taps, mode)
    return _sliding_products(signal, taps[::-1], start - taps.size + 1, length)


@implements(np.correlate)
def _correlate(a: ArrayLike, v: ArrayLike, mode: str | int = "valid") -> Array:
    signal, taps = as_vector(a), as_vector(v)
    start, length = _window(signal, taps, mode)
    # With the longer vector second, NumPy measures the window from the other end.
    lag = select(signal.size < taps.size, signal.size - length - start, start - taps.size + 1)
    return _sliding_products(signal, taps.conj(), lag, length)


def _register_window(function: Callable[..., object], shape: Callable[[Scalar], object]) -> None:
    """`shape` gives the height at a place between -1 and 1."""

    @implements(function, folds=False)
    def window(M: Size) -> Array:
        (count,) = as_shape(maximum(as_index(M), 0))

        def height(i: Size) -> NumberLike:
            place = cast(2 * i + 1 - count, FLOAT) / (count - 1)
            return select(count == 1, 1.0, as_scalar(shape(place)))

        return nests.generate([count], height)


_register_window(np.bartlett, lambda t: 1 - abs(t))
_register_window(np.hanning, lambda t: 0.5 + 0.5 * np.cos(math.pi * t))
_register_window(np.hamming, lambda t: 0.54 + 0.46 * np.cos(math.pi * t))
_register_window(
    np.blackman, lambda t: 0.42 + 0.5 * np.cos(math.pi * t) + 0.08 * np.cos(math.tau * t)
)


@implements(np.sinc)
def _sinc(x: ArrayLike) -> Operand:
    def sinc(value: Scalar) -> Scalar:
        turn = math.pi * cast(value, value.dtype)
        result = select(turn == 0, cast(1, turn.dtype), as_scalar(np.sin(turn)) / turn)
        if not is_differentiating():
            return result
        series = cast(1, turn.dtype)  # near 0, the derivatives of the quotient lose their digits
        for n in range(16, 0, -2):
            series = 1 - series * turn * turn / (n * (n + 1))
        return select(abs(turn) < 0.5, series, result)

    return elementwise(sinc, operand(x))


@implements(np.angle)
def _angle(z: ArrayLike, deg: Condition = False) -> Operand:
    values = as_array(z)
    radians = np.arctan2(values.imag if values.dtype.kind == "c" else 0, values.real)
    return radians * (180 / math.pi) if static(deg, "`deg`") else radians


@implements(np.unwrap)
def _unwrap(
    p: ArrayLike,
    discont: float | Scalar | None = None,
    axis: Size = -1,
    *,
    period: float | Scalar = math.tau,
) -> Array:
    phases = as_array(p)
    axis, dtype = as_axis(axis, phases.ndim), result_type(phases, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    has_tie = period % 2 == 0 if dtype.kind in "iu" else True
    before, after = neighbours(phases, axis)
    jumps = after - before
    shortest = (jumps + half) % period - half
    shortest = as_array(np.where((shortest == -half) & (jumps > 0) & has_tie, half, shortest))
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    result = converted(phases, dtype)
    neighbours(result, axis)[1][...] = after + np.cumsum(
        np.where(is_small, 0, shortest - jumps), axis
    )
    return result
