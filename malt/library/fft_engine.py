"""The discrete Fourier transform of any length in n log n, which may be known only at run time.

Lengths with small prime factors take Stockham's passes, which need no reordering. The others are
turned into a convolution of such a length, by Bluestein's method.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.library.algorithm import algorithm
from malt.tracing import nests
from malt.tracing.array import Array
from malt.tracing.context import trusted
from malt.tracing.scalar import Scalar, Size, apply, cast, make_complex, minimum, parts, select

_WRITTEN_OUT = (4, 2, 3, 5)
_LARGEST_RADIX = 43
"""A pass for a larger prime would cost more than Bluestein's method."""
_FINE_BITS = 5


def conjugate(z: Scalar) -> Scalar:
    real, imag = parts(z)
    return make_complex(real, -imag)


def scaled(z: Scalar, factor: Any) -> Scalar:
    return make_complex(*(part * factor for part in parts(z)))


def turned(z: Scalar) -> Scalar:
    """`z * -1j`."""
    real, imag = parts(z)
    return make_complex(imag, -real)


def _root(power: Size, order: Size) -> Scalar:
    angle = cast(power, np.dtype(np.float64)) * (-2 * math.pi) / order
    return make_complex(*(apply(p.math, angle, name=name) for name in ("cos", "sin")))


def roots_of_unity(order: Size, count: Size, dtype: np.dtype) -> Array:
    """`exp(-2j * pi * k / order)` for each k below `count`, as products from two short tables."""
    width = 1 << _FINE_BITS
    with trusted():
        rows, columns = (count + width - 1) >> _FINE_BITS, minimum(count, width)
    table = nests.allocate([columns + rows], np.dtype(np.complex128))
    nests.fill(table, lambda k: _root(select(k < columns, k, (k - columns) * width), order))
    roots = nests.allocate([rows, columns], dtype)
    nests.fill(roots, lambda i, j: table.load(columns + i) * table.load(j))
    return roots.restride([count], [1])


def _butterfly(values: Sequence[Scalar]) -> list[Scalar]:
    """The transform of 2, 4 or an odd number of values, written out."""
    radix, first = len(values), values[0]
    if radix == 2:
        return [first + values[1], first - values[1]]
    if radix == 4:
        (a, b), (c, d) = _butterfly(values[::2]), _butterfly(values[1::2])
        return [a + c, b + turned(d), a - c, b - turned(d)]
    half = range(1, radix // 2 + 1)
    sums = [values[j] + values[-j] for j in half]
    differences = [values[j] - values[-j] for j in half]
    results = [sum(sums, first)] * radix
    for k in half:
        roots = [cmath.rect(1, 2 * math.pi * j * k / radix) for j in half]
        even = sum((scaled(z, root.real) for z, root in zip(sums, roots)), first)
        odd, *rest = (scaled(z, root.imag) for z, root in zip(differences, roots))
        odd = turned(sum(rest, odd))
        results[k], results[-k] = even + odd, even - odd
    return results


def _written_pass(radix: int, source: Array, target: Array, roots: Array, stride: Size) -> None:
    """Split each of `stride` interleaved transforms into `radix` shorter ones."""
    part = roots.sizes[0] // radix

    def group(position: Size) -> None:
        start = position * stride
        twiddles = [roots.load(start * k) for k in range(1, radix)]

        def lane(offset: Size) -> None:
            first, *rest = _butterfly(
                [source.load(start + offset + j * part) for j in range(radix)]
            )
            for k, value in enumerate([first, *(z * w for z, w in zip(rest, twiddles))]):
                target.store([radix * start + k * stride + offset], value)

        nests.for_each([stride], lane)

    nests.for_each([part // stride], group)


@algorithm
def _general_pass(radix: Size, source: Array, target: Array, roots: Array, stride: Size) -> None:
    """`_written_pass` for any odd radix."""
    length = roots.shape[0]
    part = length // radix
    for position in range(part // stride):
        start = position * stride
        for k in range(radix // 2 + 1):
            mirror = radix - k if k else 0
            for offset in range(stride):
                even, odd, power = source[start + offset], roots.dtype.type(0), 0
                for j in range(1, radix // 2 + 1):
                    power += k * part
                    power -= length * (power >= length)
                    a = source[start + offset + j * part]
                    b = source[start + offset + (radix - j) * part]
                    even += scaled(a + b, roots[power].real)
                    odd += scaled(a - b, roots[power].imag)
                place = radix * start + offset
                target[place + k * stride] = (even - turned(odd)) * roots[start * k]
                target[place + mirror * stride] = (even + turned(odd)) * roots[start * mirror]


def _may_divide(radix: int, length: Size) -> bool:
    """Leaves the passes that a fixed length cannot need out of the code."""
    if not isinstance(length, int):
        return True
    return (length & -length).bit_length() % 2 == 0 if radix == 2 else length % radix == 0


def _may_need_general(length: Size) -> bool:
    return not isinstance(length, int) or math.prod(_WRITTEN_OUT) ** 64 % length != 0


@algorithm
def _stockham(buffers: Array, roots: Array) -> Size:
    """Transform the first of two rows, and tell in which row the result is."""
    length, stride, side = roots.shape[0], 1, 0
    for radix in _WRITTEN_OUT:
        if _may_divide(radix, length):
            while length // stride % radix == 0:
                _written_pass(radix, buffers[side], buffers[1 - side], roots, stride)
                stride, side = stride * radix, 1 - side
    if _may_need_general(length):
        odd = 7
        while stride < length:
            if length // stride % odd == 0:
                _general_pass(odd, buffers[side], buffers[1 - side], roots, stride)
                stride, side = stride * odd, 1 - side
            else:
                odd += 2
    return side


def _padded_length(length: Any) -> Any:
    """The length itself if its factors are small, and otherwise that of the convolution."""
    rest, factor = length, 2
    while rest > 1 and factor <= _LARGEST_RADIX:
        if rest % factor == 0:
            rest //= factor
        else:
            factor += 1
    padded = length
    if rest > 1:
        padded = 1
        while padded < 2 * length - 1:
            padded *= 2
        eighth = padded // 8
        padded = (2 * length - 2 + eighth) // eighth * eighth
    return padded


def _chirp(length: Size, count: Size, dtype: np.dtype) -> Array:
    chirp = nests.allocate([count], dtype)
    nests.fill(chirp, lambda k: _root(k * k % (2 * length), 2 * length))
    return chirp


def _load_filter(row: Array, chirp: Array) -> None:
    """The conjugate of the chirp, to both sides of 0."""
    padded, length = row.sizes[0], chirp.sizes[0]

    def element(k: Size) -> Scalar:
        distance = minimum(k, padded - k)
        return select(distance < length, conjugate(chirp.load(minimum(distance, length - 1))), 0)

    nests.fill(row, element)


def _modulate(row: Array, chirp: Array) -> None:
    (padded,), (length,) = row.sizes, chirp.sizes
    nests.for_each([length], lambda k: row.store([k], row.load(k) * chirp.load(k)))
    nests.fill(row.narrow(0, length, padded - length), lambda _: 0)


def _filter(target: Array, spectrum: Array, response: Array) -> None:
    """The product of two spectra, in the form whose transform is the conjugate of its inverse."""
    factor = 1 / target.sizes[0]

    def multiply(k: Size) -> None:
        target.store([k], scaled(conjugate(spectrum.load(k) * response.load(k)), factor))

    nests.for_each(response.sizes, multiply)


def _demodulate(row: Array, chirp: Array) -> None:
    nests.for_each(chirp.sizes, lambda k: row.store([k], conjugate(row.load(k)) * chirp.load(k)))


@algorithm
def _transform_rows(
    count: Size, length: Size, padded: Size, dtype: Any, read: Any, write: Any
) -> None:
    # Row -1 is the filter of the convolution. One loop serves all three of Bluestein's
    # transforms, so that the passes are in the code only once.
    convolves = padded != length
    extra = select(convolves, 1, 0)
    roots = roots_of_unity(padded, padded, dtype)
    buffers = nests.allocate([2, padded], dtype)
    chirp = _chirp(length, extra * length, dtype)
    response = nests.allocate([extra * padded], dtype)
    for row in range(-extra, count):
        if convolves and row < 0:
            _load_filter(buffers[0], chirp)
        else:
            read(row, buffers[0].narrow(0, 0, length))
            if convolves:
                _modulate(buffers[0], chirp)
        side, trip = 0, 0
        while trip <= select(row < 0, 0, extra):
            if convolves and trip > 0:
                _filter(buffers[0], buffers[side], response)
            side = _stockham(buffers, roots)
            trip += 1
        if convolves and row < 0:
            nests.fill(response, buffers[side].load)
        else:
            if convolves:
                _demodulate(buffers[side], chirp)
            write(row, buffers[side].narrow(0, 0, length))


def transform_rows(
    count: Size,
    length: Size,
    dtype: np.dtype,
    read: Callable[[Size, Array], None],
    write: Callable[[Size, Array], None],
) -> None:
    """For each row, transform what `read(row, vector)` stores, and call `write(row, vector)`."""
    plan = _padded_length if isinstance(length, int) else algorithm(_padded_length)
    _transform_rows(count, length, plan(length), dtype, read, write)
