"""The C functions that NumPy's `Generator` draws with, as code that a standalone build can hold.

Each takes the same bits in the same order as NumPy's, and rounds as it does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, FLOAT, INT
from malt.library.core import tables
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_index
from malt.library.numpy.random.pcg import HALF, WORD, next_half, next_word
from malt.library.numpy.random.ziggurats import EXPONENTIAL, LAYERS, NORMAL, Density, ziggurat
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Condition, Scalar, Size, apply, cast, select

_SINGLE = np.dtype(np.float32)
_LARGEST_HALF, _LARGEST_WORD = np.uint64(2**32 - 1), np.uint64(2**64 - 1)


def _libm(name: str, x: Scalar) -> Scalar:
    return apply(p.math, x, name=name)


def _bits(words: Array, dtype: np.dtype) -> Scalar:
    return next_word(words) if dtype == FLOAT else next_half(words)


def _unit(words: Array, dtype: np.dtype = FLOAT) -> Scalar:
    digits = np.finfo(dtype).nmant + 1
    return cast(_bits(words, dtype) >> (8 * dtype.itemsize - digits), dtype) * 2.0**-digits


def _place(density: Density, layer: Size, place: Scalar, dtype: np.dtype) -> tuple[Scalar, Scalar]:
    """The number at a place in a layer, and whether the density covers the layer there."""
    found = ziggurat(density, dtype)
    step, inner = (tables.constant(each).load(layer) for each in (found.steps, found.inner))
    return cast(place, dtype) * step, place < inner


def _height(words: Array, density: Density, layer: Size, dtype: np.dtype) -> Scalar:
    """A random height within a layer."""
    heights = tables.constant(ziggurat(density, dtype).heights)
    bottom = heights.load(layer)
    return (heights.load(layer - 1) - bottom) * _unit(words, dtype) + bottom


def _layer(bits: Scalar) -> Size:
    return as_index(cast(bits & (LAYERS - 1), INT))


@algorithm
def _normal_tail(words: Array, dtype: np.dtype) -> Scalar:
    x = y = cast(0, dtype)
    while y + y <= x * x:
        x = -(1 / NORMAL.tail) * _libm("log1p", -_unit(words, dtype))
        y = -_libm("log1p", -_unit(words, dtype))
    return NORMAL.tail + x


@algorithm
def _standard_normal(words: Array, dtype: np.dtype = FLOAT) -> Scalar:
    x = cast(0, dtype)
    is_done: Condition = np.False_
    while not is_done:
        bits = _bits(words, dtype)
        layer, sign = _layer(bits), bits >> 8
        place = (bits >> 9) & ((1 << np.finfo(dtype).nmant) - 1)
        x, is_done = _place(NORMAL, layer, place, dtype)
        if not is_done:
            if layer == 0:
                x, sign, is_done = _normal_tail(words, dtype), place >> 8, np.True_
            else:
                wide = cast(x, FLOAT)  # as in NumPy, even for float32
                is_done = _height(words, NORMAL, layer, dtype) < _libm("exp", -0.5 * wide * wide)
        x = select((sign & 1) != 0, -x, x)
    return x


@algorithm
def _standard_exponential(words: Array, dtype: np.dtype = FLOAT) -> Scalar:
    x = cast(0, dtype)
    is_done: Condition = np.False_
    while not is_done:
        bits = _bits(words, dtype) >> (3 if dtype == FLOAT else 1)
        layer = _layer(bits)
        x, is_done = _place(EXPONENTIAL, layer, bits >> 8, dtype)
        if not is_done:
            if layer == 0:
                x, is_done = EXPONENTIAL.tail - _libm("log1p", -_unit(words, dtype)), np.True_
            else:
                is_done = _height(words, EXPONENTIAL, layer, dtype) < _libm("exp", -x)
    return x


def _normal(words: Array, centre: Scalar, scale: Scalar) -> Scalar:
    return centre + scale * _standard_normal(words)


@algorithm
def _interval(words: Array, last: Size) -> Scalar:
    """An integer from 0 to `last`, by masking draws until one is small enough."""
    value = limit = cast(last, WORD)
    is_done = limit == 0
    while not is_done:
        bits = next_word(words) if limit > _LARGEST_HALF else cast(next_half(words), WORD)
        value = bits & (_LARGEST_WORD >> apply(p.clz, limit))
        is_done = value <= limit
    return cast(value, INT)


@algorithm
def _long_bounded(words: Array, span: Scalar) -> Scalar:
    """An integer from 0 to `span`, by Lemire's method: the high part of a product."""
    word, count = next_word(words), apply(p.add, span, 1)
    if count != 0:
        while apply(p.mul, word, count) < span and apply(p.mul, word, count) < ~span % count:
            word = next_word(words)
        word = apply(p.mul_high, word, count)
    return word


@algorithm
def _fill_short(words: Array, first: Scalar, span: Scalar, width: int, result: Array) -> None:
    """Lemire's method on pieces of 32-bit draws, each `width` bits wide."""
    mask, buffer, left = np.uint32(2**width - 1), cast(0, HALF), 0
    for n in range(result.sizes[0]):
        product, is_done = cast(0, WORD), span == 0
        while not is_done:
            if width == 32 or left == 0:
                buffer, left = next_half(words), 32 // width
            product = cast(buffer & mask, WORD) * (cast(span, WORD) + 1)
            buffer, left = buffer >> (width % 32), left - 1
            low = cast(product, HALF) & mask
            is_done = low >= span or span == mask or low >= (mask - span) % (span + 1)
        result[n] = cast(apply(p.add, first, product >> width), result.dtype)


@algorithm
def _fill_bounded(
    words: Array, first: Scalar, span: Scalar, count: Size, _: int, out: Array
) -> None:
    result, width = out.restride([count], [1]), 1 if out.dtype == BOOL else 8 * out.dtype.itemsize
    if width == 64 and span > _LARGEST_HALF:
        for n in range(count):
            result[n] = cast(apply(p.add, first, _long_bounded(words, span)), result.dtype)
    else:
        _fill_short(words, first, cast(span, HALF), min(width, 32), result)


def _fill(one: Callable[[Array], Scalar], words: Array, count: Size, out: Array) -> None:
    result = out.restride([count], [1])
    nests.for_each([count], lambda n: result.store([n], one(words)))


ROUTINES: dict[str, Callable[..., Scalar | None]] = {
    "uniform": lambda words, low, width: low + width * _unit(words),
    "normal": _normal,
    "lognormal": lambda *operands: _libm("exp", _normal(*operands)),
    "exponential": lambda words, scale: scale * _standard_exponential(words),
    "interval": _interval,
    **{f"bounded_{kind}_fill": _fill_bounded for kind in "bool uint8 uint16 uint32 uint64".split()},
}
"""By NumPy's names, less `random_`. Each takes the generator's words, and NumPy's arguments."""

_STANDARD = {"uniform": _unit, "normal": _standard_normal, "exponential": _standard_exponential}
for _name, _function in _STANDARD.items():
    for _suffix, _dtype in (("", FLOAT), ("_f", _SINGLE)):
        ROUTINES[f"standard_{_name}{_suffix}"] = _one = functools.partial(_function, dtype=_dtype)
        ROUTINES[f"standard_{_name}_fill{_suffix}"] = functools.partial(_fill, _one)
