"""What code that was written for Numba uses of it. malt never imports Numba itself."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

import numpy as np

from malt.library.core.registry import implements, once_imported
from malt.tracing.control.calls import call

_TYPES = """boolean int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
complex128""".split()


def _converting(numbas: Callable[[object], object]) -> Callable[[object], object]:
    cls = type(numbas(1))
    return lambda value, /: call(cls, value)


@once_imported("numba.core.types")
def _register_types(module: ModuleType) -> None:
    for name in _TYPES:
        implements(getattr(module, name), folds=False)(_converting(getattr(module, name)))


@once_imported("numba.misc.special")
def _register(module: ModuleType) -> None:
    implements(module.prange, folds=False)(lambda *bounds: call(range, *bounds))
    implements(module.pndindex, folds=False)(lambda *sizes: call(np.ndindex, *sizes))
    implements(module.literal_unroll, module.literally, folds=False, splits=False)(lambda x, /: x)
