"""Vectors of bits, and the operations on them that XLS's IR has.

An operation on known bits gives known bits. So indices and constant weights cost no logic, and the
same code that describes a floating-point unit can also compute with it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol


class Maker(Protocol):
    def node(
        self, op: str, width: int, operands: Sequence[Bits], detail: object = None
    ) -> Bits: ...


@dataclass(eq=False, repr=False, slots=True)
class Bits:
    """A node of a circuit. Arithmetic wraps, and is unsigned unless its name says otherwise."""

    op: str
    width: int
    operands: tuple[Bits, ...] = ()
    detail: object = None
    known: int | None = None
    circuit: Maker | None = None
    step: int | None = None
    """The only step of the circuit in which it has its value; None if it always does."""

    def __add__(self, other: Bits | int) -> Bits:
        other = self._like(other)
        if self.known == 0 or other.known == 0:
            return other if self.known == 0 else self
        return _apply("add", self.width, operator.add, self, other)

    def __sub__(self, other: Bits | int) -> Bits:
        other = self._like(other)
        return self if other.known == 0 else _apply("sub", self.width, operator.sub, self, other)

    def __mul__(self, other: Bits | int) -> Bits:
        other = self._like(other)
        for a, b in ((self, other), (other, self)):
            if a.known in (0, 1):
                return b if a.known else a
        return _apply("umul", self.width, operator.mul, self, other)

    def __floordiv__(self, divisor: int) -> Bits:
        return _apply("udiv", self.width, operator.floordiv, self, self._like(divisor))

    def __neg__(self) -> Bits:
        return _apply("neg", self.width, operator.neg, self)

    def __invert__(self) -> Bits:
        return _apply("not", self.width, operator.invert, self)

    def __and__(self, other: Bits | int) -> Bits:
        other = self._like(other)
        for a, b in ((self, other), (other, self)):
            if a.known in (0, _ones(a.width)):
                return b if a.known else a
        return _apply("and", self.width, operator.and_, self, other)

    def __or__(self, other: Bits | int) -> Bits:
        other = self._like(other)
        for a, b in ((self, other), (other, self)):
            if a.known in (0, _ones(a.width)):
                return a if a.known else b
        return _apply("or", self.width, operator.or_, self, other)

    def __xor__(self, other: Bits | int) -> Bits:
        return _apply("xor", self.width, operator.xor, self, self._like(other))

    def __lshift__(self, count: Bits) -> Bits:
        return _apply("shll", self.width, lambda a, n: a << min(n, self.width), self, count)

    def __rshift__(self, count: Bits) -> Bits:
        return _apply("shrl", self.width, operator.rshift, self, count)

    def signed_shift(self, count: Bits) -> Bits:
        return _apply("shra", self.width, lambda a, n: signed(a, self.width) >> n, self, count)

    def __getitem__(self, which: int | slice) -> Bits:
        """Bit 0 is the lowest."""
        chosen = range(self.width)[which]
        start, width = (chosen, 1) if isinstance(chosen, int) else (chosen.start, len(chosen))
        if width == self.width:
            return self
        return _apply("bit_slice", width, lambda a: a >> start, self, detail=start)

    def equals(self, other: Bits | int) -> Bits:
        return _apply("eq", 1, operator.eq, self, self._like(other))

    def below(self, other: Bits | int, is_signed: bool = False) -> Bits:
        def is_less(a: int, b: int) -> bool:
            return signed(a, self.width) < signed(b, self.width) if is_signed else a < b

        return _apply("slt" if is_signed else "ult", 1, is_less, self, self._like(other))

    def any(self) -> Bits:
        return ~self.equals(0)

    def resized(self, width: int, is_signed: bool = False) -> Bits:
        if width <= self.width:
            return self[:width]
        if is_signed:
            return _apply("sign_ext", width, lambda a: signed(a, self.width), self)
        return _apply("zero_ext", width, int, self)

    def times(self, other: Bits, is_signed: bool = False) -> Bits:
        """The whole product."""

        def product(a: int, b: int) -> int:
            return signed(a, self.width) * signed(b, other.width) if is_signed else a * b

        width = self.width + other.width
        return _apply("smul" if is_signed else "umul", width, product, self, other)

    def leading_zeros(self) -> Bits:
        if self.circuit is None:
            return constant(self.width - (self.known or 0).bit_length(), self.width.bit_length())
        backwards = self.circuit.node("reverse", self.width, [self])
        first = self.circuit.node("one_hot", self.width + 1, [backwards])
        return self.circuit.node("encode", self.width.bit_length(), [first])

    def _like(self, other: Bits | int) -> Bits:
        if isinstance(other, int):
            return constant(other, self.width)
        assert other.width == self.width, (self.width, other.width)
        return other


def _ones(width: int) -> int:
    return (1 << width) - 1


def signed(value: int, width: int) -> int:
    return value - (value >> (width - 1) << width)


def constant(value: int, width: int) -> Bits:
    return Bits("literal", width, known=int(value) & _ones(width))


def identity(bits: Bits) -> object:
    """A key that is equal for equal constants."""
    return bits if bits.known is None else (bits.known, bits.width)


TRUE, FALSE = constant(1, 1), constant(0, 1)


def _apply(
    op: str, width: int, compute: Callable[..., int], *operands: Bits, detail: object = None
) -> Bits:
    for operand in operands:
        if operand.circuit is not None:
            return operand.circuit.node(op, width, operands, detail)
    return constant(compute(*(operand.known for operand in operands)), width)


def select(condition: Bits, a: Bits | int, b: Bits | int) -> Bits:
    width = next(each.width for each in (a, b) if isinstance(each, Bits))
    yes, no = (constant(each, width) if isinstance(each, int) else each for each in (a, b))
    assert yes.width == no.width and condition.width == 1
    if condition.circuit is None or identity(yes) == identity(no):
        return yes if condition.known else no
    return condition.circuit.node("sel", width, [condition, no, yes])


def choose(index: Bits, options: Sequence[Bits]) -> Bits:
    """`options[index]`, or any of them if the index is out of range."""
    if len({identity(option) for option in options}) == 1:
        return options[0]
    index = index.resized((len(options) - 1).bit_length())
    if index.circuit is None:
        return options[min(index.known or 0, len(options) - 1)]
    array = index.circuit.node("array", options[0].width, options)
    return index.circuit.node("array_index", array.width, [array, index])


def join(*parts: Bits) -> Bits:
    """The first part becomes the highest bits."""

    def joined(*values: int) -> int:
        whole = 0
        for part, value in zip(parts, values):
            whole = whole << part.width | value
        return whole

    if len(parts) == 1:
        return parts[0]
    return _apply("concat", sum(part.width for part in parts), joined, *parts)


def padded(bits: Bits, zeros: int) -> Bits:
    """With so many more bits at the low end."""
    return join(bits, constant(0, zeros)) if zeros > 0 else bits


def magnitude(bits: Bits) -> Bits:
    return select(bits[-1], -bits, bits)
