"""Finds the active values: those that depend on a seed, and on which a result depends.

Handles that may refer to one buffer form a group, and a group is active as a whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NoReturn, TypeGuard

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Effect
from malt.ir.types import Atom, as_var, handle_type, is_handle, is_inexact, is_literal
from malt.ir.walk import body_of, equations, handle_of, joins, location_of, written_by
from malt.tracing.core.context import refuse, user_location

_ACCESSES = (p.load, p.store, p.fetch, p.extern, p.derived, p.unshare)


def varying_operands(eqn: JaxprEqn) -> list[int]:
    """The positions of the operands through which derivatives pass."""
    if eqn.primitive is p.graft:
        return list(range(1, 1 + len(eqn.invars) // 2))
    count = len(eqn.params["inputs"] if eqn.primitive is p.derived else eqn.invars)
    return [n for n in range(count) if is_inexact(eqn.invars[n])]


def is_random(eqn: JaxprEqn) -> bool:
    return eqn.primitive is p.extern and eqn.params["symbol"].startswith("numpy.random")


def all_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """With those inside `derived` equations too."""
    for eqn in equations(jaxpr):
        yield eqn
        if eqn.primitive is p.derived:
            yield from all_equations(body_of(eqn))


def changed_arrays(jaxpr: Jaxpr) -> set[Var]:
    """The arguments and new buffers that may be written after they are made."""
    targets = [handle for eqn in equations(jaxpr) for handle in written_by(eqn)]
    return set(Aliasing(jaxpr, arguments_overlap=False).origins(targets))


def has_forward_rules(jaxpr: Jaxpr) -> bool:
    return all(e.params["rule"].jvp for e in all_equations(jaxpr) if e.primitive is p.derived)


def is_repeatable(jaxpr: Jaxpr) -> bool:
    """Whether it neither prints, calls back nor draws random numbers."""
    return not any(eqn.primitive is p.send or is_random(eqn) for eqn in all_equations(jaxpr))


def refuse_derivative(eqn: JaxprEqn, mode: str = "") -> NoReturn:
    name = eqn.params["rule"].name if eqn.primitive is p.derived else eqn.params.get("name")
    name = name or eqn.params.get("symbol", "").rpartition(":")[2]
    name = name.removeprefix("scipy_").removeprefix("random_").removesuffix("_64_")
    remedy = "give it a `jvp`" if name == "pure_callback" else "write it with other functions"
    raise CompileError(
        f"{f'`{name}`' if name else 'an operation of this line'} has no derivative{mode}",
        f"{remedy}, or pass its operands through jax.lax.stop_gradient",
        location_of(eqn) or user_location(),
    )


class Activity:
    def __init__(self, jaxpr: Jaxpr, seeds: Sequence[Var], results: Sequence[Atom]) -> None:
        eqns = list(equations(jaxpr))
        self._parent: dict[Var, Var] = {}
        moving = [var for var in jaxpr.invars if is_handle(var) and not handle_type(var).dense]
        for eqn in eqns:
            pairs = [(as_var(a), b) for a, b in joins(eqn) if is_handle(b)]
            if eqn.primitive is p.unshare:
                pairs.append((handle_of(eqn), eqn.outvars[0]))
            for source, handle in pairs:
                self._unite(source, handle)
                moving.append(handle)
            if eqn.primitive is p.view:
                self._unite(handle_of(eqn), eqn.outvars[0])
        self._items = self._link_tables(eqns, results)
        self._moving = set(map(self.group, [*moving, *self._items.values()]))
        edges = [
            (self.group(a), self.group(b))
            for eqn in eqns
            for a, b in _dependencies(eqn)
            if not is_literal(a) and is_inexact(a) and is_inexact(b)
        ]
        backwards = [(b, a) for a, b in edges]
        useful = _reachable([self.group(r) for r in results if not is_literal(r)], backwards)
        self._active = _reachable(list(map(self.group, seeds)), edges) & useful
        if any(self.is_table(var) and self.is_active(var) for var in jaxpr.invars):
            refuse(
                "a list of arrays from outside a differentiated function is read and changed in it",
                "make the list inside the function, or stack it into one array",
            )

        for eqn in eqns:
            if "owner" in eqn.params and self.is_active(handle_of(eqn)):
                raise CompileError(
                    "a list of arrays in an object or in another list has no derivative",
                    "stack it into one array",
                    location_of(eqn) or user_location(),
                )

    def group(self, var: Var) -> Var:
        """The variable that stands for a handle's group. A scalar stands for itself."""
        while (parent := self._parent.get(var)) is not None:
            self._parent[var] = self._parent.get(parent, parent)
            var = parent
        return var

    def _unite(self, a: Var, b: Var) -> bool:
        a, b = self.group(a), self.group(b)
        if a is not b:
            self._parent[b] = a
        return a is not b

    def _link_tables(self, eqns: list[JaxprEqn], results: Sequence[Atom]) -> dict[Var, Var]:
        """Group what is stashed in a table with what is fetched from it and then used."""
        fetches = [(handle_of(eqn), eqn.outvars[0]) for eqn in eqns if eqn.primitive is p.fetch]
        stashes = [
            (handle_of(eqn), as_var(eqn.invars[1]))
            for eqn in eqns
            if eqn.primitive is p.stash and "inert" not in eqn.params
        ]
        accessed = [atom for eqn in eqns if eqn.primitive in _ACCESSES for atom in eqn.invars]
        used = list(filter(is_handle, [*accessed, *results]))
        while True:
            wanted = set(map(self.group, used))
            items = {self.group(rows): item for rows, item in fetches if self.group(item) in wanted}
            moves = [(items.get(self.group(rows)), item) for rows, item in (*fetches, *stashes)]
            if not sum(self._unite(first, item) for first, item in moves if first is not None):
                return items

    def is_table(self, atom: Atom) -> bool:
        return is_handle(atom) and self.group(atom) in self._items

    def is_active(self, atom: Atom) -> TypeGuard[Var]:
        """A table is active if its items are."""
        if is_literal(atom):
            return False
        group, seen = self.group(atom), set()
        while group in self._items and group not in seen:  # a linked list's items are its own kind
            seen.add(group)
            group = self.group(self._items[group])
        return group in self._active

    def is_moving(self, handle: Var) -> bool:
        """Whether it is active, and only run time tells which buffer it is, or where in it."""
        return is_handle(handle) and self.group(handle) in self._moving and self.is_active(handle)

    def require_derivative(self, extern: JaxprEqn) -> None:
        """A random draw may overwrite an active array. Nothing else outside malt may meet one."""
        outputs = [*extern.outvars, *written_by(extern)]
        inputs = [a for a in extern.invars if not (is_random(extern) and is_handle(a))]
        if any(map(self.is_active, inputs)) and any(map(self.is_active, outputs)):
            refuse_derivative(extern)


def _dependencies(eqn: JaxprEqn) -> Iterator[tuple[Atom, Var]]:
    op = eqn.primitive
    yield from joins(eqn)
    if op is p.store:
        yield eqn.invars[1], handle_of(eqn)
    elif op is p.generate:
        yield body_of(eqn).outvars[0], eqn.outvars[0]
    elif op.effect is not Effect.NESTED:
        for position in varying_operands(eqn):
            yield from ((eqn.invars[position], var) for var in (*eqn.outvars, *written_by(eqn)))


def _reachable(starts: list[Var], edges: list[tuple[Var, Var]]) -> set[Var]:
    following = defaultdict(list)
    for a, b in edges:
        following[a].append(b)
    found = set(starts)
    while starts:
        new = [var for var in following[starts.pop()] if var not in found]
        found.update(new)
        starts += new
    return found
