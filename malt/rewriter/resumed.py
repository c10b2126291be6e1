"""Runs rewritten generators on plain Python values. `resumption` describes their form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any, NoReturn

ENDED = -1
"""The place of a generator that has returned or raised."""
Received = Callable[[], object]
"""Gives what was sent to a `yield`, or raises what was thrown there."""


def generator(
    resume: Callable[[int, Received], tuple[int, object, object]],
) -> Generator[object, object, object]:
    place, item, result = resume(0, lambda: None)
    while place != ENDED:
        try:
            received = _giving((yield item))
        except BaseException as error:
            received = _raising(error)
        place, item, result = resume(place, received)
    return result


def _giving(value: object) -> Received:
    return lambda: value


def _raising(error: BaseException) -> Received:
    def throw() -> NoReturn:
        raise error

    return throw


def advance(
    iterator: Iterator[object], received: Received = lambda: None, is_resumed: object = False
) -> tuple[bool, object, object]:
    """Whether there is another item, that item, and else the result, as `yield from` finds them."""
    step = _step(iterator, received if is_resumed else lambda: None)
    try:
        return True, step(), None
    except StopIteration as end:
        return False, None, end.value


def _step(iterator: Any, received: Received) -> Callable[[], object]:
    """The call that passes on what was received. What cannot be passed on is raised here."""
    try:
        sent = received()
    except GeneratorExit:
        getattr(iterator, "close", lambda: None)()
        raise
    except BaseException as error:
        if not hasattr(iterator, "throw"):
            raise
        return functools.partial(iterator.throw, error)
    return lambda: next(iterator) if sent is None else iterator.send(sent)


class Context:
    """A `with` statement that is left and entered again at each `yield`."""

    def __init__(self, manager: Any) -> None:
        kind = type(manager)
        if not hasattr(kind, "__enter__") or not hasattr(kind, "__exit__"):
            raise TypeError(
                f"'{kind.__name__}' object does not support the context manager protocol"
            )
        self._manager, self._is_open = manager, False

    def enter(self) -> object:
        value, self._is_open = self._manager.__enter__(), True
        return value

    def fail(self, error: BaseException) -> object:
        self._is_open = False
        return self._manager.__exit__(type(error), error, error.__traceback__)

    def leave(self) -> None:
        if self._is_open:
            self._manager.__exit__(None, None, None)
