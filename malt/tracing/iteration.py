"""`for` over anything: ranges, arrays, lists, and the iterators that are built from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from malt.rewriter.operators import unpacked
from malt.tracing import loops, nests, registry
from malt.tracing.array import Array
from malt.tracing.branches import branch
from malt.tracing.containers import Collection
from malt.tracing.context import current, fail, natively, refuse, trusted
from malt.tracing.jax_value import JaxValue, adopt
from malt.tracing.lists import GrowableList, List
from malt.tracing.messages import check
from malt.tracing.scalar import (
    Scalar,
    Size,
    atom_of,
    is_python,
    known,
    maximum,
    select,
    static,
)
from malt.tracing.staged import Staged
from malt.tracing.truth import negation, truth
from malt.tracing.union import Union, split

Body = Callable[[Any], Any]
Until = Callable[[], Any] | None

SHORT = 32
"""A Python sequence of up to this length is always unrolled, and so is a comprehension."""
MAX_ITEMS = 10_000


class Stream(Staged):
    """An iterator over run-time values. It pushes its items into the body of a loop."""

    description = "iterator"
    parts: tuple[Any, ...] = ()
    """What it refers to, so that changes to that are found."""
    _is_used = False

    def run(self, body: Body, until: Until, code: Any, eager: bool) -> None:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return True

    def claim(self) -> None:
        """An iterator runs once. It may be traced again, but only with the region that made it."""
        if self._is_used:
            refuse("an iterator over run-time values is used twice", "make a new one, or a list")
        require_fresh(self)
        self._is_used = True

    def __iter__(self) -> Iterator[Any]:
        return iter(collect(self, limit=loops.MAX_UNROLLED))


class Indexed(Stream):
    """`item(i)` for each `i` below `length`."""

    def __init__(self, length: Size, item: Body, *parts: Any, is_plain: bool = False) -> None:
        self.length, self.item, self.parts = known(length), item, parts
        self.is_plain = is_plain
        """Whether some items come from a short Python sequence, and so are best unrolled."""

    def run(self, body: Body, until: Until, code: Any, eager: bool) -> None:
        if isinstance(self.length, int) and (self.is_plain or (eager and self.length <= SHORT)):
            return _unrolled(map(self.item, range(self.length)), body, until)

        def trip(index: Size) -> Any:
            body(self.item(index))
            return until is None or negation(until())

        loops.counted(self.length, trip, code, breaks=until is not None)


class Range(Indexed):
    description, python_type = "range", range

    def __init__(self, start: Size, stop: Size, step: Size) -> None:
        self.start, self.stop, self.step = start, stop, step
        check(step != 0, ValueError, "range() arg 3 must not be zero")
        if isinstance(step, int) and abs(step) == 1:
            length = maximum(stop - start if step == 1 else start - stop, 0)
        else:
            span = select(step > 0, stop, start) - select(step > 0, start, stop)
            with trusted():
                length = select(span > 0, (maximum(span, 1) - 1) // abs(step) + 1, 0)
        super().__init__(length, self._at)

    def _at(self, index: Size) -> Size:
        with trusted():
            value = self.start + index * self.step
        if isinstance(self.step, int):
            inside = value < self.stop if self.step > 0 else value > self.stop
            current().builder.assume(atom_of(inside))
        return value

    def claim(self) -> None:
        """A range can be used any number of times."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            start, count, step = registry.HOOKS["slice_bounds"](key, self.length)
            first = self.start + start * self.step
            return Range(first, first + count * step * self.step, step * self.step)
        position = registry.HOOKS["as_index"](key)
        check(
            (position >= -self.length) & (position < self.length),
            IndexError,
            "range object index out of range",
        )
        return self.start + select(position < 0, position + self.length, position) * self.step


class Generator(Stream):
    """A generator expression."""

    description = "generator"

    def __init__(self, items: Any, element: Any, where: Any, unpack: Any, nested: bool) -> None:
        self.parts = (items, element, where)
        self._unpack, self._nested = unpack, nested

    def run(self, body: Body, until: Until, code: Any, eager: bool) -> None:
        items, element, where = self.parts

        def step(item: Any) -> None:
            names = unpacked(fitted(item, self._unpack), self._unpack)

            def produce() -> None:
                value = element(*names)
                for_each(value, body, until, code, eager) if self._nested else body(value)

            branch(where is None or truth(where(*names)), produce, lambda: None)

        for_each(items, step, until, (code, getattr(element, "__code__", None)), eager)


class Pushed(Stream):
    """A stream that is defined by how it runs."""

    def __init__(self, run: Callable[[Body, Until, Any, bool], None], *parts: Any) -> None:
        self.run, self.parts = run, parts  # type: ignore[method-assign, assignment]


def require_fresh(iterator: Any) -> None:
    if any(snapshot.is_old(iterator) for snapshot in current().snapshots):
        refuse(
            "an iterator is advanced inside a branch or a loop that runs at run time",
            "index a list or an array instead",
        )


def indexed(items: Any) -> Indexed | None:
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
    if isinstance(items, GrowableList):
        return Indexed(items.length, items.__getitem__, items)
    if isinstance(items, list | tuple):
        table = table_of(items)
        if table is not None:
            python = is_python(items[0])
            return Indexed(len(items), lambda i: Scalar(table.load(i).atom, python), items[0])
        item_of = registry.HOOKS["item_of"]
        return Indexed(len(items), lambda i: item_of(items, i), items, is_plain=True)
    return None


def fitted(value: Any, pattern: Any) -> Any:
    """A value to be unpacked. The number of targets stands in for a run-time length."""
    if not isinstance(pattern, tuple) or "*" in pattern:
        return value
    if isinstance(value, Union):
        return split(lambda option: fitted(option, pattern), value)
    if isinstance(value, Generator):
        value = collect(value)
    if isinstance(value, GrowableList) or (isinstance(value, Array) and value.ndim):
        source: Any = indexed(value)
        count = len(pattern)
        template = "cannot unpack {} values into {} targets"
        check(source.length == count, ValueError, template, source.length, count)
        value = tuple(map(source.item, range(count)))
    if type(value) is tuple and len(value) == len(pattern):
        return tuple(map(fitted, value, pattern))
    return value


def _row(items: Any, index: Size) -> Any:
    if isinstance(items, JaxValue):
        return items[index]
    return items.load(index) if items.ndim == 1 else items.pick({0: index})


def table_of(items: Any, shortest: int = SHORT) -> Array | None:
    """A long sequence of constants of one type, as an array."""
    if len(items) <= shortest or len(set(map(type, items))) > 1:
        return None
    values = np.array(items) if isinstance(items[0], int | float | complex | np.number) else None
    fits = values is not None and (values.dtype == np.dtype(type(items[0])))
    return nests.constant(values) if values is not None and fits else None


@registry.hook("for_each")
def for_each(
    items: Any, body: Body, until: Until = None, code: Any = None, eager: bool = True
) -> None:
    """Run `body` on each item, and stop after one that makes `until()` true."""
    items, code = adopt(items), code or getattr(body, "__code__", None)
    if isinstance(items, Union):
        split(lambda option: for_each(option, body, until, code, eager), items)
    elif isinstance(items, Collection):
        for_each(items.stream(), body, until, code, eager)
    elif isinstance(items, Stream):
        items.claim()
        items.run(body, until, code, eager)
    elif isinstance(items, list) and (isinstance(items, GrowableList) or len(items) <= SHORT):
        _over_list(items, body, until, code)
    elif (stream := indexed(items)) is not None:
        stream.run(body, until, code, eager)
    else:
        iterator = natively(iter, items)
        if iterator is items:
            require_fresh(items)
        _unrolled(iterator, body, until)


def _unrolled(items: Iterator[Any], body: Body, until: Until) -> None:
    done: Any = False
    for count, item in enumerate(items):
        current().step()
        if count == MAX_ITEMS:
            refuse(
                f"this loop over Python objects has more than {MAX_ITEMS} trips",
                "loop over a range or an array, or use `while`",
            )
        branch(done, lambda: None, lambda: body(item))
        done = until is not None and known(truth(until()))
        if done is True:
            return


def _over_list(items: list[Any], body: Body, until: Until, code: Any) -> None:
    """The body may change the list, so its length is read again before each trip."""
    position = 0

    def while_fixed() -> Iterator[Any]:
        nonlocal position
        while not isinstance(items, GrowableList) and position < len(items):
            position += 1
            yield items[position - 1]

    def trip() -> Any:
        nonlocal position
        position += 1
        body(items[position - 1])
        return until is None or negation(until())

    _unrolled(while_fixed(), body, until)
    if isinstance(items, GrowableList):
        branch(
            position > 0 and until is not None and truth(until()),
            lambda: None,
            lambda: loops.conditional(lambda: position < items.length, trip, code),
        )


def collect(items: Any, limit: int | None = None) -> List:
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
