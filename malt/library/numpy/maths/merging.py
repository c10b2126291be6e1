"""Stable sorting of data that is nearly in order, by merging the runs that it already has."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from malt.ir.dtypes import INT
from malt.library.core.algorithm import algorithm
from malt.library.core.radix import as_size, to_stable_key
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, trusted
from malt.tracing.core.scalar import Scalar, Size, maximum, minimum, select

_SHORTEST = 2048
"""A line that is known to be shorter is not worth the code."""
_MOST_RUNS = 64
_STRIDE = 16
"""This many elements of a run move at once if they all come before the other run."""


def is_worth_trying(length: Size) -> bool:
    is_short = isinstance(length, int) and length < _SHORTEST
    return not is_short and not current().options.is_bare


def sort_runs(
    columns: Sequence[Array],
    key_at: Callable[[Size], Scalar],
    otherwise: Callable[[], object],
    prepare: Callable[[], object] = lambda: None,
) -> None:
    """Sort vectors in place by the first, if that has few runs or only falls.

    `otherwise` sorts any others. Unless the keys are in order, `prepare` runs before either.
    """
    length = columns[0].sizes[0]

    def count(index: tuple[Size, ...], falls: Size) -> list[Size]:
        before, after = (to_stable_key(key_at(index[0] + n)) for n in (0, 1))
        return [falls + as_size(after < before)]

    def sort() -> None:
        is_falling, limit = falls == length - 1, minimum(length // _STRIDE, _MOST_RUNS)
        prepare()
        nests.when(is_falling, lambda: _reverse(columns))
        nests.when(falls < limit, lambda: _merge_all(tuple(columns)))
        nests.when((falls >= limit) & (falls < length - 1), otherwise)

    with trusted():
        (falls,) = nests.fold([maximum(length - 1, 0)], [0], count, reduction=True)
        nests.when(falls > 0, sort)


def _key(keys: Array, i: Size) -> Scalar:
    return to_stable_key(keys.load(i))


def _reverse(columns: Sequence[Array]) -> None:
    length = columns[0].sizes[0]

    def swap(i: Size) -> None:
        for column in columns:
            a, b = column.load(i), column.load(length - 1 - i)
            column.store([i], b)
            column.store([length - 1 - i], a)

    nests.for_each([length // 2], swap)


def _move(
    sources: Sequence[Array], start: Size, targets: Sequence[Array], place: Size, count: Size
) -> None:
    def move(i: Size) -> None:
        for source, target in zip(sources, targets):
            target.store([place + i], source.load(start + i))

    nests.for_each([count], move)


def _interleave(
    left: Sequence[Array], i: Size, right: Sequence[Array], j: Size, place: Size, count: Size
) -> Size:
    """Merge `count` elements into `right` without branching. Gives how many came from there."""

    def step(index: tuple[Size, ...], taken: Size) -> list[Size]:
        here, there = i + index[0] - taken, j + taken
        is_right = _key(right[0], there) < _key(left[0], here)
        for mine, other in zip(left, right):
            other.store([place + index[0]], select(is_right, other.load(there), mine.load(here)))
        return [taken + as_size(is_right)]

    return nests.fold([count], [0], step)[0]


def _spares(columns: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(nests.allocate(column.sizes, column.dtype) for column in columns)


@algorithm
def _merge_all(columns: tuple[Array, ...]) -> None:
    keys, spares = columns[0], _spares(columns)
    starts, runs = nests.allocate([_MOST_RUNS + 1], INT), 1
    starts[0] = 0
    for i in range(1, keys.size):
        if _key(keys, i) < _key(keys, i - 1):
            starts[runs] = i
            runs += 1
    starts[runs] = keys.size
    # Two groups of runs are merged as soon as both are complete, while they are still in the cache.
    for end in range(2, 2 * runs, 2):
        width = 1
        while end & (2 * width - 1) == 0:
            if end - width < runs:
                start, middle = as_size(starts[end - 2 * width]), as_size(starts[end - width])
                _merge(columns, spares, start, middle, as_size(starts[minimum(end, runs)]))
            width *= 2


@algorithm
def _merge(
    columns: tuple[Array, ...], spares: tuple[Array, ...], start: Size, middle: Size, stop: Size
) -> None:
    """Two adjacent runs that overlap, of which the left one is moved aside."""
    keys, left = columns[0], spares[0]
    while _key(keys, start) <= _key(keys, middle):
        start += 1
    count = middle - start
    _move(columns, start, spares, 0, count)
    i: Size = 0
    j = middle
    while i < count and j < stop:
        place = j - (count - i)
        if i + _STRIDE <= count and _key(left, i + _STRIDE - 1) <= _key(keys, j):
            _move(spares, i, columns, place, _STRIDE)
            i += _STRIDE
        elif j + _STRIDE <= stop and _key(keys, j + _STRIDE - 1) < _key(left, i):
            _move(columns, j, columns, place, _STRIDE)
            j += _STRIDE
        else:
            steps = minimum(minimum(count - i, stop - j), _STRIDE)
            taken = _interleave(spares, i, columns, j, place, steps)
            i, j = i + steps - taken, j + taken
    _move(spares, i, columns, j - (count - i), count - i)
