"""Differentiates the IR of a traced function, in the trace that calls for the derivative.

`capture` traces the function into a closed jaxpr and fuses it. `forward` then emits it with
tangents, or `reverse` builds its reverse sweep and `recording` emits it with the tape that this
sweep asked for. What they emit is ordinary IR, so it can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from malt.api.transformed import Transformed
from malt.autodiff import batching, checkpointing, derivatives, foreign  # noqa: F401
from malt.signature.source import Source
from malt.tracing.core.context import current, refuse

_TRANSFORMATIONS: dict[str, Callable[..., Any]] = {
    "grad": derivatives.grad,
    "value_and_grad": derivatives.value_and_grad,
    "jacobian": derivatives.jacobian,
    "jvp": derivatives.jvp,
    "vjp": derivatives.vjp,
    "vmap": batching.vmap,
    "checkpoint": checkpointing.checkpoint,
}


def apply(transformed: Transformed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, name, function = current(), transformed.name, transformed.fun
    if trace.jax.is_nested:
        refuse(f"`malt.{name}` is used inside a JAX transformation or loop", "use JAX's own there")
    if function is None:
        function, args = args[0], args[1:]
    elif not transformed.is_traced:
        function = trace.outside.capture(Source(vars(transformed), "fun"))
    return _TRANSFORMATIONS[name](function, args, kwargs, **transformed.settings)
