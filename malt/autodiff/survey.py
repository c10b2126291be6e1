"""What the reverse sweep asks about the structure of a prepared jaxpr."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set

from malt.autodiff.activity import Activity
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.linear import Form, Linear, VariableForms
from malt.ir.operations import Effect
from malt.ir.types import Atom, handle_type, is_handle, is_literal
from malt.ir.walk import (
    body_of,
    equations,
    handle_of,
    index_of,
    is_array_operation,
    regions,
    state_of,
    written_by,
)

_IN_FLAT_LOOPS = (p.load, p.store, p.exit_, p.send, p.extern, p.constant, p.if_, p.for_)


def trips_of(loop: JaxprEqn) -> tuple[Atom, Var]:
    """How many trips the loop made, and the variable that counts them."""
    body = body_of(loop)
    if loop.primitive is p.while_ or loop.params.get("guarded"):
        return loop.outvars[-1], body.invars[-1]
    return loop.invars[0], body.invars[0]


class Survey:
    def __init__(
        self, jaxpr: Jaxpr, activity: Activity, is_detached: bool, undone: Set[Var] = frozenset()
    ) -> None:
        self.undone = undone
        """The arrays whose stores the reverse sweep undoes on a copy, to find old contents."""
        self._depths: dict[int, int] = {}
        self._writes: list[JaxprEqn] = []
        self.jaxpr, self.activity, self._is_detached = jaxpr, activity, is_detached
        self.aliasing = Aliasing(jaxpr, arguments_overlap=False)
        self.home: dict[Var, Jaxpr] = {}
        self.definition: dict[Var, JaxprEqn] = {}
        self.kept_by: dict[Var, JaxprEqn] = {}
        """The store that makes a value an element of a new array."""
        self.written: dict[Var, int] = {}
        """The position of the last write through each handle."""
        self._uses: Counter[Var] = Counter()
        self._born: dict[Var, int] = {}
        self._extent: dict[int, range] = {}
        self._outermost: dict[int, JaxprEqn] = {}
        self._relevant: set[int] = set()
        self.form = VariableForms(self.definition).form
        self._last_write: dict[Var, int] = {}
        self._scan(jaxpr, None, 0)

    def _scan(self, jaxpr: Jaxpr, loop: JaxprEqn | None, depth: int) -> None:
        self._define(jaxpr.invars, jaxpr, len(self._outermost))
        for eqn in jaxpr.eqns:
            op = eqn.primitive
            self._outermost[id(eqn)] = loop or eqn
            start = len(self._outermost)
            for inner in regions(eqn):
                if op.is_loop:
                    self._scan(inner, loop or eqn, depth + 1)
                else:
                    self._scan(inner, loop, depth)
            self._extent[id(eqn)] = range(start, len(self._outermost) + 1)
            self._define(eqn.outvars, jaxpr, start)
            self.definition.update(dict.fromkeys(eqn.outvars, eqn))
            self._uses.update(atom for atom in eqn.invars if not is_literal(atom))
            self.written.update(dict.fromkeys(written_by(eqn), start))
            self._depths[id(eqn)] = depth
            if written_by(eqn):
                self._writes.append(eqn)
            if "old" in eqn.params and handle_of(eqn) in self.undone:
                self._relevant.add(id(eqn))
            inside = (each for inner in regions(eqn) for each in inner.eqns)
            if any(map(self.activity.is_active, (*eqn.outvars, *written_by(eqn)))) or any(
                map(self.is_relevant, inside)
            ):
                self._relevant.add(id(eqn))
            if eqn.params.get("first"):
                self._keep(eqn.invars[1], eqn, jaxpr)
        self._uses.update(atom for atom in jaxpr.outvars if not is_literal(atom))

    def _define(self, variables: Sequence[Var], jaxpr: Jaxpr, position: int) -> None:
        self.home.update(dict.fromkeys(variables, jaxpr))
        self._born.update(dict.fromkeys(variables, position))

    def _keep(self, value: Atom, store: JaxprEqn, jaxpr: Jaxpr) -> None:
        while not is_literal(value) and self.home[value] is jaxpr and value in self.definition:
            self.kept_by[value] = store
            if self.definition[value].primitive is not p.graft:
                break
            value = self.definition[value].invars[0]

    def is_relevant(self, eqn: JaxprEqn) -> bool:
        """Whether the reverse sweep has anything to do for it."""
        return id(eqn) in self._relevant

    def is_outside(self, atom: Atom, loop: JaxprEqn) -> bool:
        return is_literal(atom) or self._born[atom] not in self._extent[id(loop)]

    def is_steady(self, form: Form, loop: JaxprEqn) -> bool:
        return all(self.is_outside(var, loop) for var in form.terms)

    def is_stable(self, handle: Var, since: JaxprEqn, own: bool = False) -> bool:
        """Whether the reverse sweep finds in an array what was there at an equation.

        With `own`, the writes of the loops around that equation are what fills the array.
        """
        base = self.aliasing.base(handle)
        made = self.definition.get(base)
        if made is not None and made.primitive is p.constant:
            return True
        if self.home[base] is not self.jaxpr or (self._is_detached and not handle_type(base).dense):
            return False
        if base not in self._last_write:
            found = (at for var, at in self.written.items() if self.aliasing.may_alias(var, base))
            self._last_write[base] = max(found, default=0)
        extent = self._extent[id(self._outermost[id(since)])]
        return self._last_write[base] < (extent.stop if own else extent.start)

    def is_worth_undoing(self, handle: Var, reader: JaxprEqn) -> bool:
        """Whether keeping what stores overwrite takes less than keeping what a loop reads."""
        if self.home[handle] is not self.jaxpr or not handle_type(handle).dense:
            return False
        return all(
            eqn.primitive is p.store
            and var is handle
            and (eqn.params.get("first") or self._depths[id(eqn)] <= self._depths[id(reader)])
            for eqn in self._writes
            for var in written_by(eqn)
            if self.aliasing.may_alias(var, handle)
        )

    def is_written_in(self, handle: Var, loop: JaxprEqn) -> bool:
        targets = (var for eqn in equations(body_of(loop)) for var in written_by(eqn))
        return any(self.aliasing.may_alias(handle, var) for var in targets)

    def is_flat(self, loop: JaxprEqn) -> bool:
        """Whether it is an innermost loop or an array operation, whose counts are known ahead."""
        if loop.primitive is not p.for_:
            return False
        is_nest = is_array_operation(loop)
        for eqn in (loop, *equations(body_of(loop))):
            op = eqn.primitive
            if op not in _IN_FLAT_LOOPS and op.effect is not Effect.NONE:
                return False
            if eqn.params.get("guarded") or (regions(eqn) and any(map(is_handle, eqn.outvars))):
                return False
            if op is p.for_ and eqn is not loop:
                if not is_nest or not self.is_outside(eqn.invars[0], loop):
                    return False
        return True

    def is_sum(self, parameter: Var, update: Atom) -> bool:
        """Whether a loop only adds to this state, whose adjoint is then the same on every trip."""
        while update is not parameter:
            if is_literal(update) or (eqn := self.definition.get(update)) is None:
                return False
            if self._uses[update] != 1 or self.home[update] is not self.home[parameter]:
                return False
            if eqn.primitive is p.for_:
                inner = state_of(eqn)[eqn.outvars.index(update)]
                if not self.is_sum(inner.parameter, inner.update):
                    return False
                update = inner.start
            elif eqn.primitive is p.add and eqn.invars[1] is parameter:
                update = parameter
            elif eqn.primitive in (p.add, p.sub):
                update = eqn.invars[0]
            else:
                return False
        return self._uses[parameter] == 1

    def accesses(self, loop: JaxprEqn) -> list[JaxprEqn]:
        """The loop's active loads and stores."""
        return [
            eqn
            for eqn in equations(body_of(loop))
            if eqn.primitive in (p.load, p.store) and self.is_relevant(eqn)
        ]

    def keeps_apart(
        self, loop: JaxprEqn, targets: Sequence[JaxprEqn], accesses: Sequence[JaxprEqn]
    ) -> bool:
        """Whether no trip's accesses meet an element that is among another trip's targets."""
        index = Linear.of(body_of(loop).invars[0])
        for handle in set(map(handle_of, targets)):
            related = [
                each for each in accesses if self.aliasing.may_alias(handle_of(each), handle)
            ]
            if not self.is_outside(handle, loop) or any(
                handle_of(e) is not handle for e in related
            ):
                return False
            axes = zip(*(map(self.form, index_of(each)) for each in related))
            if not any(len(set(a)) == 1 and self.is_steady(a[0] - index, loop) for a in axes):
                return False
        return True

    def is_unordered(self, loop: JaxprEqn) -> bool:
        """Whether the adjoints of a flat loop's trips may run in any order."""
        is_active = self.activity.is_active
        for _, parameter, update, result in state_of(loop):
            if (is_active(parameter) or is_active(result)) and not self.is_sum(parameter, update):
                return False
        if any(eqn.primitive is p.extern for eqn in equations(body_of(loop))):
            return False
        accesses = self.accesses(loop)
        stores = [eqn for eqn in accesses if eqn.primitive is p.store]
        return "elementwise" in loop.params or self.keeps_apart(loop, stores, accesses)
