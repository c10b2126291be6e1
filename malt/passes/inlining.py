"""Replaces each load from a fused array with the code that computes the element."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, MutableMapping

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.linear import Forms, Linear
from malt.ir.types import Atom, is_literal
from malt.ir.walk import handle_of, location_of, region_names

_Names = MutableMapping[Var, Atom]
_Elements = ChainMap[Hashable, Atom]
"""The elements that have been computed in this region or around it, by array and index."""


def inline(jaxpr: Jaxpr, fused: set[Var]) -> Jaxpr:
    return _Inliner(fused).region(jaxpr, {}, ChainMap())


class _Indices(Forms[Hashable]):
    """Equal forms are one index, even where each has computed a product for itself."""

    def term(self, var: Var) -> Hashable:
        return var

    def product(self, var: Var, a: Linear[Hashable], b: Linear[Hashable]) -> Hashable:
        return frozenset((a, b))


class _Inliner:
    def __init__(self, fused: set[Var]) -> None:
        self._fused = fused
        self._bodies: dict[Var, tuple[Jaxpr, _Names]] = {}
        self._definitions: dict[Var, JaxprEqn] = {}
        self._indices = _Indices(self._definitions)

    def region(self, jaxpr: Jaxpr, names: _Names, elements: _Elements) -> Jaxpr:
        inputs = [Var(var.aval) for var in jaxpr.invars]
        names.update(zip(jaxpr.invars, inputs))
        eqns: list[JaxprEqn] = []
        outputs = self._copy(jaxpr, names, elements.new_child(), eqns)
        return region(inputs, eqns, outputs)

    def _copy(
        self, jaxpr: Jaxpr, names: _Names, elements: _Elements, eqns: list[JaxprEqn]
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
                names[eqn.outvars[0]] = self._element(handle_of(eqn), index, elements, eqns)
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
                self._definitions.update(dict.fromkeys(outputs, eqns[-1]))
        return renamed(jaxpr.outvars)

    def _element(
        self, array: Var, index: list[Atom], elements: _Elements, eqns: list[JaxprEqn]
    ) -> Atom:
        key = (array, *map(self._indices.form, index))
        if key not in elements:
            body, names = self._bodies[array]
            local = ChainMap[Var, Atom](dict(zip(body.invars, index)), names)
            (elements[key],) = self._copy(body, local, elements, eqns)
        return elements[key]
