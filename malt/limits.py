"""How large a program may be, and the room on Python's stack that compiling it needs."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

from malt.errors import CompileError, Location

MOST_DEPTH = 600
"""Of run-time branches and loops. Each `elif` is one level, and so is what follows a jump."""
_FRAMES = 20 * MOST_DEPTH
_YOUNG_OBJECTS = 200_000

_lock = threading.Lock()
_settings: list[tuple[int, tuple[int, int, int]]] = []


def too_deep(location: Location | None) -> CompileError:
    return CompileError(
        "the program is nested too deeply",
        "use a loop or a table for a long chain of `elif`s, returns, terms or calls",
        location,
    )


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    """Raises Python's recursion limit, and collects cycles rarely, while any thread compiles."""
    with _lock:
        _settings.append(
            _settings[0] if _settings else (sys.getrecursionlimit(), gc.get_threshold())
        )
        limit, (young, *older) = _settings[0]
        sys.setrecursionlimit(limit + _FRAMES)
        gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    try:
        yield
    finally:
        with _lock:
            limit, thresholds = _settings.pop()
            if not _settings:
                sys.setrecursionlimit(limit)
                gc.set_threshold(*thresholds)


def recursion_limit() -> int:
    """Python's, as it is while nothing compiles."""
    with _lock:
        return _settings[0][0] if _settings else sys.getrecursionlimit()
