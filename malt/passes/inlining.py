"""Replaces each load from a fused array with the code that computes the element."""

from __future__ import annotations

from collections import ChainMap
from typing import Any

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.linear import Linear, combine
from malt.ir.types import Atom, is_literal
from malt.ir.walk import location_of, region_names


def inline(jaxpr: Jaxpr, fused: set[Var]) -> Jaxpr:
    return _Inliner(fused).region(jaxpr, {}, ChainMap())


class _Inliner:
    def __init__(self, fused: set[Var]) -> None:
        self._fused = fused
        self._bodies: dict[Var, tuple[Jaxpr, dict[Var, Atom]]] = {}
        self._forms: dict[Var, Linear] = {}

    def region(self, jaxpr: Jaxpr, names: Any, elements: ChainMap[Any, Atom]) -> Jaxpr:
        inputs = [Var(var.aval) for var in jaxpr.invars]
        names.update(zip(jaxpr.invars, inputs))
        eqns: list[JaxprEqn] = []
        outputs = self._copy(jaxpr, names, elements.new_child(), eqns)
        return region(inputs, eqns, outputs)

    def _copy(
        self, jaxpr: Jaxpr, names: Any, elements: ChainMap[Any, Atom], eqns: list[JaxprEqn]
    ) -> list[Atom]:
        """Append a renamed copy of the equations, and give the copy's outputs."""

        def renamed(atoms: list[Atom]) -> list[Atom]:
            return [atom if is_literal(atom) else names[atom] for atom in atoms]

        for eqn in jaxpr.eqns:
            op = eqn.primitive
            if op is p.generate and eqn.outvars[0] in self._fused:
                self._bodies[eqn.outvars[0]] = (eqn.params["body"], names)
            elif op is p.load and eqn.invars[0] in self._fused:
                index = renamed(eqn.invars[1:])
                names[eqn.outvars[0]] = self._element(eqn.invars[0], index, elements, eqns)
            else:
                inputs, outputs = renamed(eqn.invars), [Var(var.aval) for var in eqn.outvars]
                inner = {
                    name: self.region(eqn.params[name], names, elements)
                    for name in region_names(eqn)
                }
                eqns.append(
                    equation(op, inputs, outputs, {**eqn.params, **inner}, location_of(eqn))
                )
                names.update(zip(eqn.outvars, outputs))
                if eqn.params.get("exact"):
                    self._record_form(op, inputs, outputs[0])
        return renamed(jaxpr.outvars)

    def _element(
        self, array: Var, index: list[Atom], elements: ChainMap[Any, Atom], eqns: list[JaxprEqn]
    ) -> Atom:
        key = (array, *map(self._form, index))
        if key not in elements:
            body, names = self._bodies[array]
            local = ChainMap(dict(zip(body.invars, index)), names)
            (elements[key],) = self._copy(body, local, elements, eqns)
        return elements[key]

    def _form(self, atom: Atom) -> Linear:
        return (
            Linear(int(atom.val)) if is_literal(atom) else self._forms.get(atom) or Linear.of(atom)
        )

    def _record_form(self, op: p.Op, inputs: list[Atom], result: Var) -> None:
        a, b = map(self._form, inputs)
        form = combine(op, a, b)
        self._forms[result] = Linear.of(frozenset((a, b))) if form is None else form
