"""JAX's primitives that read and write at computed positions, and padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from malt.ir.dtypes import INT
from malt.jax_bridge.application import Application
from malt.jax_bridge.indexing import unshared
from malt.jax_bridge.jax_types import JaxProgram
from malt.jax_bridge.rules import evaluate_scalars, require_not_empty, rule
from malt.library.core.broadcasting import assign
from malt.library.core.coercion import as_array, as_index
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Plain,
    Scalar,
    Size,
    at_least,
    cast,
    maximum,
    minimum,
    select,
    static,
)

Combiner = Callable[[Scalar, Scalar], Scalar] | np.ufunc

_COMBINERS = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_COMBINERS |= {"min": np.minimum, "max": np.maximum}


def _clamped(start: Size | Value, limit: Size) -> Size:
    return minimum(maximum(as_index(start), 0), limit)


def _fits(window: Sequence[Size], sizes: Sequence[Size]) -> Condition:
    fits: Condition = True
    for length, size in zip(window, sizes):
        fits = fits & (length <= size)
    return fits


def _window(array: Array, starts: Sequence[Value], lengths: Sequence[Size]) -> Array:
    require_not_empty(_fits(lengths, array.sizes), "dynamic_slice")
    for axis, (start, length) in enumerate(zip(starts, lengths)):
        array = array.narrow(axis, _clamped(start, array.sizes[axis] - length), length)
    return array


def _target(operand: Value, updates: Value) -> tuple[Array, Array]:
    """The array to write to, and the updates. Those must not keep the operand's buffer alive."""
    operand, updates = as_array(operand), as_array(updates)
    if updates.buffer is operand.buffer:
        updates = nests.copy(updates)
    return unshared(operand), updates


@rule("dynamic_slice", when_empty=True)
def _dynamic_slice(
    application: Application, operand: Value, *starts: Value, slice_sizes: Sequence[Size]
) -> Value:
    return _window(as_array(operand), starts, slice_sizes)


@rule("dynamic_update_slice", when_empty=True, wordwise=True)
def _dynamic_update_slice(
    application: Application, operand: Value, update: Value, *starts: Value
) -> Value:
    result, update = _target(operand, update)
    assign(_window(result, starts, update.sizes), update)
    return result


class _Windows:
    """Where each row of the indices of a gather or a scatter puts its window."""

    def __init__(
        self,
        sizes: Sequence[Size],
        lengths: Sequence[Size],
        indices: Array,
        indexed_axes: Sequence[int],
        batched_axes: dict[int, int],
    ) -> None:
        self.limits = [size - length for size, length in zip(sizes, lengths)]
        self.indices, self.indexed_axes, self.batched_axes = indices, indexed_axes, batched_axes

    def corner(self, row: Sequence[Size], clamp: bool = True) -> tuple[list[Size], Condition]:
        """The window's first position, and whether all of it is in bounds without clamping."""
        corner: list[Size] = [0] * len(self.limits)
        inside: Condition = True
        for column, axis in enumerate(self.indexed_axes):
            start = as_index(self.indices.load(*row, column))
            inside = inside & (start >= 0) & (start <= self.limits[axis])
            corner[axis] = _clamped(start, self.limits[axis]) if clamp else start
        for axis, source in self.batched_axes.items():
            corner[axis] = row[source]
        return corner, inside


@rule("gather", when_empty=True, wordwise=True)
def _gather(
    application: Application,
    operand: Value,
    indices: Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[Size],
    mode: lax.GatherScatterMode,
    fill_value: object,
    **_: object,
) -> Value:
    operand, shape = as_array(operand), application.shape
    offsets, collapsed, indexed, batched, sources = dimension_numbers
    require_not_empty(
        _fits(slice_sizes, operand.sizes) | (math.prod(indices.sizes[:-1]) == 0), "gather"
    )
    windows = _Windows(operand.sizes, slice_sizes, indices, indexed, dict(zip(batched, sources)))
    spanned = [axis for axis in range(operand.ndim) if axis not in (*collapsed, *batched)]

    def element(*index: Size) -> Scalar:
        place, inside = windows.corner([i for axis, i in enumerate(index) if axis not in offsets])
        for axis, offset in zip(spanned, offsets):
            place[axis] = place[axis] + index[offset]
        value = operand.load(*place)
        if mode != lax.GatherScatterMode.FILL_OR_DROP:
            return value
        return select(inside, value, cast(_plain(fill_value), value.dtype))

    return nests.generate(shape, element) if shape else element()


def _plain(value: object) -> Plain:
    is_key = not isinstance(getattr(value, "dtype", INT), np.dtype)
    return np.uint32(2**32 - 1) if is_key else np.asarray(value).flat[0]


def _register_scatter(name: str, default: Combiner) -> None:
    @rule(name, when_empty=True, wordwise=True)
    def scatter(
        application: Application,
        operand: Value,
        indices: Array,
        updates: Value,
        *,
        dimension_numbers: lax.ScatterDimensionNumbers,
        mode: lax.GatherScatterMode,
        update_jaxpr: JaxProgram | None,
        update_consts: Sequence[object],
        **_: object,
    ) -> Value:
        def combine(old: Scalar, new: Scalar) -> Scalar:
            if update_jaxpr is None:
                return default(old, new)
            return evaluate_scalars(update_jaxpr, old, new, consts=update_consts)[0]

        result, updates = _target(operand, updates)
        clips = mode == lax.GatherScatterMode.CLIP
        _scatter_into(result, indices, updates, dimension_numbers, clips, combine)
        return result


def _scatter_into(
    result: Array,
    indices: Array,
    updates: Array,
    dimension_numbers: lax.ScatterDimensionNumbers,
    clips: bool,
    combine: Combiner,
) -> None:
    offsets, inserted, indexed, batched, sources = dimension_numbers
    spanned = [axis for axis in range(result.ndim) if axis not in (*inserted, *batched)]
    row_axes = [axis for axis in range(updates.ndim) if axis not in offsets]
    lengths: list[Size] = [1] * result.ndim
    for axis, offset in zip(spanned, offsets):
        lengths[axis] = updates.sizes[offset]
    windows = _Windows(result.sizes, lengths, indices, indexed, dict(zip(batched, sources)))

    def write_window(*row: Size) -> None:
        corner, inside = windows.corner(row, clamp=clips)
        values = updates.pick(dict(zip(row_axes, row)))

        def write(*offset: Size) -> None:
            place = list(corner)
            for axis, step in zip(spanned, offset):
                place[axis] = place[axis] + step
            result.store(place, combine(result.load(*place), values.load(*offset)))

        nests.when(clips or inside, lambda: nests.for_each(values.sizes, write))

    nests.when(
        _fits(lengths, result.sizes), lambda: nests.for_each(indices.sizes[:-1], write_window)
    )


_register_scatter("scatter", lambda old, new: new)
for _name, _ufunc in _COMBINERS.items():
    _register_scatter(f"scatter-{_name}", _ufunc)


def padded(array: Array, value: NumberLike, config: Sequence[Sequence[Size]]) -> Array:
    """As `lax.pad`: each axis has amounts before, after and between. The ends may be negative."""
    if all(isinstance(amount, int) and amount == 0 for axis in config for amount in axis):
        return array
    shape, source, places = [], array, []
    for axis, (size, (before, after, between)) in enumerate(zip(array.sizes, config)):
        step = static(between, "the padding between elements") + 1
        shape.append(maximum(before + after + size + maximum(size - 1, 0) * (step - 1), 0))
        skipped = 0 if at_least(before, 0) else maximum((step - 1 - before) // step, 0)
        cut = 0 if at_least(after, 0) else maximum((step - 1 - after) // step, 0)
        source = source.narrow(axis, skipped, maximum(size - skipped - cut, 0))
        places.append((before + skipped * step, axis, step))
    result = nests.allocate(shape, array.dtype)
    nests.fill(result, lambda *_: value)
    nests.fill(result.remap(source.sizes, places), source.load)
    return result


@rule("pad", when_empty=True, wordwise=True)
def _pad(
    application: Application,
    operand: Value,
    value: Scalar,
    *,
    padding_config: Sequence[Sequence[Size]],
) -> Value:
    result = padded(as_array(operand), value, padding_config)
    require_not_empty(_fits(application.shape, result.sizes), "pad")
    require_not_empty(_fits(result.sizes, application.shape), "pad")
    return result
