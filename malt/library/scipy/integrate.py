"""The trapezoid rules of `scipy.integrate`."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from malt.library.core.coercion import ArrayLike, Operand, as_array
from malt.library.core.registry import implements, once_imported
from malt.tracing.control.calls import call
from malt.tracing.core.context import check, refuse
from malt.tracing.core.scalar import Size, static


def _trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: Size = -1) -> Operand:
    return call(np.trapezoid, y, x, dx, axis)


def _cumulative(
    y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, *, initial: object = None
) -> Operand:
    heights = as_array(y)
    places = None if x is None else as_array(x)
    is_plain = heights.ndim == 1 and (places is None or places.ndim == 1)
    if not is_plain or static(initial, "`initial`") not in (None, 0):
        refuse("`cumulative_trapezoid` is supported only for vectors", "use np.cumsum")
    check(heights.sizes[0] > 0, ValueError, "At least one point is required along `axis`.")
    if places is not None:
        message = "If given, length of x along axis must be the same as y."
        check(places.sizes[0] == heights.sizes[0], ValueError, message)
    steps = dx if places is None else call(np.diff, places)
    sums = as_array(call(np.cumsum, steps * (heights[1:] + heights[:-1]) / 2.0))
    return sums if initial is None else call(np.concatenate, (call(np.zeros, 1, sums.dtype), sums))


@once_imported("scipy.integrate")
def _register(module: ModuleType) -> None:
    implements(module.trapezoid)(_trapezoid)
    implements(module.cumulative_trapezoid)(_cumulative)
