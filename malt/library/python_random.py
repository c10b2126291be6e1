"""Python's `random`, drawing from that module's own Mersenne Twister in place."""

from __future__ import annotations

import ctypes
import functools
import math
import random
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.library.algorithm import algorithm
from malt.library.coercion import as_index
from malt.tracing import messages
from malt.tracing.calls import call
from malt.tracing.context import current, refuse
from malt.tracing.iteration import Range
from malt.tracing.messages import check
from malt.tracing.operators import item_of
from malt.tracing.registry import implements
from malt.tracing.source import Source

_WORDS, _REACH = 624, 397


@functools.cache
def _holder() -> dict[str, np.ndarray]:
    """A view of the generator: the position of its next word, and then its words."""
    generator = random.random.__self__  # type: ignore[attr-defined]
    memory = (ctypes.c_uint32 * (_WORDS + 1)).from_address(id(generator) + object.__basicsize__)
    state = np.frombuffer(memoryview(memory), np.uint32)
    *words, position = generator.getstate()[1]
    if state.tolist() != [position, *words]:  # the layout is not public
        refuse("`random` is not supported with this version of Python", "use np.random")
    return {"state": state}


def _state() -> Any:
    return current().outside.capture(Source(_holder(), "state"))


@algorithm
def _word(state: Any) -> Any:
    """The next 32 bits."""
    if state[0] >= _WORDS:
        words = state[1:]
        for n in range(_WORDS):
            joined = (words[n] & 0x80000000) | (words[(n + 1) % _WORDS] & 0x7FFFFFFF)
            words[n] = words[(n + _REACH) % _WORDS] ^ (joined >> 1) ^ ((joined & 1) * 0x9908B0DF)
        state[0] = 0
    state[0] += 1
    word = state[state[0]]
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return int(word ^ (word >> 18))


@algorithm
def _fraction(state: Any) -> Any:
    bits = 0
    for half in range(2):
        bits = bits * 2**26 + (_word(state) >> (5 + half))
    return bits * 2.0**-53


@algorithm
def _below(state: Any, bound: Any) -> Any:
    check(bound < 2**32, CompileError, "`random` is not supported on 2**32 choices\nuse np.random")
    spare = 32
    while bound >> (32 - spare):
        spare -= 1
    drawn = bound
    while drawn >= bound:
        drawn = _word(state) >> spare
    return drawn


@implements(random.seed, folds=False)
def _seed(a: Any = None) -> None:
    messages.send("seed", lambda a, _: random.seed(a), a, _state())


@implements(random.random, folds=False)
def _random() -> Any:
    return _fraction(_state())


@implements(random.uniform, folds=False)
def _uniform(a: Any, b: Any) -> Any:
    return a + (b - a) * _random()


@implements(random.expovariate, folds=False)
def _expovariate(lambd: Any) -> Any:
    return -call(math.log, 1.0 - _random()) / lambd


@implements(random.randrange, folds=False)
def _randrange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    check(stop is not None or step == 1, TypeError, "Missing a non-None stop argument")
    start, stop = (0, start) if stop is None else (start, stop)
    choices = Range(as_index(start), as_index(stop), as_index(step))
    check(choices.length > 0, ValueError, "empty range for randrange()")
    return choices.start + choices.step * _below(_state(), choices.length)


@implements(random.randint, folds=False)
def _randint(a: Any, b: Any) -> Any:
    return _randrange(a, b + 1)


@implements(random.choice, folds=False)
def _choice(seq: Any) -> Any:
    length = call(len, seq)
    check(length > 0, IndexError, "Cannot choose from an empty sequence")
    return item_of(seq, _below(_state(), length))


@algorithm
def _swap_all(items: Any, state: Any) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = _below(state, last + 1)
        items[last], items[other] = items[other], items[last]


@implements(random.shuffle, folds=False)
def _shuffle(x: Any) -> None:
    _swap_all(x.growable() if hasattr(type(x), "growable") else x, _state())
