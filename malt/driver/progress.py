"""Tells a user at a terminal that a long compilation is going on."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator

_QUIET_SECONDS = 2
_CLEAR = "\r\x1b[K"


@contextlib.contextmanager
def shown(name: str) -> Iterator[None]:
    """One line on stderr, which is cleared at the end."""
    stream, done = sys.stderr, threading.Event()
    if not getattr(stream, "isatty", bool)():
        yield
        return

    def show() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        for seconds in itertools.count(_QUIET_SECONDS):
            print(f"{_CLEAR}malt: compiling `{name}`, {seconds} s", end="", file=stream, flush=True)
            if done.wait(1):
                break
        print(_CLEAR, end="", file=stream, flush=True)

    thread = threading.Thread(target=show, name="malt progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
