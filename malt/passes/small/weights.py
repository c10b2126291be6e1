"""Lays constants out at build time: in the order in which loops read them, and in the dtype used.

It changes only those that are used by `load` alone, and so assumes that fusion has run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.types import Atom, Handle, is_literal
from malt.ir.walk import index_of, location_of, regions, with_regions


def lay_out(jaxpr: Jaxpr) -> Jaxpr:
    survey = _Survey(jaxpr)
    replaced = {id(old): new for eqn in survey.constants for old, new in _laid_out(eqn, survey)}

    def rewritten(body: Jaxpr) -> Jaxpr:
        eqns = [new for e in body.eqns for new in replaced.get(id(e), [with_regions(e, rewritten)])]
        return region(body.invars, eqns, body.outvars)

    return rewritten(jaxpr)


class _Survey:
    def __init__(self, jaxpr: Jaxpr) -> None:
        self.constants: list[JaxprEqn] = []
        self.users: dict[Var, list[JaxprEqn | None]] = defaultdict(list)
        """None stands for a region that gives it."""
        self.depths: dict[Var, int] = {}
        """How far in the innermost loop is that each variable changes with."""
        self._scan(jaxpr, 0)

    def _scan(self, jaxpr: Jaxpr, depth: int) -> None:
        for eqn in jaxpr.eqns:
            operands = [atom for atom in eqn.invars if isinstance(atom, Var)]
            for var in operands:
                self.users[var].append(eqn)
            own = max((self.depths.get(var, 0) for var in operands), default=0)
            self.depths.update(dict.fromkeys(eqn.outvars, own))
            self.constants += [eqn] if eqn.primitive is p.constant else []
            for inner in regions(eqn):
                self.depths.update((var, n) for n, var in enumerate(inner.invars, depth + 1))
                self._scan(inner, depth + len(inner.invars))
        for atom in jaxpr.outvars:
            if isinstance(atom, Var):
                self.users[atom].append(None)

    def used_only_by(self, var: Var, op: object) -> list[JaxprEqn]:
        found = [eqn for eqn in self.users[var] if eqn is not None and eqn.primitive is op]
        return found if len(found) == len(self.users[var]) else []


def _laid_out(constant: JaxprEqn, survey: _Survey) -> list[tuple[JaxprEqn, list[JaxprEqn]]]:
    """Equations, each with what is to take its place."""
    if not (loads := survey.used_only_by(constant.outvars[0], p.load)):
        return []
    value = constant.params["value"]
    conversions = [survey.used_only_by(load.outvars[0], p.convert) for load in loads]
    dtypes = {each.outvars[0].aval.dtype for own in conversions for each in own}
    is_narrowed = all(conversions) and value.dtype == np.float64 and dtypes == {np.dtype("f4")}
    order = max((_order(index_of(load), survey.depths) for load in loads), key=lambda x: x[0])[1]
    with np.errstate(over="ignore"):
        value = value.transpose(order).astype(np.float32 if is_narrowed else value.dtype, order="C")
    table = Var(Handle.dense_of(value.dtype, value.shape))
    found = [(constant, [equation(p.constant, [], [table], {"value": value}, None)])]
    for load, own in zip(loads, conversions):
        operands = [table, *(index_of(load)[axis] for axis in order)]
        for old in own if is_narrowed else [load]:
            found.append((old, [equation(p.load, operands, old.outvars, {}, location_of(old))]))
        found += [(load, [])] if is_narrowed else []
    return found


def _order(index: list[Atom], depths: Mapping[Var, int]) -> tuple[int, list[int]]:
    """How deep in loops a load is, and its axes from the one that changes least often."""
    found = [0 if is_literal(atom) else depths.get(atom, 0) for atom in index]
    return max(found, default=0), sorted(range(len(index)), key=found.__getitem__)
