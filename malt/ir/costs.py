"""Rough costs, in simple operations, for the passes that weigh work."""

from __future__ import annotations

import math

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.types import Atom, is_literal
from malt.ir.walk import regions

_COSTS = {p.math: 20, p.div: 4, p.rem: 12, p.real: 0, p.imag: 0, p.complex_: 0}
_CHEAP_MATH = {"sqrt": 6, "floor": 1, "ceil": 1, "trunc": 1, "rint": 1, "copysign": 1, "fma": 1}


def cost_of(eqn: JaxprEqn) -> int:
    """Of one equation, without its regions. Index arithmetic is folded into addresses."""
    if eqn.params.get("exact"):
        return 0
    return _CHEAP_MATH.get(eqn.params.get("name", "")) or _COSTS.get(eqn.primitive, 1)


def is_costly(eqn: JaxprEqn) -> bool:
    """Whether it is a transcendental function."""
    return cost_of(eqn) >= _COSTS[p.math]


def trip_counts(eqn: JaxprEqn) -> list[Atom]:
    """The lengths of the counted loops that an equation is."""
    return eqn.invars if eqn.primitive is p.generate else eqn.invars[: eqn.primitive is p.for_]


def most_work(jaxpr: Jaxpr) -> float:
    """An upper bound for a region, which may be infinite."""
    total = 0.0
    for eqn in jaxpr.eqns:
        counts = trip_counts(eqn)
        if eqn.primitive in (p.while_, p.extern, p.unshare, p.parallel) or not all(
            map(is_literal, counts)
        ):
            return math.inf
        trips = math.prod(max(int(count.val), 1) for count in counts)
        total += cost_of(eqn) + trips * sum(map(most_work, regions(eqn)))
    return total
