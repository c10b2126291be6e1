"""`zip`, `enumerate`, `itertools` and their kin. Each takes an item just when Python would."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import INT
from malt.ir.facts import INT_MAX
from malt.library.core.coercion import ArrayLike, ShapeLike, as_index, as_shape
from malt.library.core.registry import implements
from malt.library.python.cursors import cursor_maker, slice_of_items
from malt.tracing.control import loops, origins
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import (
    RESIZED,
    Generator,
    Indexed,
    OneOf,
    Pushed,
    Range,
    Stream,
    collect,
    for_each,
    for_each_unless,
    indexed,
    length_of,
    pulled,
)
from malt.tracing.control.resuming import cursor_of
from malt.tracing.control.truth import negation, truth
from malt.tracing.control.unrolling import SHORT, Body, Until
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, natively, trusted
from malt.tracing.core.rejections import require_types
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Size,
    dtype_of,
    is_number,
    known,
    maximum,
    minimum,
    static,
)
from malt.tracing.core.staged import Staged
from malt.tracing.values.basic_kinds import NOTHING
from malt.tracing.values.containers import Collection
from malt.tracing.values.jax_value import JaxValue

T = TypeVar("T")

_lazy = functools.partial(implements, folds=False, iterates=True)


def _is_plain(items: object) -> bool:
    """Whether Python itself should iterate over this."""
    if isinstance(items, list | tuple | str) and not isinstance(items, Staged):
        return len(items) <= SHORT
    return not isinstance(items, Staged | range)


def _skip() -> None:
    return None


def _same(value: T) -> T:
    return value


def _or(test: Callable[[], Condition], until: Until) -> Callable[[], Condition]:
    return test if until is None else lambda: test() | truth(until())


@implements(iter, folds=False)
def _iter(items: Any, /, *sentinel: object) -> object:
    if sentinel:
        return cursor_maker(iter)(items, *sentinel)
    if isinstance(items, Stream) and not isinstance(items, Range):
        return items
    return cursor_of(items) if isinstance(items, Staged) else pulled(items)


@_lazy(enumerate)
def _enumerate(iterable: Iterable[object], start: Size = 0) -> Stream:
    start = as_index(start)
    if not isinstance(iterable, list) and (source := indexed(iterable)) is not None:
        return Indexed(
            source.length, lambda i: (start + i, source.item(i)), source, is_plain=source.is_plain
        )

    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        count = start

        def counted(value: object) -> None:
            nonlocal count
            count += 1
            body((count - 1, value))

        for_each(iterable, counted, until, code, eager)

    return Pushed(run, iterable, pull=lambda: enumerate(pulled(iterable), operator.index(start)))


@_lazy(zip)
def _zip(*iterables: Iterable[object], strict: bool = False) -> Iterable[object]:
    if not all(map(_is_plain, iterables)):
        for each in iterables:
            if isinstance(each, Iterator) and origins.has_origin(each):
                origins.needs_cursor(each, "this iterator cannot be zipped with a run-time one")
    if all(map(_is_plain, iterables)) or any(isinstance(each, Iterator) for each in iterables):
        return zip(*map(pulled, iterables), strict=strict)
    found = [indexed(each) for each in iterables]
    sources = [source for source in found if source is not None]
    if len(sources) < len(found):
        return _zip_led(iterables, found, strict)
    for other in sources[1:] if strict else ():
        message = "zip() arguments have different lengths"
        check(other.length == sources[0].length, ValueError, message)
    return Indexed(
        functools.reduce(minimum, [source.length for source in sources]),
        lambda i: tuple(source.item(i) for source in sources),
        *sources,
        is_plain=any(source.is_plain for source in sources),
    )


def _zip_led(
    iterables: Sequence[Iterable[object]], sources: list[Indexed | None], strict: bool
) -> Iterable[object]:
    """`zip` of some things that cannot be indexed. The first of those drives the loop."""
    lead = sources.index(None)
    before = list(filter(None, sources[:lead]))
    later = list(zip(iterables, sources))[lead + 1 :]
    if strict or not all(source or _can_follow(each) for each, source in later):
        return zip(
            *(s.pull() if s else pulled(e) for e, s in zip(iterables, sources)), strict=strict
        )
    followers = [source or _follower(each) for each, source in later]

    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        position, ended = 0, False

        def is_over() -> Condition:
            return functools.reduce(operator.or_, (position >= s.length for s in before), ended)

        def end() -> None:
            nonlocal ended
            ended = True

        def complete(items: tuple[object, ...], rest: list[Indexed]) -> None:
            if not rest:
                body(items)
                return
            more = position < rest[0].length
            branch(more, lambda: complete((*items, rest[0].item(position)), rest[1:]), end)

        def step(item: object) -> None:
            nonlocal position
            complete((*(source.item(position) for source in before), item), followers)
            position += 1
            for source in (*before, *followers):
                source.require_same_lengths(until)

        for_each_unless(is_over(), iterables[lead], step, _or(is_over, until), code, eager)

    return Pushed(run, iterables[lead], *before, *followers)


def _can_follow(items: object) -> bool:
    """Whether it is an iterator whose items can be had by their position."""
    if isinstance(items, Generator):
        return items.is_one_to_one and _can_follow(items.parts[0])
    if isinstance(items, _Count):
        return all(is_number(each) and dtype_of(each) == INT for each in items.parts)
    return isinstance(items, Indexed | Collection | Array | JaxValue | range | list | tuple)


def _by_index(items: object) -> Indexed:
    """Of a sequence that is known to have random access."""
    source = indexed(items)
    assert source is not None
    return source


def _follower(items: object) -> Indexed:
    if not isinstance(items, Generator | _Count):
        return items.by_position() if isinstance(items, Collection) else _by_index(items)
    items.claim()
    if isinstance(items, _Count):
        start, step = items.parts
        return Indexed(INT_MAX, lambda i: start + i * step)
    source = _follower(items.parts[0])
    return Indexed(source.length, lambda i: items.element_for(source.item(i)), items, source)


@_lazy(reversed)
def _reversed(sequence: object, /) -> Iterable[object]:
    if isinstance(sequence, Stream) and not isinstance(sequence, Range | OneOf):
        fail(TypeError, "an iterator is not reversible")
    require_types(reversed, sequence)
    is_plain = _is_plain(sequence) and not isinstance(sequence, list)
    if is_plain or (source := indexed(sequence)) is None:
        return natively(reversed, sequence)

    def from_the_end(index: Size) -> object:
        with trusted():
            position = source.length - 1 - index
        if isinstance(sequence, list):  # it may grow, and lose the items that have been seen
            check(position < length_of(sequence), CompileError, RESIZED)
        return source.item(position)

    if not isinstance(sequence, OneOf):
        source.lists.clear()
    result = Indexed(source.length, from_the_end, source)
    return result.pull() if _is_plain(sequence) else result


@_lazy(map)
def mapped(
    function: Callable[..., object], items: Iterable[object], /, *others: Iterable[object]
) -> Stream:
    if not others:
        return Generator(items, lambda value: call(function, value))
    return Generator(_zip(items, *others), lambda values: call(function, *values))


@_lazy(filter)
def _filter(function: Callable[..., object] | None, iterable: Iterable[object], /) -> Stream:
    return Generator(iterable, _same, lambda value: call(function or bool, value))


class _Count(Stream):
    """`itertools.count`: a `while` loop that only a jump ends."""

    def __init__(self, start: NumberLike = 0, step: NumberLike = 1) -> None:
        self.parts = (start, step)

    def run(self, body: Body, until: Until, code: Hashable, eager: bool) -> None:
        value, step = self.parts

        def trip() -> Condition:
            nonlocal value
            body(value)
            value += step
            return until is None or negation(until())

        loops.conditional(lambda: True, trip, code)

    def pull(self) -> Iterator[object]:
        return itertools.accumulate(itertools.repeat(self.parts[1]), initial=self.parts[0])


implements(itertools.count, folds=False)(_Count)


@implements(itertools.repeat, folds=False, splits=False)
def _repeat(object: object, times: Size | None = None) -> Stream:
    if times is None:
        return Generator(_Count(), lambda _: object)
    return Indexed(maximum(as_index(times), 0), lambda _: object, object)


@_lazy(itertools.chain)
def _chain(*iterables: Iterable[object]) -> Iterable[object]:
    if all(map(_is_plain, iterables)):
        return itertools.chain.from_iterable(map(pulled, iterables))
    return _flattened(iterables)


@_lazy(itertools.chain.from_iterable)
def _flattened(iterables: Iterable[Iterable[object]], /) -> Stream:
    return Generator(iterables, _same, nested=True)


@_lazy(itertools.accumulate)
def _accumulate(
    iterable: Iterable[object], func: Callable[..., object] | None = None, *, initial: object = None
) -> Stream:
    def combined(total: object, value: object) -> object:
        return call(func or operator.add, total, value)

    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        started = False
        total: object = NOTHING

        def step(value: object) -> None:
            nonlocal started, total
            if (last := total) is not NOTHING:
                value = branch(started, lambda: combined(last, value), lambda: value)
            started, total = True, value
            body(value)

        for_each(items, step, until, code, eager)

    items = iterable if initial is None else _chain((initial,), iterable)
    return Pushed(run, items, func, pull=lambda: itertools.accumulate(pulled(items), combined))


@_lazy(itertools.pairwise)
def _pairwise(iterable: Iterable[object], /) -> Stream:
    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        started = False
        previous: object = NOTHING

        def step(value: object) -> None:
            nonlocal started, previous
            if (last := previous) is not NOTHING:
                branch(started, lambda: body((last, value)), _skip)
            started, previous = True, value

        for_each(iterable, step, until, code, eager)

    return Pushed(run, iterable, pull=lambda: itertools.pairwise(pulled(iterable)))


@_lazy(itertools.takewhile)
def _takewhile(predicate: Callable[..., object], iterable: Iterable[object], /) -> Stream:
    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        ended: Condition = False

        def look(value: object) -> None:
            nonlocal ended
            ended = negation(call(predicate, value))
            branch(ended, _skip, lambda: body(value))

        for_each(iterable, look, _or(lambda: ended, until), code, eager)

    def pull() -> Iterator[object]:
        return itertools.takewhile(functools.partial(call, predicate), pulled(iterable))

    return Pushed(run, iterable, predicate, pull=pull)


@_lazy(itertools.islice)
def _islice(
    iterable: Iterable[object], first: Size | None, /, *rest: Size | None
) -> Iterable[object]:
    start, stop, step = slice_of_items(first, *rest)

    def pull() -> Iterator[object]:
        fixed = (v if v is None else static(v, "a bound of `islice`") for v in (start, stop, step))
        return itertools.islice(pulled(iterable), *fixed)

    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        position = 0

        def is_over() -> Condition:
            return stop is not None and position >= maximum(start, stop)

        def look(value: object) -> None:
            nonlocal position
            is_wanted = (position >= start) & ((position - start) % step == 0)
            position += 1
            branch(is_wanted, lambda: body(value), _skip)

        for_each_unless(is_over(), iterable, look, _or(is_over, until), code, eager)

    return pull() if isinstance(iterable, Iterator) else Pushed(run, iterable, pull=pull)


def _pool(iterable: Iterable[object]) -> Iterable[object]:
    """The items as they are now, which is how `itertools` holds what it combines."""
    return iterable if isinstance(iterable, range | Range) else collect(iterable)


def _is_few(pools: Sequence[Iterable[object]], count: Callable[..., int]) -> bool:
    """Whether the combinations are best unrolled: they are few, or not of numbers."""
    lengths = [known(call(len, pool)) for pool in pools]
    if not all(isinstance(each, int) for each in lengths):
        return False
    is_mixed = any(
        _is_plain(pool) and (len(set(map(type, pool))) > 1 or not all(map(is_number, pool)))
        for pool in pools
    )
    return count(*lengths) <= (loops.MAX_UNROLLED if is_mixed else SHORT)


def _picks(
    pools: Sequence[Iterable[object]],
    first: Callable[[tuple[Size, ...]], Size] = lambda _: 0,
    is_distinct: bool = False,
) -> Stream:
    """Nested loops that take an item from each pool, from the position that `first` gives on."""
    sources = [_by_index(pool) for pool in pools]

    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        def level(chosen: tuple[Size, ...], items: tuple[object, ...]) -> None:
            if len(chosen) == len(sources):
                body(items)
                return
            source = sources[len(chosen)]

            def step(index: Size) -> None:
                is_new = functools.reduce(operator.and_, (index != c for c in taken), True)
                branch(is_new, lambda: level((*chosen, index), (*items, source.item(index))), _skip)

            taken = chosen if is_distinct else ()
            for_each(Range(first(chosen), source.length, 1), step, until, (code, len(items)), False)

        level((), ())

    return Pushed(run, *sources, pull=lambda: iter(Pushed(run)))  # nothing can change the pools


@_lazy(itertools.product)
def _product(*iterables: Iterable[object], repeat: Size = 1) -> Iterable[object]:
    check(repeat >= 0, ValueError, "repeat argument cannot be negative")
    pools = [*map(_pool, iterables)] * static(repeat, "`repeat`")
    if _is_few(pools, lambda *lengths: math.prod(lengths)):
        return itertools.product(*pools)
    return _picks(pools)


def _register_choices(
    original: Callable[..., Iterable[object]], count: Callable[[int, int], int], gap: int | None
) -> None:
    """`gap` is how far past the last position the next one starts, if they are in order."""

    def first(chosen: tuple[Size, ...]) -> Size:
        return chosen[-1] + gap if chosen and gap is not None else 0

    @_lazy(original)
    def choices(iterable: Iterable[object], r: Size | None = None) -> Iterable[object]:
        pool = _pool(iterable)
        r = call(len, pool) if r is None and gap is None else as_index(r)
        r = static(r, "the length of a tuple")
        if r <= 0 or _is_few([pool], lambda length: count(length, r)):
            return natively(original, pool if r > 0 else (), r)
        return _picks([pool] * r, first, is_distinct=gap is None)


_register_choices(itertools.permutations, math.perm, None)
_register_choices(itertools.combinations, math.comb, 1)
_register_choices(itertools.combinations_with_replacement, lambda n, r: math.comb(n + r - 1, r), 0)


@implements(np.ndindex, folds=False)
def _ndindex(*shape: ShapeLike) -> Stream:
    sizes = as_shape(shape[0] if len(shape) == 1 else shape)
    return _picks([Range(0, size, 1) for size in sizes])


@implements(np.ndenumerate, folds=False)
def _ndenumerate(arr: ArrayLike) -> Stream:
    array = call(np.asarray, arr)
    return Generator(_ndindex(array.shape), lambda index: (index, array.load(*index)))
