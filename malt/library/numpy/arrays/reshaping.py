"""The attributes of arrays, and the functions that give the same elements in another shape."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import part_of
from malt.ir.facts import MAX_SIZE
from malt.ir.types import handle_type
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    ShapeLike,
    as_array,
    as_axes,
    as_axis,
    as_shape,
    as_sizes,
    operand,
    unwrapped,
)
from malt.library.core.registry import attribute, implements
from malt.library.core.scalar_math import magnitude
from malt.tracing.control.branches import branch
from malt.tracing.control.truth import negation
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Source, dense_strides, extent, memory_order, same_shape
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    at_least,
    is_number,
    is_python,
    maximum,
    parts,
    same,
    select,
    static,
)

attribute("shape")(lambda value: ())
attribute("ndim")(lambda value: 0)
attribute("size")(lambda value: 1)
attribute("itemsize")(lambda value: value.dtype.itemsize)
attribute("nbytes")(lambda value: value.dtype.itemsize * value.size)
implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)


@implements(np.size)
def _size(a: ArrayLike, axis: Size | None = None) -> Size:
    array = as_array(a)
    return array.size if axis is None else array.sizes[as_axis(axis, array.ndim)]


def _part(value: ArrayLike, which: int) -> Operand:
    value = operand(value)
    if not isinstance(value, Scalar | Array):
        return (value.real, value.imag)[which]
    if isinstance(value, Scalar):
        part = parts(value)[which]
        if value.python and value.dtype.kind == "b":
            return value + 0 if which == 0 else 0
        return Scalar(part.atom, value.python)
    if value.dtype.kind == "c":
        with trusted():
            strides = [2 * stride for stride in value.element_strides()]
        return value.restride(value.sizes, strides, part_of(value.dtype), which)
    if which == 0:
        return value
    order = memory_order([value])
    zeros = nests.generate(value.sizes, lambda *_: value.dtype.type(0), order)
    zeros.writeable = False
    return zeros


attribute("real")(implements(np.real)(lambda val: _part(val, 0)))
attribute("imag")(implements(np.imag)(lambda val: _part(val, 1)))


def _like(original: object, result: Array) -> Any:
    """A NumPy scalar stays one, unless it has been given axes."""
    return unwrapped(result) if is_number(original) and not is_python(original) else result


@implements(np.transpose, np.permute_dims)
def transpose(a: ArrayLike, axes: AxisLike = None) -> Array:
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else as_axes(axes, array.ndim)
    if len(order) != array.ndim:
        fail(ValueError, "axes don't match array")
    return _like(a, array.permute(order))


@implements(method="transpose")
def _transpose_method(a: ArrayLike, *axes: Size) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: ArrayLike, axis1: Size, axis2: Size) -> Array:
    array = as_array(a)
    order, (i, j) = list(range(array.ndim)), (as_axis(axis, array.ndim) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return array.permute(order)


attribute("T")(lambda value: value if is_number(value) else transpose(value))
attribute("mT")(lambda value: swapaxes(value, -1, -2))
implements(np.matrix_transpose)(lambda x, /: swapaxes(x, -1, -2))


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: AxisLike, destination: AxisLike) -> Array:
    array = as_array(a)
    old, new = as_axes(source, array.ndim), as_axes(destination, array.ndim)
    if len(old) != len(new):
        fail(ValueError, "`source` and `destination` must have the same number of elements")
    moved, others = dict(zip(new, old)), (n for n in range(array.ndim) if n not in old)
    return array.permute([moved[n] if n in moved else next(others) for n in range(array.ndim)])


@implements(np.expand_dims)
def expand_dims(a: ArrayLike, axis: AxisLike) -> Array:
    array, axis = as_array(a), static(axis, "an axis")
    new = as_axes(axis, array.ndim + (len(axis) if isinstance(axis, tuple) else 1))
    kept = [place for place in range(array.ndim + len(new)) if place not in new]
    shape = [
        1 if place in new else array.sizes[kept.index(place)]
        for place in range(len(kept) + len(new))
    ]
    return array.remap(shape, [(0, place, 1) for place in kept])


@implements(np.squeeze, method="squeeze")
def squeeze(a: ArrayLike, axis: AxisLike = None) -> Array:
    array = as_array(a)
    if axis is None:
        axis = tuple(
            n for n, size in enumerate(array.sizes) if static(size == 1, "the rank of an array")
        )
    axes = as_axes(axis, array.ndim)
    for each in axes:
        check(
            array.sizes[each] == 1,
            ValueError,
            "cannot select an axis to squeeze out which has size not equal to one",
        )
    return _like(a, array.pick(dict.fromkeys(axes, 0)))


@implements(np.flip)
def flip(m: ArrayLike, axis: AxisLike = None) -> Any:
    array = as_array(m)
    axes = as_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if n in axes else 1) for n in range(array.ndim))]


def _common_stride(sizes: Sequence[Size], strides: Sequence[Size]) -> tuple[Size, Condition]:
    """The distance between neighbours in C order, and whether it is the same throughout."""
    with trusted():
        stride: Size = 1
        for size, each in zip(sizes, strides):
            stride = select(size == 1, stride, each)
        even: Condition = True
        for size, each, dense in zip(sizes, strides, dense_strides(sizes)):
            even = even & ((size == 1) | (each == dense * stride))
        return stride, even


def contiguity(array: Array, order: str = "C") -> Condition:
    """`array.flags.c_contiguous`, or with "F" `f_contiguous`. It may be a run-time value."""
    array = transpose(array) if order == "F" else array
    if array.is_whole and handle_type(array.buffer).dense:
        return True
    stride, even = _common_stride(array.sizes, array.element_strides())
    return (even & (stride == 1)) | (array.size == 0)


def _with_unit_axes(array: Array, shape: Sequence[Size]) -> Array | None:
    """The view for a shape that differs only in axes of length 1."""
    old, new = (
        [n for n, size in enumerate(sizes) if extent(size) != 1] for sizes in (array.sizes, shape)
    )
    if not same_shape([array.sizes[n] for n in old], [shape[n] for n in new]):
        return None
    sources: list[Source] = [
        (0, new[old.index(n)] if n in old else None, 1) for n in range(array.ndim)
    ]
    return array.remap(shape, sources)


def _groups(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[slice, slice]]:
    """Runs of old axes and of new ones that provably hold equally many elements."""
    groups, i, j = [], 0, 0
    with trusted():
        for stop in range(1, len(old)):
            count = math.prod(old[i:stop])
            ends = (end for end in range(j + 1, len(new)) if same(count, math.prod(new[j:end])))
            if (end := next(ends, None)) is not None:
                groups.append((slice(i, stop), slice(j, end)))
                i, j = stop, end
    return [*groups, (slice(i, None), slice(j, None))]


def _restrided(
    sizes: Sequence[Size], strides: Sequence[Size], shape: Sequence[Size]
) -> tuple[Condition, list[Size]]:
    """Whether some axes can be seen in another shape, and the strides if so."""
    spans = dense_strides(shape)
    if len(sizes) < 2 or len(shape) < 2:
        stride, even = _common_stride(sizes, strides)
        return even, [span * stride for span in spans]
    # Wherever an old axis does not carry on from the next one, a new axis must begin too.
    possible: Condition = True
    result = list(spans)
    expected: Size = 1
    for size, stride, inner in reversed(list(zip(sizes, strides, dense_strides(sizes)))):
        carries_on = (size == 1) | (stride == expected)
        possible = possible & functools.reduce(
            operator.or_, (n == inner for n in spans), carries_on
        )
        result = [
            select(carries_on | (span < inner), old, span // maximum(inner, 1) * stride)
            for span, old in zip(spans, result)
        ]
        expected = select(size == 1, expected, size * stride)
    return possible, result


def _reshaped_view(array: Array, shape: Sequence[Size]) -> tuple[Condition, list[Size]]:
    """Whether a view of this shape exists, and its strides."""
    if array.is_whole and handle_type(array.buffer).dense:
        return True, dense_strides(shape)
    possible: Condition = True
    old = array.element_strides()
    strides: list[Size] = []
    with trusted():
        for before, after in _groups(array.sizes, shape):
            fits, new = _restrided(array.sizes[before], old[before], shape[after])
            possible, strides = possible & fits, strides + new
    return possible, strides


def _complete(array: Array, shape: object) -> list[Size]:
    """A shape argument with its -1 filled in."""
    sizes, message = as_sizes(shape), "cannot reshape array of size {} into shape {}"
    unknown = [n for n, size in enumerate(sizes) if at_least(-1, size)]
    if len(unknown) > 1:
        fail(ValueError, "can only specify one unknown dimension")
    asked = tuple(sizes)
    maybe = [n for n, size in enumerate(sizes) if n not in unknown and not at_least(size, 0)]
    check(
        sum(sizes[n] < 0 for n in maybe) + len(unknown) <= 1,
        ValueError,
        "can only specify one unknown dimension",
    )
    for size in sizes:
        check(size <= MAX_SIZE, ValueError, "array is too big")
    rest = math.prod(select(size < 0, 1, size) for size in sizes)
    for axis in (*unknown, *maybe):
        check((rest != 0) | (sizes[axis] >= 0), ValueError, message, array.size, asked)
        if isinstance(rest, int) and not rest:
            continue
        with trusted():
            filled = (
                _quotient(array.sizes, [s for n, s in enumerate(asked) if n != axis])
                if unknown
                else None
            )
            sizes[axis] = select(
                sizes[axis] < 0, array.size // rest if filled is None else filled, sizes[axis]
            )
    check(math.prod(sizes) == array.size, ValueError, message, array.size, asked)
    return as_shape(sizes)


def _quotient(sizes: Sequence[Size], factors: Sequence[Size]) -> Size | None:
    """The product of what is left of `sizes`, if each factor is one of them."""
    left = list(sizes)
    for factor in factors:
        found = next((n for n, size in enumerate(left) if same(size, factor)), None)
        if found is not None:
            del left[found]
        elif extent(factor) != 1:
            return None
    return math.prod(left)


def reshaped(array: Array, shape: Sequence[Size]) -> Array:
    """The elements in C order in a shape of equal size: a view where NumPy gives one."""
    if (view := _with_unit_axes(array, shape)) is not None:
        return view
    possible, strides = _reshaped_view(array, shape)
    return branch(
        possible,
        lambda: array.restride(shape, strides),
        lambda: nests.copy(array).restride(shape, dense_strides(shape)),
    )


def as_order(order: str | None, default: str) -> str:
    letter = default if order is None else str(static(order, "an order")).upper()
    if letter not in ("C", "F", "A", "K"):
        fail(ValueError, "order must be one of 'C', 'F', 'A', or 'K'")
    return letter


def _is_fortran(array: Array, order: str) -> Condition:
    """Whether an order other than "K" means Fortran's. It may be a run-time value."""
    if order == "A":
        return contiguity(array, "F") & negation(contiguity(array))
    return order == "F"


@implements(np.reshape)
def reshape(a: ArrayLike, /, shape: ShapeLike, order: str = "C") -> Any:
    array, order = as_array(a), as_order(order, "C")
    if order == "K":
        fail(ValueError, "order 'K' is not permitted for reshaping")
    sizes = _complete(array, shape)
    result = branch(
        _is_fortran(array, order),
        lambda: transpose(reshaped(transpose(array), sizes[::-1])),
        lambda: reshaped(array, sizes),
    )
    return _like(a, result)


@implements(method="reshape")
def _reshape_method(a: ArrayLike, *shape: Size, order: str = "C") -> Operand:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


def reshape_in_place(array: Array, shape: object) -> Array:
    sizes = _complete(array, shape)
    possible, strides = _reshaped_view(array, sizes)
    check(possible, AttributeError, "Incompatible shape for in-place modification.")
    return array.restride(sizes, strides)


def _flattened(a: ArrayLike, order: str, flatten: Callable[[Array], Array]) -> Array:
    """Apply a function that flattens in C order to the view that makes that the order asked for."""
    array, order = as_array(a), as_order(order, "C")
    if order != "K":
        is_fortran = _is_fortran(array, order)
        return branch(is_fortran, lambda: flatten(transpose(array)), lambda: flatten(array))
    view = array.permute(memory_order([array]))
    axes = zip(view.sizes, map(magnitude, view.element_strides()))
    message = "`order='K'` is not supported for an array with these strides\nuse 'C' or 'F'"
    for (m, outer), (n, inner) in itertools.combinations(axes, 2):
        check((outer >= inner) | (m == 1) | (n == 1) | (view.size == 0), CompileError, message)
    return flatten(view)


def _flat_copy(array: Array) -> Array:
    return reshaped(nests.copy(array), [array.size])


def _flat_view_or_copy(array: Array) -> Array:
    def view() -> Array:
        return array.permute([0]) if array.ndim == 1 else array.restride([array.size], [1])

    return branch(contiguity(array), view, lambda: _flat_copy(array))


@implements(method="flatten")
def flatten(a: ArrayLike, order: str = "C") -> Array:
    return _flattened(a, order, _flat_copy)


@implements(np.ravel, method="ravel")
def ravel(a: ArrayLike, order: str = "C") -> Array:
    return _flattened(a, order, _flat_view_or_copy)


def flat(a: ArrayLike) -> Array:
    """The elements as a vector, to be read only: the cheapest of a view and a copy."""
    array = as_array(a)
    return reshaped(array, [array.size])
