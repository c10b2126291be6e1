"""JAX's random numbers, bit for bit: keys, and the Threefry-2x32 hash behind them.

The hash is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). Other
generators are traced from the functions by which JAX defines them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from malt.ir import jax_api
from malt.ir import primitives as p
from malt.jax_bridge.application import Application
from malt.jax_bridge.jax_types import Dimension
from malt.jax_bridge.rules import expand, rule
from malt.jax_bridge.session import is_key
from malt.library.core.broadcasting import reader, stretch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, dense_strides
from malt.tracing.core.context import refuse
from malt.tracing.core.scalar import NumberLike, Scalar, Size, apply, cast

_WORD, _PAIR = np.dtype(np.uint32), np.dtype(np.uint64)
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA

Words = Sequence[Scalar]


def threefry(key: Words, counter: Words) -> Words:
    schedule = [*key, apply(p.xor, apply(p.xor, *key), _PARITY)]
    a, b = (apply(p.add, word, part) for word, part in zip(counter, key))
    for injection in range(1, 6):
        for distance in _ROTATIONS[(injection - 1) % 2]:
            a = apply(p.add, a, b)
            high, low = apply(p.shift_left, b, distance), apply(p.shift_right, b, 32 - distance)
            b = apply(p.xor, a, apply(p.or_, high, low))
        a = apply(p.add, a, schedule[injection % 3])
        b = apply(p.add, apply(p.add, b, schedule[(injection + 1) % 3]), injection)
    return a, b


def _halves(value: NumberLike) -> Words:
    value = cast(value, _PAIR)
    return cast(apply(p.shift_right, value, 32), _WORD), cast(value, _WORD)


def _counter(index: Sequence[Size], shape: Sequence[Size]) -> Words:
    return _halves(sum(i * stride for i, stride in zip(index, dense_strides(shape))))


def _is_default(keys: jax_api.ShapedArray) -> bool:
    return keys.dtype._impl.name == "threefry2x32" and jax.config.jax_threefry_partitionable


def _by_definition(
    application: Application, method: str, operands: Sequence[Value], *options: object
) -> Value:
    """Trace a method of the keys' generator, which takes one key or seed, over all of them."""
    keys = next(a for a in (*application.inputs, *application.outputs) if is_key(a.dtype))
    batch = jax.lax.broadcast_shapes(*(aval.shape for aval in application.inputs))

    def function(*given: jax.Array) -> jax.Array:
        return getattr(keys.dtype._impl, method)(*given, *options)

    def mapped(*given: jax.Array) -> jax.Array:
        whole = [jax.numpy.broadcast_to(each, batch) if each.shape else each for each in given]
        axes = tuple(0 if each.shape else None for each in given)
        words = [jax.random.key_data(each) if is_key(each.dtype) else each for each in whole]
        return functools.reduce(lambda f, _: jax.vmap(f, axes), batch, function)(*words)

    return expand(mapped, application, *operands)[0]


def _own_shape(application: Application) -> tuple[Dimension, ...]:
    """The shape of the result for each key."""
    return application.outputs[0].shape[len(application.inputs[0].shape) :]


def _keys(application: Application, words: Callable[..., Words]) -> Array:
    """The keys whose words at each index are `words(*index)`."""
    result = nests.allocate([*application.shape, 2], _WORD)

    def write(*index: Size) -> None:
        for number, word in enumerate(words(*index)):
            result.store([*index, number], word)

    nests.for_each(application.shape, write)
    return result


def _hasher(application: Application, keys: Array) -> Callable[..., Words]:
    """Hashes an index of the result: its first axes choose a key, and the others count."""
    rank, shape = keys.ndim - 1, application.shape

    def hashed(*index: Size) -> Words:
        key = [keys.load(*index[:rank], number) for number in (0, 1)]
        return threefry(key, _counter(index[rank:], shape[rank:]))

    return hashed


@rule("random_wrap", "random_unwrap", "random_clone", when_empty=True)
def _same_words(application: Application, words: Array, **_: object) -> Value:
    return words


@rule("random_seed", when_empty=True)
def _seed(application: Application, seeds: Value, **_: object) -> Value:
    if not _is_default(application.outputs[0]):
        return _by_definition(application, "seed", [seeds])
    read = reader(seeds, application.shape)
    width = _PAIR if seeds.dtype.itemsize == 8 else _WORD
    return _keys(application, lambda *index: _halves(cast(read(*index), width)))


@rule("random_split", when_empty=True)
def _split(application: Application, keys: Array, **_: object) -> Value:
    if not _is_default(application.inputs[0]):
        return _by_definition(application, "split", [keys], _own_shape(application))
    return _keys(application, _hasher(application, keys))


@rule("random_fold_in", when_empty=True)
def _fold_in(application: Application, keys: Array, messages: Value) -> Value:
    if not _is_default(application.inputs[0]):
        return _by_definition(application, "fold_in", [keys, messages])
    keys, read = stretch(keys, [*application.shape, 2]), reader(messages, application.shape)

    def words(*index: Size) -> Words:
        return threefry([keys.load(*index, number) for number in (0, 1)], _halves(read(*index)))

    return _keys(application, words)


@rule("random_bits", when_empty=True)
def _bits(application: Application, keys: Array, *, bit_width: int, **_: object) -> Value:
    if len(application.outputs) > 1:
        refuse("several streams of random bits at once are not supported")
    if not _is_default(application.inputs[0]):
        return _by_definition(
            application, "random_bits", [keys], bit_width, _own_shape(application)
        )
    hashed = _hasher(application, keys)

    def element(*index: Size) -> Scalar:
        high, low = hashed(*index)
        if bit_width < 64:
            return cast(apply(p.xor, high, low), application.dtype)
        return apply(p.or_, apply(p.shift_left, cast(high, _PAIR), 32), cast(low, _PAIR))

    return nests.generate(application.shape, element) if application.shape else element()


def _both(application: Application, words: Callable[..., Words]) -> list[Array]:
    def output(number: int) -> Array:
        return nests.generate(application.shape, lambda *index: words(*index)[number])

    return [output(0), output(1)]


@rule("raw_bits", when_empty=True)
def _raw_bits(application: Application, keys: Array, **_: object) -> list[Array]:
    if not _is_default(application.inputs[0]):
        refuse(
            "raw random bits are supported only for JAX's default generator",
            "use threefry2x32 keys, with jax_threefry_partitionable left on",
        )
    return _both(application, _hasher(application, keys))


@rule("threefry2x32", when_empty=True)
def _hash(application: Application, *operands: Value) -> list[Array]:
    readers = [reader(each, application.shape) for each in operands]

    def words(*index: Size) -> Words:
        values = [read(*index) for read in readers]
        return threefry(values[:2], values[2:])

    return _both(application, words)


@rule("iota_2x32_shape", when_empty=True)
def _wide_iota(application: Application, **_: object) -> list[Array]:
    return _both(application, lambda *index: _counter(index, application.shape))


@rule("random_gamma")
def _gamma(
    application: Application, keys: Array, a: Value, *, log_space: bool, **_: object
) -> list[Value]:
    sample = jax_api.sampler("gamma")
    return expand(lambda *args: sample(*args, log_space=log_space), application, keys, a)


@rule("random_poisson")
def _poisson(
    application: Application, keys: Array, rate: Value, *, dtype: np.dtype, **_: object
) -> list[Value]:
    sample = jax_api.sampler("poisson")
    return expand(lambda *args: sample(*args, dtype=dtype), application, keys, rate)
