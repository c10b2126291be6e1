"""Gives an even function of a root, such as `(norm(x) / width)**2`, the derivatives of its square.

At 0 the root has an infinite slope and the function a slope of 0, so the chain rule loses the
curvature. The same value, written without the root, has it. No value changes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from malt.autodiff.activity import changed_arrays, varying_operands
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Op
from malt.ir.types import Atom, is_literal, literal
from malt.ir.walk import body_of, equations, handle_of, index_of
from malt.tracing.core.copying import Copier, rebuilt
from malt.tracing.core.derivatives import like
from malt.tracing.core.scalar import Scalar, apply, cast, select

_Scaling = tuple[tuple[Op, Atom], ...]
"""Multiplications and divisions, in their order."""

_LONGEST_SCALING = 8
_CURVATURES = {"cos": -1, "cosh": 1}


@dataclass(frozen=True)
class _Multiple:
    """A root, scaled."""

    root: Hashable
    square: Callable[[_Scaling, _Scaling], Scalar]
    """Emits the product of two multiples of the root."""
    scaling: _Scaling = ()


def with_smooth_squares(jaxpr: Jaxpr) -> Jaxpr:
    return rebuilt(jaxpr, functools.partial(_Squarer(jaxpr).run, jaxpr))


class _Squarer(Copier):
    def __init__(self, jaxpr: Jaxpr) -> None:
        super().__init__(keeps_rules=True)
        self._made: dict[Atom, JaxprEqn] = {
            var: eqn for eqn in equations(jaxpr) for var in eqn.outvars
        }
        self._changed = changed_arrays(jaxpr)
        self._multiples: dict[Atom, _Multiple] = {}
        self._squares: dict[Var, Var] = {}
        """For an array of roots that never changes, an array of their squares."""

    def equation(self, eqn: JaxprEqn) -> None:
        super().equation(eqn)
        if eqn.primitive is p.generate:
            self._square_elements(eqn)
        elif len(eqn.outvars) == 1 and eqn.outvars[0].aval.dtype.kind == "f":
            (result,) = eqn.outvars
            if (twin := self._without_root(eqn)) is not None:
                self.names[result] = like(self._scalar(result), twin).atom
            elif (found := self._multiple(eqn)) and len(found.scaling) <= _LONGEST_SCALING:
                self._multiples[result] = found

    def _scalar(self, atom: Atom) -> Scalar:
        return Scalar(self.read(atom))

    def _known(self, atom: Atom) -> _Multiple | None:
        return None if is_literal(atom) else self._multiples.get(atom)

    def _scaled(self, value: Scalar, scaling: _Scaling) -> Scalar:
        for op, factor in scaling:
            value = apply(op, value, cast(self._scalar(factor), value.dtype))
        return value

    def _exponent(self, eqn: JaxprEqn) -> float | None:
        """If the equation is a constant power."""
        if eqn.primitive is p.graft and eqn.params.get("name") == "sqrt":
            return 0.5
        if eqn.primitive is not p.graft or eqn.params.get("name") != "pow":
            return None
        while eqn.primitive is p.graft and not is_literal(value := eqn.invars[0]):
            if value not in self._made:
                return None
            eqn = self._made[value]
        exponent = eqn.invars[-1]
        return float(exponent.val) if eqn.primitive is p.math and is_literal(exponent) else None

    def _multiple(self, eqn: JaxprEqn) -> _Multiple | None:
        op = eqn.primitive
        if op is p.neg and (found := self._known(eqn.invars[0])):
            return replace(found, scaling=(*found.scaling, (p.mul, literal(-1))))
        if op is p.mul or op is p.div:
            a, b = eqn.invars
            if op is p.mul and not self._known(a):
                a, b = b, a
            found = self._known(a)
            return found and replace(found, scaling=(*found.scaling, (op, b)))
        if op is p.load and (squares := self._squares.get(handle_of(eqn))) is not None:
            index = index_of(eqn)
            root = handle_of(eqn), *((each.val,) if is_literal(each) else each for each in index)
            (square,) = self.builder.imitate(eqn, [squares, *map(self.read, index)])
            return _Multiple(root, lambda a, b: self._scaled(Scalar(square), a + b))
        if self._exponent(eqn) == 0.5:
            under = self._scalar(eqn.invars[1])
            return _Multiple(eqn.outvars[0], lambda a, b: self._scaled(under, a + b))
        if op is p.graft and eqn.params.get("name") == "hypot":
            sides = [eqn.invars[n] for n in varying_operands(eqn)]
            if len(sides) == 2:  # with a constant side it is smooth, or else `abs`
                return _Multiple(eqn.outvars[0], functools.partial(self._sum_of_squares, sides))
        return None

    def _sum_of_squares(self, sides: list[Atom], a: _Scaling, b: _Scaling) -> Scalar:
        def square(side: Atom) -> Scalar:
            if found := self._known(side):
                return found.square(found.scaling + a, found.scaling + b)
            return self._scaled(self._scalar(side), a) * self._scaled(self._scalar(side), b)

        return square(sides[0]) + square(sides[1])

    def _product(self, first: Atom, second: Atom) -> Scalar | None:
        a, b = self._known(first), self._known(second)
        return a.square(a.scaling, b.scaling) if a and b and a.root == b.root else None

    def _without_root(self, eqn: JaxprEqn) -> Scalar | None:
        if eqn.primitive is p.mul:
            return self._product(*eqn.invars)
        if self._exponent(eqn) == 2:
            return self._product(eqn.invars[1], eqn.invars[1])
        if eqn.primitive is p.graft and (sign := _CURVATURES.get(eqn.params.get("name", ""))):
            if (square := self._product(eqn.invars[1], eqn.invars[1])) is not None:
                series = 1 + square * (sign / 2 + square / 24)
                return select(square == 0, series, self._scalar(eqn.outvars[0]))
        return None

    def _square_elements(self, generate: JaxprEqn) -> None:
        body, (array,) = body_of(generate), generate.outvars
        if array in self._changed or not self._known(element := body.outvars[0]):
            return
        with self.builder.inside(Block()) as block:
            self.run(body, [self.builder.parameter(var.aval) for var in body.invars])
            square = self._product(element, element)
        assert square is not None
        sizes = list(map(self.read, generate.invars))
        body = block.finish([square.atom])
        (self._squares[array],) = self.builder.imitate(generate, sizes, body=body)
