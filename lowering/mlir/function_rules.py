"""Lowers functions and their calls.

A function gives a status and then its results. Any status but `FINISHED` is that of an `exit`, and
each caller passes it on, after noting its own line for the traceback.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.costs import weight
from malt.ir.jax_api import JaxprEqn
from malt.ir.types import Aval
from malt.ir.walk import body_of
from malt.lowering.mlir.emitter import CONTEXT, EXIT_MARKER, Emitter, Routine, lowers
from malt.lowering.mlir.writer import POINTER, type_of
from malt.runtime.native.layout import FINISHED, Context

_STATUS = np.dtype(np.int32)
_SMALL = 150


def _types(first: str, avals: Sequence[Aval]) -> str:
    return ", ".join([first, *map(type_of, avals)])


@lowers(p.function)
def _function(emitter: Emitter, eqn: JaxprEqn) -> None:
    """A small one that calls itself does so through a copy. LLVM inlines that, but not itself."""
    callee, symbol = eqn.params["callee"], emitter.callees[eqn.params["callee"]]
    is_disjoint = eqn.params.get("disjoint", False)
    if callee.is_recursive and weight(body_of(eqn).eqns) <= _SMALL:
        _write(emitter, eqn, f"{symbol}.copy", Routine(is_disjoint, is_copy=True))
        emitter.callees[callee] = f"{symbol}.copy"
    _write(emitter, eqn, symbol, Routine(is_disjoint, callee.is_recursive))
    emitter.callees[callee] = symbol


def _write(emitter: Emitter, eqn: JaxprEqn, symbol: str, routine: Routine) -> None:
    callee, body = eqn.params["callee"], body_of(eqn)
    emitter.routines[symbol], results = routine, _types("i32", callee.results)
    with emitter.apart(body):
        declared = ", ".join([f"{CONTEXT}: {POINTER}", *emitter.parameters(body.invars)])
        with emitter.function(f"func.func private @{symbol}({declared}) -> ({results})"):
            values = [emitter.constant(FINISHED, _STATUS), *emitter.block(body, [], callee.results)]
            emitter.line(f"return {', '.join(values)} : {results}")


@lowers(p.call)
def _call(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    callee = eqn.params["callee"]
    operands = [
        emitter.cast(emitter.name(atom), atom.aval, aval)
        for atom, aval in zip(eqn.invars, callee.parameters)
    ]
    status, results = emitter.fresh(), emitter.bind(eqn.outvars)
    signature = f"({_types(POINTER, callee.parameters)}) -> ({_types('i32', callee.results)})"
    call = f"func.call @{emitter.callees[callee]}({', '.join([CONTEXT, *operands])})"
    emitter.line(f"{', '.join([status, *results])} = {call} : {signature}{emitter.located}")
    raised = emitter.value(f"arith.cmpi ne, {status}, {emitter.constant(FINISHED, _STATUS)} : i32")
    with emitter.nested(f"scf.if {emitter.expected(raised, False)} {{"):
        if "message" in eqn.params:
            emitter.messages.append(eqn.params["message"])
            number = emitter.constant(len(emitter.messages) - 1)
            emitter.call("malt_note_caller", [(CONTEXT, POINTER), (number, "i64")])
        emitter.call(EXIT_MARKER, [(status, "i32")])
    return results


@lowers(p.recursion_limit)
def _recursion_limit(emitter: Emitter, eqn: JaxprEqn) -> str:
    field = f"llvm.getelementptr {CONTEXT}[{Context.DEEPEST}] : ({POINTER}) -> {POINTER}, i64"
    return emitter.value(f"llvm.load {emitter.value(field)} : {POINTER} -> i64")
