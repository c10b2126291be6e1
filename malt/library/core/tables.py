"""Tables that are computed while tracing."""

from __future__ import annotations

import numpy as np

from malt.ir import primitives as p
from malt.ir.types import Handle
from malt.tracing.core.array import Array
from malt.tracing.core.context import current


def constant(value: np.ndarray) -> Array:
    """An array that is part of the code. Unlike `nests.constant`, it must never be written."""
    aval = Handle.dense_of(value.dtype, value.shape)
    return Array(current().builder.emit(p.constant, [], [aval], value=value)[0])
