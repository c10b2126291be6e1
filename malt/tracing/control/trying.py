"""Stages `try` statements, and what they catch.

The body is traced once. Wherever it raises what a clause takes, it jumps to its own end with the
Python state as it is there. One branch on the number of the jump then runs a clause or the `else`.
Errors that no clause takes end the call as they do elsewhere, and cost no more.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.dtypes import BOOL
from malt.ir.jumps import Jump, jumps_in, without_jumps
from malt.ir.types import Atom, Aval, literal
from malt.ir.walk import keep_quiet
from malt.tracing.boundary import interruptions, raising, requests
from malt.tracing.boundary.messages import Try
from malt.tracing.boundary.raising import Raised, class_of
from malt.tracing.control.branches import RESULT, branch, install, move_into_memory, switch
from malt.tracing.core.callers import Lines, Numbered, numbered
from malt.tracing.core.context import FromHost, TooWide, Unreachable, catching, current
from malt.tracing.core.scalar import Size, python_value
from malt.tracing.values import heap, kinds
from malt.tracing.values.basic_kinds import Kind, Scope
from malt.tracing.values.copies import original_of
from malt.tracing.values.exceptions import FOREIGN, Foreign, InFlight
from malt.tracing.values.snapshot import Slot, Snapshot
from malt.tracing.values.union import split


@dataclass(frozen=True)
class Handler:
    classes: tuple[type[BaseException], ...]
    run: Callable[[Any], object]
    """It is given the exception with its lines; or None, if it has no use for that."""
    wants: Callable[[type[BaseException]], bool] = lambda _: True


def _nothing(*_: object) -> None:
    return None


def ignoring(*classes: type[BaseException], then: Callable[[], object] = _nothing) -> Handler:
    return Handler(classes, lambda _: then(), lambda _: False)


def attempt(
    body: Callable[[], object], *handlers: Handler, orelse: Callable[[], object] = _nothing
) -> None:
    def from_host(_: object) -> None:
        error = requests.caught()
        arms = [lambda n=n: statement.jump(n, (error, Lines())) for n in range(len(handlers))]
        classes = [tuple(map(original_of, each.classes)) for each in handlers]
        switch(interruptions.first_to_take(classes), [interrupted, *arms, pass_on])
        raise Unreachable

    def interrupted() -> None:
        raising.raise_later(KeyboardInterrupt(), Lines())

    def pass_on() -> None:
        raising.raise_later(FOREIGN, Lines())

    def guarded() -> None:
        _Try(body, [Handler((FromHost,), from_host, lambda _: False)]).stage()

    statement = _Try(guarded, handlers, orelse)
    statement.reach = body
    statement.stage()


def passing_out(body: Callable[[], object], *handlers: Handler) -> None:
    """Like `attempt`, for handlers that take exceptions from the host as they are."""
    _Try(body, handlers).stage()


def passing_on(body: Callable[[], object], final: Callable[[], object]) -> None:
    """`try` and `finally`, for a body that raises only what the host does."""

    def after_error(_: object) -> None:
        final()
        raising.raise_later(FOREIGN, Lines())
        raise Unreachable

    _Try(body, [Handler((FromHost,), after_error, lambda _: False)], final).stage()


class _Ending(Jump):
    """One way in which the body ends: with an exception for a clause, or else normally."""

    def __init__(self, target: _Try, clause: int | None, kinds: dict[Slot, Kind]) -> None:
        super().__init__(target)
        self.clause, self.kinds = clause, kinds
        self.restructured: list[object] = []

    def is_like(self, other: _Ending) -> bool:
        return (self.clause, self.kinds) == (other.clause, other.kinds)


class _Channels:
    """Endings that give one slot the same kind share the channels for it."""

    def __init__(self) -> None:
        self.avals: list[Aval] = []
        self._known: dict[Slot, list[tuple[Kind, range]]] = {}

    def of(self, ending: _Ending) -> list[int]:
        return [place for slot, kind in ending.kinds.items() for place in self._for(slot, kind)]

    def _for(self, slot: Slot, kind: Kind) -> range:
        known = self._known.setdefault(slot, [])
        for earlier, places in known:
            if earlier == kind:
                return places
        start = len(self.avals)
        self.avals += kind.avals()
        known.append((kind, places := range(start, len(self.avals))))
        return places


class _Try(Try):
    def __init__(
        self,
        body: Callable[[], object],
        handlers: Sequence[Handler],
        orelse: Callable[[], object] = _nothing,
    ) -> None:
        super().__init__(*(cls for each in handlers for cls in each.classes))
        self._body, self._handlers, self._orelse = body, handlers, orelse
        self.reach = body
        """That through which the state is found which the body may change."""

    @property
    def traced_functions(self) -> tuple[object, ...]:
        return self.reach, self._orelse, *(each.run for each in self._handlers)

    def stage(self) -> None:
        builder, block = current().builder, Block()
        self._snapshot, self._outlives = Snapshot(self.reach), builder.outside()
        with self._snapshot, builder.inside(block), catching(self):
            outcome = self._trace_body()
            endings: list[Any] = jumps_in(block.eqns, self)
            if endings:
                self._end_in_jump(outcome)
            if interruptions.are_awaited():
                keep_quiet(block.eqns)
        if endings:
            self._snapshot.restore()
            return self._join(block)
        builder.absorb(block)
        if outcome is None:
            self._orelse()
        elif isinstance(outcome, Unreachable):
            raise outcome
        else:
            split(lambda error: self._dispatch(error, outcome[1]), outcome[0])

    def _trace_body(self) -> Raised | Unreachable | None:
        """Gives how the path that goes through the whole body ends."""
        try:
            self._body()
        except Unreachable as end:
            return end
        except raising.RAISED as error:
            return raising.of_the_program(error)
        return None

    def _dispatch(self, error: BaseException | Foreign, lines: Lines | Numbered) -> None:
        """For an exception that is certain to be raised, and that no jump has to carry."""
        if isinstance(error, TooWide) or not self.takes(class_of(error)):
            raise InFlight(error, lines)
        self._handlers[self._clause_for(class_of(error))].run((error, lines))

    def _end_in_jump(self, outcome: Raised | Unreachable | None) -> None:
        if outcome is None:
            self.jump(None, None)
        elif not isinstance(outcome, Unreachable):
            raising.raise_later(*outcome)

    def _clause_for(self, kind: type[BaseException]) -> int:
        return next(n for n, each in enumerate(self._handlers) if issubclass(kind, each.classes))

    def wants(self, kind: type[BaseException]) -> bool:
        return self._handlers[self._clause_for(kind)].wants(kind)

    def take(self, error: BaseException | Foreign, lines: Lines | Numbered) -> None:
        self.jump(self._clause_for(class_of(error)), (error, lines))

    def jump(
        self, clause: int | None, raised: tuple[BaseException | Foreign, Lines | Numbered] | None
    ) -> None:
        if clause is not None and raised and not self._handlers[clause].wants(class_of(raised[0])):
            raised = None
        raised = raised and (raised[0], numbered(raised[1]))
        values, restructured = self._snapshot.changes()
        values = {} if restructured else {**values, RESULT: raised}
        found = heap.kinds_of(values, Scope(self._outlives, self._snapshot.is_old))
        ending = _Ending(self, clause, found)
        ending.restructured = restructured
        atoms = [atom for slot, kind in found.items() for atom in kinds.flatten(kind, values[slot])]
        current().builder.emit(p.exit_, [literal(True, BOOL), *atoms], message=ending)

    def _join(self, block: Block) -> None:
        endings: list[Any] = jumps_in(block.eqns, self)
        if restructured := {id(node): node for each in endings for node in each.restructured}:
            move_into_memory(restructured.values())
            return self.stage()
        ways, channels = _distinct(endings), _Channels()
        routes = {
            ending: (1 + [*map(ending.is_like, ways)].index(True), channels.of(ending))
            for ending in endings
        }
        eqns, (number, *atoms) = without_jumps(block.eqns, routes, channels.avals)
        current().builder.adopt(eqns)
        arrivals = [self._arrival(way, [atoms[n] for n in channels.of(way)]) for way in ways]
        self._go_on(python_value(number), [way.clause for way in ways], arrivals, 1)

    def _arrival(self, ending: _Ending, atoms: list[Atom]) -> Callable[[], Raised | None]:
        return lambda: install(self._snapshot, ending.kinds, atoms)[RESULT]

    def _go_on(
        self,
        number: Size,
        clauses: list[int | None],
        arrivals: list[Callable[[], Raised | None]],
        first: int,
    ) -> None:
        """The ways to each clause meet before it, so that it is traced once."""
        clause, count = clauses[0], clauses.count(clauses[0])

        def run() -> None:
            raised = switch(number, arrivals[:count], first)
            self._orelse() if clause is None else self._handlers[clause].run(raised)

        def later() -> None:
            self._go_on(number, clauses[count:], arrivals[count:], first + count)

        branch(count == len(clauses) or number < first + count, run, later)


def _distinct(endings: list[_Ending]) -> list[_Ending]:
    """One of each set of like endings: first the normal one, and then clause by clause."""
    found: list[_Ending] = []
    for ending in endings:
        if not any(map(ending.is_like, found)):
            found.append(ending)
    return sorted(found, key=lambda ending: -1 if ending.clause is None else ending.clause)
