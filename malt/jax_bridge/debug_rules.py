"""JAX's primitives that call back into Python while compiled code runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from malt.jax_bridge.application import Application
from malt.jax_bridge.rules import rule
from malt.signature.jax_values import foreign_dtype
from malt.tracing.boundary.messages import send
from malt.tracing.control.calls import call
from malt.tracing.core.array import Value
from malt.tracing.core.context import current, refuse
from malt.tracing.values.jax_value import JaxValue


def _send(
    label: str, action: Callable[..., object], application: Application, operands: Sequence[Value]
) -> None:
    def deliver(*values: object) -> None:
        # The arrays are copied because the action may keep them, and malt reuses their buffers.
        action(*(value.copy() if isinstance(value, np.ndarray) else value for value in values))

    values = [
        JaxValue(data, aval.weak_type, foreign_dtype(aval))
        for data, aval in zip(operands, application.inputs)
    ]
    send(label, deliver, *values)


@rule("debug_callback", when_empty=True)
def _callback(
    application: Application, *operands: Value, callback: Callable[..., object], **_: object
) -> None:
    _send("jax.debug.callback", callback, application, operands)


@rule("debug_print", when_empty=True)
def _print(
    application: Application,
    *operands: Value,
    fmt: str,
    in_tree: PyTreeDef,
    static_args: Iterable[tuple[int, object]],
    np_printoptions: Iterable[tuple[str, Any]],
    has_placeholders: bool,
    logging_record: object,
    **_: object,
) -> None:
    if logging_record is not None:
        refuse("`jax.debug.log` is not supported", "use jax.debug.print")

    def arguments(values: Sequence[object]) -> tuple[tuple[object, ...], dict[str, object]]:
        leaves = list(values)
        for position, value in sorted(dict(static_args).items()):
            leaves.insert(position, value)
        return jax.tree.unflatten(in_tree, leaves)

    def show(*values: object) -> None:
        args, kwargs = arguments(values)
        with np.printoptions(**dict(np_printoptions)):
            print(*([fmt.format(*args, **kwargs)] if has_placeholders else [fmt, *args]))

    if not current().options.standalone:
        return _send("jax.debug.print", show, application, operands)
    args, kwargs = arguments(operands)
    call(print, *([call(fmt.format, *args, **kwargs)] if has_placeholders else [fmt, *args]))
