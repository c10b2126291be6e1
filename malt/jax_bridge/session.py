"""JAX's side of one trace: the `Trace` that receives primitives, and its tracers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from malt.ir import jax_api
from malt.jax_bridge import rules
from malt.jax_bridge.symbols import Symbols
from malt.tracing.core import nests, registry
from malt.tracing.core.array import Array
from malt.tracing.core.context import Trace, current
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.scalar import Scalar, cast
from malt.tracing.values.jax_value import JaxValue


class MaltTracer(jax_api.Tracer):
    __slots__ = ("data",)

    def __init__(self, session: Session, aval: Any, data: rules.Data) -> None:
        super().__init__(session, aval)
        self.data = data

    def full_lower(self) -> MaltTracer:
        return self


class Session(jax_api.Trace):
    def __init__(self) -> None:
        super().__init__()
        self.symbols = Symbols()
        self.borrowed: set[Any] = set()
        """The buffers of NumPy arrays that JAX has been given without a copy."""
        self.suspects: list[Any] = []
        """Values inside the outermost call of JAX that it may have failed for want of."""

    @property
    def is_nested(self) -> bool:
        """Whether JAX is tracing a function of its own, such as the body of a `lax.scan`."""
        with jax_api.take_current_trace() as innermost:
            return innermost is not self

    def tracer(self, value: Scalar | Array | JaxValue) -> MaltTracer:
        if isinstance(value, JaxValue):
            data, weak, shape = value.data, value.weak, value.shape
        elif isinstance(value, Scalar):
            data, weak, shape = cast(value, value.dtype), value.python and value.dtype != bool, ()
        else:
            self.borrowed.add(value.buffer)
            data, weak, shape = value if value.ndim else value.load(), False, value.sizes
        dimensions = [self.symbols.dimension(size) for size in shape]
        return MaltTracer(
            self, jax_api.ShapedArray(tuple(dimensions), value.dtype, weak_type=weak), data
        )

    def tracer_like(self, aval: Any, data: rules.Data) -> MaltTracer:
        return MaltTracer(self, aval, data)

    def data_of(self, value: Any) -> rules.Data:
        return value.data if isinstance(value, MaltTracer) else rules.constant(value)

    def stage_value(self, value: Any) -> Any:
        return (
            value
            if isinstance(value, MaltTracer)
            else MaltTracer(self, jax.typeof(value), rules.constant(value))
        )

    def process_primitive(self, primitive: Any, operands: Any, params: dict[str, Any], /) -> Any:
        with jax_api.set_current_trace(self):
            inputs = [jax.typeof(each) for each in operands]
            outputs, _ = primitive.abstract_eval(*inputs, **params)
            outputs = outputs if primitive.multiple_results else [outputs]
            application = rules.Application(inputs, outputs)
            name, data = primitive.name, list(map(self.data_of, operands))
            if rules.needs_own_rule(name):
                bind = lambda *given: jax.tree.leaves(primitive.bind(*given, **params))  # noqa: E731
                results = rules.with_own_rule(name, application, data, params, bind)
            else:
                results = rules.apply_primitive(name, application, data, params)
        tracers = [MaltTracer(self, aval, data) for aval, data in zip(outputs, results)]
        return tracers if primitive.multiple_results else tracers[0]

    def _inline(self, function: Any, operands: Any) -> Any:
        with jax_api.set_current_trace(self):
            return getattr(function, "call_wrapped", function)(*operands)

    def process_call(self, primitive: Any, function: Any, operands: Any, params: Any, /) -> Any:
        return self._inline(function, operands)

    def process_custom_jvp_call(self, primitive: Any, /, *args: Any, **params: Any) -> Any:
        return self._custom("process_custom_jvp_call", primitive, *args, **params)

    def process_custom_vjp_call(self, primitive: Any, /, *args: Any, **params: Any) -> Any:
        return self._custom("process_custom_vjp_call", primitive, *args, **params)

    def _custom(self, method: str, primitive: Any, /, *args: Any, **params: Any) -> Any:
        """`args` are the function, its rules and its operands. JAX makes one equation of them."""
        *functions, operands = args
        if not is_differentiating():
            return self._inline(functions[0], operands)

        def staged(*tracers: Any) -> Any:
            with jax_api.take_current_trace() as trace:
                return getattr(trace, method)(primitive, *functions, tracers, **params)

        with jax_api.set_current_trace(self):
            jaxpr = jax.make_jaxpr(staged)(*operands)
            results = rules.evaluate(jaxpr, *map(self.data_of, operands))
        return list(map(self.tracer_like, jaxpr.out_avals, results))


@contextlib.contextmanager
def environment(trace: Trace) -> Iterator[None]:
    """Send JAX's primitives to this trace, in 64-bit mode. Both hold for this thread alone."""
    trace.jax = Session()
    with jax.enable_x64(True), jax_api.set_current_trace(trace.jax):
        yield


@registry.hook("jax_tracer")
def tracer_of(value: Scalar | Array | JaxValue) -> MaltTracer:
    return current().jax.tracer(value)


@registry.hook("jax_adopt")
def adopt(value: Any) -> Any:
    session = current().jax
    if isinstance(value, jax_api.Tracer) and not isinstance(value, MaltTracer):
        return value
    data = session.data_of(value)
    if isinstance(data, Array) and data.buffer in session.borrowed:
        data = nests.copy(data)
    key_dtype = value.dtype if rules.is_key(value.dtype) else None
    return JaxValue(data, key_dtype is None and value.weak_type, key_dtype)


@registry.hook("jax_key_maker")
def _key_maker(dtype: Any) -> Any:
    return lambda words: jax.random.wrap_key_data(np.array(words), impl=dtype._impl)


# JAX code that malt has not rewritten meets these as the leaves of its arguments.
for _class in (Scalar, Array, JaxValue):
    jax.tree_util.register_pytree_node(
        _class, lambda value: ((tracer_of(value),), None), lambda _, leaves: leaves[0]
    )
