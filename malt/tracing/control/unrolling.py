"""Loops over Python's own containers and iterators, which are traced once for each item."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from malt.signature.structure import Columns
from malt.tracing.control import loops, origins
from malt.tracing.control.branches import branch
from malt.tracing.control.truth import negation, truth
from malt.tracing.core.context import (
    TraceAgain,
    current,
    refuse,
    state,
)
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    known,
)
from malt.tracing.values import walk
from malt.tracing.values.copies import Copies
from malt.tracing.values.lists import GrowableList, make_growable
from malt.tracing.values.snapshot import OpenSnapshots

Body = Callable[[object], object]
Until = Callable[[], object] | None
SHORT = 32
"""A Python sequence of up to this length is always unrolled, and so is a comprehension."""
_FEWEST_SPARED, _MOST_UNROLLED = 6, 2500
"""A loop over a list goes on at run time, if so many trips are left with so many values in all."""
MAX_ITEMS = 10_000
_END = object()


@dataclass
class Unrolling:
    copies: int = 1
    """How many copies the comprehensions that are being unrolled make of the current code."""
    overrun: dict[int, object] = field(default_factory=dict)
    """Python's iterators that have given more items than a run may take."""


def require_fresh(iterator: object, outermost: int = 0) -> None:
    if any(snapshot.is_old(iterator) for snapshot in state(OpenSnapshots)[outermost:]):
        cause = "this iterator is advanced inside a branch or a loop that runs at run time"
        origins.needs_cursor(iterator, cause)
    if id(iterator) in state(Unrolling).overrun:
        origins.needs_cursor(
            iterator, "this iterator is used after a loop that may have ended early"
        )


def unrolled(items: Iterator[object], body: Body, until: Until) -> None:
    trace = current()
    done: Condition = False
    for count in itertools.count():
        steps, item = trace.steps, next(items, _END)
        if isinstance(done, Scalar) and trace.steps != steps:
            if origins.has_origin(items):
                origins.needs_cursor(items, "a loop may leave an iterator that runs your code")
            done.needed("to leave a loop over an iterator that runs your code", "make a `list`")
        if item is _END:
            return
        trace.step()
        if count == MAX_ITEMS:
            refuse(
                f"this loop over Python objects has more than {MAX_ITEMS} trips",
                "loop over a range or an array, or use `while`",
            )
        branch(done, lambda: None, lambda: body(item))
        done = until is not None and known(truth(until()))
        if done is True:
            return


def over_list(items: list[object], body: Body, until: Until, code: Hashable) -> None:
    """The body may change the list, so its length is read again before each trip."""
    position = 0

    def while_fixed() -> Iterator[object]:
        nonlocal position
        while not isinstance(items, GrowableList) and position < len(items):
            position += 1
            start = len(current().builder.definitions)
            yield items[position - 1]
            spare(items, len(items) - position, len(current().builder.definitions) - start)

    def trip() -> Condition:
        nonlocal position
        position += 1
        body(items[position - 1])
        return until is None or negation(until())

    unrolled(while_fixed(), body, until)
    if isinstance(items, GrowableList):
        branch(
            position > 0 and until is not None and truth(until()),
            lambda: None,
            lambda: loops.conditional(lambda: position < items.length, trip, code),
        )


def spare(items: list[object], trips: int, size: int) -> None:
    """Move a list into memory, if so many more copies of a loop's body would be too much."""
    trace = current()
    is_too_much = trips >= _FEWEST_SPARED and trips * size > _MOST_UNROLLED
    if not is_too_much or trace.policy.unrolls_short_loops or trace.jax.is_nested:
        return
    if trace.options.standalone or trace.is_captured or isinstance(items, GrowableList):
        return
    has_integers = not walk.holds_staged(items) and int in map(type, walk.reachable(items))
    if has_integers and trips * size <= 4 * _MOST_UNROLLED:  # they may fold to wide constants
        return
    state(loops.LoopSites).has_spared_a_short_loop = True
    if id(items) not in state(Copies):
        make_growable(items)
    elif trace.policy.columns in (Columns.LARGE, Columns.MOST):
        trace.policy.columns = Columns(trace.policy.columns + 1)
        raise TraceAgain
    elif trips > SHORT and trace.policy.columns is Columns.ALL and trace.control.may_ask():
        trace.policy.columns = Columns.HOSTED  # it has turned out not to fit in columns
        raise TraceAgain
