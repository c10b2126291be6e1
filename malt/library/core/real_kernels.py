"""What NumPy's ufuncs do to one boolean, integer or real element.

A kernel gets `Scalar`s of the dtypes that NumPy resolves, except that float16 comes as float32.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.ir.operations import Op
from malt.library.core import scalar_math, slopes
from malt.library.core.algorithm import algorithm
from malt.tracing.core.context import current
from malt.tracing.core.derivatives import is_differentiating, with_slopes
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    apply,
    as_scalar,
    at_least,
    cast,
    known,
    nonzero,
    select,
)

Kernel = Callable[..., NumberLike | tuple[NumberLike, ...]]
K = TypeVar("K", bound=Kernel)
KERNELS: dict[str, Kernel] = {}


def kernel(*names: str, table: dict[str, Kernel] = KERNELS) -> Callable[[K], K]:
    def register(function: K) -> K:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def libm(name: str, *operands: NumberLike, dtype: np.dtype | None = None) -> Scalar:
    """A C math function: in array operations one that vectorises, elsewhere Python's own."""
    trace = current()
    inline = {"inline": True} if trace.in_kernel or trace.options.fastmath else {}
    like = next(each.dtype for each in operands if isinstance(each, Scalar))
    values = [each if isinstance(each, Scalar) else cast(each, like) for each in operands]
    compute = functools.partial(apply, p.math, *values, dtype=dtype, name=name, **inline)
    return with_slopes(compute, values, slopes.OF_C[name], name)


for _name in "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt".split():
    KERNELS[_name] = functools.partial(libm, _name)
for _name in "sin cos tan tan2 sinh cosh tanh".split():
    KERNELS[f"arc{_name}"] = functools.partial(libm, f"a{_name}")
for _name in ("rint", "copysign", "nextafter"):
    KERNELS[_name] = functools.partial(libm, _name)
for _name in ("floor", "ceil", "trunc"):
    KERNELS[_name] = lambda x, name=_name: libm(name, x) if x.dtype.kind == "f" else x
for _name, _op in {
    "subtract": p.sub,
    "divide": p.div,
    "negative": p.neg,
    "absolute": p.abs_,
    "fabs": p.abs_,
    "maximum": p.max_,
    "minimum": p.min_,
    "bitwise_and": p.and_,
    "bitwise_or": p.or_,
    "bitwise_xor": p.xor,
    "invert": p.not_,
}.items():
    KERNELS[_name] = functools.partial(apply, _op)

KERNELS["add"] = lambda a, b: apply(p.or_ if a.dtype == BOOL else p.add, a, b)
KERNELS["multiply"] = lambda a, b: apply(p.and_ if a.dtype == BOOL else p.mul, a, b)
KERNELS["square"] = lambda x: apply(p.mul, x, x)
KERNELS["positive"] = KERNELS["conjugate"] = lambda x: x
KERNELS["logical_and"] = lambda a, b: apply(p.and_, nonzero(a), nonzero(b))
KERNELS["logical_or"] = lambda a, b: apply(p.or_, nonzero(a), nonzero(b))
KERNELS["logical_xor"] = lambda a, b: apply(p.xor, nonzero(a), nonzero(b))
KERNELS["logical_not"] = lambda x: apply(p.not_, nonzero(x))
KERNELS["deg2rad"] = KERNELS["radians"] = lambda x: x * (x.dtype.type(np.pi) / 180)
KERNELS["rad2deg"] = KERNELS["degrees"] = lambda x: x * (180 / x.dtype.type(np.pi))
KERNELS["isnan"] = lambda x: apply(p.ne, x, x) if x.dtype.kind == "f" else False
KERNELS["isinf"] = lambda x: abs(x) == math.inf if x.dtype.kind == "f" else False
KERNELS["isfinite"] = lambda x: abs(x) < math.inf if x.dtype.kind == "f" else True
KERNELS["signbit"] = lambda x: apply(p.bitcast, x, dtype=np.dtype(f"i{x.dtype.itemsize}")) < 0
KERNELS["fmax"] = lambda a, b: select((a >= b) | (b != b), a, b)
KERNELS["fmin"] = lambda a, b: select((a <= b) | (b != b), a, b)
KERNELS["heaviside"] = lambda x, half: select(x == 0, half, select(x > 0, 1, select(x < 0, 0, x)))
KERNELS["bitwise_count"] = lambda x: apply(p.population_count, abs(x))


def _comparison(op: Op, swapped: bool = False) -> Kernel:
    def compare(a: Scalar, b: Scalar) -> Scalar:
        a, b = (b, a) if swapped else (a, b)
        if a.dtype == b.dtype:
            return apply(op, a, b)
        # One is int64 and one uint64, which no dtype holds both of.
        signed = a if a.dtype == INT else b
        if_negative = op is p.ne or (op is not p.eq and signed is a)
        unsigned = apply(op, *(cast(x, np.dtype(np.uint64)) for x in (a, b)))
        return select(signed < 0, cast(if_negative, BOOL), unsigned)

    return compare


COMPARISONS = {
    "equal": _comparison(p.eq),
    "not_equal": _comparison(p.ne),
    "less": _comparison(p.lt),
    "less_equal": _comparison(p.le),
    "greater": _comparison(p.lt, swapped=True),
    "greater_equal": _comparison(p.le, swapped=True),
}
KERNELS.update(COMPARISONS)


@kernel("sign")
def sign(x: Scalar) -> Scalar:
    one, zero, minus_one = (cast(each, x.dtype) for each in (1, 0, -1))
    return select(x > 0, one, select(x < 0, minus_one, select(x == 0, zero, x)))


@kernel("reciprocal")
def _reciprocal(x: Scalar) -> Scalar:
    return (
        apply(p.div, 1, x) if x.dtype.kind == "f" else cast(1.0 / cast(x, np.dtype(float)), x.dtype)
    )


def truncated_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """C's `/` and `%` for any integers: both are 0 for a zero divisor, and `MIN / -1` wraps."""
    by_minus_one = b == -1 if b.dtype.kind == "i" else False
    divisor = select((b == 0) | by_minus_one, 1, b)
    quotient = select(by_minus_one, apply(p.neg, a), apply(p.div, a, divisor))
    return select(b == 0, cast(0, a.dtype), quotient), apply(p.rem, a, divisor)


@kernel("divmod")
def floored_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    if a.dtype.kind == "f":
        return _real_divmod(a, b)
    divisor = known(b)
    if not isinstance(divisor, Scalar) and divisor > 0 and divisor & (divisor - 1) == 0:
        return apply(p.shift_right, a, int(divisor).bit_length() - 1), apply(p.and_, a, divisor - 1)
    quotient, rest = truncated_divmod(a, b)
    if a.dtype.kind == "u" or (a.dtype == INT and at_least(a, 0) and at_least(b, 0)):
        return quotient, rest
    positive = known(b > 0)
    differs = (
        rest < 0
        if not isinstance(positive, Scalar) and positive
        else (rest != 0) & ((rest ^ b) < 0)
    )
    floored = select(differs, rest + b, rest)
    if a.dtype == INT and not isinstance(positive, Scalar) and positive:
        for fact in (floored >= 0, floored < b):
            current().builder.assume(as_scalar(fact).atom)
    return quotient - cast(differs, a.dtype), floored


def _real_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    rest = apply(p.rem, a, b)
    differs = (rest != 0) & ((b < 0) != (rest < 0))
    ratio = (a - rest) / b
    ratio = select(differs, ratio - 1, ratio)
    whole = libm("floor", ratio)
    whole = select(
        ratio == 0, libm("copysign", 0, a / b), select(ratio - whole > 0.5, whole + 1, whole)
    )
    remainder = select(rest == 0, libm("copysign", 0, b), select(differs, rest + b, rest))
    return select(b == 0, a / b, whole), remainder


KERNELS["floor_divide"] = lambda a, b: floored_divmod(a, b)[0]
KERNELS["remainder"] = lambda a, b: floored_divmod(a, b)[1]
KERNELS["fmod"] = lambda a, b: (
    apply(p.rem, a, b) if a.dtype.kind == "f" else truncated_divmod(a, b)[1]
)


def _in_width(count: Scalar) -> Scalar:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


@kernel("left_shift")
def _left_shift(a: Scalar, count: Scalar) -> Scalar:
    return select(_in_width(count), apply(p.shift_left, a, count), cast(0, a.dtype))


@kernel("right_shift")
def right_shift(a: Scalar, count: Scalar) -> Scalar:
    if a.dtype.kind == "u":
        return select(_in_width(count), apply(p.shift_right, a, count), cast(0, a.dtype))
    return apply(p.shift_right, a, select(_in_width(count), count, 8 * a.dtype.itemsize - 1))


def repeated_product(base: Scalar, exponent: int) -> Scalar:
    """`base ** exponent` for a positive exponent, by squaring."""
    if exponent == 1:
        return base
    half = repeated_product(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


@kernel("power", "float_power")
def power(base: Scalar, exponent: Scalar) -> Scalar:
    value = known(exponent)
    if not isinstance(value, Scalar):
        if value == 0:
            return cast(1, base.dtype)
        if value in range(1, 7):  # within 3 ULP
            return repeated_product(base, int(value))
        if value == -1 and base.dtype.kind == "f":
            return 1 / base
        if value == 0.5 and current().in_kernel:  # as NumPy does for arrays
            return libm("sqrt", base)
    return libm("pow", base, exponent) if base.dtype.kind == "f" else _integer_power(base, exponent)


@algorithm
def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    result = cast(1, base.dtype)
    while exponent > 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@kernel("hypot")
def hypot(a: Scalar, b: Scalar) -> Scalar:
    """Scales by a power of two only where squaring would overflow or underflow."""
    half_range = np.finfo(a.dtype).maxexp // 2
    large, factor = 2.0 ** (half_range - 12), 2.0 ** (half_range + half_range // 3)
    a, b = abs(a), abs(b)
    is_large, is_small = (a > large) | (b > large), (a < 1 / large) & (b < 1 / large)
    scale = select(is_large, 1 / factor, select(is_small, factor, cast(1, a.dtype)))
    back = select(is_large, factor, select(is_small, 1 / factor, cast(1, a.dtype)))
    x, y = a * scale, b * scale
    is_infinite = (a == math.inf) | (b == math.inf)
    return select(is_infinite, cast(math.inf, a.dtype), libm("sqrt", x * x + y * y) * back)


@kernel("logaddexp")
def _logaddexp(a: Scalar, b: Scalar) -> Scalar:
    rest = scalar_math.log1p(scalar_math.exp(-abs(a - b)))
    return select(a == b, a + math.log(2), scalar_math.maximum(a, b) + rest)


@kernel("logaddexp2")
def _logaddexp2(a: Scalar, b: Scalar) -> Scalar:
    rest = scalar_math.log1p(scalar_math.exp2(-abs(a - b))) * math.log2(math.e)
    return select(a == b, a + 1, scalar_math.maximum(a, b) + rest)


@kernel("gcd")
@algorithm
def gcd(a: Scalar, b: Scalar) -> Scalar:
    dtype = a.dtype
    unsigned = np.dtype(f"u{dtype.itemsize}")
    a, b = cast(abs(a), unsigned), cast(abs(b), unsigned)
    while b != 0:
        a, b = b, a % b
    return cast(a, dtype)


@kernel("lcm")
def _lcm(a: Scalar, b: Scalar) -> Scalar:
    unsigned = np.dtype(f"u{a.dtype.itemsize}")
    x, y, common = (cast(each, unsigned) for each in (abs(a), abs(b), gcd(a, b)))
    return x // common * y


@kernel("modf")
def _modf(x: Scalar) -> tuple[Scalar, Scalar]:
    whole = libm("trunc", x)
    return libm("copysign", select(abs(x) == math.inf, 0, x - whole), x), whole


@kernel("ldexp")
def _ldexp(x: Scalar, exponent: Scalar) -> Scalar:
    limited = scalar_math.minimum(scalar_math.maximum(cast(exponent, INT), -9999), 9999)
    return libm("ldexp", x, cast(limited, np.dtype(np.int32)))


@kernel("frexp")
def _frexp(x: Scalar) -> tuple[Scalar, Scalar]:
    ordinary = (x != 0) & (abs(x) < math.inf)
    info, word = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    is_subnormal, field = abs(x) < info.tiny, ((1 << info.nexp) - 1) << info.nmant
    bits = apply(p.bitcast, select(is_subnormal, x * 2.0**64, x), dtype=word)
    exponent = ((bits & field) >> info.nmant) + info.minexp - 64 * cast(is_subnormal, word)
    exponent = cast(select(ordinary, exponent, 0), np.dtype(np.int32))
    if is_differentiating():
        return libm("ldexp", x, -exponent), exponent
    fraction = apply(p.bitcast, (bits & ~field) | (-info.minexp << info.nmant), dtype=x.dtype)
    return select(ordinary, fraction, x), exponent


@kernel("spacing")
def _spacing(x: Scalar) -> Scalar:
    away = select(x < 0, -math.inf, cast(math.inf, x.dtype))
    return libm("nextafter", x, away) - x
