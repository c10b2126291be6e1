"""Python's operators on integers that do not fit in an `int64`.

They come from a constant or an argument that is that large, or from an expression that is reduced
at once, such as `a * b % m`, whose operations wait as a `_Pending` until the reduction is known.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.simplify import cannot_overflow
from malt.library.core import limbs
from malt.library.core.limbs import narrowed
from malt.library.python import arithmetic
from malt.library.python.arithmetic import TOO_WIDE, as_python, python_operator
from malt.rewriter.operators import Operators
from malt.tracing.control.speculation import example_of
from malt.tracing.core import nests
from malt.tracing.core.context import TooWide, Verbatim, check, current, fail, trusted
from malt.tracing.core.scalar import (
    Scalar,
    Size,
    as_scalar,
    at_least,
    atom_of,
    cast,
    dtype_of,
    is_too_wide,
    known,
    minimum,
    select,
)
from malt.tracing.core.staged import COMPARISONS, Staged
from malt.tracing.values.wide import LARGEST, LIMB, Wide, is_integer, limbs_for

Integer = Size | Wide

_ARITHMETIC = {"add": limbs.add, "sub": limbs.subtract, "mul": limbs.multiply}
_LONGEST_SHIFT = 128
_SMALL_FACTOR = 2**16


def is_wide(value: object) -> bool:
    return isinstance(value, Wide) or is_too_wide(value)


def becomes_wide(name: str, a: Any, b: Any = None) -> bool:
    """Whether an operation on narrow integers is seen to give a result from 2**63 to 2**64."""
    if name not in (*_ARITHMETIC, "lshift", "pow") or not current().checked:
        return False
    if dtype_of(a) != INT or dtype_of(b) != INT:
        return False
    left, right = example_of(a), example_of(b)
    if name in ("lshift", "pow"):
        right = _most(b) if right is None else right
        if not 0 <= right <= 64:
            return False
    return (
        left is not None
        and right is not None
        and 2**63 <= python_operator(name)(left, right) <= 2**64
    )


def _most(value: Size) -> int:
    facts = current().builder.facts
    return facts.interval(facts.form(atom_of(value)))[1]


def compared(value: Wide, other: object) -> Any:
    """An ordinary number that compares with a Python float or an integer array as this does."""
    if dtype_of(other) == LIMB:
        check(limbs.fits(value, 1, is_signed=False), TooWide, TOO_WIDE)
        return value.limbs[0]
    if dtype_of(other).kind in "iub":
        return narrowed(value)
    with trusted():
        rounded = as_python(limbs.to_float(value))
    check((rounded != other) | (abs(rounded) < 2.0**53), TooWide, TOO_WIDE)
    return rounded


def _settled(value: Wide) -> Integer:
    if value.low >= -(2**63) and value.high < 2**63:
        return narrowed(value)
    if value.low >= ~LARGEST and value.high <= LARGEST:
        return value
    check(limbs.fits(value, limbs_for(~LARGEST, LARGEST), is_signed=True), TooWide, TOO_WIDE)
    return Wide(value.limbs, max(value.low, ~LARGEST), min(value.high, LARGEST))


def operate(name: str, *operands: Any) -> Any:
    """On Python's integers, of any width."""
    result = _exactly(name, *operands)
    if isinstance(result, tuple):
        return tuple(map(_settled, result))
    return _settled(result) if isinstance(result, Wide) else result


def _exactly(name: str, left: Any, right: Any = None) -> Any:
    a = Wide.of(left)
    if right is None:
        return _unary(name, a)
    if name in ("lshift", "rshift", "pow"):
        return _by_count(name, a, narrowed(right))
    b = Wide.of(right)
    with trusted():
        if name in _ARITHMETIC:
            return _ARITHMETIC[name](a, b)
        if name in ("and", "or", "xor"):
            result = limbs.bitwise(name, a, b)
            masks = [each for each in (left, right) if is_too_wide(each) and each > 0]
            # What a wide mask gives stays wide, so that the next product is not checked in 64 bits.
            if name == "and" and masks:
                return Wide(result.extended(limbs_for(0, masks[0])), 0, masks[0])
            return result
        if name in COMPARISONS:
            difference = limbs.subtract(a, b)
            sign = select(
                limbs.is_zero(difference), 0, select(limbs.is_negative(difference), -1, 1)
            )
            return python_operator(name)(sign, 0)
    if name == "matmul":
        fail(TypeError, "unsupported operand type(s) for @: 'int' and 'int'")
    check(~limbs.is_zero(b), ZeroDivisionError, arithmetic.by_zero(name, INT))
    if name == "truediv":
        return as_python(_true_quotient(a, b))
    quotient, rest = _divided(a, b)
    return {"floordiv": quotient, "mod": rest, "divmod": (quotient, rest)}[name]


def _unary(name: str, a: Wide) -> Any:
    with trusted():
        if name in ("neg", "invert"):
            return limbs.subtract(Wide.of(0 if name == "neg" else -1), a)
        if name in ("bit_length", "bit_count"):
            return getattr(limbs, name)(a)
        return limbs.magnitude(a) if name == "abs" else a


def _by_count(name: str, a: Wide, count: Size) -> Any:
    count = as_python(cast(as_scalar(count), INT))
    if name == "pow" and (a.low, a.high) != (2, 2):
        if not isinstance(count, int) or not 0 <= count <= 3:
            return narrowed(a) ** count
        factors = [Wide.of(1), *[a] * count]
        with trusted():
            return functools.reduce(limbs.multiply, factors)
    if name == "pow":
        if isinstance(count, int) and count < 0:
            return 2**count
        check(count >= 0, CompileError, arithmetic.NEGATIVE_POWER)
        a = Wide.of(1)
    check(count >= 0, ValueError, Verbatim("negative shift count"))
    if name == "rshift":
        with trusted():
            return limbs.shift_right(a, count)
    most = min(_most(count), _LONGEST_SHIFT)
    check((count <= most) | limbs.is_zero(a), TooWide, TOO_WIDE)
    with trusted():
        return limbs.shift_left(a, minimum(count, most), most)


def _power_of_two(value: Wide) -> int | None:
    is_one = value.low == value.high > 0 and value.low.bit_count() == 1
    return value.low.bit_length() - 1 if is_one else None


def _as_divisor(b: Wide) -> tuple[Scalar, Scalar]:
    """Its magnitude as a limb, or else 1 for 2**64; and whether it is that."""
    size = limbs.magnitude(b)
    is_largest = limbs.is_zero(limbs.subtract(size, Wide.of(2**64))) & (size.high >= 2**64)
    check(limbs.fits(size, 1, is_signed=False) | is_largest, TooWide, TOO_WIDE)
    return as_scalar(select(is_largest, LIMB.type(1), size.limbs[0])), as_scalar(is_largest)


def _divided(a: Wide, b: Wide) -> tuple[Wide, Wide]:
    """`divmod`, by an integer that is not 0."""
    if (bits := _power_of_two(b)) is not None:
        with trusted():
            rest = limbs.bitwise("and", a, Wide.of(b.low - 1))
            return limbs.shift_right(a, bits), Wide(
                rest.extended(limbs_for(0, b.low - 1)), 0, b.low - 1
            )
    divisor, is_largest = _as_divisor(b)
    with trusted():
        size = limbs.magnitude(a)
        quotient, left = limbs.divided(size, divisor)
        quotient = limbs.chosen(is_largest, limbs.shift_right(size, 64), quotient)
        rest = Wide([as_scalar(select(is_largest, size.limbs[0], left))], 0, 2**64 - 1)
        if a.low < 0 or b.low < 0:
            is_opposite = limbs.is_negative(a) != limbs.is_negative(b)
            is_inexact = is_opposite & ~limbs.is_zero(rest)
            down = limbs.subtract(Wide.of(0), limbs.add(quotient, Wide.of(cast(is_inexact, INT))))
            quotient = limbs.chosen(is_opposite, down, quotient)
            rest = limbs.chosen(is_inexact, limbs.subtract(limbs.magnitude(b), rest), rest)
            rest = limbs.chosen(limbs.is_negative(b), limbs.subtract(Wide.of(0), rest), rest)
        low, high = min(b.low + 1, 0), max(b.high - 1, 0)
        return quotient, Wide(rest.extended(limbs_for(low, high)), low, high)


def _true_quotient(a: Wide, b: Wide) -> Scalar:
    if (bits := _power_of_two(b)) is not None:
        with trusted():
            return limbs.to_float(a) * 2.0**-bits
    divisor, is_largest = _as_divisor(b)
    with trusted():
        size = limbs.ratio(limbs.magnitude(a), divisor) * select(is_largest, 2.0**-64, 1.0)
        return as_scalar(select(limbs.is_negative(a) != limbs.is_negative(b), -size, size))


# Expressions that are reduced at once


@dataclass(frozen=True, eq=False)
class _Pending(Staged):
    name: str
    left: Any
    right: Any

    def parts(self) -> list[Any]:
        """Itself, and the operations and the operands below it."""
        sides = [
            each.parts() if isinstance(each, _Pending) else [each]
            for each in (self.left, self.right)
        ]
        return [self, *sides[0], *sides[1]]


def _can_wait(*operands: object) -> bool:
    are_integers = all(isinstance(each, _Pending) or is_integer(each) for each in operands)
    return are_integers and any(isinstance(each, Staged) for each in operands)


def _base(name: str) -> str:
    return name.removeprefix("i")


def wide(name: str, left: object, right: object) -> object:
    left, right = known(left), known(right)
    is_raising = _base(name) in ("lshift", "pow") and not _is_natural(right)
    if _can_wait(left, right) and is_raising and _base(name) == "lshift":
        right = narrowed(_ordinary(right))
        check(right >= 0, ValueError, Verbatim("negative shift count"))
    elif not _can_wait(left, right) or is_raising:
        return Operators().wide(name, _ordinary(left), _ordinary(right))
    return _Pending(_base(name), left, right)


def _is_natural(value: Any) -> bool:
    return (
        is_integer(value) and not is_wide(value) and dtype_of(value) == INT and at_least(value, 0)
    )


def _ordinary(value: Any) -> Any:
    """As it would have been without the reduction."""
    if not isinstance(value, _Pending):
        return value
    return Operators().wide(value.name, _ordinary(value.left), _ordinary(value.right))


def _unbounded(value: Any) -> Any:
    if not isinstance(value, _Pending):
        return value
    a, b = _unbounded(value.left), _unbounded(value.right)
    if not is_wide(a) and not is_wide(b) and _stays_narrow(value.name, a, b):
        return Operators().wide(value.name, a, b)
    result = _exactly(value.name, a, b)
    return (
        _settled(result) if isinstance(result, Wide) and not 1 < len(result.limbs) < 6 else result
    )


def _stays_narrow(name: str, a: Size, b: Size) -> bool:
    if name in _ARITHMETIC:
        atoms = (cast(each, INT).atom for each in (a, b))
        return cannot_overflow(current().builder, getattr(p, name), *atoms)
    return name in ("or", "xor")


def narrow(name: str, left: Any, right: Any) -> object:
    left, right = known(left), known(right)
    parts = [
        part
        for each in (left, right)
        for part in (each.parts() if isinstance(each, _Pending) else [each])
    ]
    is_inherent = any(map(is_wide, parts))
    if not _can_wait(left, right) or not (is_inherent or _is_worth_widening(_base(name), parts)):
        return Operators().wide(name, _ordinary(left), _ordinary(right))
    a, b = _unbounded(left), _unbounded(right)
    if _base(name) == "mod" and isinstance(a, Wide) and not is_wide(b):
        return _congruent(a, as_python(cast(b, INT))) % b
    if not is_wide(a) and not is_wide(b):
        return Operators().wide(name, a, b)
    result = operate(_base(name), a, b)
    return result if is_inherent else narrowed(result)


def _is_worth_widening(reduction: str, parts: list[Any]) -> bool:
    """Arithmetic on indices stays as it is, with all that can be proved of it."""
    if not current().checked:
        return False
    pending = [each for each in parts if isinstance(each, _Pending)]
    growing = [each for each in pending if each.name in ("mul", "lshift", "pow")]
    if reduction in ("and", "mod"):
        examples = [
            example_of(each)
            for each in parts
            if not isinstance(each, _Pending) and dtype_of(each) == INT
        ]
        return bool(growing) or reduction == "and" or any(abs(n or 0) >= 2**62 for n in examples)
    return any(
        not any(
            isinstance(side, int) and abs(side) < _SMALL_FACTOR for side in (each.left, each.right)
        )
        or each.name != "mul"
        for each in growing
    )


def _congruent(a: Wide, modulus: Size) -> Size:
    """An ordinary integer with the same remainder. Mostly that is the integer itself."""
    with trusted():
        if isinstance(modulus, int) and modulus > 0 and modulus.bit_count() == 1:
            return as_python(cast(a.limbs[0], INT))

        def reduced() -> Scalar:
            divisor = as_scalar(np.maximum(limbs.magnitude(Wide.of(modulus)).limbs[0], 1))
            rest = cast(limbs.divided(limbs.magnitude(a), divisor)[1], INT)
            return as_scalar(select(limbs.is_negative(a), -rest, rest))

        is_narrow = limbs.fits(a, 1, is_signed=True)
        return as_python(nests.choose(is_narrow, lambda: cast(a.limbs[0], INT), reduced))


def modular_product(a: Integer, b: Integer, modulus: Integer) -> Any:
    product = _exactly("mul", a, b)
    if is_wide(modulus):
        return operate("mod", product, modulus)
    return _congruent(product, narrowed(modulus)) % modulus
