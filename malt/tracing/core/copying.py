"""Emits a closed jaxpr again, where the trace now stands. Derivatives build on this."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import Atom, Aval, as_var, is_literal, literal
from malt.ir.walk import body_of, region_names
from malt.tracing.core.context import current


class Copier:
    """A subclass may pass further values through regions, after the equation's own."""

    def __init__(self, keeps_rules: bool | None = None) -> None:
        self.builder = current().builder
        self.names: dict[Var, Atom] = {}
        self._keeps_rules = current().differentiating > 0 if keeps_rules is None else keeps_rules

    def read(self, atom: Atom) -> Atom:
        return atom if is_literal(atom) else self.names[atom]

    def read_handle(self, handle: Atom) -> Var:
        return as_var(self.read(handle))

    def run(self, jaxpr: Jaxpr, inputs: Sequence[Atom]) -> list[Atom]:
        self.bind(jaxpr.invars, inputs)
        self.block(jaxpr)
        return list(map(self.read, jaxpr.outvars))

    def bind(self, variables: Sequence[Var], atoms: Sequence[Atom]) -> None:
        self.names.update(zip(variables, atoms))

    def block(self, jaxpr: Jaxpr) -> None:
        for eqn in jaxpr.eqns:
            self.equation(eqn)

    def equation(self, eqn: JaxprEqn) -> None:
        op, inputs = eqn.primitive, list(map(self.read, eqn.invars))
        if op is p.graft and not self._keeps_rules:
            self.bind(eqn.outvars, inputs[:1])
        elif op is p.derived and not self._keeps_rules:
            self.bind(eqn.outvars, Copier().run(body_of(eqn), inputs))
        else:
            self.extended(eqn)

    def extended(
        self,
        eqn: JaxprEqn,
        starts: Sequence[Atom] = (),
        avals: Sequence[Aval] = (),
        enter: Callable[[Jaxpr, list[Var]], None] = lambda *_: None,
        leave: Callable[[Jaxpr], Sequence[Atom]] = lambda _: (),
    ) -> list[Var]:
        """Emit an equation with further results of these types, and give those.

        For a loop they are state, which has these `starts`. `enter` is told each region and the
        state there, and `leave` gives what the region passes on.
        """
        is_loop, inner = eqn.primitive.is_loop, {}
        for name in region_names(eqn):
            jaxpr = eqn.params[name]
            with self.builder.inside(Block()) as block:
                self.bind(jaxpr.invars, [self.builder.parameter(var.aval) for var in jaxpr.invars])
                enter(jaxpr, [self.builder.parameter(aval) for aval in avals if is_loop])
                self.block(jaxpr)
                inner[name] = block.finish([*map(self.read, jaxpr.outvars), *leave(jaxpr)])
        inputs = [*map(self.read, eqn.invars), *(starts if is_loop else ())]
        results = self.builder.imitate(eqn, inputs, avals, **inner)
        self.bind(eqn.outvars, results)
        return results[len(eqn.outvars) :]


def inline(jaxpr: Jaxpr, inputs: Sequence[Atom]) -> list[Atom]:
    return Copier().run(jaxpr, inputs)


def rebuilt(jaxpr: Jaxpr, build: Callable[[list[Var]], Sequence[Atom]]) -> Jaxpr:
    """A closed jaxpr with inputs like this one's, and what `build` emits for them."""
    builder = current().builder
    with builder.inside(Block()) as block:
        return block.finish(build([builder.parameter(var.aval) for var in jaxpr.invars]))


def without_sends(jaxpr: Jaxpr) -> Jaxpr:
    """The same computation, without what it only prints or reports."""
    return rebuilt(jaxpr, functools.partial(_Muted(keeps_rules=True).run, jaxpr))


class _Muted(Copier):
    def equation(self, eqn: JaxprEqn) -> None:
        if eqn.primitive is p.derived:
            inputs, body = list(map(self.read, eqn.invars)), without_sends(body_of(eqn))
            self.bind(eqn.outvars, self.builder.imitate(eqn, inputs, body=body))
        elif eqn.primitive is not p.send or eqn.params.get("writes"):
            super().equation(eqn)
        else:
            self.bind(eqn.outvars, [literal(False, BOOL)])
