"""Traces a call into a function of the IR, which later calls like it use too.

The function takes the state that the call can reach, and gives its result and what it has changed.
For a recursion the body is traced until both stop widening, as a loop's is. At first it gives
nothing, so that the first trace follows only the paths that do not call it again.
"""

from __future__ import annotations

import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from malt.delivery.messages import CallSite
from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.callee import Callee
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr
from malt.ir.linking import callees_from
from malt.ir.types import Atom, literal, scalar
from malt.limits import recursion_limit
from malt.signature import objects
from malt.tracing.boundary import interruptions, raising
from malt.tracing.boundary.messages import Try
from malt.tracing.boundary.raising import Raised
from malt.tracing.control import origins, trying
from malt.tracing.control.branches import move_into_memory
from malt.tracing.control.entries import Kinds, count_options, general, grown, joined
from malt.tracing.control.reach import ARGUMENTS, Name, Place, Reach, is_transparent
from malt.tracing.control.recursion_loops import as_loop
from malt.tracing.core import callers
from malt.tracing.core.callers import Lines
from malt.tracing.core.context import (
    FromHost,
    NeedsValue,
    Unreachable,
    Verbatim,
    check,
    current,
    refuse,
    state,
    trusted,
)
from malt.tracing.core.scalar import Size, atom_of, python_value
from malt.tracing.core.work import Inlined, Shared
from malt.tracing.values import escapes, heap, kinds, walk
from malt.tracing.values.basic_kinds import NOTHING, Kind, Number, Scope
from malt.tracing.values.copies import Copies
from malt.tracing.values.exceptions import FOREIGN, InFlight, handling
from malt.tracing.values.references import Heap, NextRound
from malt.tracing.values.snapshot import Snapshot, referents, value_in
from malt.tracing.values.storage import Storage, StorageKind
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import split

_MOST_TRACES, _MOST_OPEN, _MOST_VERSIONS = 12, 24, 8
_FUNCTION = "the function"
_POLLED = "this path has polled before a recursive call"
_RESULT: Place = (-1, "result")
_RAISED: Place = (-1, "raised")
_TOO_DEEP = Verbatim("maximum recursion depth exceeded")

Run = Callable[[types.FunctionType, tuple[object, ...], dict[str, object]], object]


@dataclass(eq=False)
class _Function:
    reach: Reach
    """That of the call on whose objects it is traced."""
    entry: Kinds
    callee: Callee
    gives: Kinds | None = None
    """None while no path is known to return."""
    frozen: set[Name] = field(default_factory=set)
    """The objects that it copies into lists."""
    is_open: bool = True
    calls_itself: bool = False
    wider: Kinds = field(default_factory=dict)
    """What the calls that it makes of itself have needed of its entry."""


@dataclass
class Functions:
    bodies: dict[Callee, Jaxpr] = field(default_factory=dict)
    code_of: dict[Callee, Hashable] = field(default_factory=dict)
    failed: Hashable = None
    """The code of the innermost function from which a refusal has come."""
    open: list[_Function] = field(default_factory=list)
    room: tuple[Size, int] | None = None
    """How many more calls Python would allow, at so many calls that are being traced."""


class _Restructure(BaseException):
    """A function must be traced again, with one of its caller's containers in memory."""

    def __init__(self, function: _Function, nodes: list[object]) -> None:
        self.function, self.nodes = function, nodes


def call(
    run: Run,
    function: types.FunctionType,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    frames: int,
) -> object:
    """`run(function, args, kwargs)`. `frames` is how many calls are being traced, with this one."""
    trace, code = current(), function.__code__
    arguments: dict[Hashable, object] = {_FUNCTION: function}
    arguments.update([*enumerate(args), *kwargs.items()])
    is_recursive = trace.policy.outlined[code]
    if is_recursive and escapes.is_chosen(escapes.CONTAINERS):
        heap.share(tuple(each for each in arguments.values() if isinstance(each, list)), code)
    versions = state(Shared).setdefault((code, run, _manner()), [])
    while True:
        reach = Reach(arguments)
        own = {place: reach.kind_of(place, value) for place, value in reach.values.items()}
        if (found := _fitting(versions, reach, own)) is not None:
            return _emit(found, reach, frames)
        if not _make_alike(versions, reach) and not _store_tuples(versions, arguments):
            break
    if not is_recursive and len(versions) >= _MOST_VERSIONS:
        return run(function, args, kwargs)
    if sum(each.is_open for each in versions) >= _MOST_OPEN:
        raise _no_single_type(code)
    entry = own if is_recursive else general(code, reach, own)
    for earlier in versions:
        if earlier.reach.layout == reach.layout:
            both = joined(earlier.entry, entry, reach)
            entry = both if count_options(both) <= count_options(entry) else entry
    versions.append(new := _Function(reach, entry, Callee(code.co_name)))
    state(Functions).code_of[new.callee] = code
    try:
        _Tracer(new, run, len(args), frames).settle(own)
    except _Restructure as change:
        if change.function is not new:
            raise
        nodes = change.nodes
    except (CompileError, NeedsValue):
        state(Functions).failed = state(Functions).failed or code
        raise
    finally:
        if new.is_open:
            versions.remove(new)
    if not new.is_open:
        return _emit(new, reach, frames)
    move_into_memory(nodes)
    return call(run, function, args, kwargs, frames)


def _manner() -> Hashable:
    """All that the tracing of a call depends on, other than the state that it reaches."""
    trace = current()
    waiting = tuple(
        (cls, each.wants(cls))
        for each in trace.catchers
        if isinstance(each, Try)
        for cls in each.classes
    )
    flags = (
        trace.checked,
        trace.differentiating,
        trace.is_captured,
        trace.raised_flags,
        trace.error_modes,
    )
    return *flags, *waiting, origins.is_producing()


def _is_looped() -> bool:
    """A recursion becomes a loop for a transformation, and for a build, whose stack is unknown."""
    return current().is_captured or bool(current().options.standalone)


def _fitting(versions: list[_Function], reach: Reach, own: Kinds) -> _Function | None:
    alike = [each for each in versions if each.reach.layout == reach.layout]
    for function in alike:
        if joined(function.entry, own, reach) == function.entry:
            return function
    for function in alike:
        if function.is_open:
            function.wider = joined(function.wider or function.entry, own, reach)
            raise Unreachable
    return None


def _make_alike(versions: list[_Function], reach: Reach) -> bool:
    """Move a container into memory if a recursion changes its structure. Gives whether it has."""
    for function in filter(lambda each: each.is_open, versions):
        outer = function.reach
        for name in {**reach.layout, **outer.layout}:
            if reach.layout.get(name) == outer.layout.get(name):
                continue
            if name not in reach.nodes or not outer.has(name):
                break
            old, new = outer.node(name), reach.node(name)
            sizes = [len(side.layout.get(name, ())) for side in (outer, reach)]  # type: ignore[arg-type]
            if not all(isinstance(each, (list, dict, *objects.UNMERGEABLE)) for each in (old, new)):
                break
            if name == ARGUMENTS or (sizes[0] == sizes[1] and not isinstance(new, list)):
                break
            if not _was_in_memory(outer, old):
                raise _Restructure(function, [old])
            move_into_memory([new])
            return True
    return False


def _store_tuples(versions: list[_Function], arguments: dict[Hashable, object]) -> bool:
    """Put the tuples into memory that have another length at each level. Gives whether any has."""
    levels = [each.reach.values for each in versions if each.is_open]
    grown_keys = [
        key
        for key, value in arguments.items()
        if type(value) is tuple
        and len(
            {
                len(each)
                for each in (value, *(v.get((ARGUMENTS, key)) for v in levels))
                if type(each) is tuple
            }
        )
        > 2
    ]
    arguments.update({key: StoredTuple.over(arguments[key]) for key in grown_keys})  # type: ignore[arg-type]
    return bool(grown_keys)


def _was_in_memory(reach: Reach, node: object) -> bool:
    classes = (cls for each, cls, _ in reach.snapshot.nodes if each is node)
    return issubclass(next(classes, list), objects.Stateful)


def _room(frames: int) -> Size:
    """How many more calls Python would allow inside this one."""
    trace = current()
    if (known_room := state(Functions).room) is not None:
        room, outer = known_room
    elif trace.options.standalone or trace.is_captured:
        room, outer = recursion_limit(), 0
    else:
        room, outer = python_value(trace.builder.emit(p.recursion_limit, [], [scalar(INT)])[0]), 0
    with trusted():
        return room - (frames - outer)


def _emit(function: _Function, reach: Reach, frames: int) -> object:
    """Call the function, and change the state as it has."""
    trace, table, room = current(), state(Functions), _room(frames)
    if function.is_open:
        function.calls_itself = True
        check(room > 0, RecursionError, _TOO_DEEP)
        if not _is_looped() and trace.builder.recall(_POLLED) is None:
            interruptions.poll()
            trace.builder.remember(_POLLED, literal(0))
    operands = [atom_of(room)]
    for place, kind in function.entry.items():
        value, kind = reach.value(place), reach.resolved(kind)
        if isinstance(kind, StorageKind) and isinstance(value, Storage):  # both must use one copy
            objects.set_slot(reach.node(place[0]), place[1], value := value.as_of(kind.item))
        operands += kinds.flatten(kind, value)
    lines, callee = callers.lines_here(), function.callee
    is_outermost = not any(_is_recursive(each) for each in table.open)
    if _is_looped() and _is_recursive(function) and is_outermost:
        results = as_loop(callee, operands, table.bodies)
    else:
        site = {} if trace.options.standalone else {"message": CallSite(lines.lines)}
        results = [*trace.builder.emit(p.call, operands, callee.results, callee=callee, **site)]
    if function.gives is None:
        raise Unreachable
    remaining = iter(results)
    given = {place: reach.resolved(kind).build(remaining) for place, kind in function.gives.items()}
    result, raised = given.pop(_RESULT), given.pop(_RAISED)
    for (name, key), value in given.items():
        objects.set_slot(reach.node(name), key, value)
    for name in function.frozen:
        escapes.freeze(reach.node(name))
    split(lambda option: _raise_here(option, lines), raised)
    return result


def _is_recursive(function: _Function) -> bool:
    return current().policy.outlined[state(Functions).code_of[function.callee]]


def _raise_here(raised: Raised | None, lines: Lines) -> None:
    if raised is not None:
        if any(isinstance(each, StopIteration) for each in walk.reachable(raised[0])):
            origins.stopping()
        raise InFlight(raised[0], (callers.number_of(lines), callers.numbered(raised[1])[1]))


def _no_single_type(code: Any) -> CompileError:
    return CompileError(
        f"an argument or the result of `{code.co_name}` has a new type in each recursive call",
        "keep each tuple's length and each array's rank the same, and use lists for what grows",
        current().builder.locate(),
    )


class _Tracer:
    def __init__(self, function: _Function, run: Run, positional: int, frames: int) -> None:
        self._function, self._run = function, run
        self._positional, self._frames = positional, frames

    def settle(self, own: Kinds) -> None:
        """Trace the body until it takes the kinds of all its calls, and gives what they expect."""
        function, table = self._function, state(Functions)
        mark, code = state(Inlined).mark(), table.code_of[function.callee]
        if state(Heap).has_widened and not table.open and not state(Heap).is_importing:
            raise NextRound
        for _ in range(_MOST_TRACES):
            state(Inlined).rewind(mark)
            before, known_callees = function.gives, set(table.bodies)
            function.wider = {}
            table.open.append(function)
            try:
                body = self._trace()
            except _Restructure:
                _forget(table.bodies.keys() - known_callees)
                raise
            finally:
                table.open.pop()
            if not function.wider and (function.gives == before or not function.calls_itself):
                table.bodies[function.callee], function.is_open = body, False
                return
            new = table.bodies.keys() - known_callees
            _forget(new if function.wider else _callers_among(new, function.callee))
            wider = joined(function.wider or function.entry, own, function.reach)
            function.entry = grown(function.entry, wider)
        raise _no_single_type(code)

    def _trace(self) -> Jaxpr:
        trace, table, builder = current(), state(Functions), current().builder
        outer = trace.catchers, trace.depth, table.room, builder.shares_reals
        self._waiting = [each for each in trace.catchers if isinstance(each, Try)]
        trace.catchers, trace.depth = (), trace.depth + 1
        # What is computed under a `graft` has no derivative, and so must stay out of the frames.
        builder.shares_reals &= not trace.differentiating
        base = callers.innermost() if _is_looped() and _is_recursive(self._function) else None
        try:
            with (
                builder.apart(),
                builder.inside(Block()) as block,
                callers.anew(base),
                handling(None),
            ):
                with Snapshot(self._function.reach.node(ARGUMENTS)) as before:
                    try:
                        return block.finish(self._body())
                    finally:
                        before.restore()
        finally:
            trace.catchers, trace.depth, table.room, builder.shares_reals = outer

    def _body(self) -> list[Atom]:
        function, reach, builder = self._function, self._function.reach, current().builder
        room = Number(INT, python=True, counter=True).build(iter([builder.parameter(scalar(INT))]))
        assert isinstance(room, Size)
        state(Functions).room = room, self._frames
        for (name, key), kind in function.entry.items():
            atoms = iter([builder.parameter(aval) for aval in kind.avals()])
            objects.set_slot(reach.node(name), key, reach.resolved(kind).build(atoms))
        first_frozen = len(state(escapes.Frozen))
        with Snapshot(reach.node(ARGUMENTS)) as inside:
            try:
                outcome = raising.staging_errors(self._outcome)
            except Unreachable:
                outcome = None
            finally:
                self._lift_frozen(first_frozen)
            changed, restructured = inside.changes()
        if outcome is not None and restructured:
            raise _Restructure(function, restructured)
        values = {} if outcome is None else self._values(inside, changed) | outcome
        if outcome is not None:
            self._widen(values, inside)
        gives = function.gives or {}
        function.callee.results = [aval for kind in gives.values() for aval in kind.avals()]
        return [
            atom
            for place, kind in gives.items()
            for atom in kinds.flatten(
                reach.resolved(kind), NOTHING if outcome is None else self._now(place, values)
            )
        ]

    def _outcome(self) -> dict[Place, object]:
        """Run the call. What a `try` of a caller waits for is one of its results."""
        arguments: Any = self._function.reach.node(ARGUMENTS)
        positional, run = self._positional, self._run
        outcome: dict[Place, object] = {_RESULT: NOTHING, _RAISED: None}

        def body() -> None:
            function, *values = arguments.values()
            named = dict(zip([*arguments][1 + positional :], values[positional:]))
            outcome[_RESULT] = run(function, tuple(values[:positional]), named)

        if not self._waiting:
            body()
            return outcome
        waiting = self._waiting

        def wants(kind: type[BaseException]) -> bool:
            return next(each for each in waiting if each.takes(kind)).wants(kind)

        def handler(cls: type[BaseException]) -> trying.Handler:
            def keep(raised: Raised | None) -> None:
                outcome[_RAISED] = (
                    raised if raised and wants(cls) else (_blank(cls), callers.numbered(Lines()))
                )

            return trying.Handler((cls,), keep, lambda _: wants(cls))

        classes: list[type[BaseException]] = [FromHost]
        classes += [cls for each in waiting for cls in each.classes]
        trying.passing_out(body, *map(handler, dict.fromkeys(classes)))
        return outcome

    def _values(self, inside: Snapshot, changed: dict[Any, object]) -> dict[Place, object]:
        names, nodes = self._function.reach.names, [node for node, _, _ in inside.nodes]
        return {
            (names.get(id(nodes[position]), (id(nodes[position]),)), key): value
            for (position, key), value in changed.items()
        }

    def _now(self, place: Place, values: dict[Place, object]) -> object:
        if place in values:
            return values[place]
        node = self._function.reach.node(place[0])
        return value_in(node, objects.slots(node), place[1])

    def _widen(self, values: dict[Place, object], inside: Snapshot) -> None:
        function, builder = self._function, current().builder
        every = {place: self._now(place, values) for place in {**(function.gives or {}), **values}}
        _require_portable(every.values(), inside)
        found = function.reach.kinds(every, Scope(builder.is_outermost, inside.is_old))
        with builder.apart():
            earlier = function.gives or found
            function.gives = {
                place: kinds.join(earlier.get(place) or self._unchanged(place), kind)
                for place, kind in found.items()
            }
            function.gives = grown(earlier, function.gives)

    def _unchanged(self, place: Place) -> Kind:
        entry, reach = self._function.entry, self._function.reach
        return entry[place] if place in entry else reach.kind_of(place, reach.unchanged(place))

    def _lift_frozen(self, first: int) -> None:
        """What the body has copied of its caller's objects is frozen after each call instead."""
        frozen, names = state(escapes.Frozen), self._function.reach.names
        for entry in frozen[first:]:
            node, contents, _ = entry
            is_callers = id(node) in names or id(node) in state(Copies)
            if is_callers and objects.same_slots(contents, objects.slots(node)):
                self._function.frozen.add(names.get(id(node), (id(node),)))
                frozen[:] = [each for each in frozen if each is not entry]


def _blank(cls: type[BaseException]) -> object:
    return FOREIGN if cls is FromHost else cls.__new__(cls)


def _callers_among(others: set[Callee], callee: Callee) -> set[Callee]:
    blank = Block().finish([])
    bodies = defaultdict(lambda: blank, state(Functions).bodies)
    return {each for each in others if callee in callees_from(bodies[each], bodies)}


def _forget(stale: set[Callee]) -> None:
    """Drop functions that were traced with what an earlier trace of their caller had assumed."""
    for versions in state(Shared).values():
        versions[:] = [each for each in versions if each.callee not in stale]


def _require_portable(values: Iterable[object], inside: Snapshot) -> None:
    """Each call makes its own closures and iterators, and no kind could tell them apart."""
    for each in walk.reachable(tuple(values)):
        is_holder = isinstance(each, Iterator) or (
            not is_transparent(each) and any(True for _ in referents(each))
        )
        if is_holder and not inside.is_old(each):
            refuse(
                "a recursive function gives a closure or an iterator that it has made",
                "give numbers, arrays and containers of them",
            )
