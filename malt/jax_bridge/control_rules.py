"""JAX's primitives that hold other jaxprs: calls, `cond`, `while` and `scan`."""

from __future__ import annotations

from typing import Any

import numpy as np

from malt.jax_bridge.rules import Application, Data, evaluate, is_key, rule, sizes_of
from malt.library.broadcasting import assign
from malt.library.coercion import as_index, unwrapped
from malt.tracing import loops, nests
from malt.tracing.branches import switch
from malt.tracing.scalar import as_scalar, is_number
from malt.tracing.truth import truth


def _as_data(values: Any) -> tuple[Data, ...]:
    """Joining paths turns a scalar whose value is known into a plain number."""
    return tuple(as_scalar(value) if is_number(value) else value for value in values)


@rule(
    "jit",
    "pjit",
    "closed_call",
    "core_call",
    "remat2",
    "checkpoint",
    "custom_jvp_call",
    "custom_vjp_call",
    when_empty=True,
)
def _call(application: Application, *operands: Data, **params: Any) -> Any:
    return evaluate(params.get("jaxpr") or params["call_jaxpr"], *operands)


@rule("cond", when_empty=True)
def _cond(application: Application, index: Data, *operands: Data, branches: Any, **_: Any) -> Any:
    return switch(
        as_index(index), [lambda arm=arm: tuple(evaluate(arm, *operands)) for arm in branches]
    )  # type: ignore[misc]


@rule("while", when_empty=True)
def _while(
    application: Application,
    *operands: Data,
    cond_jaxpr: Any,
    cond_nconsts: int,
    body_jaxpr: Any,
    body_nconsts: int,
) -> Any:
    tested, fixed = operands[:cond_nconsts], operands[cond_nconsts : cond_nconsts + body_nconsts]
    state = operands[cond_nconsts + body_nconsts :]

    def body() -> bool:
        nonlocal state
        state = tuple(evaluate(body_jaxpr, *fixed, *_as_data(state)))
        return True

    loops.conditional(
        lambda: truth(evaluate(cond_jaxpr, *tested, *_as_data(state))[0]), body, id(body_jaxpr)
    )
    return state


@rule("scan", when_empty=True)
def _scan(
    application: Application,
    *operands: Data,
    jaxpr: Any,
    length: Any,
    reverse: bool,
    num_consts: int,
    num_carry: int,
    **_: Any,
) -> Any:
    fixed, state = operands[:num_consts], operands[num_consts : num_consts + num_carry]
    inputs = operands[num_consts + num_carry :]
    outputs = [_allocate(aval) for aval in application.outputs[num_carry:]]

    def trip(index: Any) -> None:
        nonlocal state
        position = {0: length - 1 - index if reverse else index}
        rows = (unwrapped(each.pick(position)) for each in inputs)
        results = evaluate(jaxpr, *fixed, *_as_data((*state, *rows)))
        for output, result in zip(outputs, results[num_carry:]):
            assign(output.pick(position), result)
        state = tuple(results[:num_carry])

    loops.counted(length, trip, id(jaxpr))
    return [*state, *outputs]


def _allocate(aval: Any) -> Data:
    if is_key(aval.dtype):
        return nests.allocate([*sizes_of(aval), *aval.dtype._impl.key_shape], np.dtype(np.uint32))
    return nests.allocate(sizes_of(aval), aval.dtype)
