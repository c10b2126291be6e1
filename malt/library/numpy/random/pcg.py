"""NumPy's default bit generator, PCG64, and its seeding, for a build that has no NumPy.

The state is laid out as `generators.portable_words` gives it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.library.core.algorithm import algorithm
from malt.signature import generators
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, natively, refuse
from malt.tracing.core.scalar import Scalar, Size, apply, as_scalar, cast, is_number, known, select

HALF, WORD = np.dtype(np.uint32), np.dtype(np.uint64)
_STATE, _INCREMENT, _SPARE = 0, 2, 4
_MULTIPLIER = divmod(0x2360ED051FC65DA44385DF649FCCF645, 2**64)
_POOL = 4
"""A `SeedSequence` hashes its seed into this many 32-bit words."""

_Wide = tuple[Scalar, Scalar]
"""The high and the low word of a 128-bit number."""

_plus, _minus, _times = (functools.partial(apply, op) for op in (p.add, p.sub, p.mul))


def _load(words: Array, place: int) -> _Wide:
    return cast(words.load(place), WORD), cast(words.load(place + 1), WORD)


def _store(words: Array, place: int, value: _Wide) -> None:
    for offset, word in enumerate(value):
        words.store([place + offset], word)


def _sum(a: _Wide, b: _Wide) -> _Wide:
    low = _plus(a[1], b[1])
    return _plus(_plus(a[0], b[0]), cast(low < a[1], WORD)), low


def _advanced(state: _Wide, increment: _Wide) -> _Wide:
    (high, low), (upper, lower) = state, _MULTIPLIER
    crossed = _plus(_times(high, lower), _times(low, upper))
    return _sum((_plus(crossed, apply(p.mul_high, low, lower)), _times(low, lower)), increment)


def next_word(words: Array) -> Scalar:
    high, low = state = _advanced(_load(words, _STATE), _load(words, _INCREMENT))
    _store(words, _STATE, state)
    folded, turn = high ^ low, high >> 58
    return (folded >> turn) | (folded << (_minus(64, turn) & 63))


def next_half(words: Array) -> Scalar:
    """The low half of a word. The high half is kept for the next such draw."""
    spare = words.load(_SPARE)

    def kept() -> Scalar:
        words.store([_SPARE], -1)
        return cast(spare, HALF)

    def fresh() -> Scalar:
        words.store([_SPARE], (word := next_word(words)) >> 32)
        return cast(word, HALF)

    return nests.choose(spare >= 0, kept, fresh)


def seeded(seed: object) -> Array:
    """The state of `np.random.PCG64(seed)`."""
    if seed is None:
        refuse("a standalone build has nothing to seed a generator with", "pass a seed")
    if isinstance(seed, Array) and seed.ndim == 1:
        return _from_integers(seed.sizes[0], seed.dtype, seed.load)
    items = [known(each) for each in (seed if isinstance(seed, list | tuple) else [seed])]
    items = [each.load() if isinstance(each, Array) and not each.ndim else each for each in items]
    if all(isinstance(each, int | float | np.generic) for each in items):
        return nests.constant(generators.portable_words(natively(np.random.PCG64, items)))
    if not all(is_number(each) and as_scalar(each).dtype.kind in "iu" for each in items):
        refuse("a standalone build cannot use this seed", "pass an integer, or a list of integers")
    numbers = nests.allocate([len(items)], WORD)
    for place, item in enumerate(items):
        check(item >= 0, ValueError, "expected non-negative integer")
        numbers.store([place], item)
    return _from_integers(len(items), WORD, numbers.load)


def _from_integers(count: Size, dtype: np.dtype, item: Callable[[Size], Scalar]) -> Array:
    if dtype.kind not in "iu":
        refuse("a standalone build cannot use this seed", "pass an integer, or a list of integers")
    halves = nests.allocate([2 * count + _POOL], HALF)
    nests.fill(halves, lambda _: 0)
    pool = _pool(halves, _split(count, item, halves))
    hashed = _Hash(0x8B51F9DD, 0x58F38DED)
    drawn = [cast(hashed(pool.load(n % _POOL)), WORD) for n in range(8)]
    a, b, c, d = (low | (high << 32) for low, high in zip(drawn[::2], drawn[1::2]))
    increment = (c << 1) | (d >> 63), (d << 1) | 1
    words = nests.allocate([_SPARE + 1], INT)
    _store(words, _STATE, _advanced(_sum(increment, (a, b)), increment))
    _store(words, _INCREMENT, increment)
    words.store([_SPARE], -1)
    return words


@algorithm
def _split(count: Size, item: Callable[[Size], Scalar], halves: Array) -> Size:
    """Store each integer in one 32-bit word, or in two if it needs them. Gives how many."""
    used: Size = 0
    for n in range(count):
        check(item(n) >= 0, ValueError, "expected non-negative integer")
        number = cast(item(n), WORD)
        halves[used], halves[used + 1] = cast(number, HALF), cast(number >> 32, HALF)
        used += select(halves[used + 1] != 0, 2, 1)
    return used


class _Hash:
    """A hash of 32-bit words whose key changes with each use."""

    def __init__(self, key: int, factor: int) -> None:
        self._key, self._factor = nests.allocate((), HALF), factor
        self._key.store((), np.uint32(key))

    def __call__(self, word: Scalar) -> Scalar:
        key = self._key.load()
        self._key.store((), following := _times(key, self._factor))
        return _spread(_times(word ^ key, following))


def _spread(word: Scalar) -> Scalar:
    return word ^ (word >> 16)


def _pool(halves: Array, count: Size) -> Array:
    pool, hashed = nests.allocate([_POOL], HALF), _Hash(0x43B0D7E5, 0x931E8875)

    def mix(target: Size, word: Scalar) -> None:
        mixed = _minus(_times(pool.load(target), 0xCA01F9DD), _times(hashed(word), 0x4973F715))
        pool.store([target], _spread(mixed))

    nests.for_each([_POOL], lambda n: pool.store([n], hashed(halves.load(n))))
    nests.for_each([_POOL, _POOL], lambda a, b: nests.when(a != b, lambda: mix(b, pool.load(a))))
    rest = select(count > _POOL, count - _POOL, 0)
    nests.for_each([rest, _POOL], lambda n, target: mix(target, halves.load(_POOL + n)))
    return pool
