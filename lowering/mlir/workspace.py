"""How much memory `runtime/arena.py` can need for a jaxpr.

The arena reuses a block only for one of the same size. So for each size, this finds the most
handles that own a reference at once, as the emitter counts them, and that may be of that size.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.placement import stack_buffers
from malt.ir.types import Atom, fixed_bytes, is_handle
from malt.ir.walk import FreeVariables, equations, regions
from malt.runtime.embedded.arena import ALIGNMENT


def workspace_bytes(jaxpr: Jaxpr) -> int | None:
    """None if a size is known only at run time, so that the code needs a heap."""
    on_stack, sizes = stack_buffers(jaxpr), {}
    for eqn in equations(jaxpr):
        if eqn.primitive in (p.grow, p.record, p.stash, p.fetch):
            return None
        if eqn.primitive.allocates and (var := eqn.outvars[0]) not in on_stack:
            if (size := fixed_bytes(var.aval)) is None:
                return None
            sizes[var] = -(-size // ALIGNMENT) * ALIGNMENT
    aliasing, free, most = Aliasing(jaxpr, False), FreeVariables(), Counter[int]()

    def bases(variables: Iterable[Atom]) -> set[Var]:
        return {aliasing.base(var) for var in variables if is_handle(var)}

    def visit(body: Jaxpr, outer: set[Var], owned: set[Var]) -> None:
        nonlocal most
        needed = [bases(body.outvars)]
        for eqn in reversed(body.eqns):
            needed.append(needed[-1] | bases(free.of(eqn)))
        for eqn, before, after in zip(body.eqns, needed[::-1], needed[-2::-1]):
            owned = owned & before
            made = bases(eqn.outvars) if eqn.primitive is not p.view else set()
            if made & sizes.keys():
                found = (
                    {sizes.get(o) for o in aliasing.origins([h])} for h in outer | owned | made
                )
                most |= Counter(size for each in found for size in each if size is not None)
            for inner in regions(eqn):
                is_branch = eqn.primitive is p.if_
                kept = owned & (after if is_branch else after | bases(free.of_region(inner)))
                held = kept | (made if eqn.primitive is p.generate else set())
                visit(inner, outer | held, owned - kept if is_branch else bases(inner.invars))
            owned = owned | made

    visit(jaxpr, set(), set())
    return sum((size + ALIGNMENT) * count for size, count in most.items())
