"""JAX's primitives that hold other jaxprs: calls, `cond`, `while` and `scan`."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from malt.jax_bridge.application import Application, sizes_of
from malt.jax_bridge.rules import evaluate, expand, rule
from malt.jax_bridge.session import Data, is_key
from malt.library.core.broadcasting import assign
from malt.library.core.coercion import as_index, unwrapped
from malt.tracing.control import loops
from malt.tracing.control.branches import switch
from malt.tracing.control.truth import truth
from malt.tracing.core import nests
from malt.tracing.core.scalar import as_scalar, is_number


def _as_data(values: Any) -> tuple[Data, ...]:
    """Joining paths turns a scalar whose value is known into a plain number."""
    return tuple(as_scalar(value) if is_number(value) else value for value in values)


@rule(
    "jit",
    "pjit",
    "closed_call",
    "core_call",
    "eval_jaxpr",
    "composite",
    "remat2",
    "checkpoint",
    "custom_jvp_call",
    "custom_vjp_call",
    when_empty=True,
)
def _call(application: Application, *operands: Data, **params: Any) -> Any:
    return evaluate(params["jaxpr" if "jaxpr" in params else "call_jaxpr"], *operands)


@rule("cond", when_empty=True)
def _cond(application: Application, index: Data, *operands: Data, branches: Any, **_: Any) -> Any:
    def arm(jaxpr: Any) -> Any:
        return lambda: tuple(evaluate(jaxpr, *operands))

    return switch(as_index(index), list(map(arm, branches)))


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
    **params: Any,
) -> Any:
    num_consts, num_carry = _scan_counts(params, operands)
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


def _scan_counts(params: dict[str, Any], operands: Any) -> tuple[int, int]:
    """How many operands are fixed, and how many are carried. JAX 0.12 gives these as a tree."""
    if "ft_in" not in params:
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = params["ft_in"].update(range(len(operands))).unpack()
    return len(list(fixed)), len(list(carried))


@rule("platform_index")
def _platform(application: Application, *, platforms: Any) -> int:
    return next(n for n, names in enumerate(platforms) if names is None or "cpu" in names)


@rule("custom_linear_solve", when_empty=True)
def _linear_solve(
    application: Application, *operands: Data, const_lengths: Any, jaxprs: Any
) -> Any:
    start = const_lengths.matvec + const_lengths.vecmat
    fixed = operands[start : start + const_lengths.solve]
    return evaluate(jaxprs.solve, *fixed, *operands[sum(const_lengths) :])


@rule("call_hi_primitive", when_empty=True)
def _composite(application: Application, *operands: Data, _prim: Any) -> Any:
    def lowered(*leaves: Any) -> Any:
        return _prim.expand(*jax.tree.unflatten(_prim.in_tree, leaves))

    return expand(lowered, application, *operands)


def _allocate(aval: Any) -> Data:
    if is_key(aval.dtype):
        return nests.allocate([*sizes_of(aval), *aval.dtype._impl.key_shape], np.dtype(np.uint32))
    return nests.allocate(sizes_of(aval), aval.dtype)
