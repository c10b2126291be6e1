"""Finds which kinks and conditions of a function are about the same difference, or gap.

`z > 0`, `abs(-2 * z)` and `minimum(0, z)` all are about `z`, up to a constant factor. Values are
told apart by their formulas, since fusion repeats those, and the elements of an array count as one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from malt.autodiff.activity import changed_arrays
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.operations import Effect
from malt.ir.types import Atom, is_literal, literal
from malt.ir.walk import body_of, equations, handle_of, regions


class _Multiple(NamedTuple):
    formula: int
    """Formulas are numbered in the order in which they are met."""
    factor: float

    def times(self, factor: float) -> _Multiple:
        return _Multiple(self.formula, self.factor * factor)

    @property
    def sign(self) -> int:
        return -1 if self.factor < 0 else 1


_ONE = 0
"""The formula of which a constant is a multiple."""


class Gaps:
    ZERO = literal(0)

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.made: dict[Atom, JaxprEqn] = {
            var: eqn for eqn in equations(jaxpr) for var in eqn.outvars
        }
        self._formulas: dict[Hashable, int] = {None: _ONE}
        self._multiples: dict[Atom, _Multiple] = {}
        self._changed = changed_arrays(jaxpr)
        self._scan(jaxpr)
        sides: dict[int, set[int]] = defaultdict(set)
        for condition in _conditions(jaxpr):
            gap = self._gap(*condition.invars)
            sides[gap.formula].add(gap.sign if condition.primitive is p.lt else -gap.sign)
        self._sides = {formula: each.pop() for formula, each in sides.items() if len(each) == 1}
        self.has_conditions = bool(self._sides)

    def decided(self, a: Atom, b: Atom) -> int:
        """The sign that `a - b` has on the path that the conditions take when it is 0.

        It is 0 if there are none, or if they disagree.
        """
        gap = self._gap(a, b)
        return self._sides.get(gap.formula, 0) * gap.sign

    def sign(self, a: Atom, b: Atom = ZERO) -> int:
        """That of the constant factor of `a - b`."""
        return self._gap(a, b).sign

    def _named(self, key: Hashable) -> _Multiple:
        return _Multiple(self._formulas.setdefault(key, len(self._formulas)), 1.0)

    def _of(self, atom: Atom) -> _Multiple:
        if is_literal(atom):
            return _Multiple(_ONE, float(atom.val.real))
        return self._multiples.get(atom) or self._named(atom)

    def _gap(self, a: Atom, b: Atom) -> _Multiple:
        return self._sum(self._of(a), self._of(b).times(-1))

    def _sum(self, a: _Multiple, b: _Multiple) -> _Multiple:
        if not a.factor or not b.factor:
            return a if a.factor else b
        if a.formula == b.formula and a.factor != -b.factor:
            return _Multiple(a.formula, a.factor + b.factor)
        if a.formula == b.formula:  # two elements of an array, in an order that only run time knows
            return self._named(object())
        first, second = sorted((a, b), key=lambda each: (each.formula == _ONE, each.formula))
        return self._named((first.formula, second.times(1 / first.factor))).times(first.factor)

    def _scan(self, jaxpr: Jaxpr) -> None:
        self._multiples.update((var, self._named(var)) for var in jaxpr.invars)
        for eqn in jaxpr.eqns:
            for inner in regions(eqn):
                self._scan(inner)
            for var in eqn.outvars:
                self._multiples[var] = self._result(eqn) or self._named(var)

    def _result(self, eqn: JaxprEqn) -> _Multiple | None:
        op, operands = eqn.primitive, list(map(self._of, eqn.invars))
        if op is p.generate and eqn.outvars[0] not in self._changed:
            return self._of(body_of(eqn).outvars[0])
        if op is p.load:
            return self._of(handle_of(eqn))
        if op is p.neg:
            return operands[0].times(-1)
        if op is p.convert and eqn.invars[0].aval.dtype.kind == eqn.outvars[0].aval.dtype.kind:
            return operands[0]
        if op is p.add or op is p.sub:
            return self._sum(operands[0], operands[1].times(1 if op is p.add else -1))
        if op is p.mul:
            a, b = sorted(operands)
            product = b if a.formula == _ONE else self._named((op, a.formula, b.formula))
            return _Multiple(product.formula, a.factor * b.factor)
        if op is p.div and operands[1].formula == _ONE and operands[1].factor:
            return operands[0].times(1 / operands[1].factor)
        if op is p.view or (op.effect is Effect.NONE and not op.is_fresh):
            return self._named((op, *operands, repr(eqn.params)))
        return None


def operands_of_gap(kink: JaxprEqn) -> tuple[Atom, Atom]:
    return kink.invars[0], Gaps.ZERO if kink.primitive is p.abs_ else kink.invars[1]


def _conditions(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The inequalities of floats, but for those that only decide whether to raise."""
    eqns = list(equations(jaxpr))
    results = (atom for eqn in eqns for inner in regions(eqn) for atom in inner.outvars)
    used = {atom for atom in results if not is_literal(atom)}
    for eqn in reversed(eqns):
        is_logic = eqn.primitive in (p.and_, p.or_, p.not_)
        if eqn.primitive is not p.exit_ and (not is_logic or eqn.outvars[0] in used):
            used.update(atom for atom in eqn.invars if not is_literal(atom))
    return [
        eqn
        for eqn in eqns
        if eqn.primitive in (p.lt, p.le)
        and eqn.invars[0].aval.dtype.kind == "f"
        and eqn.outvars[0] in used
    ]
