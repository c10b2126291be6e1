"""The `Trace` of JAX's that receives its primitives, and hands them to their rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from malt.ir import jax_api
from malt.jax_bridge import rules
from malt.jax_bridge.application import Application
from malt.jax_bridge.session import MaltTracer, constant, session
from malt.tracing.core.derivatives import is_differentiating


class Receiver(jax_api.Trace):
    def stage_value(self, value: object) -> MaltTracer:
        if isinstance(value, MaltTracer):
            return value
        return MaltTracer(self, jax.typeof(value), constant(value))

    def process_primitive(
        self,
        primitive: jax_api.Primitive,
        operands: Sequence[jax.Array],
        params: dict[str, object],
        /,
    ) -> MaltTracer | list[MaltTracer]:
        def bind(*given: jax.Array) -> list[jax.Array]:
            return jax.tree.leaves(primitive.bind(*given, **params))

        if jax_api.is_folding() and not jax_api.holds_tracers(operands):
            with jax_api.eval_context():
                return primitive.bind(*operands, **params)
        with jax_api.set_current_trace(self):
            inputs = [jax.typeof(each) for each in operands]
            outputs, _ = primitive.abstract_eval(*inputs, **params)
            outputs = outputs if primitive.multiple_results else [outputs]
            application = Application(inputs, outputs, primitive)
            name, data = primitive.name, list(map(session().data_of, operands))
            if rules.needs_own_rule(primitive):
                results = rules.with_own_rule(name, application, data, params, bind)
            else:
                results = rules.apply_primitive(name, application, data, params)
        tracers = [MaltTracer(self, aval, data) for aval, data in zip(outputs, results)]
        return tracers if primitive.multiple_results else tracers[0]

    def _inline(self, function: Any, operands: Sequence[jax.Array]) -> Sequence[jax.Array]:
        with jax_api.set_current_trace(self):
            return getattr(function, "call_wrapped", function)(*operands)

    def process_call(
        self,
        primitive: jax_api.Primitive,
        function: Any,
        operands: Sequence[jax.Array],
        params: dict[str, object],
        /,
    ) -> Sequence[jax.Array]:
        return self._inline(function, operands)

    def process_custom_jvp_call(
        self, primitive: jax_api.Primitive, /, *args: Any, **params: object
    ) -> Sequence[jax.Array]:
        return self._custom("process_custom_jvp_call", primitive, *args, **params)

    def process_custom_vjp_call(
        self, primitive: jax_api.Primitive, /, *args: Any, **params: object
    ) -> Sequence[jax.Array]:
        return self._custom("process_custom_vjp_call", primitive, *args, **params)

    def _custom(
        self, method: str, primitive: jax_api.Primitive, /, *args: Any, **params: object
    ) -> Sequence[jax.Array]:
        """`args` are the function, its rules and its operands. JAX makes one equation of them."""
        *functions, operands = args
        if not is_differentiating():
            return self._inline(functions[0], operands)

        def staged(*tracers: jax_api.Tracer) -> Sequence[jax.Array]:
            with jax_api.take_current_trace() as trace:
                return getattr(trace, method)(primitive, *functions, tracers, **params)

        with jax_api.set_current_trace(self):
            jaxpr = jax.make_jaxpr(staged)(*operands)
            results = rules.evaluate(jaxpr, *map(session().data_of, operands))
        return list(map(session().tracer_like, jaxpr.out_avals, results))
