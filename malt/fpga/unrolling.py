"""Decides how many copies of a loop's body the hardware gets."""

from __future__ import annotations

import math

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr
from malt.ir.types import is_literal
from malt.ir.walk import equations, regions, trip_counts

_WIRING = frozenset({p.load, p.store, p.view, p.for_, p.generate, p.fill, p.convert})


def copies(count: int, body: Jaxpr, most: int | None) -> int:
    """A divisor of the count, such that a nest has at most so many copies of its innermost body."""
    if most is None or count <= 1 or _only_moves(body):
        return count
    room = most / _trips_inside(body)
    return max(n for n in range(1, min(count, most) + 1) if count % n == 0 and n <= max(room, 1))


def _only_moves(body: Jaxpr) -> bool:
    """Copies of such a body are only wires, where a loop would need multiplexers."""
    return all(eqn.primitive in _WIRING for eqn in equations(body))


def _trips_inside(body: Jaxpr) -> float:
    """Those of its longest nest."""
    longest = 1.0
    for eqn in body.eqns:
        counts = [int(each.val) if is_literal(each) else math.inf for each in trip_counts(eqn)]
        trips = math.inf if eqn.primitive is p.while_ else math.prod(filter(None, counts))
        for inner in regions(eqn):
            if not _only_moves(inner):
                longest = max(longest, trips * _trips_inside(inner))
    return longest
