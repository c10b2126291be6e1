"""What is left on one CPU of JAX's primitives for several devices.

`jax.vmap` turns a collective over its named axis into a reduction over a numbered one, or into
other primitives altogether.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
from jax import lax

from malt.jax_bridge.application import Application
from malt.jax_bridge.rules import expand, rule
from malt.tracing.core.array import Value
from malt.tracing.core.context import refuse


def _register_collective(name: str, reduction: Callable[..., jax.Array]) -> None:
    @rule(name, when_empty=True)
    def reduce(
        application: Application, operand: Value, *, axes: Sequence[object], **_: object
    ) -> list[Value]:
        if not all(isinstance(axis, int) for axis in axes):
            refuse(
                f"`{name}` across devices is not supported",
                "name the axis in a `jax.vmap` inside the compiled function",
            )
        return expand(lambda x: reduction(x, axes), application, operand)


_register_collective("psum", lax.reduce_sum)
_register_collective("pmax", lax.reduce_max)
_register_collective("pmin", lax.reduce_min)


@rule("reshard", "layout_constraint", "tie", when_empty=True)
def _placed(application: Application, *operands: Value, **_: object) -> Value:
    return operands[-1]


@rule("dce_sink", when_empty=True)
def _sink(application: Application, operand: Value, **_: object) -> None:
    return None
