"""Walks over nested jaxprs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation

_REGION_NAMES = {
    p.generate: ("body",),
    p.fill: ("body",),
    p.parallel: ("body",),
    p.for_: ("body",),
    p.while_: ("body",),
    p.if_: ("then", "otherwise"),
}


def region_names(eqn: JaxprEqn) -> tuple[str, ...]:
    return _REGION_NAMES.get(eqn.primitive, ())


def regions(eqn: JaxprEqn) -> list[Jaxpr]:
    return [eqn.params[name] for name in region_names(eqn)]


def with_regions(eqn: JaxprEqn, rewrite: Callable[[Jaxpr], Jaxpr]) -> JaxprEqn:
    """The equation with each of its regions rewritten."""
    inner = {name: rewrite(eqn.params[name]) for name in region_names(eqn)}
    if not inner:
        return eqn
    return equation(
        eqn.primitive, eqn.invars, eqn.outvars, {**eqn.params, **inner}, location_of(eqn)
    )


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation at any depth, in program order."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in regions(eqn):
            yield from equations(inner)


def location_of(eqn: JaxprEqn) -> Location | None:
    return eqn.source_info.location


def state_of(loop: JaxprEqn) -> Iterator[tuple[Any, Var, Any, Var]]:
    """For each value that a loop carries: its start, its parameter, its update and its result."""
    body, counted = loop.params["body"], loop.primitive is p.for_
    return zip(
        loop.invars[counted:], body.invars[counted:], body.outvars[not counted :], loop.outvars
    )


def joins(eqn: JaxprEqn) -> Iterator[tuple[Any, Var]]:
    """Each value that a branch or a loop passes on, with a variable that it becomes."""
    if eqn.primitive is p.if_:
        for arm in regions(eqn):
            yield from zip(arm.outvars, eqn.outvars)
    elif eqn.primitive is p.for_ or eqn.primitive is p.while_:
        for start, parameter, update, result in state_of(eqn):
            yield from itertools.product((start, update), (parameter, result))


class FreeVariables:
    """The variables that each equation uses, inside its regions too, computed once."""

    def __init__(self) -> None:
        self._of_region: dict[int, tuple[Jaxpr, dict[Var, None]]] = {}

    def of(self, eqn: JaxprEqn) -> dict[Var, None]:
        used = dict.fromkeys(atom for atom in eqn.invars if isinstance(atom, Var))
        for inner in regions(eqn):
            used.update(self.of_region(inner))
        return used

    def of_region(self, jaxpr: Jaxpr) -> dict[Var, None]:
        if id(jaxpr) not in self._of_region:
            used = dict.fromkeys(atom for atom in jaxpr.outvars if isinstance(atom, Var))
            for eqn in reversed(jaxpr.eqns):
                used.update(self.of(eqn))
                for var in eqn.outvars:
                    used.pop(var, None)
            for var in jaxpr.invars:
                used.pop(var, None)
            self._of_region[id(jaxpr)] = (jaxpr, used)
        return self._of_region[id(jaxpr)][1]
