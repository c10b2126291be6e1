"""JAX's primitives that work on each element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from jax import lax

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.jax_bridge.application import Application
from malt.jax_bridge.bfloat16 import with_precision
from malt.jax_bridge.rules import rule
from malt.jax_bridge.session import held_as, session
from malt.library.core import real_kernels
from malt.library.core.broadcasting import reader
from malt.library.core.real_kernels import libm, repeated_product
from malt.signature.jax_values import is_bfloat16
from malt.tracing.core import nests
from malt.tracing.core.array import Value
from malt.tracing.core.context import refuse
from malt.tracing.core.derivatives import like
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    make_complex,
    select,
)

Kernel = Callable[..., NumberLike]


def elementwise_rule(name: str, kernel: Kernel, *wanted: str) -> None:
    """Register a function of `Scalar`s. It gets the parameters that `wanted` names too."""

    @rule(name, when_empty=True, wordwise=True)
    def apply_kernel(application: Application, *operands: Value, **params: object) -> Value:
        if name == "nextafter" and is_bfloat16(application.outputs[0].dtype):
            refuse("`nextafter` is not supported for bfloat16", "convert to float32")
        shape, options = application.shape, [params[key] for key in wanted]
        readers = [reader(each, shape) for each in operands]

        def element(*index: Size) -> Scalar:
            return cast(kernel(*(read(*index) for read in readers), *options), application.dtype)

        return nests.generate(shape, element) if shape else element()


_SAME_NAME = """sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log1p sqrt cbrt floor ceil square
    nextafter add""".split()
_RENAMED = {
    **{name: name for name in _SAME_NAME},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    "sub": "subtract",
    "mul": "multiply",
    "neg": "negative",
    "add_any": "add",
    "max": "maximum",
    "min": "minimum",
    "conj": "conjugate",
    "is_finite": "isfinite",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "shift_left": "left_shift",
}
for _name, _ufunc in _RENAMED.items():
    elementwise_rule(_name, getattr(np, _ufunc))


def _absolute(x: Scalar) -> Scalar:
    """To JAX its slope at zero is 1."""
    size = as_scalar(np.absolute(x))
    return (
        like(size, select(x >= 0, x, -x)) if session().is_sealed and x.dtype.kind == "f" else size
    )


def _divide(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.kind in "fc":
        return a / b
    return select(b == 0, cast(-1, a.dtype), real_kernels.truncated_divmod(a, b)[0])


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.kind == "f":
        return as_scalar(np.fmod(a, b))
    return select(b == 0, a, real_kernels.truncated_divmod(a, b)[1])


def _integer_power(x: Scalar, exponent: int) -> NumberLike:
    result = repeated_product(x, abs(exponent)) if exponent else 1
    return 1 / result if exponent < 0 else result


def _convert(x: Scalar, dtype: np.dtype) -> Scalar:
    """Unlike NumPy, XLA saturates a float that is too large for an integer."""
    dtype = held_as(dtype)
    saturates = x.dtype.kind == "f" and dtype.kind in "iu"
    return apply(p.convert, x, dtype=dtype) if saturates else cast(x, dtype)


def _select(which: Scalar, *cases: Scalar) -> Scalar:
    result, position = cases[0], cast(which, INT)
    for number, case in enumerate(cases[1:], 1):
        result = select(which if which.dtype == bool else position >= number, case, result)
    return result


def _shift_right(kind: str) -> Kernel:
    def shift(a: Scalar, count: Scalar) -> Scalar:
        dtype = np.dtype(f"{kind}{a.dtype.itemsize}")
        return real_kernels.right_shift(cast(a, dtype), cast(count, dtype))

    return shift


def reinterpreted(x: Scalar, dtype: np.dtype) -> Scalar:
    """The same bits in another dtype of the same width."""
    if x.dtype == dtype or "f" not in (x.dtype.kind, dtype.kind):
        return cast(x, dtype)
    return apply(p.bitcast, x, dtype=dtype)


def _totally_ordered(compare: np.ufunc) -> Kernel:
    """Compares floats as their bits are ordered: -0 below 0, and NaNs beyond the infinities."""

    def rank(x: Scalar) -> Scalar:
        if x.dtype.kind != "f":
            return x
        bits = reinterpreted(x, dtype := np.dtype(f"i{x.dtype.itemsize}"))
        return select(bits < 0, bits ^ np.iinfo(dtype).max, bits)

    return lambda a, b: compare(rank(a), rank(b))


def _high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of a product in twice the width."""
    width = 8 * a.dtype.itemsize
    if width < 64:
        wide = np.dtype(f"{a.dtype.kind}8")
        return (cast(a, wide) * cast(b, wide)) >> width
    (a_high, a_low), (b_high, b_low) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    carry = cast(cast(a_low * b_low, np.dtype(np.uint64)) >> 32, a.dtype)
    first = a_high * b_low + carry
    second = a_low * b_high + (first & 0xFFFFFFFF)
    return a_high * b_high + (first >> 32) + (second >> 32)


def _polynomial(x: Scalar, *coefficients: Scalar) -> Scalar:
    """The coefficients are lowest first."""
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


def _in_half_turns(angle: np.ufunc) -> Kernel:
    return lambda *operands: angle(*operands) / math.pi


def _alternating(whole: Scalar, value: Scalar) -> Scalar:
    return select(np.fmod(whole, 2) == 0, value, -value)


def _sinpi(x: Scalar) -> Scalar:
    whole = as_scalar(np.rint(x))
    sine = as_scalar(np.sin((x - whole) * math.pi))
    return select(x == whole, 0 * x, _alternating(whole, sine))


def _cospi(x: Scalar) -> Scalar:
    whole = as_scalar(np.rint(x))
    return _alternating(whole, as_scalar(np.sin((0.5 - abs(x - whole)) * math.pi))) + 0.0


def _round(x: Scalar, method: lax.RoundingMethod) -> Scalar:
    if method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return as_scalar(np.rint(x))
    return libm("round", cast(x, np.promote_types(x.dtype, np.float32)))


elementwise_rule("abs", _absolute)
elementwise_rule("div", _divide)
elementwise_rule("rem", _remainder)
elementwise_rule("pow", lambda a, b: as_scalar(np.power(a, cast(b, a.dtype))))
elementwise_rule("integer_pow", _integer_power, "y")
elementwise_rule("convert_element_type", _convert, "new_dtype")
elementwise_rule("select_n", _select)
elementwise_rule("shift_right_arithmetic", _shift_right("i"))
elementwise_rule("shift_right_logical", _shift_right("u"))
elementwise_rule("round", _round, "rounding_method")
elementwise_rule("sign", lambda x: select(x == 0, x, np.sign(x)))
elementwise_rule("rsqrt", lambda x: 1 / np.sqrt(x))
elementwise_rule("logistic", lambda x: 1 / (1 + np.exp(-x)))
elementwise_rule("clamp", lambda low, x, high: np.minimum(np.maximum(x, low), high))
elementwise_rule("real", lambda z: z.real)
elementwise_rule("imag", lambda z: z.imag)
elementwise_rule("complex", make_complex)
elementwise_rule("population_count", lambda x: apply(p.population_count, x))
elementwise_rule("clz", lambda x: apply(p.clz, x))
elementwise_rule("eq_to", _totally_ordered(np.equal))
elementwise_rule("lt_to", _totally_ordered(np.less))
elementwise_rule("le_to", _totally_ordered(np.less_equal))
elementwise_rule("mulhi", _high_product)
elementwise_rule("reduce_precision", with_precision, "exponent_bits", "mantissa_bits")
elementwise_rule("polynomial", _polynomial)
elementwise_rule("one_minus_square", lambda x: (1 - x) * (1 + x))
elementwise_rule("fmuladd", lambda a, b, c: a * b + c)
elementwise_rule("fma", lambda *abc: libm("fma", *abc))
elementwise_rule("exp2m1", lambda x: np.expm1(x * math.log(2)))
elementwise_rule("log2p1", lambda x: np.log1p(x) / math.log(2))
for _name in ("sin", "cos", "tan", "tan2"):
    elementwise_rule(f"a{_name}pi", _in_half_turns(getattr(np, f"arc{_name}")))
elementwise_rule("sinpi", _sinpi)
elementwise_rule("cospi", _cospi)
elementwise_rule("tanpi", lambda x: _sinpi(x) / _cospi(x))
