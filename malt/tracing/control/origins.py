"""Decides which iterators are cursors.

One starts as a stream, which pushes its items into one loop, or as Python's own. If it turns out to
be used in another way, the function is traced again, and the place that made it makes a cursor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from malt.tracing.core.context import Catcher, TraceAgain, current, refuse, state, user_frames


class _Origins(dict[int, tuple[object, Hashable]]):
    """By its identity, each iterator with the instruction that made it."""


def made(usual: Callable[[], object], cursor: Callable[[], object]) -> object:
    frame = next(user_frames(), None)
    site = frame and (frame.f_code, frame.f_lasti)
    result = cursor() if site in current().policy.pulled else usual()
    state(_Origins).setdefault(id(result), (result, site))
    return result


def has_origin(iterator: object) -> bool:
    return id(iterator) in state(_Origins)


def needs_cursor(iterator: object, cause: str, hint: str = "make a `list` of it first") -> NoReturn:
    """Trace again with a cursor in its place, or else refuse."""
    pulled = current().policy.pulled
    if has_origin(iterator) and (site := state(_Origins)[id(iterator)][1]) not in pulled:
        pulled.add(site)
        raise TraceAgain
    refuse(cause, hint)


@dataclass
class _Producer:
    """The stream whose own code is being traced, and what waits for a `StopIteration` around it."""

    stream: object = None
    catcher: Catcher | None = None


@contextlib.contextmanager
def producing(stream: object, catcher: Catcher | None) -> Iterator[None]:
    producer = state(_Producer)
    outer = producer.stream, producer.catcher
    producer.stream, producer.catcher = stream, catcher
    try:
        yield
    finally:
        producer.stream, producer.catcher = outer


def producer() -> tuple[object, Catcher | None]:
    return state(_Producer).stream, state(_Producer).catcher


def is_producing() -> bool:
    return state(_Producer).stream is not None


def stopping() -> None:
    """A `StopIteration` may be raised here. Only a cursor knows what that does to an iterator."""
    stream, catcher = producer()
    if stream is not None and current().catcher_of(StopIteration) is catcher:
        cause = "a `StopIteration` may be raised inside this iterator"
        needs_cursor(stream, cause, "give `next` a default")
