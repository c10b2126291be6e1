"""JAX's primitives that sort."""

from __future__ import annotations

import numpy as np

from malt.jax_bridge.application import Application
from malt.jax_bridge.rules import rule
from malt.library.core.coercion import as_array, as_index
from malt.library.numpy.arrays.reshaping import flip
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Scalar, Size


def _reordered(array: Array, order: Array, axis: int) -> Array:
    def element(*index: Size) -> Scalar:
        return array.load(*index[:axis], as_index(order.load(*index)), *index[axis + 1 :])

    return nests.generate(order.sizes, element)


def _stable_order(array: Array, axis: int) -> Array:
    return as_array(np.argsort(array, axis, kind="stable"))


@rule("sort", when_empty=True)
def _sort(
    application: Application, *operands: Array, dimension: int, num_keys: int, is_stable: bool
) -> list[Array]:
    if len(operands) == 1:
        return [as_array(np.sort(operands[0], dimension, stable=is_stable))]
    order = _stable_order(operands[num_keys - 1], dimension)
    for key in reversed(operands[: num_keys - 1]):
        order = _reordered(
            order, _stable_order(_reordered(key, order, dimension), dimension), dimension
        )
    return [_reordered(each, order, dimension) for each in operands]


@rule("top_k")
def _top_k(
    application: Application, operand: Array, *, k: Size, axis: int, **_: object
) -> tuple[Array, Array]:
    # Sorting from the far end leaves equal elements in order once the result is turned round.
    backwards = flip(_stable_order(flip(operand, axis), axis), axis).narrow(axis, 0, k)
    order = operand.sizes[axis] - 1 - backwards
    return _reordered(operand, order, axis), order


@rule("approx_top_k")
def _approximate_top_k(
    application: Application,
    operand: Array,
    *,
    reduction_dimension: int,
    is_max_k: bool,
    **_: object,
) -> tuple[Array, Array]:
    """On a CPU, it is exact."""
    axis = reduction_dimension % operand.ndim
    count = application.shape[axis]
    if is_max_k:
        return _top_k(application, operand, k=count, axis=axis)
    order = _stable_order(operand, axis).narrow(axis, 0, count)
    return _reordered(operand, order, axis), order
