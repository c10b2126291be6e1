"""The `math` and `cmath` modules, which raise where NumPy gives NaN or infinity."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.ir.dtypes import COMPLEX, FLOAT, INT
from malt.library.core import real_kernels, scalar_math
from malt.library.core.coercion import as_index
from malt.library.core.real_kernels import libm
from malt.library.core.registry import if_present, implements
from malt.library.python.arithmetic import TOO_WIDE, Complex, Real, as_python
from malt.library.python.builtin_numbers import number, real_number, to_int
from malt.tracing.control.iteration import Range, for_each
from malt.tracing.control.truth import truth
from malt.tracing.core.context import TooWide, Verbatim, check, fail, natively
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    cast,
    dtype_of,
    make_complex,
    minimum,
    select,
)
from malt.tracing.values.wide import Wide

_DOMAIN, _RANGE = Verbatim("math domain error"), Verbatim("math range error")
_BINARY = frozenset("atan2 copysign fmod nextafter pow remainder".split())


@functools.cache
def _domain(name: str, is_integer: bool = False) -> str:
    """What this version of Python says of an argument outside a function's domain."""
    for example in [-2] if is_integer else [-2.0, -math.inf]:
        try:
            getattr(math, name)(example)
        except ValueError as error:
            return Verbatim(str(error).replace(repr(example), "{}"))
        except TypeError:  # it takes two
            break
    return _DOMAIN


def _real(value: object) -> Scalar:
    return cast(real_number(value), FLOAT)


def _register(
    name: str, outside: Callable[..., Scalar] | None = None, overflows: bool = False
) -> None:
    """`outside` tells the arguments that are not in the function's domain."""

    @implements(getattr(math, name))
    def function(*args: NumberLike) -> Real:
        if len(args) != (2 if name in _BINARY else 1):
            natively(getattr(math, name), *[1.0] * len(args))
        values = [_real(each) for each in args]
        if outside is not None:
            check(~outside(*values), ValueError, _domain(name), as_python(values[0]))
        result = libm({"gamma": "tgamma"}.get(name, name), *values)
        if overflows:
            finite = functools.reduce(np.logical_and, map(np.isfinite, values))
            check(~(np.isinf(result) & finite), OverflowError, _RANGE)
        return as_python(result)


def _register_ufunc(
    name: str, before: Callable[[object], Scalar], after: Callable[[Scalar], NumberLike]
) -> None:
    implements(getattr(math, name))(lambda x, /: after(getattr(np, name)(before(x))))


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & (np.floor(x) == x)


for _name in "atan atan2 tanh asinh erf erfc cbrt copysign nextafter".split():
    _register(_name)
for _name in "exp exp2 expm1 sinh cosh".split():
    _register(_name, overflows=True)
for _name in ("sin", "cos", "tan"):
    _register(_name, np.isinf)
for _name in ("asin", "acos"):
    _register(_name, lambda x: abs(x) > 1)
for _name in ("log2", "log10"):
    _register(_name, lambda x: x <= 0)
for _name in ("fmod", "remainder"):
    _register(_name, lambda x, y: (np.isinf(x) & (y == y)) | ((y == 0) & (x == x)))
_register("sqrt", lambda x: x < 0)
_register("log1p", lambda x: x <= -1)
_register("acosh", lambda x: x < 1)
_register("atanh", lambda x: abs(x) >= 1)
_register("gamma", _is_pole, overflows=True)
_register("lgamma", lambda x: _is_pole(x) & np.isfinite(x), overflows=True)
_register(
    "pow",
    lambda x, y: (
        np.isfinite(x) & np.isfinite(y) & (((x < 0) & (np.floor(y) < y)) | ((x == 0) & (y < 0)))
    ),
    overflows=True,
)

for _name in "fabs degrees radians isnan isinf isfinite modf".split():
    _register_ufunc(_name, _real, as_python)


def _register_rounding(name: str) -> None:
    @implements(getattr(math, name))
    def rounded(x: NumberLike | Wide, /) -> object:
        if isinstance(x, Wide):
            return x
        value = real_number(x)
        return to_int(getattr(np, name)(value) if value.dtype.kind == "f" else value)


for _name in ("floor", "ceil", "trunc"):
    _register_rounding(_name)


@implements(math.log)
def _log(x: NumberLike, base: NumberLike | None = None, /) -> Real:
    check(
        ~(_real(x) <= 0), ValueError, _domain("log", dtype_of(x).kind != "f"), as_python(_real(x))
    )
    result = as_python(libm("log", _real(x)))
    return result if base is None else result / _log(base)


@implements(*if_present(math, "fma"))
def _fma(x: NumberLike, y: NumberLike, z: NumberLike, /) -> Real:
    a, b, c = map(_real, (x, y, z))
    result = libm("fma", a, b, c)
    has_nan = np.isnan(a) | np.isnan(b) | np.isnan(c)
    check(~np.isnan(result) | has_nan, ValueError, "invalid operation in fma")
    is_finite = np.isfinite(a) & np.isfinite(b) & np.isfinite(c)
    check(~(np.isinf(result) & is_finite), OverflowError, "overflow in fma")
    return as_python(result)


@implements(math.hypot)
def _hypot(*coordinates: NumberLike) -> Real:
    values = [abs(_real(each)) for each in coordinates]
    return as_python(functools.reduce(lambda a, b: libm("hypot", a, b), values))


@implements(math.dist)
def _dist(p: Sequence[NumberLike], q: Sequence[NumberLike], /) -> Real:
    if len(p) != len(q):
        fail(ValueError, "both points must have the same number of dimensions")
    return _hypot(*(_real(a) - _real(b) for a, b in zip(p, q)))


@implements(math.frexp)
def _frexp(x: NumberLike, /) -> tuple[Real, Size]:
    fraction, exponent = np.frexp(_real(x))
    return as_python(fraction), to_int(exponent)


@implements(math.ldexp)
def _ldexp(x: NumberLike, i: Size, /) -> Real:
    result = np.ldexp(_real(x), cast(as_index(i), INT))
    check(~(np.isinf(result) & np.isfinite(_real(x))), OverflowError, _RANGE)
    return as_python(result)


@implements(math.isclose, cmath.isclose)
def _isclose(
    a: NumberLike, b: NumberLike, *, rel_tol: Real = 1e-9, abs_tol: Real = 0.0
) -> Condition:
    check((rel_tol >= 0) & (abs_tol >= 0), ValueError, "tolerances must be non-negative")
    a, b = (cast(x, np.promote_types(x.dtype, FLOAT)) for x in (number(a), number(b)))
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return truth((a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= tolerance)))


@implements(math.gcd)
def _gcd(*integers: Size) -> Size:
    result = functools.reduce(
        real_kernels.gcd, (cast(as_index(n), INT) for n in integers), cast(0, INT)
    )
    check(result >= 0, TooWide, TOO_WIDE)
    return as_python(result)


@implements(math.lcm)
def _lcm(*integers: Size) -> object:
    def pair(a: Size, b: Size) -> Any:
        return abs(a // _gcd(select((a == 0) | (b == 0), 1, a), b) * b)

    values = [as_index(each) for each in integers]
    return functools.reduce(pair, values) if len(values) > 1 else abs(math.prod(values))


@implements(math.isqrt)
def _isqrt(n: Size, /) -> Size:
    n = as_index(n)
    check(n >= 0, ValueError, "isqrt() argument must be nonnegative")
    root = minimum(to_int(np.sqrt(cast(n, FLOAT))), math.isqrt(2**63 - 1))
    return root - (root * root > n)  # rounding can only have made it too large, and by 1


@implements(math.perm)
def _perm(n: Size, k: Size | None = None, /) -> Size:
    n, k = as_index(n), as_index(n if k is None else k)
    check((n >= 0) & (k >= 0), ValueError, "the arguments must be non-negative integers")
    result = select(k > n, 0, 1)

    def step(factor: Size) -> None:
        nonlocal result
        result *= factor

    for_each(Range(n, select(k > n, n, n - k), -1), step, eager=False)
    return result


implements(math.factorial)(lambda n, /: _perm(n))


@implements(math.comb)
def _comb(n: Size, k: Size, /) -> Size:
    n, k = as_index(n), as_index(k)
    check((n >= 0) & (k >= 0), ValueError, "the arguments must be non-negative integers")
    result = select(k > n, 0, 1)

    def step(i: Size) -> None:
        nonlocal result
        common = _gcd(result, i + 1)
        result = result // common * ((n - i) // ((i + 1) // common))

    for_each(Range(0, minimum(k, n - k), 1), step, eager=False)
    return result


def _complex(value: object) -> Scalar:
    return cast(number(value), COMPLEX)


def _register_complex(name: str, ufunc: Callable[[Scalar], Scalar]) -> None:
    @implements(getattr(cmath, name))
    def function(z: NumberLike, /) -> NumberLike:
        result = ufunc(_complex(z))
        grows = name in ("exp", "sin", "cos", "sinh", "cosh")
        kind, message = (OverflowError, _RANGE) if grows else (ValueError, _DOMAIN)
        check(~(np.isinf(result) & np.isfinite(_complex(z))), kind, message)
        check(~np.isnan(result) | np.isnan(_complex(z)), ValueError, _DOMAIN)
        return as_python(result)


for _name in "exp log10 sqrt sin cos tan sinh cosh tanh isnan isinf isfinite".split():
    _register_complex(_name, getattr(np, _name))
for _name in "sin cos tan sinh cosh tanh".split():
    _register_complex(f"a{_name}", getattr(np, f"arc{_name}"))


@implements(cmath.log)
def _complex_log(z: NumberLike, base: NumberLike | None = None, /) -> Complex:
    check(_complex(z) != 0, ValueError, _DOMAIN)
    result = as_python(np.log(_complex(z)))
    return result if base is None else result / _complex_log(base)


@implements(cmath.phase)
def _phase(z: NumberLike, /) -> Real:
    return as_python(np.arctan2(_complex(z).imag, _complex(z).real))


implements(cmath.polar)(lambda z, /: (as_python(abs(_complex(z))), _phase(z)))


@implements(cmath.rect)
def _rect(r: NumberLike, phi: NumberLike, /) -> Complex:
    check(~(np.isinf(_real(phi)) & (abs(_real(r)) > 0)), ValueError, _DOMAIN)
    return as_python(
        make_complex(_real(r) * scalar_math.cos(_real(phi)), _real(r) * scalar_math.sin(_real(phi)))
    )
