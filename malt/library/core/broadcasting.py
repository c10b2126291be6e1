"""Broadcasting, also of sizes that are known only at run time, and operations on each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from malt.library.core import masked
from malt.library.core.coercion import Operand
from malt.tracing.control.speculation import expect_equal
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Source, extent, memory_order
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    as_scalar,
    dtype_of,
    known,
    same,
    select,
)


def shape_of(value: Operand) -> tuple[Size, ...]:
    return value.sizes if isinstance(value, Array) else ()


def broadcast_shapes(*shapes: Sequence[Size], error: type[Exception] = ValueError) -> list[Size]:
    message = "operands could not be broadcast together with shapes" + " {}" * len(shapes)
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, b in enumerate(shape, len(result) - len(shape)):
            a = result[axis]
            if extent(a) != 1 and extent(b) != 1:
                expect_equal(a, b)
            if extent(a) == 1 or (extent(b) != 1 and same(a, b)):
                result[axis] = b if isinstance(b, int) or extent(a) == 1 else a
            elif extent(b) != 1:
                check((a == b) | (a == 1) | (b == 1), error, message, *map(tuple, shapes))
                result[axis] = b if isinstance(b, int) else select(a == 1, b, a)
    return result


def stretch(array: Array, shape: Sequence[Size]) -> Array:
    """A view of a shape that the array is known to broadcast to."""
    sources: list[Source] = []
    for axis, size in enumerate(array.sizes, len(shape) - array.ndim):
        if extent(size) == 1 and extent(shape[axis]) != 1:
            sources.append((0, None, 1))
        else:
            steady = isinstance(size, int) or same(size, shape[axis])
            sources.append((0, axis, 1 if steady else select(size == shape[axis], 1, 0)))
    return array.remap(shape, sources)


def broadcast_to(array: Array, shape: Sequence[Size], message: str = "") -> Array:
    """A view of the given shape. `message` has a place for each of the two shapes."""
    message = message or "could not broadcast input array from shape {} into shape {}"
    fits: Condition = array.ndim <= len(shape)
    for size, target in zip(reversed(array.sizes), reversed(shape)):
        if extent(size) != 1:
            expect_equal(size, target)
        fits = fits & ((size == target) | (size == 1))
    check(fits, ValueError, message, array.sizes, tuple(shape))
    return stretch(array, shape)


def reader(value: Operand, shape: Sequence[Size]) -> Callable[..., Scalar]:
    """Gives the element at an index of the shape that the value is known to broadcast to."""
    return stretch(value, shape).load if isinstance(value, Array) else lambda *_: as_scalar(value)


def elementwise(function: Callable[..., NumberLike], *operands: Operand) -> Operand:
    """`function` of the `Scalar` elements of broadcast operands. Without axes it gives a scalar."""
    shape = broadcast_shapes(*map(shape_of, operands))
    readers = [reader(value, shape) for value in operands]
    if not shape:
        with trusted():
            return known(function(*(read() for read in readers)))
    order = memory_order([stretch(value, shape) for value in operands if isinstance(value, Array)])
    result = nests.generate(
        shape, lambda *index: function(*(read(*index) for read in readers)), order
    )
    if len(shape) == 1 and (mask := masked.common_mask(operands)) is not None:
        whole = elementwise(function, *map(masked.whole_of, operands))
        assert isinstance(whole, Array)
        masked.note_selection(result, masked.Selected(mask, whole))
    return result


def require_writeable(target: object) -> Array:
    if not isinstance(target, Array):
        fail(TypeError, "return arrays must be of ArrayType")
    check(target.writeable, ValueError, "assignment destination is read-only")
    return target


def assign(target: Array, value: Operand) -> None:
    """`target[...] = value`, cast as by `astype`, and as if the value were copied first."""
    require_writeable(target)
    if not isinstance(value, Array):
        number = value
        return nests.fill(target, lambda *_: number)
    extra = max(value.ndim - target.ndim, 0)
    if value.is_same_view(target):
        return
    value = nests.copy(value, memory_order([value]))  # fusion drops it where nothing overlaps
    source = broadcast_to(value, [*[1] * extra, *target.sizes]).pick(dict.fromkeys(range(extra), 0))
    nests.fill(target, source.load)


def into(out: object, result: Operand, casting: str = "same_kind") -> Operand:
    """The result of a function that takes `out=`."""
    if out is None:
        return result
    out = require_writeable(out)
    if not np.can_cast(dtype_of(result), out.dtype, casting):  # type: ignore[arg-type]
        fail(
            TypeError,
            f"Cannot cast output from {dtype_of(result)} to {out.dtype} with rule '{casting}'",
        )
    fits: Condition = out.ndim == len(shape_of(result))
    for a, b in zip(out.sizes, shape_of(result)):
        fits = fits & (a == b)
    check(fits, ValueError, "output array has the wrong shape {}", out.sizes)
    assign(out, result)
    return out
