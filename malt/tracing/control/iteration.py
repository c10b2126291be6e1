"""`for` over anything: ranges, arrays, lists, and the iterators that are built from them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sized
from typing import Any, NoReturn, TypeVar

from malt.errors import CompileError
from malt.rewriter.operators import Pattern, unpacked
from malt.signature import objects
from malt.tracing.control import loops, origins
from malt.tracing.control.branches import branch
from malt.tracing.control.truth import negation, truth
from malt.tracing.control.unrolling import (
    MAX_ITEMS,
    SHORT,
    Body,
    Unrolling,
    Until,
    over_list,
    require_fresh,
    spare,
    unrolled,
)
from malt.tracing.core import callers
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import (
    Verbatim,
    check,
    current,
    fail,
    natively,
    refuse,
    state,
    trusted,
)
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    atom_of,
    known,
    maximum,
    select,
    static,
)
from malt.tracing.core.staged import Composite, Deferred, Staged
from malt.tracing.values import hash_order, walk
from malt.tracing.values.constant_tables import table_of
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import Copies
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.remote import Remote
from malt.tracing.values.snapshot import OpenSnapshots
from malt.tracing.values.strings import Char, Characters
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split

T = TypeVar("T")

_MOST_COPIES, _ALWAYS = 256, 4
"""An inner comprehension that would make more copies of its code is a loop, unless it is tiny."""
_COMBINING = (itertools.product, itertools.combinations, itertools.permutations)
"""Python's iterators that have taken all their inputs when they are made."""
RESIZED = "this loop changes the length of a list that it runs over\nuse `while` and an index"


class Stream(Composite):
    """An iterator over run-time values. It pushes its items into the body of a loop."""

    description = "iterator"
    _to_be_known = "make a `list` of it first"
    parts: tuple[Any, ...] = ()
    is_comprehension = False
    """Whether it is no iterator in Python, and so lets a `StopIteration` pass."""
    _is_used = False
    _lent_at = 0
    """How many of the open regions may use it although it is older than they are."""

    def run(self, body: Body, until: Until, code: Hashable, eager: bool) -> None:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("send", "throw", "close") and not isinstance(self, Range):
            origins.needs_cursor(self, f"`{name}` of this {self.description} is not supported")
        raise AttributeError(f"'{self.description}' object has no attribute '{name}'")

    def claim(self) -> None:
        """An iterator runs once. It may be traced again, but only with the region that made it."""
        if self._is_used:
            origins.needs_cursor(self, "an iterator over run-time values is used twice")
        require_fresh(self, self._lent_at)
        self._is_used = True

    def __iter__(self) -> Iterator[Any]:
        """For what takes all the items at once."""
        return iter(collect(self, limit=loops.MAX_UNROLLED))

    def pull(self) -> Iterator[object]:
        """One of Python's own iterators, which traces each item when it is asked for."""
        cause = f"this {self.description} can be used only by a loop or by what takes all its items"
        origins.needs_cursor(self, cause)


class Indexed(Stream):
    """`item(i)` for each `i` below `length`."""

    def __init__(
        self, length: Size, item: Callable[[Size], Any], *parts: object, is_plain: bool = False
    ) -> None:
        self.length, self.item, self.parts = known(length), item, parts
        self.is_plain = is_plain
        """Whether some items come from a short Python sequence, and so are best unrolled."""
        self.lists: list[tuple[Sized | Union, Size]] = [
            pair for part in parts if isinstance(part, Indexed) for pair in part.lists
        ]
        """The lists behind it, each with the length that it must keep."""

    def require_same_lengths(self, until: Until = None) -> None:
        for items, length in self.lists:
            if (is_same := known(length_of(items) == length)) is not True:
                check(is_same | (until is not None and truth(until())), CompileError, RESIZED)

    def run(self, body: Body, until: Until, code: Hashable, eager: bool) -> None:
        def step(item: object) -> None:
            body(item)
            self.require_same_lengths(until)

        def trip(index: Size) -> Condition:
            step(self.item(index))
            return until is None or negation(until())

        unrolling = state(Unrolling)
        outer = unrolling.copies
        if isinstance(count := self.length, int):
            is_short = count <= _ALWAYS or (count <= SHORT and outer * count <= _MOST_COPIES)
            if self.is_plain or (eager and is_short):
                if not self.is_plain:
                    unrolling.copies *= count
                try:
                    return unrolled(self._unrolling(count), step, until)
                finally:
                    unrolling.copies = outer
        loops.counted(self.length, trip, code, breaks=until is not None)

    def _unrolling(self, count: int) -> Iterator[object]:
        for index in range(count):
            start = len(current().builder.definitions)
            yield self.item(index)
            for items, _ in self.lists:
                if isinstance(items, list) and id(items) in state(Copies):
                    spare(items, count - index - 1, len(current().builder.definitions) - start)

    def pull(self) -> Iterator[object]:
        for index in range(static(self.length, "the length of a Python sequence")):
            yield self.item(index)
            self.require_same_lengths()


class Range(Indexed, Deferred):
    description, python_type = "range", range

    def __init__(self, start: Size, stop: Size, step: Size) -> None:
        check(step != 0, ValueError, "range() arg 3 must not be zero")
        self._span(start, stop, step)

    @classmethod
    def of(cls, parts: tuple[Any, ...]) -> Range:
        result = cls.__new__(cls)
        with trusted():  # it was checked when it was first made
            result._span(*parts[1:])
        return result

    def _span(self, start: Size, stop: Size, step: Size) -> None:
        self.start, self.stop, self.step = start, stop, step
        if isinstance(step, int) and abs(step) == 1:
            length = maximum(stop - start if step == 1 else start - stop, 0)
        else:
            span = select(step > 0, stop, start) - select(step > 0, start, stop)
            with trusted():
                stride = maximum(step.__abs__(), 1)  # an option not taken has a step of 0
                length = select(span > 0, (maximum(span, 1) - 1) // stride + 1, 0)
        super().__init__(length, self._at, range, start, stop, step)

    def _at(self, index: Size) -> Size:
        with trusted():
            value = self.start + index * self.step
        if isinstance(self.step, int):
            inside = value < self.stop if self.step > 0 else value > self.stop
            current().builder.assume(atom_of(inside))
        return value

    def claim(self) -> None:
        """A range can be used any number of times."""

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, range | Range):
            return False
        twin = other if isinstance(other, Range) else Range(other.start, other.stop, other.step)
        is_alike = (self.start == twin.start) & ((self.length == 1) | (self.step == twin.step))
        return (self.length == twin.length) & ((self.length == 0) | is_alike)

    def __ne__(self, other: object) -> Any:
        return negation(self == other)

    __hash__ = Staged.__hash__

    def __getitem__(self, key: object) -> Any:
        if isinstance(key, slice):
            start, count, step = current().library.slice_bounds(key, self.length)
            first = self.start + start * self.step
            return Range(first, first + count * step * self.step, step * self.step)
        position = current().library.as_index(key)
        check(
            (position >= -self.length) & (position < self.length),
            IndexError,
            Verbatim("range object index out of range"),
        )
        return self.start + select(position < 0, position + self.length, position) * self.step


class OneOf(Indexed):
    """One of several sequences, as the path taken has it. Each item is chosen on its own."""

    def __init__(self, union: Union) -> None:
        length = known(length_of(union))
        is_plain = isinstance(length, int) and length <= SHORT
        super().__init__(length, union.__getitem__, union, is_plain=is_plain)
        self.lists.append((union, length))

    def claim(self) -> None:
        """A sequence can be used any number of times."""


def as_one_sequence(value: object) -> Any:
    if isinstance(value, Union) and all(
        isinstance(each, list | tuple | str | range | Array) and getattr(each, "ndim", 1)
        for each in value._options
    ):
        return OneOf(value)
    return value


class Generator(Stream):
    """A generator expression."""

    description = "generator"

    def __init__(
        self,
        items: object,
        element: Callable[..., object],
        where: Callable[..., object] | None = None,
        unpack: Pattern = "name",
        nested: bool = False,
    ) -> None:
        self.parts = (items, element, where)
        self.unpack, self.nested = unpack, nested
        self.is_one_to_one = where is None and not nested

    def _names(self, item: object) -> list[object]:
        return names_in(item, self.unpack)

    def element_for(self, item: object) -> object:
        return self.parts[1](*self._names(item))

    def pull(self) -> Iterator[object]:
        items, element, where = self.parts
        for names in map(self._names, pulled(items)):
            current().step()
            is_kept = where is None or known(truth(where(*names)))
            if isinstance(is_kept, Scalar):
                origins.needs_cursor(self, "a run-time value filters items that no loop takes")
            if is_kept:
                yield from pulled(element(*names)) if self.nested else [element(*names)]

    def run(self, body: Body, until: Until, code: Hashable, eager: bool) -> None:
        items, element, where = self.parts

        def step(item: object) -> None:
            names = self._names(item)

            def produce() -> None:
                value = element(*names)
                if self.nested:
                    for_each(
                        comprehended(value) if self.is_comprehension else value,
                        body,
                        until,
                        code,
                        eager,
                    )
                else:
                    body(value)

            branch(where is None or truth(where(*names)), produce, lambda: None)

        for_each(items, step, until, (code, getattr(element, "__code__", None)), eager)


def comprehended(items: T) -> T:
    if isinstance(items, Generator):
        items.is_comprehension = True
    return items


class Pushed(Stream):
    """A stream that is defined by how it runs."""

    def __init__(
        self,
        run: Callable[[Body, Until, object, bool], None],
        *parts: object,
        pull: Callable[[], Iterator[object]] | None = None,
    ) -> None:
        self.run, self.parts = run, parts  # type: ignore[method-assign, assignment]
        self.pull = pull or self.pull  # type: ignore[method-assign]


class Emit(Composite):
    """Runs the body of a loop from inside a stream, as it would run outside that."""

    def __init__(self, body: Body) -> None:
        self.parts, self._consumer = (body,), callers.innermost()
        self._producer = origins.producer()

    def __call__(self, item: object) -> None:
        with callers.inside(self._consumer), origins.producing(*self._producer):
            self.parts[0](item)


def _emitting(body: Body) -> Emit:
    return body if isinstance(body, Emit) else Emit(body)


def _never() -> bool:
    return False


def generator(produce: object, *args: object) -> Stream:
    """What a generator function gives. `produce` passes each item to its first argument."""

    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        current().control.call(produce, _emitting(body), until or _never, *args)

    stream = Pushed(run, produce, *args)
    stream.description = "generator"
    return stream


def pulled(items: object) -> Iterator[Any]:
    """`iter(items)`, for one of Python's own iterators to take items from as it needs them."""
    items = items.stream() if isinstance(items, Collection) else behind(items)
    if isinstance(items, Stream):
        items.claim()
        return items.pull()
    if isinstance(items, Iterator):
        require_fresh(items)
    return _items_of(items) if isinstance(items, List) else natively(iter, items)


def _items_of(items: List) -> Iterator[object]:
    """Unlike the list's own iterator, it goes on when the list has moved into memory."""
    position = 0
    while position < len(items):
        yield items[position]
        position += 1


def indexed(items: object) -> Indexed | None:
    """Random access to an iterable, if it has any."""
    if isinstance(items, Indexed):
        items.claim()
        return items
    if isinstance(items, range):
        return Range(items.start, items.stop, items.step)
    if isinstance(items, Array | JaxValue):
        if not items.shape:
            fail(TypeError, "iteration over a 0-d array")
        return Indexed(items.shape[0], lambda i: _row(items, i), items)
    if isinstance(items, bytes):
        return indexed(tuple(items))
    if isinstance(items, StoredTuple):
        return Indexed(items.length, items.items.storage.get, items)
    if isinstance(items, Characters):
        string = current().library.as_string(items)
        return Indexed(string.length, lambda i: Char(string.code(i)), string)
    if not isinstance(items, list | tuple | str):
        return None
    item_of = current().control.item_of
    if isinstance(items, GrowableList):
        result = Indexed(items.length, items.__getitem__, items)
    elif (look_up := table_of(items, SHORT)) is None:
        result = Indexed(len(items), lambda i: item_of(items, i), items, is_plain=True)
    else:
        before = tuple(items)

        def item(index: Size) -> object:
            is_same = not isinstance(items, Staged) and all(map(operator.is_, items, before))
            return look_up(index) if is_same else item_of(items, index)

        result = Indexed(len(items), item, items[0])
    if isinstance(items, list):
        result.lists.append((items, result.length))
    return result


def length_of(items: Sized | Union) -> Size:
    if isinstance(items, Union):
        return current().control.call(len, items)
    return items.length if isinstance(items, GrowableList) else len(items)


def fitted(value: object, pattern: Pattern) -> object:
    """A value to be unpacked. The number of targets stands in for a run-time length."""
    if isinstance(pattern, tuple):
        hash_order.note_use(value)
    if not isinstance(pattern, tuple) or "*" in pattern:
        return value
    if isinstance(value, Union):
        return split(lambda option: fitted(option, pattern), value)
    if isinstance(value, Remote):
        value = current().control.interpreter.unpacked(value, len(pattern))
    if isinstance(value, Generator | Cursor | Range | Collection):
        items = List()  # Python takes one more than it needs
        for_each(value, lambda item: items.append(item), lambda: length_of(items) > len(pattern))
        value = items
    is_stored = isinstance(value, GrowableList | StoredTuple | Characters)
    if is_stored or (isinstance(value, Array) and value.ndim):
        source = indexed(value)
        assert source is not None
        count = len(pattern)
        too_few = f"not enough values to unpack (expected {count}, got {{}})"
        check(source.length >= count, ValueError, too_few, source.length)
        check(source.length == count, ValueError, f"too many values to unpack (expected {count})")
        value = tuple(map(source.item, range(count)))
    if type(value) is tuple and len(value) == len(pattern):
        return tuple(map(fitted, value, pattern))
    return value


def names_in(item: object, pattern: Pattern) -> list[object]:
    """What the target of a comprehension binds."""
    return unpacked(fitted(item, pattern), pattern)


def _row(items: Array | JaxValue, index: Size) -> Value | JaxValue:
    if isinstance(items, JaxValue):
        return items[index]
    return items.load(index) if items.ndim == 1 else items.pick({0: index})


def for_each(
    items: object,
    body: Callable[[Any], object],
    until: Until = None,
    code: Hashable = None,
    eager: bool = True,
) -> None:
    """Run `body` on each item, and stop after one that makes `until()` true."""
    hash_order.note_use(items)
    items, until = behind(adopt(items)), None if until is _never else until
    code = code or getattr(body.parts[0] if isinstance(body, Emit) else body, "__code__", None)
    if isinstance(items, Union):
        split(lambda option: for_each(option, body, until, code, eager), items)
    elif isinstance(items, Collection):
        for_each(items.stream(), body, until, code, eager)
    elif isinstance(items, Cursor | Remote) or is_users_iterator(items):
        current().control.loop_over(items, body, until, code)
    elif isinstance(items, Stream):
        items.claim()
        if items.is_comprehension or not origins.has_origin(items):
            return items.run(body, until, code, eager)
        body = _emitting(body)
        with origins.producing(items, current().catcher_of(StopIteration)):
            items.run(body, until, code, eager)
    elif isinstance(items, list) and (isinstance(items, GrowableList) or len(items) <= SHORT):
        over_list(items, body, until, code)
    elif type(items) in _COMBINING and until is None:
        require_fresh(items)
        rows = List(itertools.islice(items, MAX_ITEMS))
        over_list(rows, body, until, code)
        unrolled(items, body, until)
    elif isinstance(items, str) and len(items) <= SHORT:
        unrolled(iter(items), body, until)
    elif (stream := indexed(items)) is not None:
        stream.run(body, until, code, eager)
    else:
        iterator = natively(iter, items)
        if iterator is items:
            require_fresh(items)
        unrolled(iterator, body, until)
        if iterator is items and until is not None and isinstance(known(truth(until())), Scalar):
            state(Unrolling).overrun[id(items)] = items


def is_users_iterator(value: object) -> bool:
    return objects.is_record(type(value)) and hasattr(type(value), "__next__")


def behind(items: Any) -> Any:
    """What the `__iter__` of a user's object gives."""
    is_own = objects.is_record(type(items)) and not isinstance(items, Staged | Iterator)
    return items.__iter__() if is_own and getattr(items, "__iter__", None) else items


def for_each_unless(is_over: Condition, items: object, *how: Any) -> None:
    """`for_each`, unless a run-time condition says that not even one item may be taken."""
    parts = walk.reachable(items, lambda each: each.parts if isinstance(each, Stream) else ())
    streams = [each for each in parts if isinstance(each, Stream) and not each._is_used]
    for stream in streams:
        stream.claim()

    def run() -> None:
        for stream in streams:
            stream._is_used, stream._lent_at = False, len(state(OpenSnapshots))
        for_each(items, *how)

    branch(is_over, lambda: None, run)


def collect(items: object, limit: int | None = None) -> List:
    """A list of the items. With `limit`, try hard to give it a fixed length."""
    result = List()
    if limit is not None and isinstance(items, Indexed):
        items.claim()
        count = static(items.length, "the length of a Python sequence")
        if count <= limit:
            return List(map(items.item, range(count)))
        refuse(f"this Python sequence would have more than {limit} items", "use an array")
    for_each(items, lambda item: result.append(item))
    return result
