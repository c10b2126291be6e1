"""Emits the reverse sweep of a prepared jaxpr: its equations backwards, on adjoints and shadows.

The reverse of a load adds to the shadow, and the reverse of a store takes from it and clears it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import overload

from malt.autodiff import buffers, gathering
from malt.autodiff.activity import refuse_derivative, varying_operands
from malt.autodiff.linearity import passed, plus
from malt.autodiff.preparation import Prepared
from malt.autodiff.recall import Recall
from malt.autodiff.shadows import Shadows
from malt.autodiff.survey import Survey, trips_of
from malt.autodiff.tape import indices
from malt.autodiff.windows import Window, evaluate
from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.costs import is_costly
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Effect, Op
from malt.ir.types import Atom, is_handle, is_inexact, scalar
from malt.ir.walk import body_of, handle_of, index_of, location_of, regions, state_of, written_by
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import current
from malt.tracing.core.derivatives import Port
from malt.tracing.core.scalar import Scalar, Size, as_scalar, atom_of, cast, maximum, python_value

Adjoints = dict[Var, Scalar]


def _makes_array(eqn: JaxprEqn) -> bool:
    """Whether its results may have shadows of their own. An active `generate` is stores by now."""
    return eqn.primitive.storage is not None and eqn.primitive not in (p.generate, p.undefined)


class Sweep:
    def __init__(
        self, prepared: Prepared, survey: Survey, transpose: Callable[..., Sequence[Value | None]]
    ) -> None:
        """`transpose` gives the cotangents of a `derived` equation's inputs."""
        self._prepared, self._survey, self._transpose = prepared, survey, transpose
        self._builder, self._is_active = current().builder, survey.activity.is_active
        self.recall = Recall(survey)
        self.shadows = Shadows(prepared, survey, self.recall)
        self._deferred: set[Var] = set()
        """The loads whose adjoints the loop around them puts in the shadow."""
        self._gathered: set[Var] = set()
        """Those of them that belong to a stencil."""
        self._owed: dict[Var, Array] = {}
        """For the loads of a costly stencil, what each trip owes them."""
        self._is_probing = False
        """On while a trip is reversed only to see what it owes, and so writes nothing."""

    def add(self, adjoints: Adjoints, atom: Atom, change: Scalar | None) -> None:
        if change is not None and self._is_active(atom):
            adjoints[atom] = plus(adjoints.get(atom), change)

    def block(self, jaxpr: Jaxpr, adjoints: Adjoints) -> None:
        """Reverse a region. What is left in `adjoints` is for its inputs or for outer values."""
        frame, locate = self.recall.frame, self._builder.locate
        for position, eqn in reversed([*enumerate(jaxpr.eqns)]):
            if not self._survey.is_relevant(eqn):
                continue
            frame.eqn, op = self._end_of(jaxpr, position), eqn.primitive
            self._builder.locate = functools.partial(_place, eqn, locate)
            if op in _RULES:
                _RULES[op](self, eqn, adjoints)
            elif is_handle(eqn.outvars[0] if eqn.outvars else eqn.invars[0]):
                self._drop(eqn)
            elif not eqn.outvars:
                refuse_derivative(eqn)
            elif (adjoint := adjoints.pop(eqn.outvars[0], None)) is not None:
                for n in varying_operands(eqn):
                    if self._is_active(eqn.invars[n]):
                        change = passed(eqn, n, adjoint, self.recall.read, backward=True)
                        self.add(adjoints, eqn.invars[n], change)
        self._builder.locate = locate

    def _end_of(self, jaxpr: Jaxpr, position: int) -> JaxprEqn:
        """An equation; or, if it makes arrays, the last of those that measure and number them."""
        found = jaxpr.eqns[position]
        for eqn in jaxpr.eqns[position + 1 :] if _makes_array(found) else ():
            is_aside = eqn.primitive.effect is Effect.NONE or any(
                a is self._prepared.counter for a in eqn.invars
            )
            if not is_aside or self._survey.is_relevant(eqn):
                break
            found = eqn
        return found

    def _drop(self, eqn: JaxprEqn) -> None:
        if _makes_array(eqn):
            for var in eqn.outvars:
                if var in self._prepared.locators:
                    self.shadows.drop(var, self.shadows.number(var))

    def _element(self, access: JaxprEqn) -> tuple[Array, list[Size]]:
        index = [python_value(self.recall.read(atom)) for atom in index_of(access)]
        return self.shadows.of(handle_of(access)), index

    def _load(self, eqn: JaxprEqn, adjoints: Adjoints) -> None:
        (var,) = eqn.outvars
        if var in adjoints and var not in self._deferred and not self._is_probing:
            _accumulate(*self._element(eqn), adjoints.pop(var))

    def _store(self, eqn: JaxprEqn, adjoints: Adjoints) -> None:
        if not self._is_probing:
            self.recall.undo(eqn)
        if not self._is_active(handle_of(eqn)):
            return
        shadow, index = self._element(eqn)
        self.add(adjoints, eqn.invars[1], shadow.load(*index))
        if not eqn.params.get("first") and not self._is_probing:
            shadow.store(index, 0)

    def _extern(self, eqn: JaxprEqn, adjoints: Adjoints) -> None:
        self._survey.activity.require_derivative(eqn)
        for handle in filter(self._is_active, written_by(eqn)):
            nests.fill(self.shadows.of(handle), lambda *_: 0)

    def _unshare(self, eqn: JaxprEqn, adjoints: Adjoints) -> None:
        source, (result,), shadows = handle_of(eqn), eqn.outvars, self.shadows
        old, new, number = shadows.of(source), shadows.of(result), shadows.number(result)

        def copied() -> None:
            buffers.add_into(old, new)
            shadows.drop(result, number)

        nests.when(shadows.number(source) != number, copied)

    def _derived(self, eqn: JaxprEqn, adjoints: Adjoints) -> None:
        inputs = list(zip(eqn.params["inputs"], eqn.invars))
        outputs = list(zip(eqn.params["outputs"], [*eqn.outvars, *written_by(eqn)]))

        def primal(port: Port, atom: Atom) -> Value:
            if not is_handle(atom):
                return Scalar(self.recall.read(atom))
            return port.seen(self.recall.contents(atom, self._prepared.sizes[atom], eqn))

        def cotangent(port: Port, var: Var) -> Value | None:
            if is_handle(var) and self._is_active(var):
                return port.seen(self.shadows.of(var))
            return adjoints.pop(var, None)

        cotangents = [cotangent(*pair) for pair in outputs]
        wanted = [self._is_active(atom) for _, atom in inputs]
        found: Sequence[Value | None] = []
        if any(wanted) and any(each is not None for each in cotangents):
            sides = (_Lazy(primal, inputs), _Lazy(primal, outputs))
            found = self._transpose(eqn, *sides, cotangents, wanted)
        for handle in filter(self._is_active, written_by(eqn)):
            nests.fill(self.shadows.of(handle), lambda *_: 0)
        for (port, atom), change, is_wanted in zip(inputs, found, wanted):
            if is_wanted and change is not None and is_handle(atom):
                self.shadows.add(atom, port.stored(change), eqn.params["rule"].gives_new)
            elif is_wanted and change is not None:
                self.add(adjoints, atom, as_scalar(buffers.conformed(change, Scalar(atom))))
        self._drop(eqn)

    def _if(self, eqn: JaxprEqn, adjoints: Adjoints) -> None:
        condition, arms = self.recall.read(eqn.invars[0]), []
        given = [adjoints.pop(var, None) for var in eqn.outvars]
        for jaxpr in regions(eqn):
            inner: Adjoints = {}
            with self._builder.inside(Block()) as block, self.recall.inside(jaxpr):
                for atom, adjoint in zip(jaxpr.outvars, given):
                    self.add(inner, atom, adjoint)
                self.block(jaxpr, inner)
            arms.append((block, inner))
        outer = list({**arms[0][1], **arms[1][1]})
        yes, no = (
            block.finish([_or_zero(inner, var).atom for var in outer]) for block, inner in arms
        )
        results = self._builder.emit(
            p.if_, [condition], [var.aval for var in outer], then=yes, otherwise=no
        )
        for var, result in zip(outer, results):
            self.add(adjoints, var, Scalar(result))

    def _loop(self, eqn: JaxprEqn, adjoints: Adjoints) -> None:
        with self.recall.nest(eqn):
            is_flat = self.recall.frame.nest is not None
            found = gathering.stencils_of(eqn, self._survey) if is_flat else []
            stencils = [window for window in found if self._deferred.isdisjoint(window.shifts)]
            self._deferred.update(var for window in stencils for var in window.shifts)
            if stencils and any(map(is_costly, body_of(stencils[0].loops[-1]).eqns)):
                return self._through_temporaries(stencils, adjoints)
            for window in stencils:
                self._gather(window, functools.partial(self._probe, window.loops, adjoints))
            self._trips(eqn, adjoints, is_flat)

    def _trips(self, eqn: JaxprEqn, adjoints: Adjoints, is_flat: bool) -> None:
        survey, builder, body = self._survey, self._builder, body_of(eqn)
        count, index = trips_of(eqn)
        trips = python_value(self.recall.read(count))
        states = [
            s for s in state_of(eqn) if is_inexact(s.parameter) and not is_handle(s.parameter)
        ]
        states = [s for s in states if self._is_active(s.parameter) or self._is_active(s.result)]
        given = {state.result: _or_zero(adjoints, state.result) for state in states}
        carried = [state for state in states if not survey.is_sum(state.parameter, state.update)]
        is_unordered = is_flat and survey.is_unordered(eqn)
        steady = self._steady_loads(eqn) if is_flat else {}
        self._deferred.update(steady)
        inner: Adjoints = {}
        with builder.inside(Block()) as block, self.recall.inside(body, eqn) as frame:
            position = python_value(builder.parameter(scalar(INT)))
            frame.values[index] = atom_of(position if is_unordered else trips - 1 - position)
            now = given | {s.result: Scalar(builder.parameter(s.result.aval)) for s in carried}
            for state in states:
                self.add(inner, state.update, now[state.result])
            self.block(body, inner)
            self._keep_owed(frame.loops, inner)
            following = [_or_zero(inner, state.parameter) for state in carried]
            summed = [var for var in inner if var in steady or survey.is_outside(var, eqn)]
            following += [
                plus(Scalar(builder.parameter(var.aval)), inner[var], reorder=True)
                for var in summed
            ]
        starts = [given[s.result] for s in carried] + [cast(0, var.aval.dtype) for var in summed]
        results = builder.emit(
            p.for_,
            list(map(atom_of, [trips, *starts])),
            [each.atom.aval for each in starts],
            body=block.finish([each.atom for each in following]),
            **({"elementwise": True} if is_unordered and self._writes_apart(eqn) else {}),
        )
        given |= {state.result: Scalar(var) for state, var in zip(carried, results)}
        for state in states:
            adjoints.pop(state.result, None)
            self.add(adjoints, state.start, given[state.result])
        for var, total in zip(summed, map(Scalar, results[len(carried) :])):
            if var in steady:
                shadow = self.shadows.of(handle_of(steady[var]))
                place = [evaluate(survey.form(a), self.recall.read) for a in index_of(steady[var])]
                nests.when(trips > 0, lambda: _accumulate(shadow, place, total))
            else:
                self.add(adjoints, var, total)

    def _steady_loads(self, loop: JaxprEqn) -> dict[Var, JaxprEqn]:
        """The loads of one element on every trip, whose adjoints can be summed in a register."""
        survey = self._survey
        return {
            eqn.outvars[0]: eqn
            for eqn in body_of(loop).eqns
            if eqn.primitive is p.load
            and survey.is_relevant(eqn)
            and survey.is_outside(handle_of(eqn), loop)
            and all(survey.is_steady(survey.form(atom), loop) for atom in index_of(eqn))
            and not survey.is_written_in(handle_of(eqn), loop)
        }

    def _writes_apart(self, loop: JaxprEqn) -> bool:
        """Whether the loop's reverse writes no element on two trips."""
        accesses = [e for e in self._survey.accesses(loop) if self._gathered.isdisjoint(e.outvars)]
        return self._survey.keeps_apart(loop, accesses, accesses)

    def _gather(self, window: Window, owed: Callable[[Var, list[Size]], Scalar]) -> None:
        self._gathered.update(window.shifts)
        target = window.within(self.shadows.of(window.handle), self.recall.read)
        counts = [python_value(self.recall.read(loop.invars[0])) for loop in window.loops]
        offsets = {var: window.offsets(var) for var in window.shifts}
        gathering.gather(target, counts, offsets, owed)

    def _probe(
        self, loops: Sequence[JaxprEqn], adjoints: Adjoints, load: Var, trip: list[Size]
    ) -> Scalar:
        """What one trip of a perfect nest owes to one of its loads."""
        with contextlib.ExitStack() as frames:
            for loop, index in zip(loops, trip):
                body, inner = body_of(loop), Adjoints()
                frame = frames.enter_context(self.recall.inside(body, loop))
                frame.values[body.invars[0]] = atom_of(index)
                for state in state_of(loop):
                    self.add(inner, state.update, adjoints.get(state.result))
                adjoints = inner
            self._is_probing = True
            self.block(body, adjoints)
            self._is_probing = False
        return _or_zero(adjoints, load)

    def _through_temporaries(self, stencils: list[Window], adjoints: Adjoints) -> None:
        """Reverse each trip once and keep what it owes, where probing would repeat much work."""
        loops = stencils[0].loops
        shape = [maximum(python_value(self.recall.read(loop.invars[0])), 0) for loop in loops]
        for var in (var for window in stencils for var in window.shifts):
            self._owed[var] = nests.allocate(shape, var.aval.dtype)
            self._gathered.add(var)
        self._trips(loops[0], adjoints, is_flat=True)
        for window in stencils:
            self._gather(window, lambda load, trip: self._owed[load].load(*trip))

    def _keep_owed(self, loops: tuple[JaxprEqn, ...], adjoints: Adjoints) -> None:
        for var, array in self._owed.items():
            if loops and self._survey.home[var] is body_of(loops[-1]):
                array.store(
                    indices(loops[-array.ndim :], self.recall.read), _or_zero(adjoints, var)
                )


_RULES: dict[Op, Callable[[Sweep, JaxprEqn, Adjoints], None]] = {
    p.load: Sweep._load,
    p.store: Sweep._store,
    p.extern: Sweep._extern,
    p.unshare: Sweep._unshare,
    p.derived: Sweep._derived,
    p.if_: Sweep._if,
    p.for_: Sweep._loop,
    p.while_: Sweep._loop,
}


class _Lazy(Sequence[Value]):
    """The inputs or the outputs of an equation. Only those that a rule looks at are saved."""

    def __init__(self, obtain: Callable[..., Value], pairs: Sequence[tuple[Port, Atom]]) -> None:
        self._count, self._item = len(pairs), functools.cache(lambda n: obtain(*pairs[n]))

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, position: int) -> Value: ...
    @overload
    def __getitem__(self, position: slice) -> list[Value]: ...
    def __getitem__(self, position: int | slice) -> Value | list[Value]:
        if isinstance(position, slice):
            return list(map(self._item, range(self._count)[position]))
        return self._item(position)


def _place(eqn: JaxprEqn, otherwise: Callable[[], Location | None]) -> Location | None:
    return location_of(eqn) or otherwise()


def _or_zero(adjoints: Adjoints, var: Var) -> Scalar:
    return adjoints[var] if var in adjoints else cast(0, var.aval.dtype)


def _accumulate(shadow: Array, index: list[Size], change: Scalar) -> None:
    shadow.store(index, plus(shadow.load(*index), change, reorder=True))
