"""Functions have no context and no status, as a failure is an assertion."""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn
from malt.ir.walk import body_of
from malt.lowering.mlir.portable.emitter import PortableEmitter, overrides, types_of
from malt.passes.portable.counts import with_cell_types


@overrides(p.function)
def _function(emitter: PortableEmitter, eqn: JaxprEqn) -> None:
    callee, body = eqn.params["callee"], body_of(eqn)
    results = with_cell_types(callee.results)
    with emitter.apart(body):
        signature = f"({', '.join(emitter.parameters(body.invars))}) -> ({types_of(results)})"
        with emitter.function(f"func.func private @{emitter.callees[callee]}{signature}"):
            emitter.give(emitter.block(body, [], results), results)


@overrides(p.call)
def _call(emitter: PortableEmitter, eqn: JaxprEqn) -> list[str]:
    callee, results = eqn.params["callee"], emitter.bind(eqn.outvars)
    parameters = with_cell_types(callee.parameters)
    operands = ", ".join(
        emitter.cast(emitter.name(atom), atom.aval, aval)
        for atom, aval in zip(eqn.invars, parameters, strict=True)
    )
    signature = f"({types_of(parameters)}) -> ({types_of(with_cell_types(callee.results))})"
    call = f"func.call @{emitter.callees[callee]}({operands}) : {signature}{emitter.located}"
    emitter.line(f"{', '.join(results)} = {call}" if results else call)
    return results


@overrides(p.exit_)
def _exit(emitter: PortableEmitter, eqn: JaxprEqn) -> None:
    emitter.fail_if(emitter.name(eqn.invars[0]), eqn.params["message"])
