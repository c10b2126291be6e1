"""What stands in for the parts of an exception that exist only at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from malt.signature import objects
from malt.tracing.core.callers import Lines, Numbered
from malt.tracing.core.context import state
from malt.tracing.core.staged import Staged
from malt.tracing.values.remote import Reference, Remote
from malt.tracing.values.text import Text
from malt.tracing.values.union import Union


class Wording(Text):
    """malt's text for an error of Python's or NumPy's. It is not theirs, so it is only raised."""

    __slots__ = ()


class Foreign(Remote):
    """What a handler holds for the exception that the call has last taken from the host."""

    __slots__ = ()


FOREIGN = Foreign(Reference(None, BaseException))


class Handled(list[Any]):
    """Those of the clauses that are being traced, with their lines; None if a clause has no use."""


@contextlib.contextmanager
def handling(raised: object) -> Iterator[None]:
    state(Handled).append(raised)
    try:
        yield
    finally:
        state(Handled).pop()


def link_context(error: object) -> None:
    """A chain of contexts is cut short, as it could grow with each level of a recursion."""
    context = state(Handled)[-1][0] if state(Handled) and state(Handled)[-1] else None
    options = context._options if isinstance(context, Union) else [context]
    is_long = any(getattr(each, "__context__", None) is not None for each in options)
    if context is not None and not is_long and not any(error is x for x in (FOREIGN, *options)):
        objects.set_slot(error, "__context__", context)


class InFlight(Staged, BaseException):
    """Carries what a `raise` statement raises, which may be a union, to where it is staged."""

    def __init__(self, error: object, lines: Lines | Numbered | None = None) -> None:
        """`lines` are those of its first raising, if it is raised again."""
        super().__init__(error)
        self.lines = lines

    __hash__ = BaseException.__hash__

    def unwrapped(self) -> Any:
        return self.args[0]
