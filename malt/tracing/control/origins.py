"""Decides which iterators are cursors.

One starts as a stream, which pushes its items into one loop, or as Python's own. If it turns out to
be used in another way, the function is traced again, and the place that made it makes a cursor.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NoReturn

from malt.tracing.core.context import TraceAgain, current, refuse, state, user_frames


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
