"""Makes and seeds random generators, and calls the C functions that NumPy draws with.

A draw is a side effect, so it may be in a loop but never in the body of `nests.generate`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from malt.delivery import seeding
from malt.delivery.requests import array_answer
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.types import Atom, Aval, scalar
from malt.library.core.coercion import Operand
from malt.library.core.registry import F, implements
from malt.library.numpy.random import pcg, portable
from malt.signature import generators
from malt.signature.generators import BITGEN_WORDS, HAS_SPARE, LEGACY_WORDS, SPARE, TWISTER_BYTES
from malt.signature.source import Source
from malt.tracing.boundary import messages
from malt.tracing.boundary.outside import Outside
from malt.tracing.boundary.requests import Manner, ask
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, refuse, state, trusted
from malt.tracing.core.scalar import Scalar, as_scalar, atom_of, cast
from malt.tracing.core.staged import Deferred
from malt.tracing.values import hosting
from malt.tracing.values.random_source import RandomSource

Generator, RandomState = generators.CLASSES

_PCG_WORDS = 7
"""The address of the state and a spare half of a draw; padding; and two 128-bit numbers."""


def draw(source: RandomSource, name: str, dtype: np.dtype, *arguments: Operand) -> Scalar:
    """The result of `random_<name>`."""
    if current().options.standalone:
        return cast(as_scalar(_call_own(source, name, arguments)), dtype)
    return Scalar(_call(source, name, [scalar(dtype)], arguments)[0])


def draw_into(source: RandomSource, name: str, *arguments: Operand) -> None:
    """Call a `random_<name>` that gives nothing, and fills an array among its arguments."""
    if current().options.standalone:
        _call_own(source, name, arguments)
    else:
        _call(source, name, [], arguments)


def _call_own(source: RandomSource, name: str, arguments: Sequence[Operand]) -> Scalar | None:
    if source.is_legacy:
        _refuse_legacy()
    if name not in portable.ROUTINES:
        refuse(
            f"`{name}` draws are not available in a standalone build",
            "make them from uniform, normal or exponential draws, or use jax.random",
        )
    with trusted():
        return portable.ROUTINES[name](source.words, *arguments)


def _refuse_legacy() -> NoReturn:
    refuse(
        "NumPy's legacy random numbers are not available in a standalone build",
        "use a generator from np.random.default_rng(seed)",
    )


def _use(source: RandomSource) -> None:
    """Have each call hold this generator's lock, if it is the caller's."""
    if source.position is not None:
        state(Outside).generators.add(source.position)
        if source.is_legacy:  # compiled code itself reads its spare normal
            state(Outside).share(source.words)


def _call(
    source: RandomSource, name: str, results: Sequence[Aval], arguments: Sequence[Operand]
) -> Sequence[Atom]:
    _use(source)
    atoms = [each.handle() if isinstance(each, Array) else atom_of(each) for each in arguments]
    return current().builder.emit(
        p.extern,
        [source.words.handle(), *atoms],
        results,
        symbol=f"numpy.random._generator:random_{name}",
        writes=tuple(n for n, each in enumerate(arguments, 1) if isinstance(each, Array)),
    )


def method(*names: str, of: tuple[type, ...] = generators.CLASSES) -> Callable[[F], F]:
    """Register methods of generators; those of `RandomState` are functions of `np.random` too."""

    def register(function: F) -> F:
        for name in names:
            for cls in of:
                if hasattr(cls, name):
                    implements(getattr(cls, name), folds=False)(function)
            if RandomState in of and hasattr(np.random, name):
                implements(getattr(np.random, name), folds=False)(_on_global_state(function))
        return function

    return register


def _on_global_state(function: Callable[..., object]) -> Callable[..., object]:
    def bound(*args: object, **kwargs: object) -> object:
        source = state(Outside).capture(Source(vars(np.random.mtrand), "_rand"))
        return function(source, *args, **kwargs)

    bound.__signature__ = inspect.signature(functools.partial(function, None))  # type: ignore[attr-defined]
    return bound


def _seed_in_python(action: Callable[..., None], words: Array, seed: object) -> None:
    messages.send("seed", action, words.address(), seed, words)


def _require_plain_seed(seed: object) -> None:
    if isinstance(seed, RandomSource):
        refuse(f"a `{seed.description}` is not supported as this seed", "pass an integer")


def _real(make: Callable[..., object], cls: type, seed: object) -> RandomSource:
    """One that the interpreter makes, as it is to use it too."""
    manner = Manner(answers=[array_answer(INT, 1)], is_exact=True)
    words = ask(generators.words_keeping, [Deferred((make, seed))], manner=manner)
    return RandomSource(cls, words, is_real=True)


@implements(np.random.PCG64, folds=False)
def _pcg(seed: object = None) -> RandomSource:
    _require_plain_seed(seed)
    if current().options.standalone:
        return RandomSource(np.random.PCG64, pcg.seeded(seed))
    words = nests.allocate([BITGEN_WORDS + _PCG_WORDS], INT)
    _seed_in_python(seeding.start_pcg, words, seed)
    return RandomSource(np.random.PCG64, words)


@implements(Generator, folds=False)
def _generator(bit_generator: object) -> RandomSource:
    if (
        not isinstance(bit_generator, RandomSource)
        or bit_generator.python_type is not np.random.PCG64
    ):
        refuse("in compiled code a `Generator` can only be made of a new `PCG64`")
    return RandomSource(Generator, bit_generator.words)


@implements(np.random.default_rng, folds=False)
def _default_rng(seed: object = None) -> RandomSource:
    if isinstance(seed, RandomSource) and seed.python_type is Generator:
        return seed
    if isinstance(seed, RandomSource) and seed.python_type is np.random.PCG64:
        return _generator(seed)
    if hosting.is_hosted(RandomSource):
        return _real(np.random.default_rng, Generator, seed)
    return _generator(_pcg(seed))


@implements(RandomState, folds=False)
def _random_state(seed: object = None) -> RandomSource:
    if hosting.is_hosted(RandomSource):
        return _real(RandomState, RandomState, seed)
    source = RandomSource(RandomState, nests.allocate([LEGACY_WORDS + TWISTER_BYTES // 8 + 1], INT))
    _seed(source, seed)
    return source


@method("seed", of=(RandomState,))
def _seed(source: RandomSource, /, seed: object = None) -> None:
    if current().options.standalone:
        _refuse_legacy()
    _require_plain_seed(seed)
    _use(source)
    _seed_in_python(
        seeding.reseed if source.is_shared else seeding.start_twister, source.words, seed
    )
    for word in (HAS_SPARE, SPARE):
        source.words.store([word], 0)
