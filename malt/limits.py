"""How large a program may be, and the room on Python's stack that compiling it needs."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from malt.errors import CompileError, Location

MOST_DEPTH = 600
"""Of run-time branches and loops. Each `elif` is one level, and so is what follows a jump."""
_FRAMES = 20 * MOST_DEPTH

_lock = threading.Lock()
_limits: list[int] = []


def too_deep(location: Location | None) -> CompileError:
    return CompileError(
        "the program is nested too deeply",
        "use a loop or a table for a long chain of `elif`s, returns, terms or calls",
        location,
    )


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    """Raises Python's recursion limit while any thread compiles."""
    with _lock:
        _limits.append(_limits[0] if _limits else sys.getrecursionlimit())
        sys.setrecursionlimit(_limits[0] + _FRAMES)
    try:
        yield
    finally:
        with _lock:
            original = _limits.pop()
            if not _limits:
                sys.setrecursionlimit(original)


def recursion_limit() -> int:
    """Python's, as it is while nothing compiles."""
    with _lock:
        return _limits[0] if _limits else sys.getrecursionlimit()
