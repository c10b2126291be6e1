"""Whether the code that is running asks for its calls to be converted."""

from __future__ import annotations

import contextlib
import enum
from contextvars import ContextVar
from typing import Self


class Status(enum.Enum):
    UNSPECIFIED = 0
    ENABLED = 1
    DISABLED = 2


class ControlStatusCtx:
    """A block in which the status is this one."""

    def __init__(self, status: Status, options: object = None) -> None:
        self.status, self.options = status, options

    def __enter__(self) -> Self:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _open.set(_open.get()[:-1])


NullCtx = contextlib.nullcontext
_OUTERMOST = (ControlStatusCtx(Status.UNSPECIFIED),)
_open: ContextVar[tuple[ControlStatusCtx, ...]] = ContextVar("statuses", default=_OUTERMOST)


def control_status_ctx() -> ControlStatusCtx:
    return _open.get()[-1]
