"""Applies one of malt's transformations to a traced call."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from malt.autodiff import batching, checkpointing, derivatives
from malt.tracing.core.context import current, refuse

_TRANSFORMATIONS: dict[str, Callable[..., object]] = {
    "grad": derivatives.grad,
    "value_and_grad": derivatives.value_and_grad,
    "jacobian": derivatives.jacobian,
    "jvp": derivatives.jvp,
    "vjp": derivatives.vjp,
    "vmap": batching.vmap,
    "checkpoint": checkpointing.checkpoint,
}


def apply(
    name: str,
    function: object,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    settings: Mapping[str, object],
) -> object:
    if current().jax.is_nested:
        refuse(f"`malt.{name}` is used inside a JAX transformation or loop", "use JAX's own there")
    return _TRANSFORMATIONS[name](function, args, kwargs, **settings)
