"""Arithmetic between Python numbers, which raises where NumPy would wrap or give infinity."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, COMPLEX, FLOAT, INT
from malt.ir.facts import INT_MAX, INT_MIN
from malt.ir.simplify import cannot_overflow
from malt.library.core import real_kernels
from malt.library.core.algorithm import algorithm
from malt.library.core.limbs import TOO_WIDE
from malt.tracing.core import nests
from malt.tracing.core.context import TooWide, Verbatim, check, current, fail, trusted
from malt.tracing.core.rejections import require_types
from malt.tracing.core.scalar import (
    PYTHON_TYPES,
    Condition,
    NumberLike,
    Scalar,
    Size,
    apply,
    as_scalar,
    at_least,
    cast,
    dtype_of,
    is_python,
    known,
    make_complex,
    python_value,
    select,
)
from malt.tracing.core.staged import COMPARISONS

Real = float | Scalar
"""A Python `float`, or a `Scalar` that stands for one."""
Complex = complex | Scalar
_KEEPS_REALS = sys.version_info >= (3, 14)

NEGATIVE_POWER = (
    "an integer to a negative power is a float, and this power was compiled as an integer"
    "\nmake the base a float"
)
_EXACT = {"add": p.add, "sub": p.sub, "mul": p.mul}
_MIRRORED = {"gt": "lt", "ge": "le"}
_DIVISIONS = ("truediv", "floordiv", "mod", "divmod")
INTEGERS_ONLY = ("and", "or", "xor", "lshift", "rshift", "invert")
_EXACT_IN_FLOAT = 2**53


def python_operator(name: str) -> Callable[..., Any]:
    return divmod if name == "divmod" else getattr(operator, f"__{name}__")


@functools.cache
def by_zero(name: str, dtype: np.dtype) -> str:
    """What this version of Python says of a division by zero, or of zero to a negative power."""
    kind = PYTHON_TYPES[dtype]
    try:
        python_operator(name)(kind(0), kind(-1 if name == "pow" else 0))
    except ZeroDivisionError as error:
        return Verbatim(error)
    raise AssertionError(name)


def _require(condition: object, kind: type[Exception], message: str) -> None:
    if current().checked:
        check(condition, kind, message)


def as_python(value: object) -> Any:
    """The Python number with the value of a scalar of one of Python's four dtypes."""
    if isinstance(value, tuple):
        return tuple(map(as_python, value))
    return python_value(as_scalar(value).atom)


def operate(name: str, *operands: NumberLike) -> NumberLike | tuple[NumberLike, ...]:
    dtypes = set(map(dtype_of, operands))
    if dtypes == {BOOL} and name in ("and", "or", "xor", "eq", "ne"):
        dtype: np.dtype = BOOL
    else:
        dtype = COMPLEX if COMPLEX in dtypes else FLOAT if FLOAT in dtypes else INT
    unordered = dtype == COMPLEX and name in ("lt", "le", "gt", "ge", *_DIVISIONS[1:])
    if unordered or name == "matmul" or (dtype.kind in "fc" and name in INTEGERS_ONLY):
        require_types(python_operator(name), *operands)
        fail(TypeError, f"unsupported operand type: '{PYTHON_TYPES[dtype].__name__}'")
    if name in COMPARISONS:
        return _compare(name, dtype, *operands)
    values = [cast(as_scalar(x) if dtype == INT else x, dtype) for x in operands]
    if name in _DIVISIONS:
        _require(values[1] != 0, ZeroDivisionError, by_zero(name, dtype))
    if name == "pow":
        return _power(dtype, *values)
    if dtype == INT:
        return _integer(name, *values)
    if _KEEPS_REALS and dtype == COMPLEX and len(dtypes) > 1:
        if (mixed := _real_with_complex(name, *operands)) is not None:
            return as_python(mixed)
    result = python_operator(name)(*values)
    if name == "abs" and dtype == COMPLEX:
        _require(
            ~(np.isinf(result) & np.isfinite(values[0])), OverflowError, "absolute value too large"
        )
    return as_python(result)


def _real_with_complex(name: str, a: NumberLike, b: NumberLike) -> Scalar | None:
    """A real operand has no imaginary part, which shows in infinities and the signs of zeros."""
    is_first, operation = dtype_of(a) == COMPLEX, python_operator(name)
    z, x = (as_scalar(a), cast(b, FLOAT)) if is_first else (as_scalar(b), cast(a, FLOAT))
    if name == "mul" or (name == "truediv" and is_first):
        return make_complex(operation(z.real, x), operation(z.imag, x))
    if name == "sub" and not is_first:
        return make_complex(x - z.real, -z.imag)
    return make_complex(operation(z.real, x), z.imag) if name in ("add", "sub") else None


def _compare(name: str, dtype: np.dtype, a: NumberLike, b: NumberLike) -> Condition:
    relation = python_operator(name)
    if dtype == INT:
        if not (_fits(a) and _fits(b)):
            return relation(*(0 if isinstance(x, Scalar) else x for x in (a, b)))
        if name in _MIRRORED:
            name, a, b = _MIRRORED[name], b, a
        return as_python(apply(getattr(p, name), cast(a, INT), cast(b, INT)))
    whole, other = (a, b) if dtype_of(a) == INT else (b, a)
    is_mixed = dtype == FLOAT and dtype_of(whole) == INT and _fits(whole)
    if is_mixed and isinstance(other, float) and not -(2.0**63) <= other < 2.0**63:
        return relation(*(0 if x is whole else x for x in (a, b)))
    result = relation(cast(a, dtype), cast(b, dtype))
    if is_mixed and not is_small(as_scalar(whole)):
        # Rounding the integer may have made them equal; then the float is a whole number too.
        tied = (cast(a, FLOAT) == cast(b, FLOAT)) & (cast(a, FLOAT) < 2.0**63)
        result = select(tied, relation(cast(a, INT), cast(b, INT)), result)
        beyond = (cast(a, FLOAT) == 2.0**63) & (cast(b, FLOAT) == 2.0**63)
        result = select(beyond, relation(0, 1) if whole is a else relation(1, 0), result)
    return as_python(result)


def stays_pythons(left: NumberLike, right: NumberLike = False) -> bool:
    """Python's `complex` takes an `np.float64` for the `float` that it is, and never asks NumPy."""
    return is_python(left) and dtype_of(left).kind == "c" and dtype_of(right) == FLOAT


def _fits(value: NumberLike) -> bool:
    return type(value) is not int or INT_MIN <= value <= INT_MAX


def is_small(value: Scalar) -> bool:
    return at_least(value, -_EXACT_IN_FLOAT) and at_least(_EXACT_IN_FLOAT, value)


def _checked(name: str, a: Scalar, b: Scalar) -> Size:
    trace, op = current(), _EXACT[name]
    if trace.checked and not cannot_overflow(trace.builder, op, a.atom, b.atom):
        check(apply(p.not_, apply(p.overflows, a, b, op=name)), TooWide, TOO_WIDE)
        result = as_python(apply(op, a, b, exact=True))
        trace.builder.facts.assume_fits(as_scalar(result).atom)
        return result
    return as_python(apply(op, a, b, exact=True))


def _integer(name: str, a: Scalar, b: Any = None) -> NumberLike | tuple[NumberLike, ...]:
    if name in _EXACT:
        return _checked(name, a, b)
    if name == "neg":
        return _checked("sub", cast(0, INT), a)
    if name == "abs":
        return select(a < 0, _checked("sub", cast(0, INT), a), as_python(a))
    if name == "truediv":
        return as_python(_true_quotient(a, b))
    if name in ("floordiv", "divmod"):
        _require((a != INT_MIN) | (b != -1), TooWide, TOO_WIDE)
    elif name in ("lshift", "rshift"):
        _require(b >= 0, ValueError, Verbatim("negative shift count"))
    result = python_operator(name)(*([a] if b is None else [a, b]))
    if name == "lshift":
        _require((cast(result, INT) >> b) == a, TooWide, TOO_WIDE)
    return as_python(result)


def _true_quotient(a: Scalar, b: Scalar) -> Scalar:
    """`a / b`, rounded once even where the integers have more bits than a float."""
    x, y = cast(a, FLOAT), cast(b, FLOAT)
    if not current().checked or (is_small(a) and is_small(b)):
        return x / y

    def by_long_division() -> Scalar:
        sizes = (cast(abs(each), np.dtype(np.uint64)) for each in (a, b))
        return as_scalar(np.copysign(_long_division(*sizes), x / y))

    is_exact = (abs(x) < _EXACT_IN_FLOAT) & (abs(y) < _EXACT_IN_FLOAT)
    return nests.choose(is_exact, lambda: x / y, by_long_division)


@algorithm
def _long_division(a: Scalar, b: Scalar) -> Scalar:
    quotient, rest, scale = a // b, a % b, 1.0
    while quotient < 2**55 and rest != 0:
        fits = 2 * rest >= b
        quotient, rest, scale = 2 * quotient + fits, 2 * rest - b * fits, scale / 2
    return cast(quotient | (rest != 0), FLOAT) * scale  # the last bit breaks a false tie


def _power(dtype: np.dtype, base: Scalar, exponent: Scalar) -> NumberLike:
    if dtype == INT and not _seems_negative(exponent):
        _require(exponent >= 0, CompileError, NEGATIVE_POWER)
        count = known(as_python(exponent))
        if isinstance(count, int) and 0 < count < 64:
            return real_kernels.repeated_product(as_python(base), count)
        return _integer_power(as_python(base), count)
    if dtype == INT:
        base, exponent = cast(base, FLOAT), cast(exponent, FLOAT)
    if dtype == COMPLEX:
        is_pole = (exponent.real < 0) | (exponent.imag != 0)
    else:
        is_pole = (exponent < 0) & (exponent > -math.inf)
    _require(
        (base != 0) | ~is_pole,
        ZeroDivisionError,
        by_zero("pow", COMPLEX if dtype == COMPLEX else FLOAT),
    )
    if dtype != COMPLEX:
        is_real = ~(base < 0) | ~(np.floor(exponent) < exponent) | (base == -math.inf)
        _require(
            is_real,
            CompileError,
            "a negative float to a fractional power is complex\nmake the base complex",
        )
    result = base**exponent
    finite = np.isfinite(base) & np.isfinite(exponent)
    _require(~(np.isinf(result) & finite), OverflowError, "Numerical result out of range")
    return as_python(result)


def _seems_negative(exponent: Scalar) -> bool:
    """Whether an exponent is written as a negative one, as in `2 ** -k`."""
    form = current().builder.facts.form(exponent.atom)
    signs = [form.constant, *form.terms.values()]
    return max(signs) <= 0 and not at_least(exponent, 0)


@algorithm
def _integer_power(base: Size, exponent: Size) -> Size:
    result: Size = 1
    while exponent > 0:
        if exponent & 1:
            result = _product(result, base)
        exponent >>= 1
        if exponent > 0:
            base = _product(base, base)
    return result


def _product(a: Size, b: Size) -> Size:
    a, b = cast(as_scalar(a), INT), cast(as_scalar(b), INT)
    check(apply(p.not_, apply(p.overflows, a, b, op="mul")), TooWide, TOO_WIDE)
    with trusted():
        return as_python(a) * as_python(b)
