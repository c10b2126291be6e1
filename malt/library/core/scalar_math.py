"""NumPy's own ufuncs, typed for scalars: its stubs take a `Scalar` operand for an array."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.tracing.core.scalar import Scalar


def _typed(ufunc: np.ufunc) -> Callable[..., Scalar]:
    return ufunc


arcsin = _typed(np.arcsin)
arcsinh = _typed(np.arcsinh)
arctan2 = _typed(np.arctan2)
arctanh = _typed(np.arctanh)
cos = _typed(np.cos)
cosh = _typed(np.cosh)
exp = _typed(np.exp)
exp2 = _typed(np.exp2)
expm1 = _typed(np.expm1)
isfinite = _typed(np.isfinite)
isinf = _typed(np.isinf)
log = _typed(np.log)
log1p = _typed(np.log1p)
maximum = _typed(np.maximum)
minimum = _typed(np.minimum)
sign = _typed(np.sign)
sin = _typed(np.sin)
sinh = _typed(np.sinh)
sqrt = _typed(np.sqrt)
tan = _typed(np.tan)
tanh = _typed(np.tanh)
