"""Prepares a function that is differentiated twice for kinks that its formula smooths out.

A first derivative takes the mean of both sides of a kink. That would lose the curvature of
`abs(x)**2` at 0, so a second takes one side: the one on which the value that all the kinks come
from, such as `z` in `maximum(-z, 0) + abs(z)`, has risen. The square of a root, as in `norm(x)**2`,
gets the derivatives of what is under the root.
"""

from __future__ import annotations

import functools

from malt.autodiff.activity import varying_operands
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.types import Atom, is_literal, literal
from malt.ir.walk import equations, handle_of
from malt.tracing.core.context import trusted
from malt.tracing.core.copying import Copier, rebuilt
from malt.tracing.core.derivatives import differentiating, like
from malt.tracing.core.scalar import Scalar, apply, select

_KINKS = (p.abs_, p.max_, p.min_)


def smoothed(jaxpr: Jaxpr, depth: int) -> Jaxpr:
    if depth < 2:
        return jaxpr
    with differentiating(depth), trusted():
        return rebuilt(jaxpr, functools.partial(_Smoother(jaxpr).run, jaxpr))


class _Smoother(Copier):
    def __init__(self, jaxpr: Jaxpr) -> None:
        super().__init__(keeps_rules=True)
        self._made: dict[Atom, JaxprEqn] = {
            var: eqn for eqn in equations(jaxpr) for var in eqn.outvars
        }
        self._order: dict[Atom, int] = {
            var: n for n, var in enumerate((*jaxpr.invars, *self._made))
        }

    def equation(self, eqn: JaxprEqn) -> None:
        super().equation(eqn)
        if eqn.primitive in (p.mul, *_KINKS) and eqn.outvars[0].aval.dtype.kind == "f":
            twin = self._under_root(eqn) if eqn.primitive is p.mul else self._one_side(eqn)
            if twin is not None:
                self.names[eqn.outvars[0]] = like(self._scalar(eqn.outvars[0]), twin).atom

    def _scalar(self, atom: Atom) -> Scalar:
        return Scalar(self.read(atom))

    def _under_root(self, product: JaxprEqn) -> Scalar | None:
        a, b = product.invars
        root = self._made.get(a) if a is b and not is_literal(a) else None
        if root is None or root.primitive is not p.graft:
            return None
        operands = [self._scalar(root.invars[n]) for n in varying_operands(root)]
        if root.params.get("name") == "hypot":
            return functools.reduce(Scalar.__add__, (each * each for each in operands))
        return operands[0] if root.params.get("name") == "sqrt" else None

    def _one_side(self, kink: JaxprEqn) -> Scalar:
        first, *rest = kink.invars
        a = self._scalar(first)
        b = self._scalar(rest[0]) if rest else apply(p.neg, a)
        is_larger = a >= b if self._gap_rises(first, *rest or [literal(0)]) else a > b
        return select(is_larger, *((b, a) if kink.primitive is p.min_ else (a, b)))

    def _gap_rises(self, a: Atom, b: Atom) -> bool:
        """Whether `a - b` does. Of two values that both vary, the earlier is taken to."""
        if is_literal(a) or is_literal(b):
            return self._rises(a) if is_literal(b) else not self._rises(b)
        return self._age(a) <= self._age(b)

    def _age(self, atom: Atom) -> int:
        made = self._made.get(atom)
        return self._order.get(handle_of(made) if made and made.primitive is p.load else atom, -1)

    def _rises(self, atom: Atom) -> bool:
        if is_literal(atom) or (made := self._made.get(atom)) is None:
            return True
        op, varying = made.primitive, [each for each in made.invars if not is_literal(each)]
        if op is p.sub:
            return self._gap_rises(*made.invars)
        is_scaled = op is p.mul or (op is p.div and is_literal(made.invars[1]))
        if len(varying) != 1 or not (is_scaled or op in (p.neg, p.convert, p.add)):
            return True
        is_turned = is_scaled and any(is_literal(x) and x.val < 0 for x in made.invars)
        return self._rises(varying[0]) != (is_turned or op is p.neg)
