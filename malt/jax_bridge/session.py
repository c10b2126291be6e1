"""JAX's side of one trace: its tracers, and the names that it has for run-time sizes."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from malt.ir import jax_api
from malt.jax_bridge.symbols import Symbols
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import state
from malt.tracing.core.scalar import Scalar, as_scalar, cast
from malt.tracing.values.jax_value import JaxValue


def is_key(dtype: object) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def constant(value: Any) -> Value:
    """The data of a concrete value in JAX code."""
    if is_key(getattr(value, "dtype", float)):
        value = value._base_array
    array = np.asarray(value)
    return nests.constant(array) if array.ndim else as_scalar(array[()])


class MaltTracer(jax_api.Tracer):
    __slots__ = ("data",)

    def __init__(self, receiver: jax_api.Trace, aval: jax_api.ShapedArray, data: Value) -> None:
        super().__init__(receiver, aval)
        self.data = data

    def full_lower(self) -> MaltTracer:
        return self


class Session:
    receiver: jax_api.Trace

    def __init__(self) -> None:
        self.symbols = state(Symbols)
        self.borrowed: set[jax_api.Var] = set()
        """The buffers of NumPy arrays that JAX has been given without a copy."""
        self.suspects: list[object] = []
        """Values inside the outermost call of JAX that it may have failed for want of."""

    @property
    def is_nested(self) -> bool:
        """Whether JAX is tracing a function of its own, such as the body of a `lax.scan`."""
        with jax_api.take_current_trace() as innermost:
            return innermost is not self.receiver

    def tracer(self, value: Value | JaxValue) -> MaltTracer:
        if isinstance(value, JaxValue):
            data, weak, shape = value.data, value.weak, value.shape
        elif isinstance(value, Scalar):
            data, weak, shape = cast(value, value.dtype), value.python and value.dtype != bool, ()
        else:
            self.borrowed.add(value.buffer)
            data, weak, shape = value if value.ndim else value.load(), False, value.sizes
        dimensions = [self.symbols.dimension(size) for size in shape]
        return MaltTracer(
            self.receiver, jax_api.ShapedArray(tuple(dimensions), value.dtype, weak_type=weak), data
        )

    def tracer_like(self, aval: jax_api.ShapedArray, data: Value) -> MaltTracer:
        return MaltTracer(self.receiver, aval, data)

    def data_of(self, value: object) -> Value:
        return value.data if isinstance(value, MaltTracer) else constant(value)


def session() -> Session:
    return state(Session)


def tracer_of(value: Value | JaxValue) -> MaltTracer:
    return session().tracer(value)


def adopt(value: jax.Array) -> JaxValue | jax_api.Tracer:
    if isinstance(value, jax_api.Tracer) and not isinstance(value, MaltTracer):
        return value
    data = session().data_of(value)
    if isinstance(data, Array) and data.buffer in session().borrowed:
        data = nests.copy(data)
    key_dtype = value.dtype if is_key(value.dtype) else None
    return JaxValue(data, key_dtype is None and value.weak_type, key_dtype)


# JAX code that malt has not rewritten meets these as the leaves of its arguments.
for _class in (Scalar, Array, JaxValue):
    jax.tree_util.register_pytree_node(
        _class, lambda value: ((tracer_of(value),), None), lambda _, leaves: leaves[0]
    )
