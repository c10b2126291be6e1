"""Gives an error of compiled code the traceback that it would have in plain Python."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from types import CodeType, TracebackType
from typing import NoReturn

from malt.errors import Location


def raise_at(error: BaseException, lines: Sequence[Location]) -> NoReturn:
    """Raise as if from the last of these lines, each of which has called the next."""
    frames = {line: eval(_code_at(line), {"frame": sys._getframe}) for line in set(lines)}
    traceback = None
    for line in reversed(lines):
        traceback = TracebackType(traceback, frames[line], -1, line.line)  # -1 for no carets
    raise error.with_traceback(traceback)


@functools.lru_cache(maxsize=1024)
def _code_at(line: Location) -> CodeType:
    code = compile("frame()", line.filename, "eval")
    return code.replace(co_name=line.function, co_qualname=line.function, co_firstlineno=line.line)


def hide_own_frames(error: BaseException) -> None:
    """Drop malt's frames from above the user's. A bare `raise` then does not add its own again."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("malt."):
        traceback = traceback.tb_next
    error.__traceback__ = traceback or error.__traceback__
