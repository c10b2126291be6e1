"""Exact scaling by powers of two, which keeps squares and products from overflowing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import part_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Scalar, Size, apply, cast, make_complex, parts, select


def roundoff(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps) / 2


def larger(a: Scalar, b: Scalar) -> Scalar:
    """`a`, if either is NaN."""
    return select(b > a, b, a)


def smaller(a: Scalar, b: Scalar) -> Scalar:
    return select(b < a, b, a)


def times(z: Scalar, factor: Scalar) -> Scalar:
    """A number that may be complex, times a real one."""
    if z.dtype.kind != "c":
        return z * factor
    return make_complex(*(part * factor for part in parts(z)))


def unit_near(size: Scalar) -> Scalar:
    """A power of two near `size`. Its reciprocal is exact, and so is scaling by that."""
    info, word = np.finfo(size.dtype), np.dtype(f"u{size.dtype.itemsize}")
    least, most = (cast(each, size.dtype) for each in (info.tiny, 1 / info.tiny))
    bits = apply(p.bitcast, smaller(most, larger(least, size)), dtype=word)
    exponent = apply(p.and_, bits, ((1 << info.nexp) - 1) << info.nmant)
    return apply(p.bitcast, exponent, dtype=size.dtype)


def unit_of(array: Array) -> Scalar:
    """A power of two near the largest element."""

    def step(index: tuple[Size, ...], peak: Scalar) -> list[Scalar]:
        real, imag = parts(array.load(*index))
        peak = larger(peak, abs(real))
        return [larger(peak, abs(imag)) if array.dtype.kind == "c" else peak]

    return unit_near(nests.fold(array.sizes, [cast(0, part_of(array.dtype))], step)[0])


def scale(array: Array, factor: Scalar) -> None:
    nests.fill(array, lambda *index: times(array.load(*index), factor))


def product(count: Size, factor: Callable[[Size], Scalar], dtype: np.dtype) -> Scalar:
    """A product that overflows or underflows only if its result does."""
    real = part_of(dtype)
    info, word = np.finfo(real), np.dtype(f"i{real.itemsize}")
    bias = info.maxexp - 1

    def split(z: Scalar) -> tuple[Scalar, Scalar]:
        unit = unit_near(larger(*map(abs, parts(z))))
        return times(z, 1 / unit), (apply(p.bitcast, unit, dtype=word) >> info.nmant) - bias

    def step(index: tuple[Size, ...], total: Scalar, exponent: Scalar) -> list[Scalar]:
        fraction, own = split(factor(*index))
        total, carried = split(total * fraction)
        return [total, exponent + own + carried]

    total, exponent = nests.fold([count], [cast(1, dtype), cast(0, word)], step)
    exponent = apply(p.max_, apply(p.min_, exponent, 2 * bias - 2), 2 - 2 * bias)
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        total = times(total, apply(p.bitcast, (half + bias) << info.nmant, dtype=real))
    return total
