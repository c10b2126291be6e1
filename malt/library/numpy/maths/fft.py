"""The functions of `np.fft`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from malt.ir.dtypes import FLOAT, part_of
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    as_array,
    as_axes,
    as_axis,
    as_index,
    as_shape,
    as_sizes,
    operand,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.creation import arange
from malt.library.numpy.arrays.joining import concatenate
from malt.library.numpy.maths.fft_engine import (
    Rows,
    Values,
    conjugate,
    roots_of_unity,
    scaled,
    transform_rows,
    turned,
)
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, memory_order
from malt.tracing.core.context import check, fail, natively, trusted
from malt.tracing.core.derivatives import Rule, with_rule
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    as_scalar,
    atom_of,
    cast,
    known,
    make_complex,
    minimum,
    parts,
    python_value,
    select,
    static,
)

Lines = Callable[[Size], Array]
_Inputs = tuple[Array, Scalar, Scalar]
"""What a transform's rule is given: the source, the length and the factor."""


def _lines(array: Array, axis: int) -> Lines:
    """Gives the vectors along an axis, by their number."""
    others = [each for each in range(array.ndim) if each != axis]

    def line(number: Size) -> Array:
        positions = {}
        for each in others[:0:-1]:
            positions[each], number = number % array.sizes[each], number // array.sizes[each]
        return array.pick({**positions, **dict.fromkeys(others[:1], number)})

    return line


def _resized(array: Array, axis: int, length: Size) -> Array:
    """Cropped along an axis, or padded with zeros."""

    def padded() -> Array:
        shape = [length if each == axis else size for each, size in enumerate(array.sizes)]
        result = nests.allocate(shape, array.dtype, memory_order([array]))
        nests.fill(result, lambda *_: 0)
        nests.fill(result.narrow(axis, 0, array.sizes[axis]), array.load)
        return result

    return branch(length <= array.sizes[axis], lambda: array.narrow(axis, 0, length), padded)


def _factor(norm: str | None, length: Size, inverse: bool, dtype: np.dtype) -> Scalar:
    if norm not in (None, "backward", "ortho", "forward"):
        fail(ValueError, f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if norm != "ortho" and (norm == "forward") == inverse:
        return cast(1, dtype)
    size = cast(length, dtype)
    return 1 / (as_scalar(np.sqrt(size)) if norm == "ortho" else size)


def _complex_lines(
    count: Size,
    length: Size,
    dtype: np.dtype,
    sources: Lines,
    targets: Lines,
    factor: Scalar,
    inverse: bool,
) -> None:
    def mirrored(z: Scalar) -> Scalar:
        return conjugate(z) if inverse else z

    def read(rows: Rows) -> None:
        rows.fill(lambda row, k: mirrored(cast(sources(row).load(k), dtype)))

    def store(row: Size, k: Size, values: Values) -> None:
        targets(row).store([k], scaled(mirrored(values(k)), factor))

    transform_rows(count, length, dtype, read, lambda rows: rows.for_each(length, store))


def _packing(length: Size, dtype: np.dtype) -> tuple[Condition, Size, Array]:
    """An even number of reals is transformed as half as many complex numbers."""
    is_even = length % 2 == 0
    roots = roots_of_unity(length, select(is_even, length // 2 + 1, 0), dtype)
    return is_even, select(is_even, length // 2, length), roots


def _from_real_lines(
    count: Size, length: Size, dtype: np.dtype, sources: Lines, targets: Lines, factor: Scalar
) -> None:
    is_even, packed, roots = _packing(length, dtype)

    def pair(row: Size, k: Size) -> Scalar:
        return make_complex(*(cast(sources(row).load(2 * k + j), part_of(dtype)) for j in (0, 1)))

    def read(rows: Rows) -> None:
        branch(is_even, lambda: rows.fill(pair), lambda: rows.fill(lambda r, k: sources(r).load(k)))

    def unpack(row: Size, k: Size, values: Values) -> None:
        a, b = values(k + 1), conjugate(values(packed - 1 - k))
        targets(row).store([k + 1], scaled(a + b + turned(a - b) * roots.load(k + 1), factor / 2))

    def crop(row: Size, k: Size, values: Values) -> None:
        targets(row).store([k + 1], scaled(values(k + 1), factor))

    def store_ends(row: Size, _: Size, values: Values) -> None:
        real, imag = parts(values(0))
        targets(row).store([0], select(is_even, real + imag, real) * factor)
        nests.when(is_even, lambda: targets(row).store([packed], (real - imag) * factor))

    def write(rows: Rows) -> None:
        branch(
            is_even,
            lambda: rows.for_each(packed - 1, unpack),
            lambda: rows.for_each(length // 2, crop),
        )
        rows.for_each(1, store_ends)

    transform_rows(count, packed, dtype, read, write)


def _to_real_lines(
    count: Size, length: Size, dtype: np.dtype, sources: Lines, targets: Lines, factor: Scalar
) -> None:
    is_even, packed, roots = _packing(length, dtype)

    def term(row: Size, k: Size) -> Scalar:
        real, imag = parts(cast(sources(row).load(k), dtype))
        return make_complex(real, select((k == 0) | (2 * k == length), cast(0, imag.dtype), imag))

    def pack(row: Size, k: Size) -> Scalar:
        a, b = conjugate(term(row, k)), term(row, packed - k)
        return a + b + turned(a - b) * roots.load(k)

    def extend(row: Size, k: Size) -> Scalar:
        z = term(row, minimum(k, length - k))
        return select(2 * k < length, conjugate(z), z)

    def read(rows: Rows) -> None:
        branch(is_even, lambda: rows.fill(pack), lambda: rows.fill(extend))

    def store_pair(row: Size, k: Size, values: Values) -> None:
        for j, part in enumerate(parts(conjugate(values(k)))):
            targets(row).store([2 * k + j], part * factor)

    def store_real(row: Size, k: Size, values: Values) -> None:
        targets(row).store([k], parts(values(k))[0] * factor)

    def write(rows: Rows) -> None:
        branch(
            is_even,
            lambda: rows.for_each(packed, store_pair),
            lambda: rows.for_each(packed, store_real),
        )

    transform_rows(count, packed, dtype, read, write)


def _transform(
    a: ArrayLike, n: Size | None, axis: Size, norm: str | None, real: bool, inverse: bool
) -> Array:
    array, axis = as_array(a), static(axis, "an axis")
    if n is None and not -array.ndim <= axis < array.ndim:
        fail(IndexError, "tuple index out of range")
    axis = as_axis(axis, array.ndim)
    to_real, from_real = real and inverse, real and not inverse
    given = array.sizes[axis]
    length = as_index(n) if n is not None else 2 * (given - 1) if to_real else given
    check(length >= 1, ValueError, "Invalid number of FFT data points ({}) specified.", length)
    (length,) = as_shape(length)
    if from_real and array.dtype.kind == "c":
        fail(TypeError, "the transform of real numbers does not take complex ones")
    inexact = array.dtype if array.dtype.kind in "fc" else FLOAT
    dtype = np.promote_types(inexact, np.complex64)
    factor = cast(_factor(norm, length, inverse, part_of(inexact)), part_of(dtype))
    with trusted():
        source = _resized(array, axis, length // 2 + 1 if to_real else length)
        target = part_of(inexact) if to_real else dtype
        return _Transform(axis, real, inverse, target).of(source, length, factor)


@dataclass(frozen=True)
class _Transform:
    """The transform along one axis of an array that has the right length. It is linear."""

    axis: int
    real: bool
    inverse: bool
    dtype: np.dtype

    def of(self, source: Array, length: Size, factor: Scalar) -> Array:
        def lines(source: Array, size: Scalar, scale: Scalar) -> list[Array]:
            fixed = known(length)
            return self._lines(source, fixed if isinstance(fixed, int) else size, scale)

        operands: list[Value] = [source, as_scalar(length), factor]
        return as_array(with_rule(lines, operands, Rule("fft", self._jvp, self._vjp))[0])

    def _lines(self, source: Array, length: Size, factor: Scalar) -> list[Array]:
        shape, axis, length = list(source.sizes), self.axis, python_value(atom_of(length))
        shape[axis] = length // 2 + 1 if self.real and not self.inverse else length
        result = nests.allocate(shape, self.dtype, memory_order([source]))
        count = math.prod(size for each, size in enumerate(shape) if each != axis)
        working = np.promote_types(self.dtype, np.complex64)
        task = count, length, working, _lines(source, axis), _lines(result, axis), factor
        if not self.real:
            _complex_lines(*task, self.inverse)
        elif self.inverse:
            _to_real_lines(*task)
        else:
            _from_real_lines(*task)
        return [result]

    def _jvp(self, inputs: _Inputs, _: object, tangents: Sequence[Array]) -> list[Array]:
        return [self.of(tangents[0], python_value(inputs[1].atom), inputs[2])]

    def _vjp(
        self, inputs: _Inputs, _: object, cotangents: Sequence[Array], wanted: Sequence[bool]
    ) -> list[Array]:
        """Each frequency of a real signal but the first and the middle one stands for two."""
        (g,), length, axis = cotangents, python_value(inputs[1].atom), self.axis
        dtype = np.promote_types(self.dtype, np.complex64)
        dtype = part_of(dtype) if self.real and not self.inverse else dtype
        back = _Transform(axis, self.real, not self.inverse, dtype)

        def weighted(spectrum: Array, weight: float) -> Array:
            def element(*index: Size) -> Scalar:
                value, is_single = (
                    spectrum.load(*index),
                    index[axis] * (2 * index[axis] - length) == 0,
                )
                return select(is_single, value, scaled(value, weight))

            return nests.generate(spectrum.sizes, element, memory_order([spectrum]))

        if self.real and not self.inverse:
            return [back.of(weighted(g, 0.5), length, inputs[2])]
        found = back.of(g, length, inputs[2])
        return [weighted(found, 2.0) if self.real else found]


def _transform_axes(
    a: ArrayLike,
    s: Sequence[Size] | None,
    axes: Sequence[Size] | None,
    norm: str | None,
    real: bool,
    inverse: bool,
) -> Array:
    array = as_array(a)
    if s is not None and axes is None:
        axes = range(-len(s), 0)
    axes = list(range(array.ndim) if axes is None else static(axes, "an axis"))
    if s is not None and len(s) != len(axes):
        fail(ValueError, "Shape and axes have different lengths.")
    if real and not axes:
        fail(IndexError, "list index out of range")
    if any(not -array.ndim <= axis < array.ndim for axis in axes):
        fail(IndexError, "an axis is out of bounds")
    lengths = [array.sizes[axis] for axis in axes]
    if s is not None:
        lengths = [select(n == -1, own, n) for n, own in zip(as_sizes(s), lengths)]
    elif real and inverse:
        lengths[-1] = 2 * (lengths[-1] - 1)
    last = len(axes) - 1
    for position in range(last + 1) if real and inverse else range(last, -1, -1):
        is_real = real and position == last
        array = _transform(array, lengths[position], axes[position], norm, is_real, inverse)
    return array


def _register(name: str, real: bool, inverse: bool) -> None:
    @implements(getattr(np.fft, name))
    def one(a: ArrayLike, n: Size | None = None, axis: Size = -1, norm: str | None = None) -> Array:
        return _transform(a, n, axis, norm, real, inverse)

    @implements(getattr(np.fft, f"{name}2"))
    def two(
        a: ArrayLike,
        s: Sequence[Size] | None = None,
        axes: Sequence[Size] | None = (-2, -1),
        norm: str | None = None,
    ) -> Array:
        return _transform_axes(a, s, axes, norm, real, inverse)

    @implements(getattr(np.fft, f"{name}n"))
    def many(
        a: ArrayLike,
        s: Sequence[Size] | None = None,
        axes: Sequence[Size] | None = None,
        norm: str | None = None,
    ) -> Array:
        return _transform_axes(a, s, axes, norm, real, inverse)


_register("fft", real=False, inverse=False)
_register("ifft", real=False, inverse=True)
_register("rfft", real=True, inverse=False)
_register("irfft", real=True, inverse=True)


@implements(np.fft.fftfreq, folds=False)
def _fftfreq(n: Size, d: ArrayLike = 1.0) -> Array:
    step = natively(operator.truediv, 1.0, operand(n) * operand(d))
    (count,) = as_shape(as_index(n, ValueError))
    return nests.generate([count], lambda k: select(2 * k < count, k, k - count)) * step


@implements(np.fft.rfftfreq, folds=False)
def _rfftfreq(n: Size, d: ArrayLike = 1.0) -> Array:
    step = natively(operator.truediv, 1.0, operand(n) * operand(d))
    return arange(as_index(n, ValueError) // 2 + 1) * step


def _register_shift(function: Callable[..., object], rounding: int) -> None:
    @implements(function)
    def shift(x: ArrayLike, axes: AxisLike = None) -> Array:
        array = as_array(x)
        if not array.ndim:
            fail(ValueError, "a 0-dimensional array cannot be shifted")
        for axis in as_axes(axes, array.ndim):
            size = array.sizes[axis]
            cut = (size + rounding) // 2
            halves = array.narrow(axis, cut, size - cut), array.narrow(axis, 0, cut)
            array = concatenate(halves, axis)
        return nests.copy(array, memory_order([array]))


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, 0)
