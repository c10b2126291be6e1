"""Reads and writes through any index: here, arrays of integers and boolean masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from malt.ir.dtypes import BOOL, INT
from malt.ir.facts import INT_MAX, INT_MIN, MAX_SIZE
from malt.library.core import float_errors, folding, masked
from malt.library.core.broadcasting import (
    assign,
    broadcast_shapes,
    broadcast_to,
    reader,
    require_writeable,
    shape_of,
)
from malt.library.core.coercion import (
    ArrayLike,
    Operand,
    as_array,
    as_index,
    operand,
    stored,
    takes_one_element_for_a_number,
    unwrapped,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.indexing import (
    OUT_OF_BOUNDS,
    Part,
    axes_taken,
    basic_view,
    parse,
    position,
    wrapped,
)
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent, memory_order
from malt.tracing.core.context import check, current, fail, natively, trusted
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.naming import type_name
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    atom_of,
    cast,
    maximum,
    minimum,
    nonzero,
    python_value,
    select,
)
from malt.tracing.values import mixed
from malt.tracing.values.mixed import Mixed
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split
from malt.tracing.values.wide import Wide

T = TypeVar("T")
_BLOCK = 64


def _integer(value: NumberLike) -> Size:
    return python_value(cast(value, INT).atom)


def count_true(mask: Array) -> Size:
    def count() -> Size:
        axes, order = range(mask.ndim), memory_order([mask])
        total = folding.fold_axes(
            mask.sizes, lambda *i: nonzero(mask.load(*i)), axes, np.int64(0), folding.add, order
        )
        assert not isinstance(total, Array)
        if isinstance(size := _integer(total), Scalar):
            current().builder.assume(atom_of((size >= 0) & (size <= MAX_SIZE)))
        return size

    return masked.shared("count", mask, count)


def _may_be_sparse(mask: Array) -> bool:
    """Whether its rows may be long enough to pay for the code that skips empty stretches."""
    trace = current()
    if not mask.ndim or trace.options.standalone or is_differentiating():
        return False
    length = extent(mask.sizes[-1])
    if length is None:
        return trace.depth == 0 and mask.ndim == 1
    return length >= 8 * _BLOCK and (extent(mask.size) or 0) >= 256 * _BLOCK


def _skipping_blocks(
    mask: Array, count: Size, step: Callable[[tuple[Size, ...], Size], list[Size]]
) -> None:
    """Fold over the mask; but where it is sparse, only over the blocks that select something."""
    *outer, length = mask.sizes

    def next_block(index: tuple[Size, ...], filled: Size) -> list[Size]:
        *row, start = *index[:-1], index[-1] * _BLOCK

        def look(i: tuple[Size, ...], found: Scalar) -> list[Scalar]:
            return [found | nonzero(mask.load(*row, start + i[0]))]

        def visit() -> Scalar:
            size = minimum(length - start, _BLOCK)
            return nests.fold([size], [filled], lambda i, n: step((*row, start + i[0]), n))[0]

        is_needed = nests.choose(
            is_sparse & (length - start >= _BLOCK),
            lambda: nests.fold([_BLOCK], [np.False_], look)[0],
            lambda: np.True_,
        )
        return [nests.choose(is_needed, visit, lambda: filled)]

    with trusted():
        is_sparse = count < mask.size // _BLOCK
        nests.fold([*outer, (length + (_BLOCK - 1)) // _BLOCK], [0], next_block)


def compress(
    mask: Array,
    columns: Sequence[Callable[..., NumberLike]],
    dtype: np.dtype,
    rest: Sequence[Size] = (),
) -> list[Array]:
    """For each function in `columns`, its values at the indices where the mask is true.

    It is called with the mask's index, and then an index of the shape `rest`.
    """
    count = count_true(mask)
    with trusted():
        results = [nests.allocate([count + (0 if rest else 1), *rest], dtype) for _ in columns]

    def step(index: tuple[Size, ...], filled: Size) -> list[Size]:
        def copy() -> None:
            for result, column in zip(results, columns):
                nests.fill(result.pick({0: filled}), lambda *inner: column(*index, *inner))

        chosen = nonzero(mask.load(*index))
        # Storing every element, into a spare last place if need be, is faster than a branch.
        nests.when(chosen if rest else True, copy)
        return [filled + _integer(chosen)]

    builder = current().builder
    writes = builder.writes
    if not rest and _may_be_sparse(mask):
        _skipping_blocks(mask, count, step)
    else:
        nests.fold(mask.sizes, [0], step)
    builder.writes = writes  # only new memory was written
    return [result.narrow(0, 0, count) for result in results]


@implements(np.nonzero, method="nonzero")
def nonzero_indices(a: ArrayLike) -> tuple[Array, ...]:
    mask = as_array(a)
    if not mask.ndim:
        fail(ValueError, "Calling nonzero on 0d arrays is not allowed")
    return tuple(compress(mask, [lambda *index, k=k: index[k] for k in range(mask.ndim)], INT))


def checked_indices(indices: Array, size: Size, axis: int) -> Array:
    """The places that an array of indices stands for. Raises `IndexError` if one has none."""
    trace = current()
    if trace.checked and trace.options.boundscheck:

        def widen(index: tuple[Size, ...], low: Size, high: Size) -> list[Size]:
            value = _integer(indices.load(*index))
            return [minimum(low, value), maximum(high, value)]

        low, high = nests.fold(indices.sizes, [INT_MAX, INT_MIN], widen, reduction=True)
        with trusted():
            worst = select(high >= size, high, low)
            check((low >= -size) & (high < size), IndexError, OUT_OF_BOUNDS, worst, axis, size)
    return nests.generate(
        indices.sizes, lambda *index: wrapped(_integer(indices.load(*index)), size)
    )


def _require_mask_fits(mask: Array, sizes: Sequence[Size], first_axis: int) -> None:
    for axis, (size, own) in enumerate(zip(sizes, mask.sizes), first_axis):
        message = (
            "boolean index did not match indexed array along axis {}; "
            "size of axis is {} but size of corresponding boolean axis is {}"
        )
        check(size == own, IndexError, message, axis, size, own)


class Selection:
    """What an index with arrays in it picks. `source` maps an index of `shape` to `view`."""

    def __init__(self, array: Array, parts: Sequence[Part]) -> None:
        basic: list[Part] = []
        places: dict[int, Operand] = {}
        """For each axis of the view that is indexed, the places along it."""
        numbers, axis = [], 0
        for number, part in enumerate(parts):
            if part is Ellipsis:
                continue
            if part is None or isinstance(part, slice):
                basic.append(part)
                axis += 0 if part is None else 1
                continue
            numbers.append(number)
            for each in self._places(part, array.sizes, axis):
                places[len(basic)] = each
                basic.append(slice(None) if axes_taken(part) else None)
            axis += axes_taken(part)
        self.view = basic_view(array, basic)
        block = broadcast_shapes(*map(shape_of, places.values()), error=IndexError)
        self._readers = {axis: reader(each, block) for axis, each in places.items()}
        others = [size for axis, size in enumerate(self.view.sizes) if axis not in places]
        self._start = min(places) if numbers[-1] - numbers[0] < len(numbers) else 0
        self._stop = self._start + len(block)
        self.shape = [*others[: self._start], *block, *others[self._start :]]
        axes = range(len(self.shape))
        self.order = sorted(axes, key=lambda axis: not self._start <= axis < self._stop)
        """NumPy puts the axes of the index arrays first in memory."""

    @staticmethod
    def _places(part: Size | Array, sizes: Sequence[Size], axis: int) -> Sequence[Operand]:
        if not isinstance(part, Array):
            return [position(part, sizes[axis], axis)]
        if part.dtype != BOOL:
            return [checked_indices(part, sizes[axis], axis)]
        _require_mask_fits(part, sizes[axis:], axis)
        return nonzero_indices(part if part.ndim else part.remap([1], []))

    def source(self, index: Sequence[Size]) -> list[Size]:
        block = index[self._start : self._stop]
        others = iter([*index[: self._start], *index[self._stop :]])
        return [
            _integer(self._readers[axis](*block)) if axis in self._readers else next(others)
            for axis in range(self.view.ndim)
        ]


def _leading_mask(array: Array, parts: Sequence[Part]) -> Array | None:
    """The mask of `array[mask]` or `array[mask, :]`."""
    mask, *rest = parts
    whole = all(
        x is Ellipsis or (isinstance(x, slice) and x.start is x.stop is x.step is None)
        for x in rest
    )
    if not (isinstance(mask, Array) and mask.dtype == BOOL and mask.ndim and whole):
        return None
    _require_mask_fits(mask, array.sizes, 0)
    return mask


def _in_shape_of(mask: Array, array: Array) -> Array:
    """The array under the mask's names for their sizes, which have been checked to be equal."""
    return array.remap(mask.sizes, [(0, axis, 1) for axis in range(array.ndim)])


def _split_key(function: Callable[[tuple[object, ...]], T], key: object) -> T:
    return split(lambda *parts: function(parts), *(key if isinstance(key, tuple) else (key,)))


def _with_plain_integers(key: object) -> object:
    key = tuple(iter(key)) if isinstance(key, StoredTuple) else key
    """Integers index alike, whatever their types."""
    if type(key) is tuple:
        return tuple(map(_with_plain_integers, key))
    is_integral = isinstance(key, Mixed) and all(d.kind in "iu" for d in mixed.dtypes_of(key))
    return as_index(key) if is_integral or isinstance(key, Wide) else key


def _has_union(key: object) -> bool:
    return any(isinstance(part, Union) for part in (key if isinstance(key, tuple) else (key,)))


def get_item(value: object, key: object) -> Operand:
    if isinstance(value, Scalar) and value.python:
        fail(TypeError, f"'{type_name(value)}' object is not subscriptable")
    if _has_union(key := _with_plain_integers(key)):
        return _split_key(lambda parts: get_item(value, parts), key)
    array = as_array(value)
    parts, has_ellipsis = parse(key, array.ndim)
    if not any(isinstance(part, Array) for part in parts):
        view = basic_view(array, parts)
        return view if has_ellipsis else unwrapped(view)
    if (mask := _leading_mask(array, parts)) is not None:
        (result,) = compress(mask, [array.load], array.dtype, array.sizes[mask.ndim :])
        if mask.ndim == array.ndim:
            masked.note_selection(result, masked.Selected(mask, _in_shape_of(mask, array)))
        return result
    chosen = Selection(array, parts)
    return unwrapped(
        nests.generate(
            chosen.shape, lambda *index: chosen.view.load(*chosen.source(index)), chosen.order
        )
    )


def set_item(array: Array, key: object, value: object) -> None:
    if _has_union(key := _with_plain_integers(key)):
        return _split_key(lambda parts: set_item(array, parts, value), key)
    if isinstance(value, Union) and not isinstance(value, Mixed):
        return split(lambda option: set_item(array, key, option), value)
    require_writeable(array)
    parts, has_ellipsis = parse(key, array.ndim)
    is_basic = not any(isinstance(part, Array) for part in parts)
    if value is None:
        value = natively(np.array, None, array.dtype)[()]  # NaN, False or a TypeError
    view = basic_view(array, parts) if is_basic else array  # NumPy checks the index first
    is_list = isinstance(value, list | tuple)
    if not isinstance(value, Mixed | Wide):
        value = as_array(value, array.dtype) if is_list else operand(value)
        if not isinstance(value, Union):
            float_errors.of_store(value, array.dtype)
    if isinstance(value, Union) and not isinstance(value, Mixed):
        return set_item(array, key, value)
    if not isinstance(value, Array):
        value = stored(value, array.dtype, strict=is_basic)
    if is_basic:
        if len(shape_of(value)) > view.ndim and (is_list or not (view.ndim or has_ellipsis)):
            is_single = not is_list and takes_one_element_for_a_number() and value.size == 1
            check(is_single, ValueError, "setting an array element with a sequence.")
        return assign(view, value)
    mask = _leading_mask(array, parts)
    if mask is None:
        chosen = Selection(array, parts)
        read = values_for(value, chosen.shape)
        nests.for_each(
            chosen.shape, lambda *index: chosen.view.store(chosen.source(index), read(*index))
        )
    else:
        _set_masked(array, mask, value)


def values_for(value: Operand, shape: Sequence[Size]) -> Callable[..., NumberLike]:
    """Gives what to store at each index of a selection, as it was before any store."""
    if not isinstance(value, Array):
        number = value
        return lambda *_: number
    extra = max(value.ndim - len(shape), 0)
    message = "value array of shape {} could not be broadcast to indexing result of shape {}"
    stretched = broadcast_to(nests.copy(value), [*[1] * extra, *shape], message)
    return stretched.pick(dict.fromkeys(range(extra), 0)).load


def _set_masked(array: Array, mask: Array, value: Operand) -> None:
    rest = array.sizes[mask.ndim :]
    selected = masked.selection_of(value)
    is_aligned = not rest and selected and masked.contents(selected.mask) == masked.contents(mask)
    if is_aligned or len(shape_of(value)) <= len(rest):
        read = selected.whole.load if selected and is_aligned else values_for(value, rest)

        def element(*index: Size) -> Scalar:
            new = cast(read(*index[0 if is_aligned else mask.ndim :]), array.dtype)
            return select(mask.load(*index[: mask.ndim]), new, array.load(*index))

        return assign(array, nests.generate(array.sizes, element, memory_order([array])))
    if not rest and len(shape_of(value)) > 1:
        fail(
            TypeError, "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input"
        )
    mask = nests.copy(mask)
    read = values_for(value, [count_true(mask), *rest])

    def step(index: tuple[Size, ...], used: Size) -> list[Size]:
        chosen = mask.load(*index)
        row = array.pick(dict(enumerate(index)))
        nests.when(chosen, lambda: nests.fill(row, lambda *inner: read(used, *inner)))
        return [used + _integer(chosen)]

    nests.fold(mask.sizes, [0], step)
