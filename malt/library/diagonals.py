"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from malt.library import reductions
from malt.library.coercion import Operand, as_array, as_axis, as_index
from malt.tracing.array import Array, Source
from malt.tracing.context import fail
from malt.tracing.registry import implements
from malt.tracing.scalar import maximum, minimum


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array, offset = as_array(a), as_index(offset)
    if array.ndim < 2:
        fail(ValueError, "diag requires an array of at least two dimensions")
    rows, columns = as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    if rows == columns:
        fail(ValueError, "axis1 and axis2 cannot be the same")
    starts = {rows: maximum(-offset, 0), columns: maximum(offset, 0)}
    length = maximum(minimum(*(array.sizes[axis] - start for axis, start in starts.items())), 0)
    kept = [axis for axis in range(array.ndim) if axis not in starts]
    sources: list[Source] = [
        (starts[axis], len(kept), 1) if axis in starts else (0, kept.index(axis), 1)
        for axis in range(array.ndim)
    ]
    view = array.remap([*(array.sizes[axis] for axis in kept), length], sources)
    view.writeable = False
    return view


@implements(np.trace, method="trace")
def _trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Operand:
    return reductions.total(diagonal(a, offset, axis1, axis2), -1, dtype, out)
