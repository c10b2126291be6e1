"""JAX's side of one trace: its tracers, and the names that it has for run-time sizes."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np

from malt.ir import jax_api
from malt.ir.types import is_literal
from malt.jax_bridge.jax_types import is_symbolic
from malt.jax_bridge.symbols import Symbols
from malt.signature import jax_values
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, state
from malt.tracing.core.naming import disguise
from malt.tracing.core.scalar import Scalar, as_scalar, cast
from malt.tracing.values.jax_value import JaxValue


def is_key(dtype: object) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def held_as(dtype: Any) -> np.dtype:
    """The dtype of the elements that compiled code has for one of JAX's."""
    if is_key(dtype):
        return np.dtype(np.uint32)
    return np.dtype(np.float32) if jax_values.is_bfloat16(dtype) else dtype


def constant(value: Any, dtype: Any = None) -> Value:
    """The data of a concrete value in JAX code."""
    dtype = jax.typeof(value).dtype if dtype is None else dtype
    array = jax_values.data_of(value if is_key(dtype) else np.asarray(value).astype(dtype))
    return nests.constant(array) if array.ndim else as_scalar(array[()])


def _narrowed(data: Value, dtype: np.dtype) -> Value:
    """In 32-bit mode, JAX takes NumPy's wider numbers as narrow ones, and Python's if they fit."""
    if isinstance(data, Array):
        return nests.generate(data.sizes, lambda *index: cast(data.load(*index), dtype))
    if data.python and dtype.kind == "i":
        limits, message = np.iinfo(dtype), f"Python int {{}} too large to convert to {dtype}"
        check((data >= limits.min) & (data <= limits.max), OverflowError, message, data)
    return cast(data, dtype)


class MaltTracer(jax_api.Tracer):
    __slots__ = ("held", "origin")

    def __init__(self, receiver: jax_api.Trace, aval: jax_api.ShapedArray, data: Value) -> None:
        super().__init__(receiver, aval)
        self.held = data
        self.origin: Value | JaxValue | None = None
        """The value of traced code for which JAX has been given this, if there is one."""

    @property
    def data(self) -> Value:
        """It is converted where it is used, as JAX's caches may take a tracer to another branch."""
        dtype = held_as(self.aval.dtype)
        if self.held.dtype != dtype:
            return _narrowed(self.held, dtype)
        return self.held if isinstance(self.held, Array) else cast(self.held, dtype)

    def to_concrete_value(self) -> object:
        """Libraries may branch on a scalar that is a constant."""
        if not isinstance(self.held, Scalar) or not is_literal(self.held.atom):
            return None
        return np.asarray(self.held.atom.val).astype(self.aval.dtype)

    def full_lower(self) -> MaltTracer:
        return self


disguise(MaltTracer, "Tracer")


class Session:
    receiver: jax_api.Trace

    def __init__(self) -> None:
        self.symbols = state(Symbols)
        self.borrowed: set[jax_api.Var] = set()
        """The buffers of NumPy arrays that JAX has been given without a copy."""
        self.suspects: list[object] = []
        """Values inside the outermost call of JAX that it may have failed for want of."""
        self.is_sealed = False
        """Whether malt is to differentiate on JAX's behalf, and so by JAX's rules at kinks."""
        self.open_calls = 0
        """How many calls of JAX, or of its libraries, are under way."""
        self.calls = 0
        """How many have been started outside any other."""

    @functools.cached_property
    def own_level(self) -> object:
        return jax_api.level_of(self.receiver)

    @property
    def is_nested(self) -> bool:
        """Whether JAX is tracing a function of its own, such as the body of a `lax.scan`."""
        with jax_api.take_current_trace() as innermost:
            return innermost is not self.receiver

    def tracer(self, value: Value | JaxValue) -> MaltTracer:
        dtype = value.dtype
        if isinstance(value, JaxValue):
            data, weak, shape = value.data, value.weak, value.shape
        elif isinstance(value, Scalar):
            data, weak, shape = value, value.python and value.dtype != bool, ()
        else:
            self.borrowed.add(value.buffer)
            data, weak, shape = value if value.ndim else value.load(), False, value.sizes
        if not isinstance(value, JaxValue):
            dtype = jax.dtypes.canonicalize_dtype(dtype)
        dimensions = tuple(self.symbols.dimension(size) for size in shape)
        aval = jax_api.ShapedArray(dimensions, dtype, weak_type=weak)
        tracer = MaltTracer(self.receiver, aval, data)
        tracer.origin = value
        return tracer

    def tracer_like(self, aval: jax_api.ShapedArray, data: Value) -> MaltTracer:
        return MaltTracer(self.receiver, aval, data)

    def data_of(self, value: object) -> Value:
        if is_symbolic(value):
            return cast(self.symbols.size(value), jax.typeof(value).dtype)
        return value.data if isinstance(value, MaltTracer) else constant(value)


def session() -> Session:
    return state(Session)


def tracer_of(value: Value | JaxValue) -> MaltTracer:
    return session().tracer(value)


def as_given(value: object) -> object:
    """What a tracer stands for, if JAX has only kept it."""
    return value.origin if isinstance(value, MaltTracer) and value.origin is not None else value


def adopt(value: jax.Array) -> JaxValue | jax_api.Tracer:
    if isinstance(value, jax_api.Tracer) and not isinstance(value, MaltTracer):
        return value
    data = session().data_of(value)
    if isinstance(data, Array) and data.buffer in session().borrowed:
        data = nests.copy(data)
    return JaxValue(data, jax.typeof(value).weak_type, jax_values.foreign_dtype(value))


# JAX code that malt has not rewritten meets these as the leaves of its arguments.
for _class in (Scalar, Array, JaxValue):
    jax.tree_util.register_pytree_node(
        _class, lambda value: ((tracer_of(value),), None), lambda _, leaves: leaves[0]
    )
