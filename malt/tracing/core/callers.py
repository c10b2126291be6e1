"""Which of the user's lines have led to the code that is being traced, for tracebacks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from malt.errors import Location
from malt.tracing.core.context import state, user_location


class Lines:
    """Those of a traceback: each has called the next. Equal ones are one object."""

    lines: tuple[Location, ...]
    _made: WeakValueDictionary[tuple[Location, ...], Lines] = WeakValueDictionary()

    def __new__(cls, *lines: Location) -> Lines:
        new = super().__new__(cls)
        new.lines = lines
        return cls._made.setdefault(lines, new)

    @property
    def last(self) -> Location | None:
        return self.lines[-1] if self.lines else None


Numbered = tuple[Any, Any]
"""Lines that depend on the path: the numbers of the outermost calls' and of the innermost."""


class Numbering(dict[Lines, int]):
    """Of the lines that have had to travel as numbers."""

    def __init__(self) -> None:
        self.lines: list[tuple[Location, ...]] = []
        """By their numbers."""


def number_of(lines: Lines) -> int:
    if lines not in (numbering := state(Numbering)):
        numbering[lines] = len(numbering)
        numbering.lines.append(lines.lines)
    return numbering[lines]


def numbered(lines: Lines | Numbered) -> Numbered:
    return (number_of(Lines()), number_of(lines)) if isinstance(lines, Lines) else lines


class Call:
    """One call of a function of the user's. Its branches and loops are no calls of their own."""

    def __init__(self, function: str, callers: Lines) -> None:
        self.function, self.callers = function, callers

    def lines_to(self, location: Location | None) -> Lines:
        if location is None or self is _AT_ENTRY:
            return self.callers
        if location.function == "<lambda>":  # which may be the rewriter's, for an operand
            location = replace(location, function=self.function)
        return Lines(*self.callers.lines, location)


_NO_CALL, _AT_ENTRY = Call("<lambda>", Lines()), Call("", Lines())


class _Calls:
    def __init__(self) -> None:
        self.innermost = _NO_CALL
        self.raised_in: dict[int, tuple[BaseException, Call]] = {}


def innermost() -> Call:
    return state(_Calls).innermost


def lines_here() -> Lines:
    return innermost().lines_to(user_location())


def new_call(function: str) -> Call:
    return Call(function, Lines() if innermost() is _NO_CALL else lines_here())


@contextlib.contextmanager
def inside(call: Call) -> Iterator[None]:
    calls = state(_Calls)
    outer, calls.innermost = calls.innermost, call
    try:
        yield
    except BaseException as error:
        calls.raised_in.setdefault(id(error), (error, call))
        raise
    finally:
        calls.innermost = outer


@contextlib.contextmanager
def anew(caller: Call | None) -> Iterator[None]:
    """For a function of the IR. Without a `caller`, only run time knows its callers."""
    with inside(caller or _AT_ENTRY):
        yield


def call_that_raised(error: BaseException) -> Call:
    """For an exception that has been raised while tracing, and has just been caught."""
    return state(_Calls).raised_in.pop(id(error), (error, innermost()))[1]
