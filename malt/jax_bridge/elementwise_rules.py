"""JAX's primitives that work on each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.types import INT
from malt.jax_bridge.rules import Application, Data, rule
from malt.library import real_kernels
from malt.library.broadcasting import reader
from malt.library.real_kernels import libm, repeated_product
from malt.tracing import nests
from malt.tracing.scalar import Scalar, apply, cast, make_complex, select


def elementwise_rule(name: str, kernel: Callable[..., Any], *wanted: str) -> None:
    """Register a function of `Scalar`s. It gets the parameters that `wanted` names too."""

    @rule(name, when_empty=True)
    def apply_kernel(application: Application, *operands: Data, **params: Any) -> Data:
        shape, options = application.shape, [params[key] for key in wanted]
        readers = [reader(each, shape) for each in operands]

        def element(*index: Any) -> Scalar:
            return cast(kernel(*(read(*index) for read in readers), *options), application.dtype)

        return nests.generate(shape, element) if shape else element()


_SAME_NAME = (
    "sin cos tan sinh cosh tanh exp exp2 expm1 log log1p sqrt cbrt floor ceil square nextafter add"
)
_RENAMED = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **dict(sub="subtract", mul="multiply", neg="negative", abs="absolute", add_any="add"),
    **dict(max="maximum", min="minimum", conj="conjugate", is_finite="isfinite"),
    **dict(
        eq="equal", ne="not_equal", lt="less", le="less_equal", gt="greater", ge="greater_equal"
    ),
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "invert"},
    "shift_left": "left_shift",
}
for _name, _ufunc in _RENAMED.items():
    elementwise_rule(_name, getattr(np, _ufunc))


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind in "fc":
        return a / b
    return select(b == 0, cast(-1, a.dtype), real_kernels.truncated_divmod(a, b)[0])


def _remainder(a: Any, b: Any) -> Any:
    return (
        np.fmod(a, b)
        if a.dtype.kind == "f"
        else select(b == 0, a, real_kernels.truncated_divmod(a, b)[1])
    )


def _integer_power(x: Any, exponent: int) -> Any:
    result = repeated_product(x, abs(exponent)) if exponent else 1
    return 1 / result if exponent < 0 else result


def _convert(x: Scalar, dtype: np.dtype) -> Scalar:
    """Unlike NumPy, XLA saturates a float that is too large for an integer."""
    saturates = x.dtype.kind == "f" and dtype.kind in "iu"
    return apply(p.convert, x, dtype=dtype) if saturates else cast(x, dtype)


def _select(which: Scalar, *cases: Scalar) -> Scalar:
    result, position = cases[0], cast(which, INT)
    for number, case in enumerate(cases[1:], 1):
        result = select(which if which.dtype == bool else position >= number, case, result)
    return result


def _shift_right(kind: str) -> Callable[..., Any]:
    def shift(a: Scalar, count: Scalar) -> Scalar:
        dtype = np.dtype(f"{kind}{a.dtype.itemsize}")
        return real_kernels.right_shift(cast(a, dtype), cast(count, dtype))

    return shift


def _round(x: Scalar, method: Any) -> Any:
    return np.rint(x) if method else libm("round", cast(x, np.promote_types(x.dtype, np.float32)))


elementwise_rule("div", _divide)
elementwise_rule("rem", _remainder)
elementwise_rule("pow", lambda a, b: np.power(a, cast(b, a.dtype)))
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
