"""Rough costs, in simple operations, for the passes that weigh work."""

from __future__ import annotations

import math

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.types import is_literal
from malt.ir.walk import regions, trip_counts

_COSTS = {p.math: 20, p.div: 4, p.rem: 12, p.real: 0, p.imag: 0, p.complex_: 0}
_UNBOUNDED = (p.while_, p.extern, p.unshare, p.parallel)
_CHEAP_MATH = {"sqrt": 6, "floor": 1, "ceil": 1, "trunc": 1, "rint": 1, "copysign": 1, "fma": 1}


def cost_of(eqn: JaxprEqn) -> int:
    """Of one equation, without its regions. Index arithmetic is folded into addresses."""
    if eqn.params.get("exact"):
        return 0
    return _CHEAP_MATH.get(eqn.params.get("name", "")) or _COSTS.get(eqn.primitive, 1)


def is_costly(eqn: JaxprEqn) -> bool:
    """Whether it is a transcendental function."""
    return cost_of(eqn) >= _COSTS[p.math]


def most_work(jaxpr: Jaxpr) -> float:
    """An upper bound for a region, which may be infinite."""
    total = 0.0
    for eqn in jaxpr.eqns:
        counts = trip_counts(eqn)
        known = [max(int(count.val), 1) for count in counts if is_literal(count)]
        if eqn.primitive in _UNBOUNDED or len(known) < len(counts):
            return math.inf
        trips = math.prod(known)
        total += cost_of(eqn) + trips * sum(map(most_work, regions(eqn)))
    return total
