"""Refuses, at its line, what MLIR's standard dialects cannot express."""

from __future__ import annotations

import numpy as np

from malt.autodiff.activity import is_random
from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import is_handle
from malt.ir.walk import equations, handle_of, location_of, written_by
from malt.passes.portable.tables import item_of, tables_of


def require_expressible(program: Jaxpr) -> None:
    tables, aliasing = tables_of(program), Aliasing(program, arguments_overlap=False)
    constants = {eqn.outvars[0] for eqn in equations(program) if eqn.primitive is p.constant}
    for eqn in equations(program):
        assert eqn.primitive is not p.call, "a trace for bare metal leaves no function"
        if lack := _lack(eqn, tables):
            raise CompileError(f"portable MLIR cannot {lack[0]}", lack[1], location_of(eqn))
        if not constants.isdisjoint(aliasing.origins(written_by(eqn))):
            raise CompileError(
                "this writes to an array from outside, which portable MLIR holds as a constant",
                "pass the array as an argument, or change a copy",
                location_of(eqn),
            )


def _lack(eqn: JaxprEqn, tables: dict[Var, np.dtype]) -> tuple[str, str] | None:
    """What cannot be done, and a remedy."""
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
    if _misuses_table(eqn, tables):
        return (
            "nest lists of arrays that are built at run time, or keep them across a recursion",
            "allocate one array with a further axis, and fill that",
        )
    if op is p.view and eqn.outvars[0].aval.dtype != eqn.invars[0].aval.dtype:
        if eqn.invars[0].aval.dtype.kind != "c":
            return "see an array's memory as another dtype", "use `astype`, or view it outside"
        return "pass on a view of the parts of a complex array", "make a copy of it first"
    return None


def _misuses_table(eqn: JaxprEqn, tables: dict[Var, np.dtype]) -> bool:
    """A table holds arrays of one dtype, and only branches and loops pass it on."""
    op = eqn.primitive
    if op in (p.stash, p.fetch):
        return item_of(eqn) in tables or item_of(eqn).aval.dtype != tables[handle_of(eqn)]
    if op in (p.alloc, p.undefined, p.dim, p.if_, p.for_, p.while_):
        return False
    return any(is_handle(atom) and atom in tables for atom in (*eqn.invars, *eqn.outvars))
