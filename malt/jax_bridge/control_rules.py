"""JAX's primitives that hold other jaxprs: calls, `cond`, `while` and `scan`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from malt.ir.jax_api import ShapedArray, Tracer
from malt.jax_bridge.application import Application, sizes_of
from malt.jax_bridge.jax_types import HiPrimitive, JaxProgram, SolveParts, key_shape
from malt.jax_bridge.rules import evaluate, expand, rule
from malt.jax_bridge.session import held_as, is_key
from malt.library.core.broadcasting import assign
from malt.library.core.coercion import Operand, as_index, unwrapped
from malt.tracing.control import loops
from malt.tracing.control.branches import switch
from malt.tracing.control.truth import truth
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, extent, memory_order
from malt.tracing.core.scalar import Plain, Scalar, Size, as_scalar

_Carried = Operand | tuple[Scalar, ...]
_MOST_IN_REGISTERS = 8


def _packed(values: Iterable[Value]) -> tuple[_Carried, ...]:
    """For paths to join. A short vector travels as its elements, which needs no allocation.

    They must also agree on the order of an array in memory, which JAX does not show.
    """

    def packed(value: Value) -> _Carried:
        if not isinstance(value, Array):
            return value
        if value.ndim == 1 and 0 < (extent(value.sizes[0]) or 0) <= _MOST_IN_REGISTERS:
            return tuple(map(value.load, range(value.sizes[0])))
        return value if memory_order([value]) == [*range(value.ndim)] else nests.copy(value)

    return tuple(map(packed, values))


def _unpacked(values: Iterable[_Carried]) -> tuple[Value, ...]:
    """Joining paths turns a scalar whose value is known into a plain number."""

    def unpacked(value: _Carried) -> Value:
        if not isinstance(value, tuple):
            return as_scalar(value) if isinstance(value, Plain) else value
        vector = nests.allocate([len(value)], as_scalar(value[0]).dtype)
        for position, element in enumerate(value):
            vector.store([position], element)
        return vector

    return tuple(map(unpacked, values))


@rule(
    "call",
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
def _call(application: Application, *operands: Value, **params: JaxProgram) -> list[Value]:
    return evaluate(params["jaxpr" if "jaxpr" in params else "call_jaxpr"], *operands)


@rule("custom_vmap_call", when_empty=True)
def _custom_vmap(
    application: Application, *operands: Value, call: JaxProgram, **_: object
) -> list[Value]:
    return evaluate(call, *operands)


@rule("linear_call", when_empty=True, own_derivative=True)
def _linear_call(
    application: Application, *operands: Value, callee: JaxProgram, **_: object
) -> list[Value]:
    return evaluate(callee, *operands)


@rule("remat_opt", when_empty=True)
def _forward_pass(
    application: Application, *operands: Value, fwd_jaxpr: JaxProgram, **_: object
) -> list[Value]:
    return evaluate(fwd_jaxpr, *operands)


@rule("cond", when_empty=True)
def _cond(
    application: Application,
    index: Value,
    *operands: Value,
    branches: Sequence[JaxProgram],
    **_: object,
) -> Sequence[Operand]:
    def arm(jaxpr: JaxProgram) -> Callable[[], tuple[_Carried, ...]]:
        return lambda: _packed(evaluate(jaxpr, *operands))

    return _unpacked(switch(as_index(index), list(map(arm, branches))))


@rule("while", when_empty=True)
def _while(
    application: Application,
    *operands: Value,
    cond_jaxpr: JaxProgram,
    cond_nconsts: int,
    body_jaxpr: JaxProgram,
    body_nconsts: int,
) -> Sequence[Operand]:
    tested, fixed = operands[:cond_nconsts], operands[cond_nconsts : cond_nconsts + body_nconsts]
    state = _packed(operands[cond_nconsts + body_nconsts :])

    def body() -> bool:
        nonlocal state
        state = _packed(evaluate(body_jaxpr, *fixed, *_unpacked(state)))
        return True

    loops.conditional(
        lambda: truth(evaluate(cond_jaxpr, *tested, *_unpacked(state))[0]), body, id(body_jaxpr)
    )
    return _unpacked(state)


@rule("scan", when_empty=True)
def _scan(
    application: Application,
    *operands: Value,
    jaxpr: JaxProgram,
    length: Size,
    reverse: bool,
    **params: object,
) -> list[Value]:
    num_consts, num_carry = _scan_counts(params, operands)
    fixed, state = operands[:num_consts], _packed(operands[num_consts : num_consts + num_carry])
    inputs = operands[num_consts + num_carry :]
    outputs = [_allocate(aval) for aval in application.outputs[num_carry:]]

    def trip(index: Size) -> None:
        nonlocal state
        position = {0: length - 1 - index if reverse else index}
        rows = (unwrapped(each.pick(position)) for each in inputs)
        results = evaluate(jaxpr, *fixed, *_unpacked((*state, *rows)))
        for output, result in zip(outputs, results[num_carry:]):
            assign(output.pick(position), result)
        state = _packed(results[:num_carry])

    loops.counted(length, trip, id(jaxpr))
    return [*_unpacked(state), *outputs]


def _scan_counts(params: dict[str, Any], operands: Sequence[Value]) -> tuple[int, int]:
    """How many operands are fixed, and how many are carried. JAX 0.12 gives these as a tree."""
    if "ft_in" not in params:
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = params["ft_in"].update(range(len(operands))).unpack()
    return len(list(fixed)), len(list(carried))


@rule("platform_index")
def _platform(application: Application, *, platforms: Sequence[Sequence[str] | None]) -> int:
    return next(n for n, names in enumerate(platforms) if names is None or "cpu" in names)


@rule("custom_linear_solve", when_empty=True)
def _linear_solve(
    application: Application,
    *operands: Value,
    const_lengths: SolveParts[int],
    jaxprs: SolveParts[JaxProgram],
) -> list[Value]:
    start = const_lengths.matvec + const_lengths.vecmat
    fixed = operands[start : start + const_lengths.solve]
    return evaluate(jaxprs.solve, *fixed, *operands[sum(const_lengths) :])


@rule("call_hi_primitive", when_empty=True)
def _composite(application: Application, *operands: Value, _prim: HiPrimitive) -> list[Value]:
    def lowered(*leaves: Tracer) -> object:
        return _prim.expand(*jax.tree.unflatten(_prim.in_tree, leaves))

    return expand(lowered, application, *operands)


def _allocate(aval: ShapedArray) -> Array:
    if is_key(aval.dtype):
        return nests.allocate([*sizes_of(aval), *key_shape(aval)], np.dtype(np.uint32))
    return nests.allocate(sizes_of(aval), held_as(aval.dtype))
