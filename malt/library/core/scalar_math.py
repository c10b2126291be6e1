"""NumPy's own functions, typed for scalars: its stubs take a `Scalar` operand for an array.

As with arithmetic on scalars, a result that is known may be a plain number.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.tracing.core.scalar import Scalar, Size


def magnitude(size: Size) -> Size:
    """`abs`, whose stub loses the type of a union."""
    return size.__abs__()


def _typed(function: np.ufunc | type) -> Callable[..., Scalar]:
    return function


arcsin = _typed(np.arcsin)
arcsinh = _typed(np.arcsinh)
arctan2 = _typed(np.arctan2)
arctanh = _typed(np.arctanh)
ceil = _typed(np.ceil)
copysign = _typed(np.copysign)
cos = _typed(np.cos)
cosh = _typed(np.cosh)
exp = _typed(np.exp)
exp2 = _typed(np.exp2)
expm1 = _typed(np.expm1)
floor = _typed(np.floor)
isfinite = _typed(np.isfinite)
hypot = _typed(np.hypot)
isinf = _typed(np.isinf)
log = _typed(np.log)
log1p = _typed(np.log1p)
maximum = _typed(np.maximum)
minimum = _typed(np.minimum)
rint = _typed(np.rint)
sign = _typed(np.sign)
signbit = _typed(np.signbit)
sin = _typed(np.sin)
sinh = _typed(np.sinh)
sqrt = _typed(np.sqrt)
tan = _typed(np.tan)
tanh = _typed(np.tanh)

float64 = _typed(np.float64)
int64 = _typed(np.int64)
