"""Integer expressions of the form `c + a*x + b*y + ...`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from malt.ir import primitives as p


class Linear:
    """An immutable sum of a constant and of variables times constants."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Any, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}

    @staticmethod
    def of(variable: Hashable) -> Linear:
        return Linear(0, {variable: 1})

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        terms = dict(self.terms)
        for variable, factor in other.terms.items():
            if total := terms.get(variable, 0) + factor:
                terms[variable] = total
            else:
                del terms[variable]
        return Linear(self.constant + other.constant, terms)

    def __mul__(self, factor: int) -> Linear:
        terms = {variable: each * factor for variable, each in self.terms.items() if factor}
        return Linear(self.constant * factor, terms)

    def __neg__(self) -> Linear:
        return self * -1

    def __sub__(self, other: Linear | int) -> Linear:
        return self + -other

    def __eq__(self, other: object) -> bool:
        same_kind = isinstance(other, Linear)
        return same_kind and (self.constant, self.terms) == (other.constant, other.terms)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def replace(self, variable: Hashable, value: Linear) -> Linear:
        factor = self.terms.get(variable, 0)
        return self + (value - Linear.of(variable)) * factor if factor else self


def combine(op: p.Op, a: Linear, b: Linear) -> Linear | None:
    """The sum, difference or product of two forms, if that is linear."""
    if op is not p.mul:
        return a + b if op is p.add else a - b
    if a.terms and b.terms:
        return None
    return a * b.constant if a.terms else b * a.constant
