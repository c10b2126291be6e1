"""Forward mode: emits a jaxpr with a tangent for each active scalar and a twin for each handle."""

from __future__ import annotations

from collections.abc import Sequence

from malt.autodiff import buffers
from malt.autodiff.activity import Activity, refuse_derivative, varying_operands
from malt.autodiff.linearity import passed, plus
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Effect
from malt.ir.types import Atom, as_var, handle_type, is_handle, is_inexact, literal
from malt.ir.walk import body_of, state_of, written_by
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import trusted
from malt.tracing.core.copying import Copier
from malt.tracing.core.scalar import Scalar

_MIRRORED = {
    p.alloc: 0,
    p.undefined: 0,
    p.view: 1,
    p.load: 1,
    p.unshare: 1,
    p.fetch: 1,
    p.store: 2,
    p.stash: 2,
}
"""With twins and tangents for so many first operands, the equation gives the twin or tangent."""


def value_of(atom: Atom) -> Value:
    return Array(atom) if is_handle(atom) else Scalar(atom)


def push_forward(
    jaxpr: Jaxpr, inputs: Sequence[Atom], tangents: Sequence[Value | None], results: int
) -> tuple[list[Atom], list[Value]]:
    """The outputs, and the tangents of the first `results`, given those of the first inputs."""
    seeds = {var: each for var, each in zip(jaxpr.invars, tangents) if each is not None}
    activity = Activity(jaxpr, list(seeds), jaxpr.outvars[:results])
    pusher = _Pusher(activity)
    with trusted():
        for var, atom in zip(jaxpr.invars, inputs):
            if activity.is_active(var):
                pusher.tangents[var] = _first_tangent(atom, seeds.get(var))
        outputs = pusher.run(jaxpr, inputs)
        return outputs, [
            value_of(pusher.tangents[var])
            if activity.is_active(var)
            else buffers.zeros_like(value_of(atom))
            for var, atom in zip(jaxpr.outvars[:results], outputs)
        ]


def _first_tangent(atom: Atom, given: Value | None) -> Atom:
    if given is not None and (not is_handle(atom) or handle_type(atom).dense):
        made = buffers.conformed(given, value_of(atom))
        return made.buffer if is_handle(atom) else made.atom
    twin = buffers.zeros_laid_out_like(as_var(atom))
    if given is not None:
        nests.fill(Array(twin), given.load)
    return twin


class _Pusher(Copier):
    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self._activity = activity
        self.tangents: dict[Var, Atom] = {}

    def _tangent(self, atom: Atom) -> Atom:
        if self._activity.is_active(atom):
            return self.tangents[atom]
        return literal(0, atom.aval.dtype)

    def equation(self, eqn: JaxprEqn) -> None:
        op, is_active = eqn.primitive, self._activity.is_active
        if op.effect is Effect.NESTED:
            return self._control(eqn)
        super().equation(eqn)
        if not any(map(is_active, (*eqn.outvars, *written_by(eqn)))):
            return
        if op in _MIRRORED:
            own = _MIRRORED[op]
            inputs = [*map(self._tangent, eqn.invars[:own]), *map(self.read, eqn.invars[own:])]
            self.tangents.update(zip(eqn.outvars, self.builder.imitate(eqn, inputs)))
        elif op is p.generate:
            self._generate(eqn)
        elif op is p.constant:
            self.tangents[eqn.outvars[0]] = buffers.zeros_laid_out_like(
                self.read_handle(eqn.outvars[0])
            )
        elif op is p.extern:
            self._activity.require_derivative(eqn)
            for handle in filter(is_active, written_by(eqn)):
                nests.fill(Array(self.tangents[handle]), lambda *_: 0)
        elif op is p.derived:
            self._derived(eqn)
        else:
            total, reorder = None, eqn.params.get("reorder", False)
            for n in varying_operands(eqn):
                if is_active(operand := eqn.invars[n]):
                    change = Scalar(self.tangents[operand])
                    total = plus(total, passed(eqn, n, change, self.read, False), reorder)
            assert total is not None, "an active result has an active operand"
            self.tangents[eqn.outvars[0]] = total.atom

    def _generate(self, eqn: JaxprEqn) -> None:
        body = body_of(eqn)
        with self.builder.inside(Block()) as block:
            self.run(body, [self.builder.parameter(var.aval) for var in body.invars])
        body = block.finish([self._tangent(body.outvars[0])])
        sizes = list(map(self.read, eqn.invars))
        (self.tangents[eqn.outvars[0]],) = self.builder.imitate(eqn, sizes, body=body)

    def _control(self, eqn: JaxprEqn) -> None:
        is_active = self._activity.is_active
        if eqn.primitive is p.if_:
            kept, starts = [n for n, var in enumerate(eqn.outvars) if is_active(var)], []
        else:
            states = state_of(eqn)
            kept = [
                n
                for n, state in enumerate(states)
                if is_active(state.parameter) or is_active(state.result)
            ]
            starts = [self._tangent(states[n].start) for n in kept]
        # The state ends a region's inputs and outputs.
        places = [n - len(eqn.outvars) for n in kept]

        def enter(body: Jaxpr, state: list[Var]) -> None:
            self.tangents.update((body.invars[place], var) for var, place in zip(state, places))

        def leave(body: Jaxpr) -> list[Atom]:
            return [self._tangent(body.outvars[place]) for place in places]

        results = self.extended(eqn, starts, [eqn.outvars[n].aval for n in kept], enter, leave)
        self.tangents.update((eqn.outvars[n], var) for n, var in zip(kept, results))

    def _derived(self, eqn: JaxprEqn) -> None:
        rule, is_active = eqn.params["rule"], self._activity.is_active
        inputs = list(zip(eqn.params["inputs"], eqn.invars))
        outputs = list(zip(eqn.params["outputs"], [*eqn.outvars, *written_by(eqn)]))
        found: Sequence[Value | None] = [None] * len(outputs)
        if any(is_active(atom) for _, atom in inputs):
            if rule.jvp is None:
                refuse_derivative(eqn, " in forward mode" if rule.vjp else "")
            primals, results = (
                [port.value(self.read(atom)) for port, atom in side] for side in (inputs, outputs)
            )
            tangents = [
                port.value(self.tangents[atom], getattr(primal, "sizes", ()))
                if is_active(atom)
                else None
                if rule.skips_zeros or not is_inexact(atom)
                else buffers.zeros_like(primal)
                for (port, atom), primal in zip(inputs, primals)
            ]
            found = rule.jvp(primals, results, tangents)
        for (port, var), tangent in zip(outputs, found):
            if is_active(var):
                like = value_of(self.read(var))
                made = buffers.zeros_like(like) if tangent is None else port.stored(tangent)
                if var in eqn.outvars:
                    self.tangents[var] = _first_tangent(self.read(var), made)
                else:
                    nests.fill(Array(self.tangents[var]), made.load)
