"""Marks the functions in which no call writes what overlaps another operand.

Later passes treat the parameters of such a function as they do the program's own.
"""

from __future__ import annotations

from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.linking import calls_in, functions_of, with_functions
from malt.ir.types import is_handle
from malt.ir.walk import body_of


def mark_disjoint(program: Jaxpr, arguments_overlap: bool) -> Jaxpr:
    bodies = {eqn.params["callee"]: body_of(eqn) for eqn in functions_of(program)}
    if not bodies:
        return program
    overlapping = {callee for callee in bodies if callee.has_tables}
    pending = [(program, arguments_overlap)]
    pending += [(body, callee in overlapping) for callee, body in bodies.items()]
    while pending:
        caller, overlaps = pending.pop()
        aliasing = Aliasing(caller, overlaps)
        for call in calls_in(caller):
            if (callee := call.params["callee"]) not in overlapping and _overlaps(call, aliasing):
                overlapping.add(callee)
                pending.append((bodies[callee], True))
    return with_functions(
        program, lambda eqn: {"disjoint": eqn.params["callee"] not in overlapping}
    )


def _overlaps(call: JaxprEqn, aliasing: Aliasing) -> bool:
    handles = {position: atom for position, atom in enumerate(call.invars) if is_handle(atom)}
    return any(
        aliasing.may_overlap_itself(handle)
        if position == written
        else aliasing.may_alias(handle, handles[written])
        for written in call.params["callee"].writes
        for position, handle in handles.items()
    )
