"""Which buffers live on the stack."""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.types import fixed_bytes, is_handle
from malt.ir.walk import equations, handle_of, regions

_STACK_BUFFER_BYTES = 4096
_STACK_BYTES = 128 * 1024
_BORROWING = (p.load, p.store, p.dim, p.stride, p.address, p.extern, p.reduce)


def stack_buffers(jaxpr: Jaxpr) -> set[Var]:
    """The small buffers of fixed size that never leave the region that makes them."""
    parents: dict[Var, Var] = {}
    escaping = set(filter(is_handle, jaxpr.outvars))
    candidates = []
    for eqn in equations(jaxpr):
        op = eqn.primitive
        leaving = [atom for inner in regions(eqn) for atom in inner.outvars]
        if op is p.view:
            parents[eqn.outvars[0]] = handle_of(eqn)
        elif op not in _BORROWING:
            leaving += eqn.invars
        escaping.update(filter(is_handle, leaving))
        if op.is_fresh:
            candidates.append(eqn.outvars[0])
    for view, parent in reversed(parents.items()):
        if view in escaping:
            escaping.add(parent)
    chosen, total = set(), 0
    for var in candidates:
        if var not in escaping and (size := fixed_bytes(var.aval)) is not None:
            if not var.aval.shape or (size <= _STACK_BUFFER_BYTES and total + size <= _STACK_BYTES):
                chosen.add(var)
                total += size
    return chosen
