"""Iterators that give one item at a time. Their state is in slots, like any object's.

So one can be advanced in a branch or a loop, and kept in a variable. `resuming` makes them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from malt.signature import objects
from malt.tracing.core.context import check, current, refuse
from malt.tracing.core.scalar import Condition, Scalar, known
from malt.tracing.core.staged import Staged

Step = tuple[Condition, Any, Any]
"""Whether there was an item; that item; and otherwise what a generator has returned."""


def nothing_sent() -> None:
    return None


class Cursor(Staged, objects.Stateful):
    description = "iterator"
    _to_be_known = "make a `list` of it first"
    __hash__ = object.__hash__

    def step(self) -> Step:
        raise NotImplementedError

    def advance(self, received: Callable[[], object] = nothing_sent) -> Step:
        """`received` gives what is sent to it, or raises what is thrown into it."""
        is_none = current().control.operators.is_(received(), None)
        check(is_none, AttributeError, "this iterator has no attribute 'send'")
        return self.step()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """For Python's own code, which must know at once whether there is an item."""
        while True:
            current().step()
            more, item, _ = self.step()
            if isinstance(more := known(more), Scalar):
                more.needed("to end an iterator that Python's own code uses", "make a `list` of it")
            if not more:
                return
            yield item

    def copy(self) -> NoReturn:
        refuse("an iterator cannot be copied", "make a `list` of it")
