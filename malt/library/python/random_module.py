"""Python's `random`, drawing from that module's own Mersenne Twister in place."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from malt.delivery import holders, seeding
from malt.delivery.requests import array_answer
from malt.ir.dtypes import FLOAT, INT
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import ArrayLike, as_index
from malt.library.core.registry import FUNCTIONS, implements, remote_method
from malt.library.numpy.maths.sorting import as_vector
from malt.library.python.arithmetic import Real
from malt.runtime.inputs import Expected
from malt.runtime.native.tables import Input
from malt.signature.source import Source
from malt.tracing.boundary import messages, requests
from malt.tracing.boundary.outside import Outside
from malt.tracing.boundary.requests import Manner, ask
from malt.tracing.control import interpreter
from malt.tracing.control.calls import call
from malt.tracing.control.invoking import invoke
from malt.tracing.control.iteration import Range
from malt.tracing.control.operators import item_of
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, refuse, state
from malt.tracing.core.scalar import Size, maximum
from malt.tracing.values.remote import Remote

_WORDS, _REACH = holders.TWISTER_WORDS, 397


class _Views(dict[Hashable, Array]):
    """By its handle, the state of each `Random`."""

    chosen: Array | None = None
    """That of the one whose method is being traced."""


def _state() -> Array:
    state(Outside).holds_gil = True  # which is the only lock that a generator has
    if (words := state(_Views).chosen) is None:
        words = state(Outside).capture(Source(holders.random_state(), "state"))
        state(Outside).share(words)
    return words


def _attributes() -> dict[str, Real | None]:
    """Those of the generator. `gauss_next` is the second of a pair of normals, or None."""
    return state(Outside).namespace(vars(holders.GENERATOR))


@algorithm
def _word(state: Array) -> Size:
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
def _fraction(state: Array) -> Real:
    bits: Size = 0
    for half in range(2):
        bits = bits * 2**26 + (_word(state) >> (5 + half))
    return bits * 2.0**-53


@algorithm
def _below(state: Array, bound: Size) -> Size:
    bits = 1
    while bound >> bits:
        bits += 1
    drawn = bound
    while drawn >= bound:
        if bits <= 32:
            drawn = _word(state) >> (32 - bits)
        else:
            drawn = _word(state) | (_word(state) >> (64 - bits)) << 32
    return drawn


@implements(random.seed, folds=False)
def _seed(a: object = None) -> None:
    messages.send("seed", seeding.seed_pythons, a, _state())
    _attributes()["gauss_next"] = None


@implements(random.random, folds=False)
def _random() -> Real:
    return _fraction(_state())


@implements(random.uniform, folds=False)
def _uniform(a: Real, b: Real) -> Real:
    return a + (b - a) * _random()


@implements(random.expovariate, folds=False)
def _expovariate(lambd: Real) -> Real:
    return -call(math.log, 1.0 - _random()) / lambd


@algorithm
def _box_muller(state: Array, attributes: dict[str, Real | None]) -> Real:
    normal, attributes["gauss_next"] = attributes["gauss_next"], None
    if normal is None:
        angle = _fraction(state) * math.tau
        radius = math.sqrt(-2.0 * math.log(1.0 - _fraction(state)))
        normal, attributes["gauss_next"] = math.cos(angle) * radius, math.sin(angle) * radius
    return normal


@implements(random.gauss, folds=False)
def _gauss(mu: Real = 0.0, sigma: Real = 1.0) -> Real:
    return mu + _box_muller(_state(), _attributes()) * sigma


@algorithm
def _ratio_of_uniforms(state: Array) -> Real:
    """A normal draw, by the method of Kinderman and Monahan (1977)."""
    while True:
        across = 4 * math.exp(-0.5) / math.sqrt(2.0) * (_fraction(state) - 0.5)
        height = 1.0 - _fraction(state)
        ratio = across / height
        if ratio * ratio / 4.0 <= -math.log(height):
            return ratio


@implements(random.normalvariate, folds=False)
def _normalvariate(mu: Real = 0.0, sigma: Real = 1.0) -> Real:
    return mu + _ratio_of_uniforms(_state()) * sigma


@implements(random.lognormvariate, folds=False)
def _lognormvariate(mu: Real, sigma: Real) -> Real:
    return call(math.exp, _normalvariate(mu, sigma))


@implements(random.randrange, folds=False)
def _randrange(start: Size, stop: Size | None = None, step: Size = 1) -> Size:
    check(stop is not None or step == 1, TypeError, "Missing a non-None stop argument")
    start, stop = (0, start) if stop is None else (start, stop)
    choices = Range(as_index(start), as_index(stop), as_index(step))
    check(choices.length > 0, ValueError, "empty range for randrange()")
    return choices.start + choices.step * _below(_state(), choices.length)


@implements(random.randint, folds=False)
def _randint(a: Size, b: Size) -> Size:
    return _randrange(a, b + 1)


@implements(random.choice, folds=False)
def _choice(seq: Sequence[object]) -> object:
    length = call(len, seq)
    check(length > 0, IndexError, "Cannot choose from an empty sequence")
    return item_of(seq, _below(_state(), length))


@algorithm
def _swap_all(items: Any, state: Array) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = _below(state, last + 1)
        items[last], items[other] = items[other], items[last]


@implements(random.shuffle, folds=False)
def _shuffle(x: Any) -> None:
    _swap_all(x.growable() if hasattr(type(x), "growable") else x, _state())


@algorithm
def _distinct_places(state: Array, length: Any, count: Size) -> Any:
    """Python deals from a copy of a short population, and draws again from a long one."""
    places, short = np.empty(count, np.int64), 1
    while count > 5 and short < 3 * count:
        short *= 4
    if length <= 21 + (short if count > 5 else 0):
        deck = np.arange(length)
        for n in range(count):
            place = _below(state, length - n)
            places[n], deck[place] = deck[place], deck[length - n - 1]
    else:
        taken: set[Size] = set()
        while len(taken) < count:
            places[len(taken)] = place = _below(state, length)
            taken.add(place)
    return places


@algorithm
def _items_at(population: Sequence[object], places: Array) -> list[object]:
    return [population[int(place)] for place in places]


@implements(random.sample, folds=False)
def _sample(population: Sequence[object], k: Size) -> list[object]:
    check(call(isinstance, population, Sequence), TypeError, "Population must be a sequence")
    length, count = call(len, population), as_index(k)
    message = "Sample larger than population or is negative"
    check((count >= 0) & (count <= length), ValueError, message)
    return _items_at(population, _distinct_places(_state(), length, count))


@algorithm
def _places_by_weight(state: Array, length: Size, count: Size, totals: Array | None) -> Any:
    places = np.empty(count, np.int64)
    for n in range(count):
        if totals is None:
            places[n] = _fraction(state) * length
        else:
            level = _fraction(state) * float(totals[length - 1])
            places[n] = np.searchsorted(totals[: length - 1], level, "right")
    return places


@implements(random.choices, folds=False)
def _choices(
    population: Sequence[object],
    weights: ArrayLike = None,
    *,
    cum_weights: ArrayLike = None,
    k: Size = 1,
) -> list[object]:
    length, count, totals = call(len, population), maximum(as_index(k), 0), cum_weights
    if weights is not None:
        message = "Cannot specify both weights and cumulative weights"
        check(cum_weights is None, TypeError, message)
        weights = as_vector(weights)
        if weights.dtype not in (FLOAT, INT):
            refuse(f"weights of dtype `{weights.dtype}` are not supported", "convert to float64")
        totals = np.cumsum(weights)
    if totals is not None:
        totals, message = as_vector(totals), "The number of weights does not match the population"
        check(totals.size == length, ValueError, message)
        check(~(totals[-1] <= 0), ValueError, "Total of weights must be greater than zero")
        check(np.isfinite(totals[-1]), ValueError, "Total of weights must be finite")
    check((length > 0) | (count == 0), IndexError, "list index out of range")
    return _items_at(population, _places_by_weight(_state(), length, count, totals))


@implements(random.Random, folds=False)
def _new_generator(x: object = None) -> Remote:
    why = ("`random.Random` cannot be compiled", "use the functions of `random`, or np.random")
    manner = Manner(why, [Expected(Input.REFERENCE, random.Random)], is_exact=True)
    generator: Remote = ask(random.Random, [x], manner=manner)
    _view_of(generator)
    return generator


def _view_of(generator: Remote) -> Array:
    """For an argument it is made once, at the start of the call."""
    views, handle = state(_Views), generator._reference.handle
    if handle not in views or not current().builder.is_visible(views[handle].buffer):
        holders.random_state()  # which checks the layout
        answers = [array_answer(np.uint32, 1)]
        views[handle] = requests.ask_early(holders.words_of, generator, answers)
    return views[handle]


def _method(name: str) -> Callable[..., object]:
    def method(generator: Remote, /, *args: object, **kwargs: object) -> object:
        function = getattr(random, name)
        if generator._reference.cls is not random.Random or interpreter.holds_remote(
            (args, kwargs)
        ):
            return interpreter.call_method(name, (generator, *args), kwargs, None)
        if name == "gauss":  # whose spare normal is an attribute
            return call(float, interpreter.call_method(name, (generator, *args), kwargs, None))
        requests.note(
            generator._reference.why or ("a `Random` cannot be compiled", "use np.random")
        )
        state(_Views).chosen = _view_of(generator)
        try:
            return invoke(FUNCTIONS[function], f"Random.{name}", args, kwargs)
        finally:
            state(_Views).chosen = None

    return method


for (
    _name
) in """choice choices expovariate gauss lognormvariate normalvariate randint random randrange
sample shuffle uniform""".split():
    remote_method(random.Random, _name)(_method(_name))
