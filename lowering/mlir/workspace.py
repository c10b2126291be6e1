"""Plans the memory of a bare-metal build whose sizes are all fixed.

A buffer gets a place of its own in the workspace, which others use before and after its lifetime.
That fails only for one that a loop hands to its next trip, and for the copies of `unshare`.
Those come from `runtime/embedded/arena.py`, for which the rest of the workspace is enough.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.placement import stack_buffers
from malt.ir.types import Atom, fixed_bytes, is_handle
from malt.ir.walk import FreeVariables, equations, regions, state_of
from malt.runtime.embedded.arena import ALIGNMENT

_ON_THE_STACK = 256
"""LLVM can keep an array of up to so many bytes in registers, if that is a variable of its own."""


@dataclass(frozen=True)
class Plan:
    on_stack: set[Var]
    offsets: dict[Var, int]
    placed_bytes: int
    arena_bytes: int

    @property
    def size(self) -> int:
        return self.placed_bytes + self.arena_bytes


def _on_stack(jaxpr: Jaxpr) -> set[Var]:
    return {v for v in stack_buffers(jaxpr) if (fixed_bytes(v.aval) or 0) <= _ON_THE_STACK}


def needing_a_heap(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that take an amount of memory that is known only at run time."""
    on_stack = _on_stack(jaxpr)

    def is_open(var: Var) -> bool:
        return var not in on_stack and fixed_bytes(var.aval) is None

    return [
        eqn
        for eqn in equations(jaxpr)
        if eqn.primitive in (p.grow, p.record, p.stash, p.fetch)
        or (eqn.primitive.allocates and is_open(eqn.outvars[0]))
    ]


def plan_of(jaxpr: Jaxpr) -> Plan | None:
    """None if a size is known only at run time, so that the code needs a heap."""
    if needing_a_heap(jaxpr):
        return None
    on_stack, sizes, fresh = _on_stack(jaxpr), {}, []
    for eqn in equations(jaxpr):
        if eqn.primitive.allocates and (var := eqn.outvars[0]) not in on_stack:
            sizes[var] = -(-(fixed_bytes(var.aval) or 0) // ALIGNMENT) * ALIGNMENT
            fresh += [var] if eqn.primitive.is_fresh else []
    lifetimes = _Lifetimes(jaxpr)
    offsets = _packed({v: sizes[v] for v in fresh if v not in lifetimes.carried}, lifetimes.spans)
    placed = max((offset + sizes[var] for var, offset in offsets.items()), default=0)
    others = {var: size for var, size in sizes.items() if var not in offsets}
    return Plan(on_stack, offsets, placed, _arena_bytes(jaxpr, others))


class _Lifetimes:
    def __init__(self, jaxpr: Jaxpr) -> None:
        self._aliasing, self._free, self._now = Aliasing(jaxpr, False), FreeVariables(), 0
        self.spans: dict[Var, list[int]] = {}
        """For each buffer, the moments of its making and of its last use."""
        self.carried: set[Var] = set()
        self._visit(jaxpr)

    def _origins(self, atoms: Iterable[Atom]) -> list[Var]:
        found = self._aliasing.origins(list(filter(is_handle, atoms)))
        return [var for var in found if var in self.spans]

    def _use(self, atoms: Iterable[Atom]) -> None:
        for var in self._origins(atoms):
            self.spans[var][1] = self._now

    def _visit(self, body: Jaxpr) -> None:
        for eqn in body.eqns:
            self._now = start = self._now + 1
            if eqn.primitive.allocates:
                self.spans[eqn.outvars[0]] = [start, start]
            for inner in regions(eqn):
                self._visit(inner)
            self._use([*self._free.of(eqn), *eqn.outvars])  # a loop needs them until it ends
            updates = self._origins(each.update for each in state_of(eqn))
            self.carried.update(var for var in updates if self.spans[var][0] > start)
        self._use(body.outvars)


def _packed(sizes: Mapping[Var, int], spans: Mapping[Var, list[int]]) -> dict[Var, int]:
    """The largest buffers choose first, each the lowest place that is free for all its life."""
    offsets: dict[Var, int] = {}
    for var in sorted(sizes, key=lambda each: -sizes[each]):
        (first, last), offset = spans[var], 0
        rivals = [x for x in offsets if spans[x][0] <= last and first <= spans[x][1]]
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offsets[rival] >= offset + sizes[var]:
                break
            offset = max(offset, offsets[rival] + sizes[rival])
        offsets[var] = offset
    return offsets


def _arena_bytes(jaxpr: Jaxpr, sizes: Mapping[Var, int]) -> int:
    """The arena reuses a block only for one of the same size.

    So for each size, this finds the most handles that own a reference at once, as the emitter
    counts them, and that may be of that size.
    """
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
