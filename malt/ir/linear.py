"""Integer expressions of the form `c + a*x + b*y + ...`, and those that a jaxpr computes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn, Var
from malt.ir.operations import Op
from malt.ir.types import Atom, is_literal

T = TypeVar("T", bound=Hashable)


class Linear(Generic[T]):
    """An immutable sum of a constant and of terms times constants."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[T, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}

    @staticmethod
    def of(term: T) -> Linear[T]:
        return Linear(0, {term: 1})

    def __add__(self, other: Linear[T] | int) -> Linear[T]:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        terms = dict(self.terms)
        for term, factor in other.terms.items():
            if total := terms.get(term, 0) + factor:
                terms[term] = total
            else:
                del terms[term]
        return Linear(self.constant + other.constant, terms)

    def __mul__(self, factor: int) -> Linear[T]:
        terms = {term: each * factor for term, each in self.terms.items() if factor}
        return Linear(self.constant * factor, terms)

    def __neg__(self) -> Linear[T]:
        return self * -1

    def __sub__(self, other: Linear[T] | int) -> Linear[T]:
        return self + -other

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Linear):
            return False
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def replace(self, term: T, value: Linear[T]) -> Linear[T]:
        factor = self.terms.get(term, 0)
        return self + (value - Linear.of(term)) * factor if factor else self


Form = Linear[Var]


def combine(op: Op, a: Linear[T], b: Linear[T]) -> Linear[T] | None:
    """The sum, difference or product of two forms, if that is linear."""
    if op is not p.mul:
        return a + b if op is p.add else a - b
    if a.terms and b.terms:
        return None
    return a * b.constant if a.terms else b * a.constant


class Forms(Generic[T]):
    """Reads integers as linear forms, by following their `exact` arithmetic back.

    A subclass says what the terms are.
    """

    def __init__(self, definitions: Mapping[Var, JaxprEqn]) -> None:
        self._definitions = definitions
        self._known: dict[Var, Linear[T]] = {}

    def term(self, var: Var) -> T:
        """What stands for a variable that is not linear in others."""
        raise NotImplementedError

    def product(self, var: Var, a: Linear[T], b: Linear[T]) -> T:
        """What stands for the product of two forms that both vary."""
        return self.term(var)

    def define(self, var: Var, form: Linear[T]) -> None:
        self._known[var] = form

    def form(self, atom: Atom) -> Linear[T]:
        if is_literal(atom):
            return Linear(int(atom.val))
        if atom not in self._known:
            self._derive(atom)
        return self._known[atom]

    def _derive(self, root: Var) -> None:
        """Operands first, and without recursion: an unrolled counter is a long chain."""
        pending = [root]
        while pending:
            if (var := pending.pop()) in self._known:
                continue
            eqn = self._definitions.get(var)
            if eqn is None or not eqn.params.get("exact"):
                self._known[var] = Linear.of(self.term(var))
            elif unknown := [a for a in eqn.invars if not is_literal(a) and a not in self._known]:
                pending += [var, *unknown]
            else:
                a, b = map(self.form, eqn.invars)
                form = combine(eqn.primitive, a, b)
                self._known[var] = form or Linear.of(self.product(var, a, b))


class VariableForms(Forms[Var]):
    """Forms whose terms are variables."""

    def term(self, var: Var) -> Var:
        return var
