"""The derivatives of element-wise functions, by the names that NumPy, SciPy or C give them.

Each takes the result and then the operands, and gives a slope for each operand. A function that is
not listed is differentiated through its code, which is right unless that code has special cases.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from malt.library.core import scalar_math
from malt.tracing.core import nests
from malt.tracing.core.derivatives import times, with_slopes, without_derivative
from malt.tracing.core.scalar import NumberLike, Scalar, as_scalar, cast, select

Slope = NumberLike | None
"""None is zero."""
Slopes = Callable[..., Slope | tuple[Slope, ...]]

_LN2, _LN10 = math.log(2), math.log(10)


def _erf(x: Scalar) -> Scalar:
    return scalar_math.exp(-x * x) * (2 / math.sqrt(math.pi))


def _over(a: Scalar, b: Scalar) -> Scalar:
    """`a / b`, which is 0 where `a` is. The derivative of `1 / b` alone may overflow."""
    return with_slopes(lambda: times(a, 1 / b), [a, b], lambda y, a, b: (1 / b, -_over(y, b)))


def _log_ratio(a: Scalar, b: Scalar) -> Scalar:
    return with_slopes(lambda: scalar_math.log(a / b), [a, b], lambda y, a, b: (1 / a, -1 / b))


def asymptotic_tail(w: Any) -> Any:
    """`w + 3 w**2 + 15 w**3 + ...`, of the error function's series, for `abs(w) < 1 / 800`."""
    total = 0.0
    for odd in range(15, 0, -2):
        total = odd * w * (1 + total)
    return total


def _log_ndtr(y: Scalar, x: Scalar) -> Scalar:
    """Far out, `y` and `-x * x / 2` agree in all their digits."""
    return nests.choose(
        x < -30,
        lambda: -x / (1 + asymptotic_tail(-1 / (x * x))),
        lambda: scalar_math.exp(-x * x / 2 - y) / math.sqrt(math.tau),
    )


def _power(y: Scalar, base: Scalar, exponent: Scalar) -> tuple[Scalar, Scalar]:
    return times(exponent, base ** (exponent - 1)), times(y, scalar_math.log(base))


def _shares(exponential: Callable[[Scalar], NumberLike]) -> Slopes:
    """Of the two terms of a sum of exponentials, which may be infinite or zero."""

    def share(own: Scalar, other: Scalar) -> NumberLike:
        lead = select(scalar_math.isinf(own) & (own == other), cast(0, own.dtype), other - own)
        return 1 / (1 + exponential(lead))

    return lambda y, a, b: (share(a, b), share(b, a))


def _angle(_: Scalar, y: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    """Scaled, so that the squares neither vanish nor overflow."""
    scale = as_scalar(without_derivative(abs(x) / 2 + abs(y) / 2))
    x, y = x / scale, y / scale
    square = (x * x + y * y) * scale
    return x / square, -y / square


def _inverse_sinh(_: Scalar, x: Scalar) -> Slope:
    return 1 / (scalar_math.sqrt(x * x + 1) if x.dtype.kind == "c" else scalar_math.hypot(x, 1))


HOLOMORPHIC: dict[str, Slopes] = {
    "sin": lambda y, x: np.cos(x),
    "cos": lambda y, x: -np.sin(x),
    "tan": lambda y, x: 1 + y * y,
    "sinh": lambda y, x: np.cosh(x),
    "cosh": lambda y, x: np.sinh(x),
    "tanh": lambda y, x: (1 - y) * (1 + y),
    "arcsin": lambda y, x: 1 / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda y, x: -1 / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda y, x: 1 / (1 + x * x),
    "arcsinh": _inverse_sinh,
    "arccosh": lambda y, x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda y, x: 1 / ((1 - x) * (1 + x)),
    "exp": lambda y, x: y,
    "exp2": lambda y, x: y * _LN2,
    "expm1": lambda y, x: np.exp(x),
    "log": lambda y, x: 1 / x,
    "log2": lambda y, x: 1 / (x * _LN2),
    "log10": lambda y, x: 1 / (x * _LN10),
    "log1p": lambda y, x: 1 / (1 + x),
    "sqrt": lambda y, x: 0.5 / y,
    "power": _power,
    "float_power": _power,
    "divide": lambda y, a, b: (1 / b, -y / b),
}
"""These hold for complex numbers too."""

COMPOSITE: dict[str, Slopes] = {
    "hypot": lambda y, a, b: (_over(a, y), _over(b, y)),
    "logaddexp": _shares(scalar_math.exp),
    "logaddexp2": _shares(scalar_math.exp2),
    "remainder": lambda y, a, b: (1, np.rint((y - a) / b)),
    "floor_divide": lambda y, a, b: (None, None),
    "spacing": lambda y, x: None,
    "expit": lambda y, x: y * (1 - y),
    "logit": lambda y, x: 1 / (x * (1 - x)),
    "log_expit": lambda y, x: 1 / (1 + np.exp(x)),
    "log_ndtr": _log_ndtr,
    "xlogy": lambda _, x, y: (np.log(y), _over(x, y)),
    "xlog1py": lambda _, x, y: (np.log1p(y), _over(x, 1 + y)),
    "entr": lambda y, x: -1 - np.log(x),
    "rel_entr": lambda _, x, y: (1 + _log_ratio(x, y), -_over(x, y)),
    "erfinv": lambda y, x: 1 / _erf(y),
    "erfcinv": lambda y, x: -1 / _erf(y),
    "ndtri": lambda y, x: np.exp(y * y / 2) * math.sqrt(math.tau),
}
"""Real ufuncs whose kernels are made of several operations."""

OF_C: dict[str, Slopes] = {
    **{name.replace("arc", "a"): slope for name, slope in HOLOMORPHIC.items()},
    **{name: COMPOSITE[name] for name in ("hypot", "remainder")},
    **dict.fromkeys("floor ceil trunc rint round logb".split(), lambda y, x: None),
    "pow": _power,
    "atan2": _angle,
    "cbrt": lambda y, x: 1 / (3 * y * y),
    "erf": lambda y, x: _erf(x),
    "erfc": lambda y, x: -_erf(x),
    "copysign": lambda y, a, b: (np.copysign(1, a) * np.copysign(1, b), None),
    "nextafter": lambda y, a, b: (1, None),
    "fmod": COMPOSITE["remainder"],
    "ldexp": lambda y, x, n: (np.ldexp(x.dtype.type(1), n), None),
    "fma": lambda y, a, b, c: (b, a, 1),
}
"""The functions of the C library."""
