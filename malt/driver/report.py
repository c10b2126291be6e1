"""Tells, line by line, what became of a function's loops and array operations."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.linking import bodies_of, every_equation
from malt.ir.placement import stack_buffers
from malt.ir.walk import has_answer, location_of
from malt.lowering.mlir.writer import FIRST_NUMBER
from malt.runtime.native.layout import SHARE

_VECTOR_INSTRUCTION = re.compile(r"^  .*<\d+ x \w+>.*!dbg (!\d+)", re.MULTILINE)
_DEBUG_LOCATION = re.compile(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)


def vectorised(llvm_ir: str, locations: Sequence[Location]) -> set[Location]:
    """The lines with vector instructions, in the IR of a numbered module."""
    numbers = dict(_DEBUG_LOCATION.findall(llvm_ir))
    found = {int(numbers.get(node, 0)) for node in _VECTOR_INSTRUCTION.findall(llvm_ir)}
    return {location for number, location in enumerate(locations, FIRST_NUMBER) if number in found}


def describe(traced: Jaxpr, fused: set[Var], final: Jaxpr, vectors: set[Location]) -> str:
    notes: dict[Location | None, Counter[str]] = defaultdict(Counter)
    for eqn in every_equation(traced):
        if eqn.primitive is p.generate and eqn.outvars[0] in fused:
            notes[location_of(eqn)]["temporary array fused away"] += 1
    on_stack = set().union(*map(stack_buffers, bodies_of(final)))
    for eqn in every_equation(final):
        notes[location_of(eqn)].update(_remarks(eqn, on_stack))
    for location in vectors:
        notes[location]["vectorised"] = 1
    lines = []
    for location in sorted(filter(None, notes), key=lambda each: (each.filename, each.line)):
        remarks = [
            text if count == 1 else f"{text} (x{count})" for text, count in notes[location].items()
        ]
        if remarks:
            lines += [f"{location}: {location.text}", f"    {', '.join(remarks)}"]
    return "\n".join(lines) or "There are no loops or array operations."


def _remarks(eqn: JaxprEqn, on_stack: set[Var]) -> Iterator[str]:
    op = eqn.primitive
    if op.is_fresh:
        yield "array on the stack" if eqn.outvars[0] in on_stack else "array allocated"
    if op is p.generate and [
        each.primitive for each in eqn.params["body"].eqns if not each.params.get("exact")
    ] == [p.load]:
        yield "copied"
    if "remark" in eqn.params:
        yield eqn.params["remark"]
    if op.is_loop:
        yield "loop"
    elif op is p.parallel and not eqn.params["serial"]:
        yield "threaded when large"
    elif op is p.call:
        yield f"calls `{eqn.params['callee']}`, which is compiled apart"
    elif op is p.unshare:
        yield "copied unless it is the only reference"
    elif op is p.extern and eqn.params["symbol"] != SHARE:
        name = eqn.params["symbol"].rpartition(":")[2]
        yield f"calls {name.removeprefix('scipy_').removesuffix('_64_')}"
    elif has_answer(eqn) and eqn.params["message"].request.counter:
        yield "calls into the interpreter"
    elif op is p.exit_ and eqn.params["message"].label == "Foreign":
        return
    elif op is p.exit_ and eqn.params["message"].label != "return":
        yield f"checked for {eqn.params['message'].label}"
