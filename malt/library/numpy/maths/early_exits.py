"""`any` and `all` of long arrays, which stop at the block that decides them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from malt.tracing.core import nests
from malt.tracing.core.array import extent
from malt.tracing.core.context import current, trusted
from malt.tracing.core.scalar import Scalar, Size, maximum, minimum

_BLOCK = 2048
"""About this many elements are tested at once, in a loop that vectorises."""
_PARTS, _SHORTEST_PART = 16, 32 * _BLOCK


def _fixed_count(sizes: Sequence[Size]) -> float:
    """The number of elements, which is infinite if only run time knows it."""
    fixed = [size for size in sizes if isinstance(size, int)]
    return math.prod(fixed) if len(fixed) == len(sizes) else math.inf


def is_worth_stopping(sizes: Sequence[Size]) -> bool:
    return not current().in_kernel and _fixed_count(sizes) >= 4 * _BLOCK


def exists(sizes: Sequence[Size], test: Callable[..., Scalar]) -> Scalar:
    """Whether `test(*index)` holds anywhere. The last axis is the fastest in memory."""
    length, *rest = sizes
    rows = max(int(_BLOCK / max(_fixed_count(rest), 1)), 1)

    def among(first: Size, count: Size) -> Scalar:
        def in_block(number: Size) -> Scalar:
            start = number * rows

            def step(index: tuple[Size, ...], found: Scalar) -> list[Scalar]:
                return [found | test(first + start + index[0], *index[1:])]

            shape = [minimum(count - start, rows), *rest]
            return nests.fold(shape, [np.False_], step, reduction=True)[0]

        def next_block(index: tuple[Size, ...], found: Scalar) -> list[Scalar]:
            return [nests.choose(found, lambda: found, lambda: in_block(*index))]

        return nests.fold([(count + (rows - 1)) // rows], [np.False_], next_block)[0]

    is_repeated = None in map(extent, sizes) and current().depth > 0
    with trusted():
        if is_repeated or _fixed_count(sizes) < 2 * _SHORTEST_PART:
            return among(0, length)
        # Threads can share the parts, each of which stops by itself.
        share = maximum((length + (_PARTS - 1)) // _PARTS, 1 if rest else _SHORTEST_PART)
        parts = nests.generate(
            [_PARTS], lambda n: among(n * share, minimum(maximum(length - n * share, 0), share))
        )
        return nests.fold([_PARTS], [np.False_], lambda i, found: [found | parts.load(*i)])[0]
