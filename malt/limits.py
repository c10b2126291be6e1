"""How large a program may be, and the room on Python's stack that compiling it needs."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from malt.errors import CompileError, Location

MOST_OPERATIONS = 200_000
"""In one trace, with those of the loop bodies that are traced again."""
MOST_STEPS = 300_000
"""Inlined calls and unrolled trips in one trace, even if they need no operation."""
MOST_DEPTH = 600
"""Of run-time branches and loops. Each `elif` is one level, and so is what follows a jump."""
_FRAMES = 20 * MOST_DEPTH

_lock = threading.Lock()
_limits: list[int] = []


def too_large(what: str, location: Location | None) -> CompileError:
    return CompileError(
        f"the program has more than {what}, once its helpers are inlined and its loops over "
        "Python's containers are unrolled",
        "loop over arrays instead, or compile its parts one by one",
        location,
    )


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
