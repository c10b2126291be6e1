"""An expression builder that writes the body of one LLVM function as text.

A `Value` stands for every lane at once, and a Python number beside one becomes a constant of its
type. No instruction carries a fast-math flag, so LLVM keeps every rounding as it is written, and
a lane's result does not depend on the width.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format."""

    element: str
    size: int
    fraction_bits: int
    struct_code: str

    @property
    def integer(self) -> str:
        """The LLVM integer type of the same size."""
        return f"i{self.size}"

    @property
    def bias(self) -> int:
        return 2 ** (self.size - self.fraction_bits - 2) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.size - 1)

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, which the sum holds in its lowest bits."""
        return 1.5 * 2.0**self.fraction_bits

    def round(self, number: float) -> float:
        return struct.unpack(self.struct_code, struct.pack(self.struct_code, number))[0]

    def encode(self, number: float) -> int:
        return int.from_bytes(struct.pack(f">{self.struct_code}", number), "big")


F64 = Format("double", 64, 52, "d")
F32 = Format("float", 32, 23, "f")
_FORMATS = {form.element: form for form in (F64, F32)}
_FORMATS_BY_INTEGER = {form.integer: form for form in (F64, F32)}


class Body:
    """The instructions of one function, and the declarations that they need."""

    def __init__(self, width: int, fma: bool) -> None:
        self.width = width
        self.fma = fma
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def type_of(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def emit(self, element: str, instruction: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return Value(self, element, name)

    def constant(self, element: str, number: float) -> Value:
        if element not in _FORMATS:
            return self._literal(element, str(number))
        # LLVM spells a constant of either format as the bits of a double.
        text = f"0x{F64.encode(_FORMATS[element].round(number)):016X}"
        literal = self._literal(element, text)
        if self.width == 1 or number == 0:
            return literal
        # LLVM would broadcast a splat that it can see, with an extra instruction on every call.
        # A whole vector that it cannot see becomes a memory operand, which is about 10% faster.
        name = f"@constant.{self.width}.{element}.{text}"
        self.declarations.add(f"{name} = private externally_initialized constant {literal}")
        return self.emit(element, f"load {literal.type}, ptr {name}")

    def _literal(self, element: str, text: str) -> Value:
        return Value(self, element, text if self.width == 1 else f"splat ({element} {text})")


class Value:
    """Floats, unsigned integers or booleans, one to a lane. Comparisons with NaN are false."""

    def __init__(self, body: Body, element: str, name: str) -> None:
        self.body = body
        self.element = element
        self.name = name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value: use `select`, `&` or `|`")

    @property
    def type(self) -> str:
        return self.body.type_of(self.element)

    @property
    def format(self) -> Format:
        return _FORMATS[self.element]

    def like(self, other: Value | float) -> Value:
        """`other` as a value of this one's type."""
        return other if isinstance(other, Value) else self.body.constant(self.element, other)

    def bits(self) -> Value:
        return self._cast("bitcast", self.format.integer)

    def as_float(self) -> Value:
        """The floats that these integers encode."""
        return self._cast("bitcast", _FORMATS_BY_INTEGER[self.element].element)

    def convert(self, form: Format) -> Value:
        """These floats in the other format."""
        return self._cast("fpext" if form.size > self.format.size else "fptrunc", form.element)

    def equals(self, other: Value | float) -> Value:
        return self._compare("eq", other)

    def _cast(self, opcode: str, element: str) -> Value:
        return self.body.emit(element, f"{opcode} {self} to {self.body.type_of(element)}")

    def _binary(self, opcode: str, other: Value | float) -> Value:
        return self.body.emit(self.element, f"{opcode} {self}, {self.like(other).name}")

    def _arithmetic(self, opcode: str, other: Value | float) -> Value:
        return self._binary(f"f{opcode}" if self.element in _FORMATS else opcode, other)

    def _compare(self, relation: str, other: Value | float) -> Value:
        if self.element in _FORMATS:
            opcode = f"fcmp o{relation}"
        else:
            opcode = "icmp eq" if relation == "eq" else f"icmp u{relation}"
        return self.body.emit("i1", f"{opcode} {self}, {self.like(other).name}")

    def __add__(self, other: Value | float) -> Value:
        return self._arithmetic("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary("fdiv", other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __neg__(self) -> Value:
        return self.body.emit(self.element, f"fneg {self}")

    def __abs__(self) -> Value:
        return intrinsic("fabs", self)

    def __and__(self, other: Value | int) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self._binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, count: int) -> Value:
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> Value:
        return self._binary("lshr", count)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("lt", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare("gt", other)


@dataclass(frozen=True)
class Result:
    """What a kernel computes, and the lanes (if any) in which libm has to replace it."""

    value: Value
    rare: Value | None = None


def intrinsic(name: str, first: Value, *rest: Value | float) -> Value:
    """Call the LLVM intrinsic `name`, whose operands and result all have one float type."""
    body = first.body
    operands = [first, *map(first.like, rest)]
    lanes = "" if body.width == 1 else f"v{body.width}"
    callee = f"{first.type} @llvm.{name}.{lanes}f{first.format.size}"
    body.declarations.add(f"declare {callee}({', '.join(each.type for each in operands)})")
    return body.emit(first.element, f"call {callee}({', '.join(map(str, operands))})")


def select(condition: Value, chosen: Value, otherwise: Value | float) -> Value:
    return chosen.body.emit(
        chosen.element, f"select {condition}, {chosen}, {chosen.like(otherwise)}"
    )
