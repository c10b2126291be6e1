"""`lax.rng_bit_generator`, with the bits that XLA gives on a CPU, where the default is Philox.

The state is two 64-bit numbers: a key, and a counter that advances by one for each hash.
Philox-4x32 is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from malt.ir import primitives as p
from malt.jax_bridge.application import Application
from malt.jax_bridge.random_rules import threefry
from malt.jax_bridge.rules import rule
from malt.library.numpy.arrays.reshaping import reshaped
from malt.tracing.core import nests
from malt.tracing.core.array import Array, dense_strides
from malt.tracing.core.scalar import Scalar, Size, apply, cast, select, static

_WORD, _PAIR = np.dtype(np.uint32), np.dtype(np.uint64)
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def _split(pair: Scalar) -> tuple[Scalar, Scalar]:
    """The low word, and the high one."""
    return cast(pair, _WORD), cast(pair >> 32, _WORD)


def _joined(low: Scalar, high: Scalar) -> Scalar:
    return cast(low, _PAIR) | (cast(high, _PAIR) << 32)


def _philox(key: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
    """The four words for a counter of 128 bits."""
    keys, (a, b), (c, d) = list(_split(key)), _split(low), _split(high)
    for _ in range(_ROUNDS):
        a_low, a_high = _split(apply(p.mul, cast(a, _PAIR), _MULTIPLIERS[0]))
        c_low, c_high = _split(apply(p.mul, cast(c, _PAIR), _MULTIPLIERS[1]))
        a, b, c, d = c_high ^ b ^ keys[0], c_low, a_high ^ d ^ keys[1], a_low
        keys = [apply(p.add, word, step) for word, step in zip(keys, _KEY_STEPS)]
    return [a, b, c, d]


def _philox_bits(
    key: Scalar, start: Scalar, shape: Sequence[Size], dtype: np.dtype
) -> tuple[Array, Size]:
    """The bits, and how many hashes they took."""
    count, width = math.prod(shape), 2 if dtype == _PAIR else 4
    hashes = (count + width - 1) // width
    bits = nests.allocate([hashes * width], dtype)

    def write(number: Size) -> None:
        low = apply(p.add, start, cast(number, _PAIR))
        words = _philox(key, low, apply(p.add, key, cast(low < start, _PAIR)))
        values = [_joined(*words[:2]), _joined(*words[2:])] if dtype == _PAIR else words
        for place, value in enumerate(values):
            bits.store([number * width + place], cast(value, dtype))

    nests.for_each([hashes], write)
    return reshaped(bits.narrow(0, 0, count), shape), hashes


def _threefry_bits(
    key: Scalar, start: Scalar, shape: Sequence[Size], dtype: np.dtype
) -> tuple[Array, Size]:
    """Narrow numbers share a hash in pairs, along the first even axis or else the longest."""
    sizes, width, axis = list(shape) or [1], 1 if dtype == _PAIR else 2, 0
    if width == 2 and len(sizes) > 1:
        fixed = [static(size, "the shape of `RNG_THREE_FRY` bits") for size in sizes]
        axis = next((n for n, size in enumerate(fixed) if size % 2 == 0), fixed.index(max(fixed)))
    hashes = [*sizes[:axis], (sizes[axis] + width - 1) // width, *sizes[axis + 1 :]]

    def element(*index: Size) -> Scalar:
        place = [*index[:axis], index[axis] // width, *index[axis + 1 :]]
        number = sum(i * stride for i, stride in zip(place, dense_strides(hashes)))
        low, high = threefry(_split(key), _split(apply(p.add, start, cast(number, _PAIR))))
        if dtype == _PAIR:
            return _joined(low, high)
        return cast(select(index[axis] % 2 == 0, low, high), dtype)

    return reshaped(nests.generate(sizes, element), shape), math.prod(hashes)


@rule("rng_bit_generator", when_empty=True)
def _generate_bits(
    application: Application, state: Array, *, algorithm: lax.RandomAlgorithm, **_: object
) -> list[Array]:
    key, start = (
        state.load(n) if state.dtype == _PAIR else _joined(state.load(2 * n), state.load(2 * n + 1))
        for n in (0, 1)
    )
    draw = _threefry_bits if algorithm == lax.RandomAlgorithm.RNG_THREE_FRY else _philox_bits
    bits, hashes = draw(key, start, application.shape_of(1), application.outputs[1].dtype)
    end = apply(p.add, start, cast(hashes, _PAIR))

    def next_state(n: Size) -> Scalar:
        if state.dtype == _PAIR:
            return select(n == 0, key, end)
        return select(n < 2, state.load(n), select(n == 2, *_split(end)))

    return [nests.generate(state.sizes, next_state), bits]
