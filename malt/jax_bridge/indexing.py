"""Indexing of JAX values, by JAX's rules: reads are clamped, and writes out of bounds are dropped.

malt does the slicing itself, because JAX's symbolic slicing is wrong for an empty array.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Tracer
from malt.ir.types import Handle
from malt.jax_bridge.calls import jax_call
from malt.library.core.broadcasting import assign
from malt.library.core.coercion import as_array, operand, result_type
from malt.library.numpy.arrays import gather
from malt.library.numpy.arrays.indexing import basic_view, parse, wrapped
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import check, current, trusted
from malt.tracing.core.scalar import Condition, cast, is_number, maximum, minimum
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.walk import leaves

_UPDATES: dict[str, np.ufunc | None] = {
    "set": None,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def _parts(value: Any, key: object) -> list[Any] | None:
    """The parts of an index, or None for a value or an index that only JAX can handle."""
    if not isinstance(value, JaxValue) or value.foreign is not None or not value.shape:
        return None
    if any(isinstance(adopt(leaf), Tracer) for leaf in leaves(key)):
        return None
    return parse(key, len(value.shape))[0]


def _integer_axes(parts: list[Any]) -> list[tuple[int, int]]:
    """For each integer in a basic index, its position and the axis that it indexes."""
    indexing = [n for n, part in enumerate(parts) if part is not None and part is not Ellipsis]
    return [(n, axis) for axis, n in enumerate(indexing) if is_number(parts[n])]


def _has_arrays(parts: list[Any]) -> bool:
    return any(isinstance(part, Array) for part in parts)


def _has_mask(parts: list[Any] | None) -> bool:
    return any(isinstance(part, Array) and part.dtype == BOOL for part in parts or ())


def get_item(value: Any, key: object) -> object:
    parts = _parts(value, key)
    if _has_mask(parts):
        return JaxValue(as_array(gather.get_item(value.data, key)), value.weak)
    if parts is None or _has_arrays(parts):
        return jax_call(operator.getitem, value, key)
    with trusted():
        for number, axis in _integer_axes(parts):
            size = value.shape[axis]
            check(size > 0, IndexError, f"index is out of bounds for axis {axis} with size 0")
            parts[number] = minimum(maximum(wrapped(parts[number], size), 0), size - 1)
        view = basic_view(value.data, parts)
    return JaxValue(view if view.ndim else view.load(), value.weak)


def unshared(array: Array) -> Array:
    """A copy to write to. At run time it is the array itself if nothing else refers to that."""
    aval = Handle.dense_of(array.dtype, [extent(size) for size in array.sizes])
    return Array(current().builder.emit(p.unshare, [array.handle()], [aval])[0], array.sizes)


def update(value: Any, key: object, method: str, *args: object, **options: object) -> object:
    """`value.at[key].<method>(*args)`."""
    parts = _parts(value, key)
    new = adopt(args[0]) if len(args) == 1 and method in _UPDATES and not options else None
    if (
        parts is None
        or new is None
        or isinstance(new, Tracer)
        or (_has_arrays(parts) and not _has_mask(parts))
    ):
        return jax_call(
            lambda x, key, *args: getattr(x.at[key], method)(*args, **options), value, key, *args
        )
    combine = _UPDATES[method]
    new = operand(new.data if isinstance(new, JaxValue) else new)
    if not isinstance(new, Array):
        new = cast(new, np.result_type(value.dtype, result_type(value.data, new)))
    if _has_mask(parts):
        new = new if combine is None else combine(gather.get_item(value.data, key), new)
        gather.set_item(result := unshared(value.data), key, new)
        return JaxValue(result, value.weak)
    inside: Condition = True
    with trusted():
        for number, axis in _integer_axes(parts):
            parts[number] = place = wrapped(parts[number], value.shape[axis])
            inside = inside & (place >= 0) & (place < value.shape[axis])
        result = unshared(value.data)
        view = basic_view(result, parts)
    nests.when(inside, lambda: assign(view, new if combine is None else combine(view, new)))
    return JaxValue(result, value.weak)


def set_item(value: object, key: object, item: object) -> object:
    return update(adopt(value), key, "set", item)


class At:
    """`value.at`, and with a key `value.at[key]`."""

    def __init__(self, value: JaxValue, key: object = None) -> None:
        self._value, self._key = value, key

    def __getitem__(self, key: object) -> At:
        return At(self._value, key)

    def __getattr__(self, method: str) -> Callable[..., object]:
        if method.startswith("_"):
            raise AttributeError(method)
        return lambda *args, **options: update(self._value, self._key, method, *args, **options)
