"""Refuses, at its line, what MLIR's standard dialects cannot express."""

from __future__ import annotations

from malt.autodiff.activity import is_random
from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.linking import bodies_of, every_equation
from malt.ir.walk import equations, handle_of, location_of, written_by
from malt.passes.portable.counts import travelling


def require_expressible(program: Jaxpr) -> None:
    allocated = {eqn.outvars[0] for eqn in every_equation(program) if eqn.primitive is p.alloc}
    staying = allocated - travelling(program)
    for body in bodies_of(program):
        aliasing = Aliasing(body, arguments_overlap=False)
        constants = {eqn.outvars[0] for eqn in equations(body) if eqn.primitive is p.constant}
        for eqn in equations(body):
            if lack := _lack(eqn, staying):
                raise CompileError(f"portable MLIR cannot {lack[0]}", lack[1], location_of(eqn))
            if not constants.isdisjoint(aliasing.origins(written_by(eqn))):
                raise CompileError(
                    "this writes to an array from outside, which portable MLIR holds as a constant",
                    "pass the array as an argument, or change a copy",
                    location_of(eqn),
                )


def _lack(eqn: JaxprEqn, staying: set[Var]) -> tuple[str, str] | None:
    """What cannot be done, and a remedy. A table of handles must be among the `staying` buffers."""
    op = eqn.primitive
    if is_random(eqn):
        return "draw NumPy's or Python's random numbers", "use jax.random, or pass the numbers in"
    if op is p.send:
        return "print", "return the values"
    if op is p.extern:
        name = eqn.params["symbol"].rpartition(":")[2]
        return f"call `{name}`, which is not part of it", "write that step with NumPy"
    if op is p.record or "owner" in eqn.params:
        return "make objects on the heap", "keep their numbers in arrays"
    if op in (p.stash, p.fetch) and handle_of(eqn) not in staying:
        return (
            "keep arrays in a list, or on a stack of recursive calls, that grows at run time",
            "allocate one array with a further axis, and fill that",
        )
    if op is p.view and eqn.outvars[0].aval.dtype != eqn.invars[0].aval.dtype:
        return "pass on a view of the parts of a complex array", "make a copy of it first"
    return None
