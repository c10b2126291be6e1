"""Gives a program its results as outputs, in place of the exits that carry them.

It assumes that an `exit` which returns has the message `RETURN`, a true condition and only dense
arrays. Afterwards every `exit` that is left is a failure. No other pass may follow.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, equation, region
from malt.ir.jumps import Jump, without_jumps
from malt.ir.types import Atom, Aval, Handle, handle_type, is_handle
from malt.ir.walk import equations, location_of, with_regions

RETURN = "return"


def with_results(program: Jaxpr) -> Jaxpr:
    returns = list(filter(_is_return, equations(program)))
    if not returns:
        return program
    for eqn in returns:
        if list(map(_kind, eqn.invars)) != list(map(_kind, returns[0].invars)):
            raise CompileError(
                "the types of the results depend on run-time values, and an MLIR function has one",
                "return the same numbers and arrays on every path",
                location_of(eqn),
            )
    types = [_common(values) for values in zip(*(eqn.invars[1:] for eqn in returns))]
    jump = Jump(program)

    def jumping(jaxpr: Jaxpr) -> Jaxpr:
        eqns = [
            equation(p.exit_, eqn.invars, [], {"message": jump}, location_of(eqn))
            if _is_return(eqn)
            else with_regions(eqn, jumping)
            for eqn in jaxpr.eqns
        ]
        return region(jaxpr.invars, eqns, jaxpr.outvars)

    routes = {jump: (1, range(len(types)))}
    eqns, (_, *results) = without_jumps(jumping(program).eqns, routes, types)
    return region(program.invars, eqns, results)


def _is_return(eqn: JaxprEqn) -> bool:
    return eqn.primitive is p.exit_ and eqn.params["message"] == RETURN


def _kind(atom: Atom) -> tuple[object, ...]:
    return is_handle(atom), atom.aval.dtype, len(atom.aval.shape)


def _common(values: Sequence[Atom]) -> Aval:
    if not is_handle(values[0]):
        return values[0].aval
    return functools.reduce(Handle.join, map(handle_type, values))
