"""Stages a loop: traces its body until the kinds of the state that it carries stop widening."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.costs import weight
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Var
from malt.ir.types import literal, scalar
from malt.passes.interrupts import needs_polls
from malt.signature.objects import UNBOUND
from malt.tracing.boundary import interruptions
from malt.tracing.control import loop_types
from malt.tracing.control.branches import (
    RESULT,
    Path,
    branch,
    install,
    kind_before,
    move_into_memory,
    restructuring_error,
    trace_path,
)
from malt.tracing.control.speculation import Speculation
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import (
    NeedsValue,
    Unreachable,
    current,
    refuse,
    state,
    trusted,
    user_location,
)
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    at_least,
    atom_of,
    dtype_of,
    is_number,
    is_python,
    known,
)
from malt.tracing.core.staged import Composite
from malt.tracing.core.work import Inlined
from malt.tracing.values import containers, kinds
from malt.tracing.values.basic_kinds import Buffer, Jax, Kind, Number
from malt.tracing.values.bookkeeping import InUse
from malt.tracing.values.growth import generalised
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.mixed import Numbers, narrowed
from malt.tracing.values.snapshot import Slot, Snapshot
from malt.tracing.values.storage import Storage
from malt.tracing.values.union import Union

MAX_UNROLLED = 2000
UNROLLING = "to end a loop that has to be unrolled"
_SHORT, _MOST_COPIED = 16, 300
"""A short loop is unrolled so that a list keeps a fixed length, if all its trips weigh little."""
_MOST_FOR_JAX = 32
"""A longer loop is not unrolled for JAX to transform, if malt can transform it instead."""
_MAX_TRACES, _MAX_OPTIONS = 12, 100
_MAX_PEELED = 300
"""A body with more equations keeps its unions: peeling every loop of a nest would cost 2^depth."""
_BUILT_IN_CALLABLES = (type, types.BuiltinFunctionType, np.ufunc, type(np.sum), operator.itemgetter)
_GO_ON = Number(BOOL, python=True)

T = TypeVar("T")
_Signature = tuple[object, object]


@dataclass(frozen=True)
class Site:
    """A loop in the source, which the policy may have marked for unrolling."""

    code: Hashable
    count: int | None


class LoopSites(dict[Var, Site]):
    """The loop that each index and each carried variable belongs to."""

    has_spared_a_short_loop = False


class _Outlines(dict[Hashable, list[tuple[list[_Signature], dict[Slot, Kind]]]]):
    """For the code of each loop, the states that it has met, and what it carried for each."""


def counted(
    count: Size,
    trip: Callable[[Size], object],
    code: Hashable,
    breaks: bool = False,
    peeled: bool = False,
) -> None:
    """Run `trip(i)` for each `i` below `count`. If `breaks`, stop when it gives false."""
    site = Site(code, extent(count))
    if (site.count is None or site.count > _MOST_FOR_JAX) and current().jax.is_nested:
        current().jax.seal()
    if _must_unroll(site) or site.count in (0, 1):
        return _unroll(count, trip, breaks)
    if _Loop(site, count, trip, breaks).stage(may_peel=not peeled):
        return

    def first_trip_apart() -> None:
        go_on = trip(0)
        with trusted():
            rest = count - 1

        def later(index: Size) -> object:
            return trip(index + 1)

        branch(go_on if breaks else True, lambda: counted(rest, later, code, breaks, True), _skip)

    branch(count > 0, first_trip_apart, _skip)


def staged(count: Size, trip: Callable[[Size], object], code: Hashable) -> None:
    """Like `counted`, but always a loop: its body is traced even if it makes no trip."""
    _Loop(Site(code, None), count, trip, False).stage(may_peel=False)


def conditional(
    test: Callable[[], Condition], body: Callable[[], object], code: Hashable, peeled: bool = False
) -> None:
    """Run `body` while `test()` is true and `body()` has not given false."""
    site = Site(code, None)
    if _must_unroll(site):
        go_on: object = True
        for _ in range(MAX_UNROLLED):
            current().step()
            if not _decided(go_on) or not _decided(test()):
                return
            go_on = body()
        _too_long()

    def trip(_: None) -> object:
        return branch(test(), body, lambda: False)

    if not _Loop(site, None, trip, True).stage(may_peel=not peeled):
        branch(trip(None), lambda: conditional(test, body, code, True), _skip)


def _must_unroll(site: Site) -> bool:
    """Inside one of JAX's own traces, a staged loop could not carry JAX's tracers.

    In the method of a library's module, a short loop is likely to make a layer on each trip.
    """
    is_short = site.count is not None and site.count <= _MOST_FOR_JAX
    makes_layers = is_short and any(state(InUse)) and current().checked
    return site in current().policy.unrolled or current().jax.is_nested or makes_layers


def _skip() -> None:
    return None


def _decided(condition: T) -> T:
    condition = known(condition)
    if isinstance(condition, Scalar):
        condition.needed(UNROLLING)
    return condition


def _too_long() -> None:
    refuse(
        f"this loop has to be unrolled, and has more than {MAX_UNROLLED} trips",
        "keep its counter away from Python containers, and its variables to one type each",
    )


def _unroll(count: Size, trip: Callable[[Size], object], breaks: bool) -> None:
    if _decided(count) > MAX_UNROLLED:
        _too_long()
    go_on: object = True
    for index in range(count):
        current().step()
        go_on = branch(go_on, lambda: trip(index), lambda: False) if breaks else trip(index)


class _Loop:
    def __init__(
        self, site: Site, count: Size | None, trip: Callable[..., object], breaks: bool
    ) -> None:
        self.site, self.count, self.trip, self.breaks = site, count, trip, breaks

    def stage(self, may_peel: bool) -> bool:
        """Emit the loop, unless it is better with its first trip peeled off."""
        inlined = state(Inlined)
        mark = inlined.mark()
        with Snapshot(self.trip) as snapshot:
            context = [_signature(value) for value in snapshot.values()]
            carried = self._remembered(snapshot, context)
            for count in range(_MAX_TRACES):
                inlined.rewind(mark)
                size = -len(current().builder.definitions)
                path = trace_path(snapshot, lambda: self._body(snapshot, carried))
                size += len(current().builder.definitions)
                if path.restructured:
                    break
                widened = {
                    slot: kinds.join(carried.get(slot) or kind_before(snapshot, slot), kind)
                    for slot, kind in path.kinds.items()
                    if slot != RESULT
                }
                widened = {**carried, **widened}
                if widened == carried:
                    break
                for slot, kind in widened.items() if count else ():
                    widened[slot] = kind if kind == carried.get(slot) else generalised(kind)
                changing = [slot for slot, kind in widened.items() if kind != carried.get(slot)]
                if any(len(getattr(k, "options", ())) > _MAX_OPTIONS for k in widened.values()):
                    raise NeedsValue(self.site, _no_single_type(snapshot, changing))
                carried = widened
            else:
                raise NeedsValue(self.site, _no_single_type(snapshot, changing))
        if path.restructured:
            inlined.rewind(mark)
            self._restructure(path)
            return self.stage(may_peel)
        outline = {slot: kind.outline() for slot, kind in carried.items()}
        state(_Outlines).setdefault(self.site.code, []).append((context, outline))
        if (
            may_peel
            and size <= _MAX_PEELED
            and any(
                _numeric_options(kind) > max(1, _numeric_options(kind_before(snapshot, slot)))
                for slot, kind in carried.items()
            )
        ):
            inlined.rewind(mark)
            return False
        self._emit(snapshot, carried, path)
        return True

    def _restructure(self, path: Path) -> None:
        count, trace = self.site.count, current()
        if count is not None and count <= _SHORT:
            if trace.policy.unrolls_short_loops or count * weight(path.block.eqns) <= _MOST_COPIED:
                with containers.using(path.restructured[0]):
                    raise NeedsValue(self.site, restructuring_error(path.restructured[0]))
            trace.state(LoopSites).has_spared_a_short_loop = True
        move_into_memory(path.restructured, self.site)

    def _remembered(self, snapshot: Snapshot, context: list[_Signature]) -> dict[Slot, Kind]:
        """What this loop carried when it last met such state. Without this, nests cost 2^depth."""
        for earlier, outline in reversed(state(_Outlines).get(self.site.code, [])):
            if len(earlier) == len(context) and all(
                old[0] == new[0] and new[1] in (None, old[1]) for old, new in zip(earlier, context)
            ):
                return {
                    slot: joined
                    for slot, kind in outline.items()
                    if slot[0] < len(snapshot.nodes)
                    and kinds.is_complete(joined := kinds.join(kind_before(snapshot, slot), kind))
                }
        return {}

    def _body(self, snapshot: Snapshot, carried: dict[Slot, Kind]) -> object:
        trace = current()
        builder, index = trace.builder, None
        inputs = [] if self.count is None else [builder.index(atom_of(self.count))]
        if inputs:
            index = Scalar(inputs[0], python=True)
            if self.breaks:
                inputs.append(builder.parameter(scalar(BOOL)))
        values = [builder.parameter(aval) for kind in carried.values() for aval in kind.avals()]
        state(LoopSites).update(dict.fromkeys(inputs + values, self.site))
        install(snapshot, carried, values)
        go_on = self.trip(index)
        if interruptions.are_awaited() and self._may_be_long(builder.block):
            interruptions.poll()
        return go_on if self.breaks else None

    def _may_be_long(self, block: Block) -> bool:
        return self.count is None or needs_polls(atom_of(self.count), block.finish([]))

    def _emit(self, snapshot: Snapshot, carried: dict[Slot, Kind], path: Path) -> None:
        trace = current()
        yielded = {RESULT: _GO_ON, **carried} if self.breaks else carried
        body = path.block.finish(path.finish(yielded, snapshot))
        state(Speculation).note_loop(body)
        start = [
            a for slot, kind in carried.items() for a in kinds.flatten(kind, snapshot.before(slot))
        ]
        avals = [aval for kind in carried.values() for aval in kind.avals()]
        if self.count is None:
            results = trace.builder.emit(p.while_, start, avals, body=body)
        elif self.breaks:
            inputs = [atom_of(self.count), literal(True, BOOL), *start]
            results = trace.builder.emit(
                p.for_, inputs, [scalar(BOOL), *avals], body=body, guarded=True
            )[1:]
        else:
            results = trace.builder.emit(p.for_, [atom_of(self.count), *start], avals, body=body)
        state(LoopSites).update(dict.fromkeys(results, self.site))
        if results and trace.policy.notes_types:
            loop_types.note(results[-1], snapshot, carried)
        always_runs = self.count is None or at_least(self.count, 1)
        if path.raises and always_runs:
            raise Unreachable
        for slot, value in install(snapshot, carried, results).items():
            if always_runs and slot in path.values:
                value = _bound_if(value, path.values[slot])
                snapshot.set(slot, narrowed(value, kinds.loosened(path.kinds[slot])))


def _bound_if(value: object, last: object) -> object:
    """A loop's result, less the chance of its being unbound when the last trip has bound it."""
    options = last._options if isinstance(last, Union) else [last]
    if not isinstance(value, Union) or any(option is UNBOUND for option in options):
        return value
    bound = [option for option in value._options if option is not UNBOUND]
    return bound[0] if len(bound) == 1 else value


def _numeric_options(kind: Kind) -> int:
    options = kind.options if isinstance(kind, kinds.Either) else (kind,)
    loose = map(kinds.loosened, options)
    return sum(isinstance(each, Number | Numbers | Buffer | Jax) for each in loose)


def _signature(value: object) -> _Signature:
    """A value's type, and the value itself if it is a constant that could steer the tracing."""
    if is_number(value):
        constant = None if isinstance(value, Scalar) else repr(value)
        return (dtype_of(value), is_python(value)), constant
    if isinstance(value, Array):
        return (value.handle_type(), tuple(map(extent, value.sizes))), None
    if isinstance(value, JaxValue):
        return (JaxValue, value.weak, _signature(value.data)[0]), None
    if isinstance(value, Storage):
        return (Storage, value.item.outline()), None
    if isinstance(value, Composite):  # what a loop runs over
        return (type(value), *(_signature(part)[0] for part in value.parts)), None
    if isinstance(value, _BUILT_IN_CALLABLES):
        return getattr(value, "__qualname__", None) or repr(value), None
    if isinstance(value, tuple | Union):
        items = value if isinstance(value, tuple) else value._options
        return tuple(map(_signature, items)), None
    return (
        getattr(value, "__code__", None) or type(value),
        value if isinstance(value, str) else None,
    ), None


def _no_single_type(snapshot: Snapshot, changing: list[Slot]) -> CompileError:
    name = next(filter(None, map(snapshot.name_of, changing)), None)
    return CompileError(
        f"{f'`{name}`' if name else 'a variable'} has a new type after every trip of this loop",
        "keep each array's rank and each tuple's length the same from trip to trip",
        user_location(),
    )
