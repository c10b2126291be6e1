"""Rough costs, in simple operations, for the passes that weigh work."""

from __future__ import annotations

import math
from collections.abc import Iterable

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.types import is_literal
from malt.ir.walk import has_answer, regions, trip_counts

_COSTS = {p.math: 20, p.div: 4, p.rem: 12, p.real: 0, p.imag: 0, p.complex_: 0, p.contract: 100}
_UNBOUNDED = (p.while_, p.extern, p.unshare, p.parallel, p.call, p.contract, p.reduce)
_CHEAP_MATH = {"sqrt": 6, "floor": 1, "ceil": 1, "trunc": 1, "rint": 1, "copysign": 1, "fma": 1}
_UNKNOWN_TRIPS = 16
_LOOP_WEIGHT, _SEND_WEIGHT = 30, 10
"""LLVM takes about as long for each of these as for so many other equations."""


def cost_of(eqn: JaxprEqn) -> int:
    """Of one equation, without its regions. Index arithmetic is folded into addresses."""
    if eqn.params.get("exact"):
        return 0
    if eqn.primitive is p.call:
        callee = eqn.params["callee"]
        return int(callee.work * (_UNKNOWN_TRIPS if callee.is_recursive else 1)) + 5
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


def typical_work(jaxpr: Jaxpr) -> float:
    """A guess for a region, whatever its sizes."""
    total = 0.0
    for eqn in jaxpr.eqns:
        counts = [max(int(n.val), 1) if is_literal(n) else _UNKNOWN_TRIPS for n in trip_counts(eqn)]
        trips = _UNKNOWN_TRIPS if eqn.primitive is p.while_ else math.prod(counts)
        total += cost_of(eqn) + trips * sum(map(typical_work, regions(eqn)))
    return min(total, 1e15)


def weight(eqns: Iterable[JaxprEqn]) -> int:
    """How much there is to compile. Most array operations will be fused with others."""
    total = 0
    for eqn in eqns:
        total += _LOOP_WEIGHT if eqn.primitive.state else _SEND_WEIGHT if has_answer(eqn) else 1
        total += sum(weight(inner.eqns) for inner in regions(eqn))
    return total
