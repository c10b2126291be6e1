"""Gives an error of compiled code the traceback that it would have in plain Python."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import CodeType, FunctionType, TracebackType
from typing import NoReturn

from malt.errors import Location


def raise_at(error: BaseException, lines: Sequence[Location]) -> NoReturn:
    """Raise as if from the last of these lines, each of which has called the next."""
    add_callers(error.with_traceback(None), lines)
    raise error


def add_callers(error: BaseException, lines: Sequence[Location]) -> None:
    """Put these lines above those that an error has come through, in place of malt's own."""
    frames = {line: FunctionType(_code_at(line), {})().gi_frame for line in set(lines)}
    traceback = _below_own_frames(error)
    for line in reversed(lines):
        traceback = TracebackType(traceback, frames[line], -1, line.line)  # -1 for no carets
    error.__traceback__ = traceback


@functools.lru_cache(maxsize=1024)
def _code_at(line: Location) -> CodeType:
    """That of a generator, which has a frame without having run."""
    code = (lambda: (yield)).__code__
    names = {"co_filename": line.filename, "co_name": line.function, "co_qualname": line.function}
    return code.replace(**names, co_firstlineno=line.line)  # type: ignore[arg-type]


def hide_own_frames(error: BaseException) -> None:
    """Drop malt's frames from above the user's. A bare `raise` then does not add its own again."""
    error.__traceback__ = _below_own_frames(error) or error.__traceback__


def _below_own_frames(error: BaseException) -> TracebackType | None:
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("malt."):
        traceback = traceback.tb_next
    return traceback
