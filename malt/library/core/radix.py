"""malt's own sorting loop: a stable radix sort of integer keys, from their leading digits down.

Each range is split by the leading bits in which its own keys differ, so that the work adapts to the
data and no key is moved more than 13 times. One insertion sort then finishes the short ranges.
Where only a few ranks are wanted, partitions about sampled pivots first cut off most of the rest.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.library.core.algorithm import algorithm
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import trusted
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    apply,
    cast,
    maximum,
    minimum,
    python_value,
    select,
)

_SHORT = 24
"""A range of up to this many keys is left to the insertion sort."""
_WORTH_PIVOTS = 256
"""A line that is known to be shorter is selected from by its digits alone, which is less code."""
_DIGIT = 13
"""The most bits by which a range is split at once."""
_UNSIGNED = np.dtype(np.uint64)


def key_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def to_key(x: Scalar) -> Scalar:
    """A signed integer that sorts as a real number does, with NaN last and -0.0 before 0.0."""
    dtype = key_dtype(x.dtype)
    if x.dtype.kind == "f":
        return _flip_negative(apply(p.bitcast, select(x != x, np.nan, x), dtype=dtype))
    return cast(x, dtype) ^ np.iinfo(dtype).min if x.dtype.kind == "u" else cast(x, dtype)


def from_key(key: Scalar, dtype: np.dtype) -> Scalar:
    if dtype.kind == "f":
        return apply(p.bitcast, _flip_negative(key), dtype=dtype)
    return cast(key ^ np.iinfo(key.dtype).min if dtype.kind == "u" else key, dtype)


def to_stable_key(x: Scalar) -> Scalar:
    """A key that is the same for both zeros, and cannot be turned back."""
    if x.dtype.kind != "f":
        return to_key(x)
    dtype = key_dtype(x.dtype)
    size = apply(p.bitcast, x, dtype=dtype) & np.iinfo(dtype).max
    size = apply(p.min_, size, x.dtype.type(np.inf).view(dtype) + 1)
    return select(x < 0, -size, size)


def _flip_negative(bits: Scalar) -> Scalar:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)


def as_size(value: NumberLike) -> Size:
    """An integer or a boolean as a Python integer, unchecked."""
    return python_value(cast(value, INT).atom)


def bit_length(value: NumberLike) -> Size:
    """Of an integer that is taken to be unsigned."""
    if isinstance(value, int):
        return (value % 2**64).bit_length()
    with trusted():
        return 64 - as_size(apply(p.clz, cast(value, INT)))


def is_short(length: Size) -> bool:
    return isinstance(length, int) and length <= _SHORT


class Sorter:
    """The memory for sorting lines of one length: fill `keys`, and `order` too if it is wanted."""

    def __init__(self, length: Size, dtype: np.dtype, with_order: bool = False) -> None:
        self.length = length
        dtypes = [dtype, INT] if with_order else [dtype]
        self.columns = [nests.allocate([length], each) for each in dtypes]
        self.keys, self.order = self.columns[0], self.columns[-1]
        self._splits = not is_short(length)
        if self._splits:
            self._spares = [nests.allocate([length], each) for each in dtypes]
            with trusted():
                self._starts = nests.allocate([minimum(2 * length, 2**_DIGIT)], INT)
                self._pending = nests.allocate([length // _SHORT + 1, 2], INT)

    def sort(self, ranks: tuple[Size, Size] | None = None) -> None:
        """Sort; or with `ranks`, only partition about each place from the first to the last.

        Only a whole sort is stable.
        """
        with trusted():
            first, last = ranks or (0, self.length)
            start: Size = 0
            stop = self.length
            if self._splits:
                if ranks and (extent(self.length) or _WORTH_PIVOTS) >= _WORTH_PIVOTS:
                    start, stop = _close_in(self._partition, self.keys, first, last)
                self._put(0, start, stop)
                _split_all(self._split, self._pending, as_size(stop - start > _SHORT), first, last)
            start, stop = maximum(first - _SHORT, start), minimum(last + _SHORT + 1, stop)
            _insertion_sort(self.keys, self.order if len(self.columns) > 1 else None, start, stop)

    def _partition(self, start: Size, stop: Size, pivot: Scalar) -> Size:
        """Move the keys below a pivot to the front, without branching. Gives where they end."""

        def step(index: tuple[Size, ...], end: Size) -> list[Size]:
            here = start + index[0]
            is_below = self.keys.load(here) < pivot
            for column in self.columns:
                mine, other = column.load(here), column.load(end)
                column.store([here], other)
                column.store([end], mine)
            return [end + as_size(is_below)]

        return as_size(nests.fold([stop - start], [start], step)[0])

    def _put(self, depth: Size, start: Size, stop: Size) -> None:
        self._pending.store([depth, 0], start)
        self._pending.store([depth, 1], stop)

    def _split(self, start: Size, stop: Size, top: Size, first: Size, last: Size) -> Size:
        """Put a range into buckets, and push those that need more work. Gives the stack's top."""
        count, limits, starts = stop - start, np.iinfo(self.keys.dtype), self._starts
        keys = self.keys

        def survey(index: tuple[Size, ...], low: Scalar, high: Scalar) -> list[Scalar]:
            for column, spare in zip(self.columns, self._spares):
                spare.store(index, column.load(start + index[0]))
            key = keys.load(start + index[0])
            return [apply(p.min_, low, key), apply(p.max_, high, key)]

        extremes = [cast(limit, keys.dtype) for limit in (limits.max, limits.min)]
        low, high = (cast(key, INT) for key in nests.fold([count], extremes, survey))
        shift = maximum(bit_length(high - low) - minimum(bit_length(count), _DIGIT), 0)

        def bucket_of(key: Scalar) -> Size:
            offset = cast(cast(key, INT) - low, _UNSIGNED)
            return as_size(apply(p.shift_right, offset, cast(shift, _UNSIGNED)))

        def claim(i: Size) -> Size:
            bucket = bucket_of(self._spares[0].load(i))
            starts.store([bucket], (place := starts.load(bucket)) + 1)
            return as_size(place)

        def lay_out(index: tuple[Size, ...], place: Size, top: Size) -> list[Size]:
            end = place + as_size(starts.load(*index))
            starts.store(index, place)
            needed = cast(
                (end - place > _SHORT) & (shift > 0) & (end > first) & (place <= last), BOOL
            )
            nests.when(needed, lambda: self._put(top, place, end))
            return [end, top + as_size(needed)]

        def move(i: Size) -> None:
            values, place = [spare.load(i) for spare in self._spares], claim(i)
            for column, value in zip(self.columns, values):
                column.store([place], value)

        buckets, moved = bucket_of(high) + 1, select(low == high, 0, count)
        nests.for_each([buckets], lambda bucket: starts.store([bucket], 0))
        nests.for_each([moved], claim)
        _, top = nests.fold([buckets], [start, top], lay_out)
        nests.for_each([moved], move)
        return top


@algorithm
def _close_in(
    partition: Callable[[Size, Size, Scalar], Size], keys: Array, first: Size, last: Size
) -> tuple[Size, Size]:
    """Partition until a short range holds the wanted ranks, or pivots stop helping."""
    samples = nests.allocate([64], keys.dtype)
    start: Size = 0
    stop, tries = keys.size, bit_length(keys.size)
    while tries > 0 and stop - start > maximum(2 * (last - first), _SHORT):
        count = stop - start
        taken = bit_length(count) - 2
        spacing = count // taken
        for i in range(taken):
            samples[i] = keys[start + i * spacing + (spacing >> 1)]
        _insertion_sort(samples, None, 0, taken)
        # Aim just past the ranks, on the side where more is cut off.
        if first - start < stop - last:
            rank = minimum(maximum(last - start, 0) // spacing + 1, taken >> 1)
        else:
            rank = maximum(taken - 2 - maximum(stop - first, 0) // spacing, taken >> 1)
        middle = partition(start, stop, samples[rank])
        tries -= 1
        if middle == start or first < middle <= last:
            tries = 0
        elif middle <= first:
            start = middle
        else:
            stop = middle
    return start, stop


@algorithm
def _split_all(
    split: Callable[[Size, Size, Size, Size, Size], Size],
    pending: Array,
    top: Size,
    first: Size,
    last: Size,
) -> None:
    while top > 0:
        top = split(
            as_size(pending[top - 1, 0]), as_size(pending[top - 1, 1]), top - 1, first, last
        )


@algorithm
def _insertion_sort(keys: Array, order: Array | None, start: Size, stop: Size) -> None:
    for i in range(start + 1, stop):
        key, place = keys[i], i
        origin = None if order is None else order[i]
        while place > start and key < keys[place - 1]:
            keys[place] = keys[place - 1]
            if order is not None:
                order[place] = order[place - 1]
            place -= 1
        keys[place] = key
        if order is not None:
            order[place] = origin
