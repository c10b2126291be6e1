"""bfloat16, which is held as float32 and rounded after each operation, as XLA does on a CPU."""

from __future__ import annotations

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import ShapedArray
from malt.signature.jax_values import is_bfloat16
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.derivatives import like
from malt.tracing.core.scalar import Scalar, apply, as_scalar, select

_MOVING = frozenset(
    """broadcast_in_dim concatenate cond custom_jvp_call custom_vjp_call dynamic_slice
    dynamic_update_slice gather jit reshape rev scan select_n slice squeeze transpose
    while""".split()
)
"""The commonest primitives whose results have been rounded already."""
_EXPONENT_BITS, _MANTISSA_BITS = 8, 7


def needs_rounding(primitive: str, result: ShapedArray) -> bool:
    return is_bfloat16(result.dtype) and primitive not in _MOVING


def rounded(data: Value) -> Value:
    def nearest(x: Scalar) -> Scalar:
        return with_precision(x, _EXPONENT_BITS, _MANTISSA_BITS)

    if isinstance(data, Array):
        return nests.generate(data.sizes, lambda *index: nearest(data.load(*index)))
    return nearest(data)


def with_precision(x: Scalar, exponent_bits: int, mantissa_bits: int) -> Scalar:
    """The nearest number that has so few bits, with ties to even. A narrower exponent flushes."""
    limits, result = np.finfo(x.dtype), x
    if (dropped := limits.nmant - mantissa_bits) > 0:
        word = np.dtype(f"u{x.dtype.itemsize}").type
        bits = apply(p.bitcast, x, dtype=np.dtype(word))
        bits = bits + (((bits >> word(dropped)) & word(1)) + word(2 ** (dropped - 1) - 1))
        result = apply(p.bitcast, bits & ~word(2**dropped - 1), dtype=x.dtype)
    if exponent_bits < limits.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, abs(result)
        size = select(size >= 2.0 ** (bias + 1), x.dtype.type(np.inf), size)
        size = select(size < 2.0 ** (1 - bias), x.dtype.type(0), size)
        result = as_scalar(np.copysign(size, x))
    return x if result is x else like(select(x != x, x, result), x)
