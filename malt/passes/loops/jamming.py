"""Runs several independent trips of a loop side by side, through the loops inside it.

    for j:                          for j in steps of 2:
        s = 0                           s0, s1 = 0, 0
        for k: s += a[k, j]     ->      for k: s0 += a[k, j]; s1 += a[k, j + 1]
        y[j] = s                        y[j], y[j + 1] = s0, s1

LLVM then puts neighbours into one vector, and no addition waits for the one before it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import TypeVar

from malt.ir import primitives as p
from malt.ir.dependence import Access, Loop, Step
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import Atom
from malt.ir.walk import body_of, equations, location_of, region_names
from malt.ir.writing import Code, Names, fixed, renamed

A = TypeVar("A", bound=Atom)


def jammed(
    loop: Loop, width: int, remark: str, lanes: int = 0, head: int | None = None
) -> list[JaxprEqn]:
    """A copy of the loop takes the trips that are left over.

    Args:
        lanes: So many trips share each vector of an inner loop's state.
        head: Only so many of its first equations are independent. The others follow trip by trip.
    """
    code, head = Code(location_of(loop.eqn)), len(loop.body.eqns) if head is None else head
    marks = {"independent": True} if head == len(loop.body.eqns) else {}
    count = code.max(loop.count, 0)
    groups = code.div(count, width)

    def group(number: Atom, *start: Atom) -> Sequence[Atom]:
        first, shared = code.mul(number, width), dict[Var, Atom]()
        trips = [ChainMap({loop.index: code.add(first, n)}, shared) for n in range(width)]
        _Jammer(code, loop.moving, trips, shared, lanes).copy(loop.body.eqns[:head])
        state: Sequence[Atom] = start
        for names in trips:
            names.update(zip(loop.body.invars[1:], state))
            code.copy(loop.body.eqns[head:], names)
            state = renamed(loop.body.outvars, names)
        return state

    def single(number: Atom, *state: Atom) -> list[Atom]:
        return code.run(loop.body, [code.add(number, done), *state])

    state = code.loop_like(loop.eqn, groups, group, loop.eqn.invars[1:], remark=remark, **marks)
    done = code.mul(groups, width)
    if fixed(rest := code.sub(count, done)) != 0:
        code.loop_like(loop.eqn, rest, single, state, **marks)
    code.name_results(loop.eqn.outvars)
    return code.eqns


def is_fused(eqn: JaxprEqn, moving: set[Var]) -> bool:
    """Whether all the trips take the same way through this loop or branch."""
    is_counted = eqn.primitive is p.for_ and not eqn.params.get("guarded")
    if not is_counted and eqn.primitive is not p.if_:
        return False
    return fixed(eqn.invars[0]) is not None or eqn.invars[0] not in moving


class _Jammer:
    def __init__(
        self, code: Code, moving: set[Var], trips: Sequence[Names], shared: Names, lanes: int
    ) -> None:
        self._code, self._moving, self._trips, self._shared = code, moving, trips, shared
        self._lanes = lanes
        self._own: set[Var] = set()
        """What has a copy for each trip, although it may not depend on the index."""

    def copy(self, eqns: Sequence[JaxprEqn]) -> None:
        for eqn in eqns:
            if is_fused(eqn, self._moving) and not self._differs(eqn.invars[:1]):
                self._fuse(eqn)
            elif region_names(eqn) or not eqn.outvars or self._differs(eqn.invars):
                self._own.update(eqn.outvars)
                for names in self._trips:
                    self._code.copy([eqn], names)
            else:
                self._code.copy([eqn], self._shared)

    def _differs(self, atoms: Sequence[Atom]) -> bool:
        return any(isinstance(a, Var) and (a in self._moving or a in self._own) for a in atoms)

    def _spread(self, atoms: Sequence[A]) -> list[tuple[A, Names]]:
        """Each atom with each trip, in an order that keeps the lanes of a vector together."""
        if self._lanes:
            return [(atom, names) for atom in atoms for names in self._trips]
        return [(atom, names) for names in self._trips for atom in atoms]

    def _each(self, atoms: Sequence[Atom]) -> list[Atom]:
        return [renamed([atom], names)[0] for atom, names in self._spread(atoms)]

    def _bind(self, variables: Sequence[Var], atoms: Sequence[Atom]) -> None:
        self._own.update(variables)
        for (var, names), atom in zip(self._spread(variables), atoms):
            names[var] = atom

    def _fuse(self, eqn: JaxprEqn) -> None:
        code, avals = self._code, [var.aval for var, _ in self._spread(eqn.outvars)]

        def copied(inner: Jaxpr) -> Jaxpr:
            def write(*inputs: Atom) -> list[Atom]:
                self._shared.update(zip(inner.invars[:1], inputs))
                self._bind(inner.invars[1:], inputs[1:])
                self.copy(inner.eqns)
                return self._each(inner.outvars)

            return code.region([inner.invars[0].aval, *avals] if inner.invars else [], write)

        params = {**eqn.params, **{name: copied(eqn.params[name]) for name in region_names(eqn)}}
        if self._lanes and eqn.primitive is p.for_:
            params["lanes"] = self._lanes
        operands = [*renamed(eqn.invars[:1], self._shared), *self._each(eqn.invars[1:])]
        with code.located(eqn):
            self._bind(eqn.outvars, code.emit(eqn.primitive, operands, avals, **params))


def accumulators(loop: Loop) -> list[Access]:
    """The elements that every trip of a loop without regions writes, and that have one name."""

    def is_alone(target: Access) -> bool:
        related = (a for a in loop.accesses if loop.aliasing.may_alias(a.handle, target.handle))
        return all(a.handle is target.handle and a.index == target.index for a in related)

    def is_steady(target: Access) -> bool:
        terms = (var for form in target.index for var in form.terms)
        return loop.step(target) is Step.NONE and loop.defined.isdisjoint(terms)

    return [each for each in loop.accesses if each.is_write and is_steady(each) and is_alone(each)]


def in_registers(loop: Loop) -> list[JaxprEqn]:
    """The loop with its `accumulators` as state, if it has none of its own."""
    targets = {each.handle: each for each in accumulators(loop)}
    if not targets or loop.eqn.outvars:
        return [loop.eqn]
    code = Code(location_of(loop.eqn))

    def trip(index: Atom, *state: Atom) -> list[Atom]:
        names: Names = {loop.index: index}
        values: dict[Atom, Atom] = dict(zip(targets, state))
        for eqn in loop.body.eqns:
            if eqn.primitive is p.load and eqn.invars[0] in values:
                names[eqn.outvars[0]] = values[eqn.invars[0]]
            elif eqn.primitive is p.store and eqn.invars[0] in values:
                (values[eqn.invars[0]],) = renamed(eqn.invars[1:2], names)
            else:
                code.copy([eqn], names)
        return list(values.values())

    def whole() -> None:
        places = [list(map(code.evaluate, each.index)) for each in targets.values()]
        starts = [code.load(handle, *place) for handle, place in zip(targets, places)]
        for handle, place, total in zip(targets, places, code.loop(loop.count, trip, starts)):
            code.store(handle, total, *place)

    if (fixed(loop.count) or 0) > 0:
        whole()
    else:  # without a trip, the indices may be out of bounds
        code.branch(code.test(p.lt, 0, loop.count), whole, lambda: None)
    return code.eqns


def is_straight(eqn: JaxprEqn) -> bool:
    """Whether it is a counted loop without a loop, a branch or a `break` in it."""
    if eqn.primitive is not p.for_ or eqn.params.get("guarded"):
        return False
    return not any(map(region_names, equations(body_of(eqn))))
