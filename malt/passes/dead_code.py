"""Removes the equations, branch results and loop state that nothing depends on.

A buffer that is only written goes too. A `while` stays, as it may never end.
"""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.operations import Effect
from malt.ir.types import Atom
from malt.ir.walk import body_of, location_of, regions, state_of, with_state

_Node = Atom | int
"""A value, or the identity of an equation."""


def remove_dead_code(jaxpr: Jaxpr) -> Jaxpr:
    return region(jaxpr.invars, _Liveness(jaxpr).kept(jaxpr), jaxpr.outvars)


class _Liveness:
    def __init__(self, jaxpr: Jaxpr) -> None:
        self._needs: dict[_Node, list[_Node]] = {}
        """For each node, what is live if it is."""
        self._buffers: set[Var] = set()
        pending: list[_Node] = list(jaxpr.outvars)
        self._scan(jaxpr, [], pending)
        self._live: set[_Node] = set()
        while pending:
            node = pending.pop()
            if isinstance(node, Var | int) and node not in self._live:
                self._live.add(node)
                pending += self._needs.get(node, ())

    def _scan(self, jaxpr: Jaxpr, around: list[_Node], roots: list[_Node]) -> None:
        for eqn in jaxpr.eqns:
            op, key = eqn.primitive, id(eqn)
            needs = self._needs[key] = list(around)
            self._needs.update({var: [key] for var in eqn.outvars})
            if op is p.alloc:
                self._buffers.add(eqn.outvars[0])
            if op is p.store and eqn.invars[0] in self._buffers:  # matters only if it is read
                self._needs[eqn.invars[0]].append(key)
            elif op.effect is Effect.WRITE or op is p.while_:
                roots.append(key)
            if op.state is None:
                needs += eqn.invars
                for inner in regions(eqn):
                    for result, output in zip(eqn.outvars, inner.outvars):
                        self._needs[result].append(output)
            else:
                state = state_of(eqn)
                for start, parameter, update, result in state:
                    self._needs[parameter] = [start, update, key]
                    self._needs[result].append(parameter)
                needs += eqn.invars[: op.state.operands]
                needs += body_of(eqn).outvars[: op.state.outputs]
                if eqn.params.get("guarded"):
                    needs.append(state[0].parameter)
            if op is p.fill:
                needs += body_of(eqn).outvars
            for inner in regions(eqn):
                # Nothing in the body of a `generate` matters unless its result does.
                self._scan(inner, [key], needs if op is p.generate else roots)

    def kept(self, jaxpr: Jaxpr) -> list[JaxprEqn]:
        return [self._pruned(eqn) for eqn in jaxpr.eqns if id(eqn) in self._live]

    def _pruned(self, eqn: JaxprEqn) -> JaxprEqn:
        op = eqn.primitive
        if not op.regions:
            return eqn
        if op.state is not None:
            state = [each for each in state_of(eqn) if each.parameter in self._live]
            return with_state(eqn, state, self.kept(body_of(eqn)))
        dead = {n for n, var in enumerate(eqn.outvars) if var not in self._live}
        params = dict(eqn.params)
        for name, inner in zip(op.regions, regions(eqn)):
            outputs = [atom for n, atom in enumerate(inner.outvars) if n not in dead]
            params[name] = region(inner.invars, self.kept(inner), outputs)
        results = [var for n, var in enumerate(eqn.outvars) if n not in dead]
        return equation(op, eqn.invars, results, params, location_of(eqn))
