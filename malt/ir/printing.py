"""Prints a jaxpr whose regions use the variables around them."""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.walk import FreeVariables, location_of, region_names


def show(jaxpr: Jaxpr) -> str:
    """JAX's own notation, in which each region lists what it captures before the semicolon."""
    return str(_closed(jaxpr, FreeVariables(), []))


def _closed(jaxpr: Jaxpr, free: FreeVariables, captured: list[Var]) -> Jaxpr:
    eqns = [_with_captures(eqn, free) for eqn in jaxpr.eqns]
    return region(jaxpr.invars, eqns, jaxpr.outvars, captured)


def _with_captures(eqn: JaxprEqn, free: FreeVariables) -> JaxprEqn:
    params = dict(eqn.params)
    captured: dict[Var, None] = {}
    for name in region_names(eqn):
        captured.update(free.of_region(params[name]))
    for name in region_names(eqn):
        params[name] = _closed(params[name], free, list(captured))
    params.pop("many", None)
    if eqn.primitive in (p.function, p.contract):
        params["body"] = _closed(params["body"], free, [])
    if "value" in params:
        params["value"] = "..."
    return equation(eqn.primitive, [*captured, *eqn.invars], eqn.outvars, params, location_of(eqn))
