"""The loop nests from which every array operation is built.

Their bodies are malt's own code: they run unchecked, and get indices as Python integers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.dtypes import DTYPES
from malt.ir.types import Atom, Handle, handle_type, scalar
from malt.tracing.core.array import Array, extent, memory_order
from malt.tracing.core.context import current, refuse, trusted
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    as_scalar,
    atom_of,
    cast,
    known,
    make_complex,
    nonzero,
    parts,
)


def _dense(dtype: np.dtype, shape: Sequence[Size]) -> Handle:
    if dtype not in DTYPES:
        refuse(f"arrays of dtype `{dtype}` are not supported", "use a numeric dtype")
    return Handle.dense_of(dtype, [extent(size) for size in shape])


def _in_order(shape: Sequence[Size], order: Sequence[int] | None) -> tuple[list[Size], list[int]]:
    """The shape as it is laid out in memory, and where each axis is in that."""
    order = list(order or range(len(shape)))
    return [shape[axis] for axis in order], [order.index(axis) for axis in range(len(shape))]


def allocate(shape: Sequence[Size], dtype: np.dtype, order: Sequence[int] | None = None) -> Array:
    """A new array whose elements are not set. `order` lists the axes from slowest to fastest."""
    sizes, places = _in_order(shape, order)
    (buffer,) = current().builder.emit(p.alloc, list(map(atom_of, sizes)), [_dense(dtype, sizes)])
    return Array(buffer, sizes).permute(places)


def generate(
    shape: Sequence[Size], element: Callable[..., NumberLike], order: Sequence[int] | None = None
) -> Array:
    """A new array that holds `element(*index)`, which must not store or raise."""
    builder = current().builder
    sizes, places = _in_order(shape, order)
    with builder.inside(Block()) as block, trusted(kernel=True):
        index = [Scalar(builder.index(atom_of(size)), python=True) for size in sizes]
        value = as_scalar(element(*(index[place] for place in places)))
    inputs, body = list(map(atom_of, sizes)), block.finish([value.atom])
    (buffer,) = builder.emit(p.generate, inputs, [_dense(value.dtype, sizes)], body=body)
    return Array(buffer, sizes).permute(places)


def copy(array: Array, order: Sequence[int] | None = None) -> Array:
    return generate(array.sizes, array.load, order)


def constant(value: np.ndarray) -> Array:
    """A new array with contents that are known at compile time."""
    if value.dtype not in DTYPES or type(value) is not np.ndarray:
        kind = "an array" if type(value) is np.ndarray else f"a `{type(value).__name__}`"
        refuse(f"{kind} of dtype `{value.dtype}` is not supported", "use a plain array of numbers")
    flat = value.reshape(-1)
    if flat.size == 0 or flat.tobytes() == flat[:1].tobytes() * flat.size:
        return generate(value.shape, lambda *_: flat[0] if flat.size else value.dtype.type(0))
    builder = current().builder
    (table,) = builder.emit(p.constant, [], [_dense(value.dtype, value.shape)], value=value.copy())
    return copy(Array(table), range(value.ndim)[::-1] if value.flags.fnc else None)


def fold(
    shape: Sequence[Size],
    initial: Sequence[NumberLike],
    step: Callable[..., Sequence[NumberLike] | None],
    **params: object,
) -> list[Scalar]:
    """Run `state = step(index, *state)` over every index in C order. Each state keeps its dtype."""
    builder, start = current().builder, [as_scalar(value) for value in initial]
    if len(start) == 1 and start[0].dtype.kind == "c":  # LLVM vectorises only its parts

        def in_parts(index: tuple[Size, ...], real: Scalar, imaginary: Scalar) -> Sequence[Scalar]:
            updates = step(index, make_complex(real, imaginary)) or ()
            return parts(cast(updates[0], start[0].dtype))

        return [make_complex(*fold(shape, parts(start[0]), in_parts, **params))]

    def nest(index: tuple[Size, ...], state: Sequence[Scalar]) -> list[Scalar]:
        if len(index) == len(shape):
            updates = step(index, *state) or ()
            return [
                Scalar(cast(new, old.dtype).atom, old.python) for new, old in zip(updates, state)
            ]
        count = atom_of(shape[len(index)])
        avals = [scalar(each.dtype) for each in state]
        with builder.inside(Block()) as block:
            position = Scalar(builder.index(count), python=True)
            inner = [Scalar(builder.parameter(a), old.python) for a, old in zip(avals, state)]
            body = block.finish([each.atom for each in nest((*index, position), inner)])
        results = builder.emit(
            p.for_, [count, *(s.atom for s in state)], avals, body=body, **params
        )
        return [Scalar(var, old.python) for var, old in zip(results, state)]

    with trusted(kernel=True):
        return nest((), start)


def for_each(shape: Sequence[Size], action: Callable[..., object]) -> None:
    """Run `action(*index)` over every index in C order."""

    def step(index: tuple[Size, ...]) -> None:
        action(*index)

    fold(shape, (), step)


def fill(target: Array, element: Callable[..., NumberLike]) -> None:
    """Store `element(*index)` at every index. It may read `target` only at that same index."""
    sizes, places = _in_order(target.sizes, memory_order([target]))

    def step(position: tuple[Size, ...]) -> Sequence[Scalar]:
        index = [position[place] for place in places]
        target.store(index, element(*index))
        return ()

    fold(sizes, (), step, elementwise=True)


def choose(
    condition: NumberLike, yes: Callable[[], NumberLike], no: Callable[[], NumberLike]
) -> Scalar:
    """`yes() if condition else no()`, for scalars of one dtype. Only one of them runs."""
    condition = known(condition)
    if not isinstance(condition, Scalar):
        return as_scalar(yes() if condition else no())
    results: list[Scalar] = []

    def arm(function: Callable[[], NumberLike]) -> list[Atom]:
        value = function()
        results.append(cast(value, results[0].dtype) if results else as_scalar(value))
        return [results[-1].atom]

    (result,) = raw_if(condition, lambda: arm(yes), lambda: arm(no))
    return Scalar(result, results[0].python)


def when(condition: NumberLike, action: Callable[[], object]) -> None:
    """Run `action` if the condition is true. It may store, but not change Python state."""

    def arm() -> list[Atom]:
        action()
        return []

    raw_if(condition, arm, list)


def raw_if(
    condition: NumberLike,
    yes: Callable[[], Sequence[Atom]],
    no: Callable[[], Sequence[Atom]],
    **params: object,
) -> list[Atom]:
    """An `if` whose arms give atoms of matching types."""
    condition = known(nonzero(as_scalar(condition)))
    if not isinstance(condition, Scalar):
        return list(yes() if condition else no())
    builder, arms = current().builder, []
    for function, truth in ((yes, True), (no, False)):
        with builder.inside(Block()) as block:
            builder.assume(condition.atom, truth)
            arms.append(block.finish(function()))
    avals = [
        a.aval.join(handle_type(b)) if isinstance(a.aval, Handle) else a.aval
        for a, b in zip(arms[0].outvars, arms[1].outvars)
    ]
    then, otherwise = arms
    return [*builder.emit(p.if_, [condition.atom], avals, then=then, otherwise=otherwise, **params)]
