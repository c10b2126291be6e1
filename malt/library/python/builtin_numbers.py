"""Python's built-in functions on numbers."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import COMPLEX, FLOAT, INT
from malt.library.core import limbs
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_index, fitted, takes_one_element_for_a_number
from malt.library.core.real_kernels import libm
from malt.library.core.registry import implements
from malt.library.python import characters, spelling
from malt.library.python.arithmetic import Complex, Real, as_python
from malt.library.python.wide_integers import is_wide, modular_product
from malt.signature import objects
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.truth import truth
from malt.tracing.core.array import Array
from malt.tracing.core.context import Verbatim, check, fail, natively, refuse
from malt.tracing.core.naming import type_name
from malt.tracing.core.rejections import require_types
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    is_number,
    make_complex,
    parts,
    select,
    static,
)
from malt.tracing.core.staged import Operand, Staged
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.strings import is_string
from malt.tracing.values.wide import LIMB, Wide

implements(bool, splits=False)(truth)
implements(divmod)(lambda a, b, /: divmod(a, b))
implements(operator.index)(lambda a, /: a if isinstance(a, Wide) else as_index(a))


@implements(abs, splits=False)
def _abs(x: Any, /) -> object:
    return x.operate("abs", x) if isinstance(x, Operand) else natively(abs, x)


def number(value: object) -> Scalar:
    """The scalar in a number or in an array without axes."""
    value = value.data if isinstance(value, JaxValue) else value
    if isinstance(value, Array):
        if value.ndim:
            is_single = takes_one_element_for_a_number() and value.size == 1
            check(
                is_single, TypeError, "only 0-dimensional arrays can be converted to Python scalars"
            )
        value = value.load(*[0] * value.ndim)
    if isinstance(value, Wide):
        return Scalar(limbs.to_float(value).atom, python=True)
    if isinstance(value, Staged) and not isinstance(value, Scalar):
        require_types(math.fabs, value)
        value.needed("as a number")
    if not is_number(value):
        fail(TypeError, f"must be real number, not {type_name(value)}")
    return cast(value, FLOAT) if type(value) is int and abs(value) >= 2**63 else as_scalar(value)


def real_number(value: object) -> Scalar:
    result = number(value)
    if result.python and result.dtype.kind == "c":
        fail(TypeError, "must be real number, not complex")
    return parts(result)[0]


@implements(float)
def to_float(value: Any, /) -> Real:
    if is_string(value):
        return spelling.number_by_host(float, float, value)
    if objects.is_record(type(value)) and hasattr(value, "__float__"):
        return value.__float__()
    if objects.is_record(type(value)) and hasattr(value, "__index__"):
        return to_float(value.__index__())
    return as_python(cast(real_number(value), FLOAT))


@implements(int)
def to_int(value: Any, /, base: Size | None = None) -> Any:
    if is_string(value):
        return characters.parsed(value, 10 if base is None else as_index(base))
    if base is not None:
        fail(TypeError, "int() can't convert non-string with explicit base")
    if isinstance(value, Wide):
        return value
    if objects.is_record(type(value)):
        return value.__int__()
    value = real_number(value)
    if value.dtype == LIMB:
        return Wide.of(value)
    return as_python(cast(value, INT) if np.can_cast(value.dtype, INT) else fitted(value, INT))


@implements(complex)
def _to_complex(real: object = 0, imag: object = 0) -> Complex:
    a, b = number(real), number(imag)
    if "c" in (a.dtype.kind, b.dtype.kind):
        (a, b), (c, d) = parts(cast(a, COMPLEX)), parts(cast(b, COMPLEX))
        return as_python(make_complex(a - d, b + c))
    return as_python(make_complex(cast(a, FLOAT), cast(b, FLOAT)))


@implements(method="item")
def item(a: Any, *index: object) -> NumberLike:
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    if len(index) > 1 and len(index) != a.ndim:
        fail(ValueError, "incorrect number of indices for array")
    if index:
        a = a.flat[as_index(*index)] if len(index) == 1 else a[tuple(map(as_index, index))]
    if isinstance(a, Array):
        check(a.size == 1, ValueError, "can only convert an array of size 1 to a Python scalar")
        a = a.load(*[0] * a.ndim)
    if a.dtype.kind == "b":
        return truth(a)
    if a.dtype.kind == "c":
        return as_python(cast(a, COMPLEX))
    return to_float(a) if a.dtype.kind == "f" else to_int(a)


@implements(method="is_integer")
def _is_integer(x: Scalar) -> Condition:
    return truth(np.isfinite(x) & (np.floor(x) == x))


@implements(method="bit_length")
def _bit_length(n: Scalar) -> Size:
    return 64 - as_python(apply(p.clz, apply(p.abs_, cast(n, INT))))


@implements(method="bit_count")
def _bit_count(n: Scalar) -> Size:
    return as_python(cast(as_scalar(np.bitwise_count(n)), INT))


@implements(round)
def _round(number: object, ndigits: Size | None = None) -> object:
    if isinstance(number, Wide):
        return number if ndigits is None else _round(as_index(number), ndigits)
    if not isinstance(number, Scalar | JaxValue) and not is_number(number):
        if isinstance(number, Array):
            fail(TypeError, "type numpy.ndarray doesn't define __round__ method")
        return natively(round, number, ndigits)
    if ndigits is not None and not getattr(number, "python", type(number) in (int, float)):
        return call(np.round, number, ndigits)
    value = real_number(number)
    if ndigits is None:
        return to_int(np.rint(value) if value.dtype.kind == "f" else value)
    digits = static(ndigits, "a number of digits")
    if value.dtype.kind != "f" and digits >= 0:
        return to_int(value)
    if value.dtype.kind != "f" and digits >= -18:
        quotient, rest = divmod(to_int(value), unit := 10**-digits)
        return (quotient + (2 * rest + (quotient & 1) > unit)) * unit
    if not 0 <= digits <= 22:
        refuse("`round` is supported for 0 to 22 digits", "use np.round")
    # Python rounds the exact value. The product's own rounding error breaks what looks like a tie.
    scale = 10.0**digits
    scaled = value * scale
    error, nearest = libm("fma", value, scale, -scaled), np.rint(scaled)
    misled = (abs(scaled - nearest) == 0.5) & (error != 0)
    whole = select(misled, scaled + np.copysign(0.5, error), nearest)
    return as_python(select(abs(scaled) < 2.0**53, np.copysign(whole / scale, value), value))


@implements(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> object:
    if mod is None:
        return base**exp
    base, exp, mod = (x if is_wide(x) else as_index(x) for x in (base, exp, mod))
    check(mod != 0, ValueError, "pow() 3rd argument cannot be 0")
    base = branch(
        exp >= 0,
        lambda: base % abs(mod),
        lambda: _inverse(as_index(base % abs(mod)), as_index(abs(mod))),
    )
    return _modular_power(base, abs(exp), abs(mod)) % mod


@algorithm
def _inverse(number: Size, modulus: Size) -> Size:
    """By Euclid's algorithm."""
    rest, divisor = modulus, number
    factor: Size = 0
    next_factor: Size = 1
    while divisor != 0:
        factor, next_factor = next_factor, factor - rest // divisor * next_factor
        rest, divisor = divisor, rest % divisor
    check(rest == 1, ValueError, Verbatim("base is not invertible for the given modulus"))
    return factor % modulus


@algorithm
def _modular_power(base: Size, exponent: Size, modulus: Size) -> Size:
    result = 1 % modulus
    while exponent > 0:
        if exponent & 1:
            result = modular_product(result, base, modulus)
        base = modular_product(base, base, modulus)
        exponent >>= 1
    return result
