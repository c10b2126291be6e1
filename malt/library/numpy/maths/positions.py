"""`argmax` and `argmin`, in forms that vectorise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from malt.ir.dtypes import BOOL, INT
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_axes, as_axis
from malt.library.core.radix import key_dtype, to_stable_key
from malt.library.core.registry import implements
from malt.library.numpy.maths.reductions import extreme, finished
from malt.tracing.core import nests
from malt.tracing.core.array import Array, dense_strides, extent, memory_order
from malt.tracing.core.context import check, trusted
from malt.tracing.core.derivatives import differentiating
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    as_scalar,
    atom_of,
    cast,
    minimum,
    select,
)

_SHORT = 16
"""Up to this many elements are compared one by one."""
_BLOCK, _BOOLEAN_BLOCK = 256, 2048


class _Search:
    def __init__(self, is_max: bool) -> None:
        self._is_max = is_max

    def _score(self, value: Scalar) -> Scalar:
        """For a real number, an integer that is highest for the best. A NaN beats any number."""
        if value.dtype.kind == "f":
            return to_stable_key(value if self._is_max else -value)
        if value.dtype.kind == "c":
            return value if self._is_max else -value
        return value if self._is_max else ~value

    def _lowest(self, values: Array) -> Scalar:
        dtype = key_dtype(values.dtype) if values.dtype.kind == "f" else values.dtype
        return cast(extreme(dtype, lowest=True), dtype)

    def whole(self, values: Array) -> Scalar:
        """The place in the flattened array."""
        length = values.sizes[-1] if values.ndim and values.dtype.kind != "c" else 1
        return nests.choose(
            length <= _SHORT, lambda: self._one_by_one(values), lambda: self._by_blocks(values)
        )

    def _one_by_one(self, values: Array) -> Scalar:
        strides = dense_strides(values.sizes)

        def step(index: tuple[Size, ...], best: Scalar, place: Scalar) -> list[Size]:
            better = _beats(score := self._score(values.load(*index)), best)
            return [select(better, score, best), select(better, _flat(index, strides), place)]

        return nests.fold(values.sizes, [self._lowest(values), np.int64(0)], step)[1]

    def _by_blocks(self, values: Array) -> Scalar:
        """Find the first block with the best score, and then the first match in that."""
        (*outer, length), lowest = values.sizes, self._lowest(values)
        block = _BOOLEAN_BLOCK if values.dtype == BOOL else _BLOCK

        def over_block(
            where: Sequence[Size], initial: Scalar, step: Callable[[Scalar, Scalar, Size], Size]
        ) -> Scalar:
            *row, start = *where[:-1], where[-1] * block

            def update(index: tuple[Size, ...], so_far: Scalar) -> list[Size]:
                here = start + index[0]
                return [step(so_far, self._score(values.load(*row, here)), here)]

            count = minimum(length - start, block)
            return nests.fold([count], [initial], update, reduction=True)[0]

        def peak_of(where: Sequence[Size]) -> Scalar:
            return over_block(where, lowest, lambda a, b, _: as_scalar(np.maximum(a, b)))

        def next_block(index: tuple[Size, ...], best: Scalar, *where: Size) -> list[Size]:
            peak = peak_of(index)
            return [select(peak > best, *pair) for pair in zip((peak, *index), (best, *where))]

        def next_undecided(index: tuple[Size, ...], best: Scalar, *where: Size) -> list[Size]:
            """Nothing can beat `True`."""
            state = nests.raw_if(
                best,
                lambda: [atom_of(each) for each in (best, *where)],
                lambda: [atom_of(each) for each in next_block(index, best, *where)],
            )
            return [Scalar(each) for each in state]

        blocks = [*outer, (length + (block - 1)) // block]
        search = next_undecided if values.dtype == BOOL else next_block
        best, *where = nests.fold(blocks, [lowest, *[0] * values.ndim], search)

        def earliest(place: Scalar, score: Scalar, here: Size) -> Size:
            return minimum(place, select(score == best, here, length))

        column = over_block(where, cast(length, INT), earliest)
        return cast(_flat([*where[:-1], column], dense_strides(values.sizes)), INT)

    def across(self, array: Array, axis: int) -> Array:
        """Along an axis that is not the fastest in memory, by sweeping over whole slabs."""
        shape = [size for each, size in enumerate(array.sizes) if each != axis]
        lowest, order = self._lowest(array), memory_order([array])
        best, places = nests.allocate(shape, lowest.dtype), nests.allocate(shape, INT)
        nests.fill(best, lambda *_: lowest)
        nests.fill(places, lambda *_: 0)

        def update(index: tuple[Size, ...]) -> Sequence[Scalar]:
            where = [index[order.index(each)] for each in range(array.ndim)]
            score, here = self._score(array.load(*where)), where.pop(axis)
            better = _beats(score, old := best.load(*where))
            best.store(where, select(better, score, old))
            places.store(where, select(better, here, places.load(*where)))
            return ()

        nests.fold([array.sizes[each] for each in order], (), update, reduction=True)
        return places


def _beats(score: Scalar, best: Scalar) -> Scalar:
    return as_scalar(np.greater(score, best) | (np.isnan(score) & ~np.isnan(best)))


def _flat(index: Sequence[Size], strides: Sequence[Size]) -> Size:
    return sum(i * stride for i, stride in zip(index, strides))


def _is_worth_sweeping(array: Array, axis: int) -> bool:
    fastest = memory_order([array])[-1]
    width, depth = (extent(array.sizes[each]) or math.inf for each in (fastest, axis))
    return fastest != axis and width > 4 and depth > 4


def _register(function: Callable[..., object]) -> None:
    search = _Search(function is np.argmax)

    @implements(function, method=function.__name__)
    def position(
        a: ArrayLike,
        axis: Size | None = None,
        out: Array | None = None,
        *,
        keepdims: Condition = False,
    ) -> Operand:
        array = as_array(a)
        is_whole = axis is None or not array.ndim
        axes = as_axes(None, array.ndim) if is_whole else (as_axis(axis, array.ndim),)
        kept = [each for each in range(array.ndim) if each not in axes]
        for each in axes:
            message = f"attempt to get {function.__name__} of an empty sequence"
            check(array.sizes[each] > 0, ValueError, message)
        with trusted(), differentiating(0):
            if not kept:
                result: Operand = search.whole(array)
            elif _is_worth_sweeping(array, axes[0]):
                result = search.across(array, axes[0])
            else:
                result = nests.generate(
                    [array.sizes[each] for each in kept],
                    lambda *outer: search.whole(array.pick(dict(zip(kept, outer)))),
                )
        return finished(result, array.ndim, axes, keepdims, out)


_register(np.argmax)
_register(np.argmin)
