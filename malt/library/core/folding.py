"""The loops of a reduction, in an order that follows memory and in a form that vectorises."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, FLOAT, part_of
from malt.library.core.coercion import Operand
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import current, trusted
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    known,
    make_complex,
    maximum,
    minimum,
    parts,
    select,
)

Combine = Callable[[Scalar, Scalar], Scalar]

_UNROLLED = 4
"""A reduction of up to this many elements is written out, and then fuses like any formula."""
_PARTS, _SHORTEST_PART = 16, 4096
_BLOCK = 2048
"""Longer sums are made of sums of this many, which keeps them about as accurate as NumPy's."""


def widened(dtype: np.dtype) -> np.dtype:
    """Double precision for work on this dtype, except on bare metal, which may only emulate it."""
    is_bare = current().options.is_bare
    return np.promote_types(dtype, np.float32 if is_bare else np.float64)


def add(a: Scalar, b: Scalar) -> Scalar:
    """A sum that may be regrouped."""
    if a.dtype.kind == "c":
        return make_complex(*map(add, parts(a), parts(b)))
    if a.dtype.kind == "f":
        return apply(p.add, a, b, reorder=True)
    return apply(p.or_ if a.dtype == BOOL else p.add, a, b)


def fold_axes(
    shape: Sequence[Size],
    element: Callable[..., NumberLike],
    axes: Sequence[int],
    initial: NumberLike,
    combine: Combine,
    order: Sequence[int] | None = None,
    accurate: bool = False,
    neutral: NumberLike | None = None,
) -> Operand:
    """Combine `element(*index)` over some axes, in the dtype of `initial`.

    `order` lists the axes from slowest to fastest in memory. With `accurate`, `combine` is a sum
    and rounding errors are kept from growing with the length. `neutral` changes nothing that it is
    combined with, and is `initial` by default. Gives a scalar if no axis is left.
    """
    initial = as_scalar(initial)
    order = list(order or range(len(shape)))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    reduced = [axis for axis in order if axis in axes]
    kept_order = [kept.index(axis) for axis in order if axis in kept]

    def value(positions: dict[int, Size]) -> Scalar:
        return cast(element(*(positions[axis] for axis in range(len(shape)))), initial.dtype)

    def total(*outer: Size) -> Scalar:
        def term(*inner: Size) -> Scalar:
            return value(dict(zip([*kept, *reduced], [*outer, *inner])))

        sizes = [shape[axis] for axis in reduced]
        if kept or not _is_long(sizes):
            return _fold(sizes, term, initial, combine, accurate)
        start = initial if neutral is None else as_scalar(neutral)
        parts = _partial_results(sizes, term, start, combine, accurate)
        return _fold(parts.sizes, parts.load, initial, combine, False)

    if not kept:
        return known(total())
    moving = [axis for axis in order if extent(shape[axis]) != 1]
    has_no_cache = current().options.is_bare  # and keeps a sum in a register
    if has_no_cache or not moving or moving[-1] in axes or _is_short([shape[n] for n in axes]):
        return nests.generate([shape[axis] for axis in kept], total, kept_order)

    # The axis that is fastest in memory stays, so sweep over memory and update whole rows.
    result = nests.allocate([shape[axis] for axis in kept], initial.dtype, kept_order)
    nests.fill(result, lambda *_: initial)

    def update(index: tuple[Size, ...]) -> Sequence[Scalar]:
        positions = dict(zip(order, index))
        place = [positions[axis] for axis in kept]
        result.store(place, combine(result.load(*place), value(positions)))
        return ()

    nests.fold([shape[axis] for axis in order], (), update, reduction=True)
    return result


def _fixed_count(sizes: Sequence[Size]) -> int | None:
    """The product of the sizes, if they are all known."""
    fixed = [size for size in sizes if isinstance(size, int)]
    return math.prod(fixed) if len(fixed) == len(sizes) else None


def _is_short(sizes: Sequence[Size], limit: int = _UNROLLED) -> bool:
    count = _fixed_count(sizes)
    return count is not None and count <= limit


def _is_long(sizes: Sequence[Size]) -> bool:
    """Whether a reduction may be worth threads, and is not repeated so often that asking costs."""
    trace = current()
    if trace.in_kernel or not sizes:
        return False
    if (count := _fixed_count(sizes)) is not None:
        return count >= _PARTS * _SHORTEST_PART
    return trace.depth == 0


def _partial_results(
    sizes: Sequence[Size],
    term: Callable[..., Scalar],
    neutral: Scalar,
    combine: Combine,
    accurate: bool,
) -> Array:
    """Reduce a fixed number of slabs, so that the result is the same on any number of threads."""
    length, *rest = sizes
    with trusted():
        step = maximum((length + (_PARTS - 1)) // _PARTS, 1 if rest else _SHORTEST_PART)

    def slab(number: Size) -> Scalar:
        start = number * step
        count = minimum(maximum(length - start, 0), step)
        return _fold(
            [count, *rest], lambda i, *more: term(start + i, *more), neutral, combine, accurate
        )

    return nests.generate([_PARTS], slab)


def _fold(
    sizes: Sequence[Size],
    term: Callable[..., Scalar],
    initial: Scalar,
    combine: Combine,
    accurate: bool,
) -> Scalar:
    if _is_short(sizes):
        total = initial
        with trusted(kernel=True):
            for index in itertools.product(*map(range, sizes)):
                total = combine(total, term(*index))
        return total
    if _is_short(sizes, _BLOCK) or not accurate or initial.dtype.kind not in "fc":
        return nests.fold(
            sizes, [initial], lambda i, total: [combine(total, term(*i))], reduction=True
        )[0]
    *outer, length = sizes
    zero, wide = cast(0, initial.dtype), widened(initial.dtype)
    with trusted():
        blocks = (length + (_BLOCK - 1)) // _BLOCK

    def block(index: tuple[Size, ...]) -> Scalar:
        start = index[-1] * _BLOCK
        count = length if extent(blocks) == 1 else minimum(length - start, _BLOCK)
        return cast(
            _fold([count], lambda i: term(*index[:-1], start + i), zero, combine, False), wide
        )

    shape, first = [*outer, blocks], cast(initial, wide)
    if part_of(wide) != FLOAT:
        return cast(_compensated_sum(shape, block, first), initial.dtype)
    (total,) = nests.fold(shape, [first], lambda i, total: [total + block(i)], reduction=True)
    return cast(total, initial.dtype)


def _compensated_sum(
    sizes: Sequence[Size], term: Callable[[tuple[Size, ...]], Scalar], initial: Scalar
) -> Scalar:
    """Kahan's sum, in which each term makes up for the rounding of the last."""
    zero = cast(0, initial.dtype)

    def step(index: tuple[Size, ...], total: Scalar, excess: Scalar) -> list[Scalar]:
        corrected = term(index) - excess
        excess = ((result := total + corrected) - total) - corrected
        return [result, select(as_scalar(np.isfinite(excess)), excess, zero)]

    return nests.fold(sizes, [initial, zero], step)[0]


def with_kept_axes(result: Operand, ndim: int, axes: Sequence[int]) -> Array:
    """A reduction's result as `keepdims=True` gives it."""
    array = result if isinstance(result, Array) else nests.generate((), lambda: result)
    kept = [axis for axis in range(ndim) if axis not in axes]
    shape = [array.sizes[kept.index(axis)] if axis in kept else 1 for axis in range(ndim)]
    return array.remap(shape, [(0, axis, 1) for axis in kept])
