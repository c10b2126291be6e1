"""Replaces each `contract` with its code, or keeps that in a function until later.

The user's passes meet it as a `linalg` operation, which adds to its result. If they leave that as
it is, it becomes a call of the function, which must therefore add too.
"""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.callee import Callee
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.linking import every_equation, with_functions
from malt.ir.types import Atom, handle_type
from malt.ir.walk import body_of, location_of, with_regions
from malt.ir.writing import Code


def expand(jaxpr: Jaxpr) -> Jaxpr:
    eqns: list[JaxprEqn] = []
    for eqn in jaxpr.eqns:
        if eqn.primitive is p.contract:
            body = expand(body_of(eqn))
            code = Code(location_of(eqn), defines={body.outvars[0]: eqn.outvars[0]}, relocates=True)
            code.run(body, eqn.invars)
            eqns += code.eqns
        else:
            eqns.append(with_regions(eqn, expand))
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def defer(program: Jaxpr) -> Jaxpr:
    found = [eqn for eqn in every_equation(program) if eqn.primitive is p.contract]
    functions = {id(eqn): _function(eqn) for eqn in found}

    def deferred(jaxpr: Jaxpr) -> Jaxpr:
        eqns = []
        for eqn in jaxpr.eqns:
            if eqn.primitive is p.contract:
                params = {**eqn.params, "otherwise": functions[id(eqn)].params["callee"]}
                eqn = equation(p.contract, eqn.invars, eqn.outvars, params, location_of(eqn))
            eqns.append(with_regions(eqn, deferred))
        return region(jaxpr.invars, eqns, jaxpr.outvars)

    program = with_functions(deferred(program), lambda eqn: {"body": deferred(body_of(eqn))})
    return region(program.invars, [*functions.values(), *program.eqns], program.outvars)


def _function(contract: JaxprEqn) -> JaxprEqn:
    code = Code(location_of(contract), relocates=True)
    avals = [handle_type(atom) for atom in (*contract.invars[:2], *contract.outvars)]

    def accumulate(a: Var, b: Var, result: Var) -> None:
        sizes = [code.size(result, axis) for axis in range(len(result.aval.shape))]
        (product,) = code.run(expand(body_of(contract)), [a, b, *sizes])

        def add(*index: Atom) -> None:
            code.store(
                result, code.sum(code.load(result, *index), code.load(product, *index)), *index
            )

        code.nest(sizes, add, elementwise=True)

    callee = Callee(contract.params["kind"], parameters=[*avals], writes=(2,), is_reentrant=False)
    params = {"callee": callee, "body": code.region(avals, accumulate), "disjoint": True}
    return equation(p.function, [], [], params, None)
