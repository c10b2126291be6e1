"""Lowers the operations on whole arrays to the `linalg` dialect."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import Atom, as_var, identity, is_literal, literal
from malt.ir.walk import body_of, trip_counts
from malt.lowering.mlir.emitter import OTHERWISE, Emitter, lowers
from malt.lowering.mlir.memory_rules import allocate, from_memory, to_memory
from malt.lowering.mlir.writer import element_type, type_of

_Operand = tuple[Atom, Sequence[int], Var | None]
"""A handle, the loops along its axes, and the body's variable for its element."""


@lowers(p.generate, p.fill)
def _generate(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    body, (target, *_) = body_of(eqn), eqn.outvars or eqn.invars
    for var in eqn.outvars:
        emitter.names[var] = allocate(emitter, var, eqn.invars)
    loads = {n: load for n, load in enumerate(body.eqns) if _is_plain_input(emitter, eqn, load)}
    inputs = [
        (
            load.invars[0],
            [body.invars.index(as_var(var)) for var in load.invars[1:]],
            load.outvars[0],
        )
        for load in loads.values()
    ]
    _generic(emitter, body, body.invars, inputs, (target, range(len(body.invars)), None), loads)
    return list(map(emitter.name, eqn.outvars))


@lowers(p.reduce)
def _reduce(emitter: Emitter, eqn: JaxprEqn) -> None:
    body, rank = body_of(eqn), len(body_of(eqn).invars) - len(eqn.invars)
    target, *inputs = zip(eqn.invars, eqn.params["maps"], body.invars[rank:])
    _generic(emitter, body, body.invars[:rank], inputs, target)


@lowers(p.contract)
def _contract(emitter: Emitter, eqn: JaxprEqn) -> str:
    (var,), dtype = eqn.outvars, eqn.outvars[0].aval.dtype
    emitter.names[var] = allocate(emitter, var, eqn.invars[2:])
    result, zero = _listed("outs", emitter, [var]), emitter.constant(0, dtype)
    emitter.line(f"linalg.fill ins({zero} : {element_type(dtype)}) {result}{emitter.located}")
    own = eqn.params.get("otherwise")
    attributes = [f"{OTHERWISE} = @{emitter.callees[own]}"] if own else []
    for name in ("dilations", "strides"):
        if steps := eqn.params.get(name):
            attributes.append(f"{name} = dense<{list(steps)}> : tensor<{len(steps)}xi64>")
    operands = f"{_listed('ins', emitter, eqn.invars[:2])} {result}"
    emitter.line(
        f"linalg.{eqn.params['kind']} {{{', '.join(attributes)}}} {operands}{emitter.located}"
    )
    return emitter.names[var]


def _listed(role: str, emitter: Emitter, handles: Sequence[Atom]) -> str:
    names, types = map(emitter.name, handles), (type_of(each.aval) for each in handles)
    return f"{role}({', '.join(names)} : {', '.join(types)})" if handles else ""


def _generic(
    emitter: Emitter,
    body: Jaxpr,
    indices: Sequence[Var],
    inputs: Sequence[_Operand],
    target: _Operand,
    skip: Collection[int] = (),
) -> None:
    """`skip` has the positions of the body's equations that the inputs replace."""

    def loops(axes: Sequence[int]) -> str:
        return f"({', '.join(f'd{axis}' for axis in axes)})"

    every, operands = range(len(indices)), [*inputs, target]
    maps = ", ".join(f"affine_map<{loops(every)} -> {loops(axes)}>" for _, axes, _ in operands)
    kinds = ", ".join('"parallel"' if axis in target[1] else '"reduction"' for axis in every)
    handles = (
        _listed("ins", emitter, [each[0] for each in inputs]),
        _listed("outs", emitter, target[:1]),
    )
    header = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
    with emitter.nested(f"{header} {' '.join(filter(None, handles))} {{", "}" + emitter.located):
        dtypes = [handle.aval.dtype for handle, _, _ in operands]
        elements = [emitter.fresh() for _ in dtypes]
        emitter.line(
            f"^bb0({', '.join(f'{e}: {element_type(d)}' for e, d in zip(elements, dtypes))}):"
        )
        for (_, _, var), element, dtype in zip(operands, elements, dtypes):
            if var is not None:
                emitter.names[var] = from_memory(emitter, element, dtype)
        kept = (eqn for n, eqn in enumerate(body.eqns) if n not in skip)
        used = {var for eqn in kept for var in emitter.free.of(eqn)}
        for axis, var in enumerate(indices):
            if var in used or var is body.outvars[0]:
                index = emitter.value(f"linalg.index {axis} : index")
                emitter.names[var] = emitter.value(f"arith.index_cast {index} : index to i64")
        (value,) = emitter.block(body, [], [body.outvars[0].aval], skip=skip)
        stored = to_memory(emitter, value, dtypes[-1])
        emitter.line(f"linalg.yield {stored} : {element_type(dtypes[-1])}")


def _is_plain_input(emitter: Emitter, generate: JaxprEqn, eqn: JaxprEqn) -> bool:
    """Whether this is a load that runs over the whole of an array made outside the body."""
    if eqn.primitive is not p.load or eqn.invars[0] not in emitter.free.of(generate):
        return False
    handle, *index = eqn.invars
    counts = dict(zip(body_of(generate).invars, trip_counts(generate)))
    for axis, (atom, size) in enumerate(zip(index, handle.aval.shape)):
        known = emitter.sizes.get((handle, axis)) if size is None else literal(size)
        if (
            is_literal(atom)
            or atom not in counts
            or known is None
            or identity(known) != identity(counts[atom])
        ):
            return False
    return len(set(index)) == len(index)
