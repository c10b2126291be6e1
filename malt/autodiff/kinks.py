"""Prepares a function for kinks that its formula smooths out, as in `maximum(z, 0) - abs(z) / 2`.

The slopes of such kinks cancel if all are means of both sides, or if all are from one side. Without
this pass they are means. That fails beside a condition such as `z > 0`, whose path has one side, so
the kinks of `z` then take the same. It also loses the curvature of `abs(z)**2`, so in a function
that is differentiated twice every kink takes a side: by default, that on which `z` has risen.

Whichever side is taken, no value changes, and the slope is that of one side of the kink.
"""

from __future__ import annotations

import functools

from malt.autodiff.gaps import Gaps, operands_of_gap
from malt.autodiff.roots import with_smooth_squares
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.types import Atom, is_literal
from malt.ir.walk import equations, index_of
from malt.tracing.core.context import trusted
from malt.tracing.core.copying import Copier, rebuilt
from malt.tracing.core.derivatives import differentiating, like
from malt.tracing.core.scalar import Scalar, apply, select

_Side = int | Scalar
"""1 for the side on which a value has risen, -1 for the other, and 0 for the mean of both."""

_DEEPEST = 6
"""How many products and shifts are followed back from a kink."""


def smoothed(jaxpr: Jaxpr, depth: int) -> Jaxpr:
    """The same function, ready for `depth` differentiations."""
    with differentiating(depth), trusted():
        if depth > 1:
            jaxpr = with_smooth_squares(jaxpr)
        if not depth or not any(map(_is_kink, equations(jaxpr))):
            return jaxpr
        gaps = Gaps(jaxpr)
        if depth == 1 and not gaps.has_conditions:
            return jaxpr
        return rebuilt(jaxpr, functools.partial(_Sider(gaps, int(depth > 1)).run, jaxpr))


def _is_kink(eqn: JaxprEqn) -> bool:
    return eqn.primitive in (p.abs_, p.max_, p.min_) and eqn.outvars[0].aval.dtype.kind == "f"


class _Sider(Copier):
    def __init__(self, gaps: Gaps, default: int) -> None:
        super().__init__(keeps_rules=True)
        self._gaps, self._default = gaps, default

    def equation(self, eqn: JaxprEqn) -> None:
        super().equation(eqn)
        if not _is_kink(eqn):
            return
        side = self._side(*operands_of_gap(eqn), _DEEPEST)
        if isinstance(side, int) and not side:
            return
        own, a = self._scalar(eqn.outvars[0]), self._scalar(eqn.invars[0])
        b = apply(p.neg, a) if eqn.primitive is p.abs_ else self._scalar(eqn.invars[1])
        is_larger = select(side > 0, a >= b, a > b)
        twin = select(is_larger, *((b, a) if eqn.primitive is p.min_ else (a, b)))
        if not self._default:
            twin = select(side == 0, own, twin)
        self.names[eqn.outvars[0]] = like(own, twin).atom

    def _scalar(self, atom: Atom) -> Scalar:
        return Scalar(self.read(atom))

    def _side(self, a: Atom, b: Atom, depth: int) -> _Side:
        """That of `a - b`."""
        if decided := self._gaps.decided(a, b):
            return decided
        if is_literal(a):
            return 0 if is_literal(b) else -self._side(b, a, depth)
        if not is_literal(b):
            return self._default and self._order(a, b)
        made = self._gaps.made.get(a)
        if made is not None and depth and (self._default or b.val == 0):
            if (side := self._side_of_result(made, depth - 1)) is not None:
                return side
        return self._default * self._gaps.sign(a)

    def _side_of_result(self, eqn: JaxprEqn, depth: int) -> _Side | None:
        """From those of the operands, for a difference or a multiple."""

        def side(atom: Atom) -> _Side:
            return self._side(atom, Gaps.ZERO, depth)

        def scaled(atom: Atom, factor: Atom) -> _Side:
            found = side(atom)
            if isinstance(found, int) and not found:
                return 0
            return select(self._scalar(factor) < 0, -found, found)

        op, a, b = eqn.primitive, *(*eqn.invars, Gaps.ZERO, Gaps.ZERO)[:2]
        if op is p.neg:
            return -side(a)
        if op is p.convert and a.aval.dtype.kind == "f":
            return side(a)
        if op is p.sub:
            return self._side(a, b, depth)
        if op is p.add and is_literal(a) != is_literal(b):
            return self._default and side(b if is_literal(a) else a)
        if op is p.mul and is_literal(a):
            return scaled(b, a)
        if (op is p.div and not is_literal(a)) or (op is p.mul and is_literal(b)):
            return scaled(a, b)
        if op is p.mul and a is not b:
            first, second = scaled(a, b), scaled(b, a)
            return first if first is second else select(self._scalar(a) == 0, first, second)
        return None

    def _order(self, a: Atom, b: Atom) -> _Side:
        """Of two values, the earlier is taken to rise; in one array, that at the lower index."""
        side: _Side = self._gaps.sign(a, b)
        first, second = map(self._gaps.made.get, (a, b))
        if first and second and first.primitive is second.primitive is p.load:
            if first.invars[0] is second.invars[0]:
                for pair in reversed([*zip(index_of(first), index_of(second))]):
                    i, j = map(self._scalar, pair)
                    side = select(i == j, side, select(i < j, 1, -1))
        return side
