"""Compiles a loop apart, when it is reached, for the types of what the interpreter has given.

Such a loop would otherwise ask the interpreter for each operation on those values. One that itself
calls a library makes its first trip here, and is then compiled for the results that this has shown.
Each later result is still tested, and one of another type stays with the interpreter.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, ItemsView, KeysView, Sized, ValuesView
from dataclasses import dataclass
from typing import Any

from malt.delivery.workshop import Later, Loop, Remake, Role
from malt.ir.jax_api import JaxprEqn, region
from malt.ir.types import is_literal
from malt.ir.walk import equations, has_answer, regions, trip_counts
from malt.rewriter.operators import Thunk
from malt.signature import objects
from malt.tracing.boundary import requests
from malt.tracing.boundary.requests import Manner, Requests, ask
from malt.tracing.control import iteration, loops, resuming
from malt.tracing.control.branches import branch
from malt.tracing.control.iteration import Generator, Indexed, Stream
from malt.tracing.control.lending import Loan
from malt.tracing.control.truth import negation, truth
from malt.tracing.control.unrolling import SHORT
from malt.tracing.core.context import (
    Trace,
    TraceAgain,
    UserGlobals,
    current,
    state,
    trusted,
    user_frames,
    user_location,
)
from malt.tracing.core.scalar import Condition, maximum
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values import walk
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.exceptions import Handled
from malt.tracing.values.remote import Remote
from malt.tracing.values.snapshot import Snapshot, referents
from malt.tracing.values.union import Union

_FEW = 4
"""A loop of so many trips is not worth a compilation."""
_MOST_PEELED = 300
"""A loop of more equations leaves the learning to its inner loops."""


class _Recipes(dict[int, tuple[object, Later, Snapshot]]):
    """By its identity, each iterator with how it was made, and its state then."""


def note_iterator(iterator: object, function: object, args: Any, kwargs: Any) -> None:
    if current().policy.calls_python:
        later = Later(function, tuple(args), tuple(kwargs.items()))
        state(_Recipes)[id(iterator)] = iterator, later, Snapshot(iterator)


def _method(owner: object, name: str) -> object:
    return current().control.call(current().control.call(getattr, owner, name))


class _Unfit(Exception):
    """An iterator cannot be made again."""


def _portable(items: object, held: Snapshot) -> object:
    if id(items) in state(_Recipes) and not held.is_old(items):
        _, later, then = state(_Recipes)[id(items)]
        changed, restructured = then.changes()
        if restructured or any(isinstance(then.nodes[n][0], Cursor) for n, _ in changed):
            raise _Unfit
        return later._replace(args=tuple(_portable(each, held) for each in later.args))
    if isinstance(items, KeysView | ValuesView | ItemsView):
        return tuple(items)
    if isinstance(items, Generator) and not items._is_used and not held.is_old(items):
        source, *functions = items.parts
        how = (*functions, items.unpack, items.nested, items.is_comprehension)
        return Later(Remake.GENERATOR, (_portable(source, held), *how))
    if isinstance(items, Stream | Cursor) and not isinstance(items, Deferred):
        raise _Unfit
    return items


def _generator(*parts: Any) -> Generator:
    result = Generator(*parts[:-1])
    result.is_comprehension = parts[-1]
    return result


def _made(items: object) -> object:
    if not isinstance(items, Later):
        return items
    function = MAKERS[items.function] if isinstance(items.function, Remake) else items.function
    return current().control.call(function, *map(_made, items.args), **dict(items.keywords))


@dataclass(frozen=True)
class _Form(objects.Stateless):
    """A kind of loop. Its functions take what the loop runs over, and then its other parts."""

    name: Loop
    whole: Callable[..., object]
    first: Callable[..., tuple[Condition, object]] | None = None
    """Makes one trip. Gives whether there are more, and what those run over."""


def _for(items: object, body: Any, until: Thunk | None) -> None:
    iteration.for_each(items, body, until, eager=False)


def _rest_of(items: object) -> Indexed:
    source = iteration.indexed(items)
    assert source is not None
    with trusted():
        count = maximum(source.length - 1, 0)
    return Indexed(count, lambda n: source.item(n + 1), source)


def _first_of_for(items: object, body: Any, until: Thunk | None) -> tuple[Condition, object]:
    made = _made(items)
    if isinstance(made, Remote):
        made = rest = current().control.interpreter.call(iter, [made], {})
    elif not isinstance(made, list) and (source := iteration.indexed(made)) is not None:
        made, rest = Indexed(source.length, source.item, source), Later(Remake.REST, (items,))
    else:
        raise _Unfit
    has_begun: Condition = False

    def trip(item: object) -> None:
        nonlocal has_begun
        has_begun = True
        body(item)

    if isinstance(made, Indexed):
        branch(made.length > 0, lambda: trip(made.item(0)), lambda: None)
    else:
        more, item, _ = resuming.cursor_of(made).step()
        branch(more, lambda: trip(item), lambda: None)
    return branch(has_begun, lambda: until is None or negation(until()), lambda: False), rest


def _while(_: object, test: Thunk, body: Thunk, until: Thunk | None) -> None:
    loops.conditional(lambda: truth(test()), lambda: _trip(body, until), body.__code__)


def _trip(body: Thunk, until: Thunk | None) -> Condition:
    body()
    return until is None or negation(until())


def _first_of_while(_: object, test: Thunk, body: Thunk, until: Thunk | None) -> Any:
    return branch(truth(test()), lambda: _trip(body, until), lambda: False), None


def _consume(items: object, function: Callable[[object], object]) -> object:
    return current().control.call_here(function, items)


FOR = _Form(Loop.FOR, _for, _first_of_for)
WHILE = _Form(Loop.WHILE, _while, _first_of_while)
CONSUMER = _Form(Loop.CONSUMER, _consume)
_FORMS = {form.name: form for form in (FOR, WHILE, CONSUMER)}
MAKERS: dict[Remake, Callable[..., object]] = {
    Remake.GENERATOR: _generator,
    Remake.REST: _rest_of,
    Remake.METHOD: _method,
}
"""The library adds its own."""


def run(form: _Form, code: Hashable, items: object, *parts: object) -> Any:
    """Trace a loop here, or have it compiled when it is reached."""
    policy = current().policy
    here = functools.partial(form.whole, items, *parts)
    if state(Requests).is_dry or not policy.copies_data or not requests.is_allowed():
        return here()
    if code is None or _is_short(items) or any(state(Handled)):  # which a bare `raise` would need
        return here()
    if form is WHILE and not isinstance(parts[0].__globals__, UserGlobals):  # type: ignore[attr-defined]
        return here()
    if not policy.role.has_learned and code not in policy.asking:
        return _watched(code, here)
    reached = list(walk.reachable((items, *parts), referents))
    if policy.role.has_learned and (cells := list(filter(_holds_a_guess, reached))):
        return _in_two_versions(cells, here) if not _has_iterator(items) else here()
    if code not in policy.asking:
        return _watched(code, here)
    try:
        held = Snapshot(*(x for frame in user_frames() for x in frame.f_locals.values()))
        portable = _portable(items, held)
    except _Unfit:
        return here()
    has_unknowns = any(isinstance(x, Remote) and x._reference.cls is None for x in reached)
    return _choose(form, code, portable, parts, here, has_unknowns)


class _Asking(dict[Hashable, bool]):
    """The loops of this trace that ask often, each with whether it is too large to peel."""


def _watched(code: Hashable, loop: Callable[[], object]) -> object:
    """Trace a loop here, and note whether the next trace should think of compiling it apart."""
    eqns, found = current().builder.block.eqns, state(_Asking)
    start = len(eqns)
    with current().without(_Asking):
        try:
            return loop()
        finally:
            inner = state(_Asking)
            found |= inner
            if current().policy.calls_python and _asks_often(eqns[start:]):
                size = sum(1 for _ in equations(region([], eqns[start:], [])))
                found[code] = found.get(code, False) or (bool(inner) and size > _MOST_PEELED)


def remember(trace: Trace) -> None:
    """For the next trace, however this one has ended."""
    trace.policy.asking |= trace.state(_Asking)


def settle() -> None:
    if state(_Asking):
        raise TraceAgain


def _is_short(items: object) -> bool:
    """Whether it is one of Python's own containers, over which a loop is unrolled."""
    is_plain = isinstance(items, Sized) and not isinstance(items, Staged | range)
    return is_plain and len(items) <= SHORT  # type: ignore[arg-type]


def _has_iterator(items: object) -> bool:
    return isinstance(items, Stream | Cursor) and not isinstance(items, Deferred)


def _choose(
    form: _Form,
    code: Hashable,
    items: object,
    parts: tuple[object, ...],
    here: Callable[[], object],
    has_unknowns: bool,
) -> Any:
    policy = current().policy
    key = (code, has_unknowns)
    may_learn = form.first is not None and not policy.role.has_learned and not policy.asking[code]
    if key in state(_Plain) or not (has_unknowns or may_learn):
        return here()
    loan = Loan((items, *parts), lambda: form.whole(_made(items), *parts))
    if not _asks_often(loan.eqns):
        state(_Plain).add(key)
    elif has_unknowns and loan.prepare():
        return _lend(form, code, loan, has_learned=False)
    elif may_learn and loan.prepare():
        try:
            return _after_one_trip(form, code, items, parts)
        except _Unfit:
            pass
    return here()


class _Plain(set[Hashable]):
    """The loops that have been found to gain nothing."""


def _asks_often(eqns: list[JaxprEqn]) -> bool:
    """Whether a long loop has the interpreter do what compiled code could."""
    for loop in equations(region([], eqns, [])):
        counts = trip_counts(loop)
        if loop.primitive.state and not (
            counts and is_literal(counts[0]) and counts[0].val <= _FEW
        ):
            sends = filter(has_answer, equations(regions(loop)[0]))
            if any(each.params["message"].request.is_avoidable for each in sends):
                return True
    return False


def _after_one_trip(form: _Form, code: Hashable, items: object, parts: tuple[object, ...]) -> None:
    assert form.first is not None
    has_more, rest = form.first(items, *parts)

    def others() -> None:
        loan = Loan((rest, *parts), lambda: form.whole(_made(rest), *parts))
        if loan.prepare():
            _lend(form, code, loan, has_learned=True)
        else:
            form.whole(_made(rest), *parts)

    branch(has_more, others, lambda: None)


def _lend(form: _Form, code: Hashable, loan: Loan, has_learned: bool) -> object:
    trace, has_own_cells = current(), loan.has_own_cells
    is_watched = bool(trace.catchers) or not has_own_cells
    role = Role(
        True, has_learned, has_own_cells, is_watched or trace.policy.role.is_watched_on_error
    )
    compiled = trace.policy.workshop.compiled(code, user_location(), role)
    manner = Manner(runs_the_program=True)
    return loan.lend(lambda values: ask(compiled, (form.name, code, values), manner=manner))


def start(name: Loop, code: Hashable, values: tuple[object, ...]) -> object:
    """The function that is compiled apart."""
    form, items, parts = _FORMS[name], values[0], values[1:]
    here = functools.partial(_whole, form, items, parts)
    if current().policy.role.has_learned or not current().policy.copies_data:
        return here()
    if code not in current().policy.asking:
        return _watched(code, here)
    return _choose(form, code, items, parts, here, has_unknowns=False)


def _whole(form: _Form, items: object, parts: tuple[object, ...]) -> object:
    return form.whole(_made(items), *parts)


def _holds_a_guess(node: object) -> bool:
    """Whether it is a variable whose value is remote only if the interpreter has surprised us."""
    value = objects.slots(node)[0] if isinstance(node, types.CellType) else None
    options = value._options if isinstance(value, Union) else ()
    return sum(isinstance(each, Remote) for each in options) == 1 == len(options) - 1


def _in_two_versions(cells: list[Any], loop: Callable[[], object]) -> object:
    """The first is for when all of these variables hold what was expected."""
    unions = [cell.cell_contents for cell in cells]
    tags = [[isinstance(each, Remote) for each in union._options].index(False) for union in unions]
    is_usual: Condition = True
    for union, tag in zip(unions, tags):
        is_usual = is_usual & (union._tag == tag)

    def usual() -> object:
        for cell, union, tag in zip(cells, unions, tags):
            cell.cell_contents = union._options[tag]
        return loop()

    def unusual() -> object:
        asked = state(Requests)
        was_dry, asked.is_dry = asked.is_dry, True  # so that its inner loops have one version
        try:
            return loop()
        finally:
            asked.is_dry = was_dry

    return branch(is_usual, usual, unusual)
