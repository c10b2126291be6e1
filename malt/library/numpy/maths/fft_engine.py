"""The discrete Fourier transform of any length in n log n, which may be known only at run time.

Lengths with small prime factors take Stockham's passes, which need no reordering. The others are
turned into a convolution of such a length, by Bluestein's method. Several short rows are
transformed side by side, as lanes, so that even the first pass vectorises.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT, part_of
from malt.library.core import folding, tables
from malt.library.core.algorithm import algorithm
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, trusted
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    apply,
    cast,
    make_complex,
    minimum,
    parts,
    select,
)

_WRITTEN_OUT = (4, 2, 3, 5)
_LARGEST_RADIX = 43
"""A pass for a larger prime would cost more than Bluestein's method."""
_FINE_BITS = 5
_LANES, _LONGEST_IN_LANES = 8, 2048
_SPLIT_BYTES = 64

Values = Callable[[Size], Scalar]
"""Gives the elements of one transformed row."""


def conjugate(z: Scalar) -> Scalar:
    real, imag = parts(z)
    return make_complex(real, -imag)


def scaled(z: Scalar, factor: float | Scalar) -> Scalar:
    return make_complex(*(part * factor for part in parts(z)))


def turned(z: Scalar) -> Scalar:
    """`z * -1j`."""
    real, imag = parts(z)
    return make_complex(imag, -real)


def _root(power: Size, order: Size, dtype: np.dtype) -> Scalar:
    real = part_of(folding.widened(dtype))
    if real != FLOAT:  # a smaller angle has a smaller rounding error
        power = select(2 * power > order, power - order, power)
    angle = cast(power, real) * (-2 * math.pi) / cast(order, real)
    return make_complex(*(apply(p.math, angle, name=name) for name in ("cos", "sin")))


def _stored_roots(powers: np.ndarray, order: int, dtype: np.dtype) -> Array:
    """A table in flash, which saves a small device both the time and the RAM."""
    roots = np.exp(-2j * np.pi * powers / order).astype(dtype)
    return tables.constant(roots) if roots.size else nests.allocate([0], dtype)


def _is_bare() -> bool:
    return current().options.is_bare


def roots_of_unity(order: Size, count: Size, dtype: np.dtype) -> Array:
    """`exp(-2j * pi * k / order)` for each k below `count`, as products from two short tables."""
    if _is_bare() and isinstance(order, int) and isinstance(count, int):
        return _stored_roots(np.arange(count), order, dtype)
    width = 1 << _FINE_BITS
    with trusted():
        rows, columns = (count + width - 1) >> _FINE_BITS, minimum(count, width)
    table = nests.allocate([columns + rows], folding.widened(dtype))
    nests.fill(table, lambda k: _root(select(k < columns, k, (k - columns) * width), order, dtype))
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


def _is_split(lanes: Array) -> bool:
    """Whether each row holds the real parts of all lanes, and then their imaginary parts."""
    return lanes.dtype.kind == "f"


def _load(lanes: Array, k: Size, n: Size) -> Scalar:
    if _is_split(lanes):
        return make_complex(lanes.load(k, 0, n), lanes.load(k, 1, n))
    return lanes.load(k, n)


def _store(lanes: Array, k: Size, n: Size, value: Scalar) -> None:
    """In split lanes."""
    for side, part in enumerate(parts(cast(value, np.promote_types(lanes.dtype, np.complex64)))):
        lanes.store([k, side, n], part)


def _fused_product(z: Scalar, w: Scalar) -> Scalar:
    def dot(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Scalar:
        return folding.add(apply(p.mul, a, b, reorder=True), apply(p.mul, c, d, reorder=True))

    return make_complex(dot(z.real, w.real, z.imag, -w.imag), dot(z.real, w.imag, z.imag, w.real))


def _written_pass(radix: int, source: Array, target: Array, roots: Array, stride: Size) -> None:
    """Split each of `stride` interleaved transforms into `radix` shorter ones, in every lane."""
    part, lanes = roots.sizes[0] // radix, source.sizes[1]
    source, target = (each.restride([each.size], [1]) for each in (source, target))

    def group(position: Size) -> None:
        start = position * stride
        twiddles = [roots.load(start * k) for k in range(1, radix)]

        def combine(offset: Size) -> None:
            first, *rest = _butterfly(
                [source.load((start + j * part) * lanes + offset) for j in range(radix)]
            )
            for k, value in enumerate([first, *(z * w for z, w in zip(rest, twiddles))]):
                target.store([(radix * start + k * stride) * lanes + offset], value)

        nests.for_each([stride * lanes], combine)

    nests.for_each([part // stride], group)


def _split_pass(radix: int, source: Array, target: Array, roots: Array, stride: Size) -> None:
    """`_written_pass` for split lanes, which are whole vectors and need no shuffles."""
    part, lanes = roots.sizes[0] // radix, source.sizes[2]

    def group(position: Size) -> None:
        start = position * stride
        twiddles = [roots.load(start * k) for k in range(1, radix)]

        def combine(offset: Size) -> None:
            # This stays in registers, and lets every load come before the first store.
            results = nests.allocate([radix, 2, lanes], source.dtype)

            def in_lane(n: Size) -> None:
                first, *rest = _butterfly(
                    [_load(source, start + j * part + offset, n) for j in range(radix)]
                )
                for k, value in enumerate([first, *map(_fused_product, rest, twiddles)]):
                    _store(results, k, n, value)

            nests.for_each([lanes], in_lane)
            for k in range(radix):
                place = radix * start + k * stride + offset
                nests.fill(target.pick({0: place}), results.pick({0: k}).load)

        nests.for_each([stride], combine)

    nests.for_each([part // stride], group)


@algorithm
def _general_pass(radix: Size, source: Array, target: Array, roots: Array, stride: Size) -> None:
    """`_written_pass` for any odd radix."""
    length, lanes = source.shape
    part = length // radix
    source, target = source.restride([source.size], [1]), target.restride([target.size], [1])
    for position in range(part // stride):
        start = position * stride
        for k in range(radix // 2 + 1):
            mirror = radix - k if k else 0
            for offset in range(stride * lanes):
                even, odd = source[start * lanes + offset], roots.dtype.type(0)
                power: Size = 0
                for j in range(1, radix // 2 + 1):
                    power += k * part
                    power -= length * (power >= length)
                    a = source[(start + j * part) * lanes + offset]
                    b = source[(start + (radix - j) * part) * lanes + offset]
                    even += scaled(a + b, roots[power].real)
                    odd += scaled(a - b, roots[power].imag)
                place, step = radix * start * lanes + offset, stride * lanes
                target[place + k * step] = (even - turned(odd)) * roots[start * k]
                target[place + mirror * step] = (even + turned(odd)) * roots[start * mirror]


def _may_divide(radix: int, length: Size) -> bool:
    """Leaves the passes that a fixed length cannot need out of the code."""
    if not isinstance(length, int):
        return True
    return (length & -length).bit_length() % 2 == 0 if radix == 2 else length % radix == 0


def _may_need_general(length: Size) -> bool:
    return not isinstance(length, int) or math.prod(_WRITTEN_OUT) ** 64 % length != 0


@algorithm
def _stockham(buffers: Array, roots: Array) -> Size:
    """Transform the columns of the first of two matrices, and tell which holds the result."""
    length, side = roots.shape[0], 0
    stride: Size = 1
    one_pass = _split_pass if _is_split(buffers) else _written_pass
    for radix in _WRITTEN_OUT:
        if _may_divide(radix, length):
            while length // stride % radix == 0:
                one_pass(radix, buffers[side], buffers[1 - side], roots, stride)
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


def _padded_length(length: Size) -> Size:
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
    if _is_bare() and isinstance(length, int) and isinstance(count, int):
        return _stored_roots(np.arange(count) ** 2 % (2 * length), 2 * length, dtype)
    chirp = nests.allocate([count], dtype)
    nests.fill(chirp, lambda k: _root(k * k % (2 * length), 2 * length, dtype))
    return chirp


def _load_filter(lanes: Array, chirp: Array) -> None:
    """The conjugate of the chirp, to both sides of 0."""
    padded, length = lanes.sizes[0], chirp.sizes[0]

    def element(k: Size, _: Size) -> NumberLike:
        distance = minimum(k, padded - k)
        return select(distance < length, conjugate(chirp.load(minimum(distance, length - 1))), 0)

    nests.fill(lanes, element)


def _modulate(lanes: Array, chirp: Array) -> None:
    padded, length = lanes.sizes[0], chirp.sizes[0]
    nests.fill(lanes.narrow(0, 0, length), lambda k, n: lanes.load(k, n) * chirp.load(k))
    nests.fill(lanes.narrow(0, length, padded - length), lambda *_: 0)


def _filter(target: Array, spectrum: Array, response: Array) -> None:
    """The product of two spectra, in the form whose transform is the conjugate of its inverse."""
    factor = 1 / cast(target.sizes[0], part_of(target.dtype))

    def multiply(k: Size, n: Size) -> None:
        target.store([k, n], scaled(conjugate(spectrum.load(k, n) * response.load(k)), factor))

    nests.for_each(target.sizes, multiply)


def _demodulate(lanes: Array, chirp: Array) -> None:
    used = lanes.narrow(0, 0, chirp.sizes[0])
    nests.fill(used, lambda k, n: conjugate(lanes.load(k, n)) * chirp.load(k))


@dataclass(frozen=True)
class Rows:
    """The rows that are being transformed, from number `first` on."""

    first: Size
    lanes: Array
    """A column for each."""

    def fill(self, element: Callable[[Size, Size], Scalar]) -> None:
        """With `element(row, k)`."""
        lanes = self.lanes
        if _is_split(lanes):
            shape = [lanes.sizes[0], lanes.sizes[2]]
            nests.for_each(shape, lambda k, n: _store(lanes, k, n, element(self.first + n, k)))
        else:
            nests.fill(lanes, lambda k, n: element(self.first + n, k))

    def for_each(self, count: Size, action: Callable[[Size, Size, Values], None]) -> None:
        """Call `action(row, k, values)` for each k below `count`."""
        nests.for_each(
            [count, self.lanes.sizes[-1]],
            lambda k, n: action(self.first + n, k, lambda j: _load(self.lanes, j, n)),
        )


def _hand_over(action: Callable[[Rows], None], first: Size, lanes: Array, length: Size) -> None:
    action(Rows(first, lanes.narrow(0, 0, length)))


def _lane_count(count: Size, length: Size, padded: Size, dtype: np.dtype) -> Size:
    if _is_bare():  # it has no vectors, and little RAM
        return 1
    lanes = _LANES if _may_need_general(length) else _SPLIT_BYTES // dtype.itemsize
    return select((count >= lanes) & (padded <= _LONGEST_IN_LANES), lanes, 1)


def _buffers(length: Size, padded: Size, lanes: Size, dtype: np.dtype) -> Array:
    """Two matrices. Their lanes are split if all sizes are known, and all passes written out."""
    if isinstance(lanes, int) and lanes > 1 and not _may_need_general(length):
        return nests.allocate([2, padded, 2, lanes], part_of(dtype))
    return nests.allocate([2, padded, lanes], dtype)


@algorithm
def _transform_rows(
    count: Size,
    length: Size,
    padded: Size,
    dtype: np.dtype,
    read: Callable[[Rows], None],
    write: Callable[[Rows], None],
) -> None:
    # Batch -1 is the filter of the convolution. One loop serves all three of Bluestein's
    # transforms, so that the passes are in the code only once.
    convolves = padded != length
    extra = select(convolves, 1, 0)
    lanes = _lane_count(count, length, padded, dtype)
    roots = roots_of_unity(padded, padded, dtype)
    buffers = _buffers(length, padded, lanes, dtype)
    chirp = _chirp(length, extra * length, dtype)
    response = nests.allocate([extra * padded], dtype)
    for batch in range(-extra, (count + lanes - 1) // lanes):
        first = minimum(batch * lanes, count - lanes)  # the last batch may repeat some rows
        if convolves and batch < 0:
            _load_filter(buffers[0], chirp)
        else:
            _hand_over(read, first, buffers[0], length)
            if convolves:
                _modulate(buffers[0], chirp)
        side: Size = 0
        trip = 0
        while trip <= select(batch < 0, 0, extra):
            if convolves and trip > 0:
                _filter(buffers[0], buffers[side], response)
            side = _stockham(buffers, roots)
            trip += 1
        if convolves and batch < 0:
            nests.fill(response, buffers[side, :, 0].load)
        else:
            if convolves:
                _demodulate(buffers[side], chirp)
            _hand_over(write, first, buffers[side], length)


def transform_rows(
    count: Size,
    length: Size,
    dtype: np.dtype,
    read: Callable[[Rows], None],
    write: Callable[[Rows], None],
) -> None:
    """Transform what `read` fills each batch of rows with, and give the results to `write`."""
    plan = _padded_length if isinstance(length, int) else algorithm(_padded_length)
    _transform_rows(count, length, plan(length), dtype, read, write)
