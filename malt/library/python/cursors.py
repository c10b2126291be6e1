"""`zip`, `map`, `itertools` and their kin as cursors, for the uses that `iterators` cannot serve.

Most are generators, which malt compiles like a user's.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from malt.errors import CompileError
from malt.library.core import registry
from malt.library.core.coercion import as_index
from malt.rewriter.driver import converted
from malt.tracing.control import resuming
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import Generator, behind, collect, is_users_iterator, names_in
from malt.tracing.control.operators import TracingOperators
from malt.tracing.control.resuming import cursor_of
from malt.tracing.control.truth import matches, negation
from malt.tracing.core.context import check
from malt.tracing.core.scalar import Condition, is_number
from malt.tracing.values.cursors import Cursor, Step

F = TypeVar("F", bound=Callable[..., object])
_MAKERS: dict[object, Callable[..., object]] = {}


def cursor_maker(function: object) -> Any:
    is_built_in = isinstance(function, type) or type(function) is type(iter)
    return _MAKERS.get(function) if is_built_in else None


class _Resuming(TracingOperators):
    def __init__(self, is_built_in: bool) -> None:
        self._is_built_in = is_built_in

    def generator(self, start: Callable[..., Any], *args: object, **forms: Any) -> object:
        return resuming.coroutine(start(*args), False, self._is_built_in)


_BUILT_IN, _AS_GENERATOR = _Resuming(is_built_in=True), _Resuming(is_built_in=False)


def _generator(
    function: Callable[..., object], *iterables: int, operators: _Resuming = _BUILT_IN
) -> Callable[..., object]:
    """Its arguments at these positions become cursors at once, as they would become iterators."""
    assert isinstance(function, FunctionType)

    def make(*args: object, **kwargs: object) -> object:
        given = [cursor_of(each) if n in iterables else each for n, each in enumerate(args)]
        return converted(function, operators)(*given, **kwargs)

    return make


def _makes(original: object, *iterables: int) -> Callable[[F], F]:
    def register(function: F) -> F:
        _MAKERS[original] = _generator(function, *iterables)
        return function

    return register


def _iter(items: object, /, *sentinel: object) -> object:
    if sentinel:
        return _generator(_until)(items, *sentinel)
    return items if is_users_iterator(items := behind(items)) else cursor_of(items)


def _until(function: Callable[[], object], sentinel: object) -> Iterator[object]:
    while not (value := function()) == sentinel:
        yield value


class _Zip(Cursor):
    def __init__(self, *iterables: object, strict: bool = False) -> None:
        self.cursors, self.strict = tuple(map(cursor_of, iterables)), strict

    def step(self) -> Step:
        return self._completed(()) if self.cursors else resuming.ended()

    def _completed(self, row: tuple[object, ...]) -> Step:
        if len(row) == len(self.cursors):
            return True, row, None
        more, item, _ = resuming.advance(self.cursors[len(row)])
        return branch(more, lambda: self._completed((*row, item)), lambda: self._end(len(row)))

    def _end(self, taken: int) -> Step:
        message = "zip() arguments have different lengths"
        if self.strict:
            check(taken == 0, ValueError, message)
            for cursor in self.cursors[1:]:
                check(negation(resuming.advance(cursor)[0]), ValueError, message)
        return resuming.ended()


class _ZipLongest(Cursor):
    def __init__(self, *iterables: object, fillvalue: object = None) -> None:
        self.cursors, self.filler = tuple(map(cursor_of, iterables)), fillvalue

    def step(self) -> Step:
        has_any: Condition = False
        row = []
        for cursor in self.cursors:
            more, item, _ = resuming.advance(cursor)
            row.append(branch(more, lambda: item, lambda: self.filler))
            has_any = has_any | more
        return branch(has_any, lambda: (True, tuple(row), None), resuming.ended)


def _expression(generator: Generator) -> object:
    items, element, where = generator.parts
    return _generator(_nested if generator.nested else _flat, 0, operators=_AS_GENERATOR)(
        items, generator.unpack, element, where
    )


def _flat(items: Any, pattern: Any, element: Any, where: Any) -> Iterator[object]:
    for item in items:
        if where is None or where(*names_in(item, pattern)):
            yield element(*names_in(item, pattern))


def _nested(items: Any, pattern: Any, element: Any, where: Any) -> Iterator[object]:
    for item in items:
        if where is None or where(*names_in(item, pattern)):
            yield from element(*names_in(item, pattern))


@_makes(itertools.starmap, 1)
def _starmap(function: Any, rows: Any, /) -> Iterator[object]:
    for row in rows:
        yield function(*row)


@_makes(enumerate, 0)
def _enumerate(iterable: Any, start: Any = 0) -> Iterator[object]:
    number = operator.index(start) - 1
    for item in iterable:
        number += 1
        yield number, item


@_makes(filter, 1)
def _filter(test: Any, items: Any, /) -> Iterator[object]:
    for item in items:
        if item if test is None else test(item):
            yield item


@_makes(itertools.filterfalse, 1)
def _filterfalse(test: Any, items: Any, /) -> Iterator[object]:
    for item in items:
        if not (item if test is None else test(item)):
            yield item


def _backwards(sequence: Any, position: Any) -> Iterator[object]:
    while 0 < position <= len(sequence):
        position -= 1
        yield sequence[position]


@_makes(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Iterator[object]:
    while True:
        yield start
        start += step


@_makes(itertools.repeat)
def _repeat(object: Any, times: Any = None) -> Iterator[object]:
    taken = 0
    while times is None or taken < times:
        taken += 1
        yield object


@_makes(itertools.cycle, 0)
def _cycle(items: Any, /) -> Iterator[object]:
    saved = []
    for item in items:
        saved.append(item)
        yield item
    position = 0
    while len(saved):
        yield saved[position]
        position = position + 1 if position + 1 < len(saved) else 0


@_makes(itertools.chain.from_iterable, 0)
def _flattened(iterables: Any, /) -> Iterator[object]:
    for items in iterables:
        yield from items


@_makes(itertools.accumulate, 0)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[object]:
    total = initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is None else total + item if func is None else func(total, item)
        yield total


@_makes(itertools.pairwise, 0)
def _pairwise(items: Any, /) -> Iterator[object]:
    previous: tuple[object, ...] = ()
    for item in items:
        if previous:
            yield previous[0], item
        previous = (item,)


@_makes(itertools.takewhile, 1)
def _takewhile(test: Any, items: Any, /) -> Iterator[object]:
    for item in items:
        if not test(item):
            return
        yield item


@_makes(itertools.dropwhile, 1)
def _dropwhile(test: Any, items: Any, /) -> Iterator[object]:
    is_dropping = True
    for item in items:
        is_dropping = is_dropping and bool(test(item))
        if not is_dropping:
            yield item


@_makes(itertools.compress, 0, 1)
def _compress(data: Any, selectors: Any) -> Iterator[object]:
    for item, is_kept in zip(data, selectors):
        if is_kept:
            yield item


def _is_same_group(label: Any, target: Any) -> Condition:
    if is_number(label) and is_number(target):  # Python would ask whether the two are one object
        is_sure = (label == label) | (target == target)
        check(is_sure, CompileError, "two NaNs in a row cannot be grouped\nleave them out")
    return matches(label, target)


@_makes(itertools.groupby, 0)
def _groupby(iterable: Any, key: Any = None) -> Iterator[object]:
    more, item, _ = iterable.step()
    if not more:
        return
    label = item if key is None else key(item)
    is_waiting, is_head, number = True, True, 0

    def continues(target: object) -> Condition:
        """Whether an item is waiting, or can be fetched, that belongs to this group."""
        nonlocal item, label, is_waiting, is_head
        if not is_waiting:
            is_head = False
            more, fetched, _ = iterable.step()
            if more:
                item, label, is_waiting = fetched, fetched if key is None else key(fetched), True
        return is_waiting and (is_head or _is_same_group(label, target))

    def group(own: int, target: object) -> Iterator[object]:
        nonlocal is_waiting
        while own == number and continues(target):
            is_waiting = False
            yield item

    while is_waiting:
        target, is_head = label, True
        yield target, group(number, target)
        number += 1
        while continues(target):
            is_waiting = False


def slice_of_items(first: Any, *rest: Any) -> tuple[Any, Any, Any]:
    """The start, the stop or None, and the step that `islice` is given."""
    bounds = slice(*(None if each is None else as_index(each) for each in (first, *rest)))
    start, step = (d if v is None else v for v, d in ((bounds.start, 0), (bounds.step, 1)))
    is_valid = (start >= 0) & (step > 0) & (bounds.stop is None or bounds.stop >= 0)
    check(is_valid, ValueError, "islice() takes bounds from 0 up, and a step from 1 up")
    return start, bounds.stop, step


def _sliced(items: Any, start: Any, stop: Any, step: Any) -> Iterator[object]:
    position = 0
    while stop is None or position < max(start, stop):
        more, item, _ = items.step()
        if not more:
            return
        position += 1
        if position > start and (position - 1 - start) % step == 0:
            yield item


def _listed(original: object) -> Callable[..., object]:
    """For a function that takes all its arguments' items at once anyhow."""
    return lambda *args, **kwargs: cursor_of(
        collect(registry.FUNCTIONS[original].function(*args, **kwargs))
    )


_MAKERS.update(
    {
        iter: _iter,
        zip: _Zip,
        reversed: lambda sequence: _generator(_backwards)(sequence, call(len, sequence)),
        itertools.zip_longest: _ZipLongest,
        Generator: _expression,
        map: lambda function, *iterables: _MAKERS[itertools.starmap](function, _Zip(*iterables)),
        itertools.chain: lambda *iterables: _MAKERS[itertools.chain.from_iterable](iterables),
        itertools.islice: lambda items, *bounds: _generator(_sliced, 0)(
            items, *slice_of_items(*bounds)
        ),
    }
)
for _original in (
    *(itertools.product, itertools.permutations, itertools.combinations),
    *(itertools.combinations_with_replacement, np.ndindex, np.ndenumerate),
):
    _MAKERS[_original] = _listed(_original)
