"""Removes the equations, branch results and loop state that nothing depends on."""

from __future__ import annotations

from typing import Any

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.walk import location_of, region_names, regions, state_of


def remove_dead_code(jaxpr: Jaxpr) -> Jaxpr:
    liveness = _Liveness(jaxpr)
    return liveness.pruned(jaxpr, jaxpr.invars, jaxpr.outvars)


class _Liveness:
    def __init__(self, jaxpr: Jaxpr) -> None:
        self._needs: dict[Any, list[Any]] = {}
        """For a variable, or the identity of an equation: what is live if it is."""
        self._buffers: set[Var] = set()
        pending: list[Any] = list(jaxpr.outvars)
        self._scan(jaxpr, None, pending)
        self._live: set[Any] = set()
        while pending:
            node = pending.pop()
            if isinstance(node, Var | int) and node not in self._live:
                self._live.add(node)
                pending += self._needs.get(node, ())

    def _scan(self, jaxpr: Jaxpr, parent: int | None, roots: list[Any]) -> None:
        for eqn in jaxpr.eqns:
            op, key = eqn.primitive, id(eqn)
            needs = self._needs[key] = [parent]
            self._needs.update({var: [key] for var in eqn.outvars})
            if op is p.alloc:
                self._buffers.add(eqn.outvars[0])
            if op is p.store and eqn.invars[0] in self._buffers:  # matters only if it is read
                self._needs[eqn.invars[0]].append(key)
            elif op.effect is p.Effect.WRITE or op is p.while_:  # it may never end
                roots.append(key)
            if op is p.for_ or op is p.while_:
                for start, parameter, update, result in state_of(eqn):
                    self._needs[parameter] = [start, update, key]
                    self._needs[result].append(parameter)
                body = eqn.params["body"]
                needs.append(eqn.invars[0] if op is p.for_ else body.outvars[0])
                needs += body.invars[1:2] if eqn.params.get("guarded") else []
            else:
                needs += eqn.invars
                for inner in regions(eqn):
                    for result, output in zip(eqn.outvars, inner.outvars):
                        self._needs[result].append(output)
            for inner in regions(eqn):
                # Nothing in the body of a `generate` matters unless its result does.
                self._scan(inner, key, needs if op is p.generate else roots)

    def pruned(self, jaxpr: Jaxpr, inputs: list[Any], outputs: list[Any]) -> Jaxpr:
        eqns = [self._equation(eqn) for eqn in jaxpr.eqns if id(eqn) in self._live]
        return region(inputs, eqns, outputs)

    def _equation(self, eqn: JaxprEqn) -> JaxprEqn:
        op, inputs, params = eqn.primitive, eqn.invars, dict(eqn.params)
        if not region_names(eqn):
            return eqn
        if op is p.for_ or op is p.while_:
            body, counted = params["body"], int(op is p.for_)
            kept = [state for state in state_of(eqn) if state[1] in self._live]
            starts, parameters, updates, results = zip(*kept) if kept else [()] * 4
            inputs = [*inputs[:counted], *starts]
            params["body"] = self.pruned(
                body,
                [*body.invars[:counted], *parameters],
                [*body.outvars[: 1 - counted], *updates],
            )
        else:
            results = tuple(var for var in eqn.outvars if var in self._live)
            for name in region_names(eqn):
                inner = params[name]
                outputs = [out for var, out in zip(eqn.outvars, inner.outvars) if var in self._live]
                params[name] = self.pruned(inner, inner.invars, outputs)
        return equation(op, inputs, results, params, location_of(eqn))
