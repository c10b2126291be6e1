"""Buffers that mirror others: tangents, shadows and copies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import Var
from malt.ir.types import Handle, as_var, handle_type
from malt.library.core import folding
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import current, trusted
from malt.tracing.core.derivatives import sizes_of
from malt.tracing.core.scalar import Condition, Size, atom_of, cast, maximum, minimum, select


def zeros(sizes: Sequence[Size], dtype: np.dtype) -> Array:
    return nests.generate(sizes, lambda *_: cast(0, dtype))


def zeros_like(value: Value) -> Value:
    return zeros(value.sizes, value.dtype) if isinstance(value, Array) else cast(0, value.dtype)


def conformed(value: Value, like: Value) -> Value:
    """A new value in C order with the sizes and the dtype of `like`, whose sizes it has already."""
    if not isinstance(like, Array):
        return cast(value.load() if isinstance(value, Array) else value, like.dtype)
    read = value.load if isinstance(value, Array) else lambda: value
    return nests.generate(sizes_of(like), lambda *index: cast(read(*index), like.dtype))


def add_into(target: Array, values: Value) -> None:
    read = values.load if isinstance(values, Array) else lambda: values
    nests.fill(target, lambda *i: folding.add(target.load(*i), cast(read(*i), target.dtype)))


def span(array: Array) -> tuple[Size, Size]:
    """How many elements of memory lie before the array's first, and how many it is spread over."""
    with trusted():
        before: Size = 0
        length: Size = 1
        is_empty: Condition = False
        for size, stride in zip(array.sizes, array.element_strides()):
            reach = (size - 1) * stride
            before, length = before - minimum(reach, 0), length + maximum(reach, -reach)
            is_empty = is_empty | (size == 0)
        return select(is_empty, 0, before), select(is_empty, 0, length)


def view_of(
    storage: Var,
    aval: Handle,
    offset: Size,
    sizes: Sequence[Size],
    strides: Sequence[Size],
    **params: bool,
) -> Var:
    """A handle with the sizes and the strides that `aval` describes."""
    inputs = [storage, *map(atom_of, (offset, *sizes, *strides))]
    loose = Handle(aval.dtype, aval.shape, aval.strides)
    return current().builder.emit(p.view, inputs, [loose], **params)[0]


def zeros_laid_out_like(handle: Var) -> Var:
    """The code that uses a handle may rely on its strides, so its twin must have the same."""
    array = Array(handle)
    if handle_type(handle).dense:
        return zeros(array.sizes, array.dtype).buffer
    before, length = span(array)
    storage = zeros([length], array.dtype).buffer
    return view_of(storage, handle_type(handle), before, array.sizes, array.element_strides())


def copy_if_defined(handle: Var) -> Var:
    """A dense copy. It spares the handle to nowhere that a variable without an array has."""
    builder, array = current().builder, Array(handle)
    made = builder.definitions.get(array.buffer)
    if handle in builder.root.inputs or (made and made.primitive.is_fresh):
        return nests.copy(array).buffer
    (copy,) = nests.raw_if(
        array.address() != 0,
        lambda: [nests.copy(array).buffer],
        lambda: [zeros(array.sizes, array.dtype).buffer],
    )
    return as_var(copy)
