"""Operators on LLVM values, so that a kernel reads as its formula.

A `Value` stands for every lane at once, and a Python number beside one becomes a constant of its
type. No instruction carries a fast-math flag, so LLVM keeps every rounding as it is written, and
a lane's result does not depend on the width.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format."""

    element: ir.Type
    size: int
    fraction_bits: int
    struct_code: str

    @property
    def integer(self) -> ir.IntType:
        """The LLVM integer type of the same size."""
        return ir.IntType(self.size)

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


F64 = Format(ir.DoubleType(), 64, 52, "d")
F32 = Format(ir.FloatType(), 32, 23, "f")
_FORMATS = {form.element: form for form in (F64, F32)}
_FORMATS_BY_INTEGER = {form.integer: form for form in (F64, F32)}


class Body(ir.IRBuilder):
    """Writes one function, whose values have `width` lanes."""

    def __init__(self, block: ir.Block, width: int, has_fma: bool) -> None:
        super().__init__(block)
        self.width = width
        self.has_fma = has_fma

    def constant(self, element: ir.Type, number: float) -> Value:
        literal = ir.Constant(lanes_of(element, self.width), number)
        if element not in _FORMATS or self.width == 1 or number == 0:
            return Value(self, literal)
        # LLVM would broadcast a splat that it can see, with an extra instruction on every call.
        # A whole vector that it cannot see becomes a memory operand, which is about 10% faster.
        name = f"constant.{self.width}.{element}.{_FORMATS[element].encode(number):X}"
        if name not in self.module.globals:
            variable = ir.GlobalVariable(self.module, literal.type, name)
            variable.linkage = "private"
            # llvmlite has no field for this marker, but prints this one where the marker goes.
            variable.storage_class = "externally_initialized"
            variable.global_constant = True
            variable.initializer = literal
        return Value(self, self.load(self.module.globals[name], typ=literal.type))


def lanes_of(element: ir.Type, width: int) -> ir.Type:
    return element if width == 1 else ir.VectorType(element, width)


_Binary = Callable[[ir.Value, ir.Value], ir.Value]
_Cast = Callable[[ir.Value, ir.Type], ir.Value]


class Value:
    """Floats, unsigned integers or booleans, one to a lane. Comparisons with NaN are false."""

    def __init__(self, body: Body, llvm: ir.Value) -> None:
        self.body = body
        self.llvm = llvm

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value: use `select`, `&` or `|`")

    @property
    def element(self) -> ir.Type:
        return self.llvm.type if self.body.width == 1 else self.llvm.type.element

    @property
    def is_float(self) -> bool:
        return self.element in _FORMATS

    @property
    def format(self) -> Format:
        return _FORMATS[self.element]

    def like(self, other: Value | float) -> Value:
        """`other` as a value of this one's type."""
        return other if isinstance(other, Value) else self.body.constant(self.element, other)

    def bits(self) -> Value:
        return self._cast(self.body.bitcast, self.format.integer)

    def as_float(self) -> Value:
        """The floats that these integers encode."""
        return self._cast(self.body.bitcast, _FORMATS_BY_INTEGER[self.element].element)

    def convert(self, form: Format) -> Value:
        """These floats in the other format."""
        is_wider = form.size > self.format.size
        return self._cast(self.body.fpext if is_wider else self.body.fptrunc, form.element)

    def equals(self, other: Value | float) -> Value:
        return self._compare("==", other)

    def _cast(self, instruction: _Cast, element: ir.Type) -> Value:
        return Value(self.body, instruction(self.llvm, lanes_of(element, self.body.width)))

    def _binary(self, instruction: _Binary, other: Value | float) -> Value:
        return Value(self.body, instruction(self.llvm, self.like(other).llvm))

    def _compare(self, relation: str, other: Value | float) -> Value:
        compare = self.body.fcmp_ordered if self.is_float else self.body.icmp_unsigned
        return Value(self.body, compare(relation, self.llvm, self.like(other).llvm))

    def __add__(self, other: Value | float) -> Value:
        return self._binary(self.body.fadd if self.is_float else self.body.add, other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary(self.body.fsub if self.is_float else self.body.sub, other)

    def __mul__(self, other: Value | float) -> Value:
        return self._binary(self.body.fmul if self.is_float else self.body.mul, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary(self.body.fdiv, other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __neg__(self) -> Value:
        return Value(self.body, self.body.fneg(self.llvm))

    def __abs__(self) -> Value:
        return intrinsic("fabs", self)

    def __and__(self, other: Value | int) -> Value:
        return self._binary(self.body.and_, other)

    def __or__(self, other: Value | int) -> Value:
        return self._binary(self.body.or_, other)

    def __xor__(self, other: Value | int) -> Value:
        return self._binary(self.body.xor, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, count: int) -> Value:
        return self._binary(self.body.shl, count)

    def __rshift__(self, count: int) -> Value:
        return self._binary(self.body.lshr, count)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("<", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare(">", other)


@dataclass(frozen=True)
class Result:
    """What a kernel computes, and the lanes (if any) in which libm has to replace it."""

    value: Value
    rare: Value | None = None


def intrinsic(name: str, first: Value, *rest: Value | float) -> Value:
    """Call the LLVM intrinsic `name`, whose operands and result all have one float type."""
    body = first.body
    operands = [first.like(each).llvm for each in (first, *rest)]
    lanes = "" if body.width == 1 else f"v{body.width}"
    kind = ir.FunctionType(first.llvm.type, [each.type for each in operands])
    callee = body.module.declare_intrinsic(f"llvm.{name}.{lanes}f{first.format.size}", fnty=kind)
    return Value(body, body.call(callee, operands))


def select(condition: Value, chosen: Value, otherwise: Value | float) -> Value:
    body = chosen.body
    return Value(body, body.select(condition.llvm, chosen.llvm, chosen.like(otherwise).llvm))
