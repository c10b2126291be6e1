"""Turns each `generate` into loops, whose counters can then be as narrow as the target's pointers.

MLIR gives the loops of a `linalg` operation 64 bits.
"""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, equation, region
from malt.ir.types import Atom
from malt.ir.walk import body_of, location_of, with_regions
from malt.ir.writing import Code


def as_loops(jaxpr: Jaxpr) -> Jaxpr:
    eqns = []
    for eqn in jaxpr.eqns:
        eqn = with_regions(eqn, as_loops)
        eqns += _nest(eqn) if eqn.primitive is p.generate else [eqn]
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _nest(generate: JaxprEqn) -> list[JaxprEqn]:
    code, (array,) = Code(location_of(generate)), generate.outvars

    def store(*index: Atom) -> None:
        code.store(array, *code.run(body_of(generate), index), *index)

    code.nest(generate.invars, store, elementwise=True)
    return [equation(p.alloc, generate.invars, [array], {}, code.location), *code.eqns]
