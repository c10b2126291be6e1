"""Python integers that may not fit in an `int64`, such as the state of a 64-bit hash.

One is a few 64-bit limbs, with bounds that are known while tracing and that say how many. So its
arithmetic needs no checks, and the limbs that a mask drops are dead code.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.delivery.plain import from_limbs
from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.ir.types import Atom, Aval, scalar
from malt.tracing.core.context import TooWide, current, fail
from malt.tracing.core.scalar import Scalar, apply, cast, dtype_of, is_number, is_python
from malt.tracing.core.staged import Operand
from malt.tracing.values.basic_kinds import Kind, Number, Scope, SelfDescribing

LIMB = np.dtype(np.uint64)
LARGEST = 2**191 - 1
"""Of what any operation gives, so that the kinds of a loop stop widening."""


def limbs_for(low: int, high: int) -> int:
    """They are in two's complement if `low` is negative, and otherwise have no sign."""
    bits = max(high, 0).bit_length() if low >= 0 else max(high, ~low).bit_length() + 1
    return max(1, -(-bits // 64))


def is_integer(value: object) -> bool:
    """Whether it is a Python `int` or `bool`, of any width."""
    if isinstance(value, Wide):
        return True
    return is_number(value) and is_python(value) and dtype_of(value) in (INT, BOOL)


class Wide(Operand, SelfDescribing):
    __slots__ = ("high", "limbs", "low")
    python_type = int
    __array_ufunc__ = None

    def __init__(self, limbs: Sequence[Scalar], low: int, high: int) -> None:
        """The least significant limb comes first. Those that the bounds do not need are dropped."""
        self.limbs, self.low, self.high = tuple(limbs[: limbs_for(low, high)]), low, high

    @staticmethod
    def of(value: Any) -> Wide:
        """Any integer, of Python's or NumPy's."""
        if isinstance(value, Wide):
            return value
        if not isinstance(value, Scalar):
            value = int(value)
            count = limbs_for(value, value)
            return Wide([cast(value >> 64 * n, LIMB) for n in range(count)], value, value)
        if value.dtype == LIMB:
            return Wide([value], 0, 2**64 - 1)
        facts = current().builder.facts
        form = facts.form(cast(value, INT).atom)
        low, high = facts.interval(form)
        low = max(low, 0 if facts.holds(form) else -(2**63))
        return Wide([cast(value, LIMB)], low, min(high, 2**63 - 1))

    def sign_limb(self) -> Scalar:
        """All ones if it is negative, and otherwise 0."""
        if self.low >= 0:
            return cast(0, LIMB)
        return cast(apply(p.shift_right, cast(self.limbs[-1], INT), 63), LIMB)

    def extended(self, count: int) -> list[Scalar]:
        """Its lowest limbs, in two's complement."""
        more = [self.sign_limb()] * (count - len(self.limbs)) if count > len(self.limbs) else []
        return [*self.limbs[:count], *more]

    def operate(self, name: str, *operands: object) -> Any:
        return current().library.operate(name, *operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        library = current().library
        if name in ("bit_length", "bit_count"):
            return lambda: library.operate(name, self)
        return getattr(library.as_index(self), name)

    def __index__(self) -> int:
        self.needed("where Python needs a fixed integer")

    def kind_in(self, scope: Scope) -> Kind:
        return WideKind.between(self.low, self.high)


def of_limbs(is_negative: bool, limbs: Sequence[Any]) -> int | Wide:
    """An integer from outside, whose limbs may be constants."""
    if not any(isinstance(limb, Scalar) for limb in limbs):
        return from_limbs(is_negative, *limbs)
    bits = 64 * len(limbs)
    low, high = (-(2 ** (bits - 1)), -1) if is_negative else (0, 2**bits - 1)
    return Wide([cast(limb, LIMB) for limb in limbs], low, high)


@dataclass(frozen=True)
class WideKind(Kind):
    high: int
    is_signed: bool

    @staticmethod
    def between(low: int, high: int) -> WideKind:
        for bound in (2**64 - 1, 2**128 - 1, LARGEST):
            if max(high, ~low) <= bound:
                return WideKind(bound, low < 0)
        fail(TooWide, f"the integer {high if high > LARGEST else low} is too wide for malt")

    @property
    def _low(self) -> int:
        return ~self.high if self.is_signed else 0

    def avals(self) -> list[Aval]:
        return [scalar(LIMB)] * limbs_for(self._low, self.high)

    def atoms(self, value: object) -> list[Atom]:
        return [limb.atom for limb in Wide.of(value).extended(len(self.avals()))]

    def build(self, atoms: Iterator[Atom]) -> Wide:
        return Wide([Scalar(next(atoms)) for _ in self.avals()], self._low, self.high)

    def merge(self, other: Kind) -> Kind | None:
        if isinstance(other, Number) and other.python and other.dtype == INT:
            return WideKind(self.high, self.is_signed or not other.natural)
        if isinstance(other, WideKind):
            return WideKind(max(self.high, other.high), self.is_signed or other.is_signed)
        return None

    def holds(self, value: object) -> bool:
        if not isinstance(value, Wide) and not (is_integer(value) and dtype_of(value) == INT):
            return False
        wide = Wide.of(value)
        return self._low <= wide.low and wide.high <= self.high
