"""Decides, for each call of a function that is written in Python, whether it is inlined.

It is, at first: that lets its arrays fuse with the caller's, and its checks fold. A function that
has been copied too much, or that goes on calling itself, becomes a function of the IR. If that
does not work, as when it needs a constant, it is inlined again.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from malt.ir.costs import weight
from malt.tracing.boundary.messages import Try
from malt.tracing.control import entries, functions
from malt.tracing.control.memoised import Cached
from malt.tracing.core.context import TraceAgain, current, refuse, state
from malt.tracing.core.work import Inlined

_SMALL, _MOST_COPIED = 60, 800
"""Weights: a function below the first is always inlined, and others until they have the second."""
_WORTH_A_TRACE = 4
"""The copies so far stay, if a new trace would repeat this many equations for each of theirs."""
_MOST_CONDITIONS, _MOST_IF_INLINED = 3, 12
"""How often a function calls itself under run-time conditions, before it counts as recursive."""
_MOST_LEVELS, _MOST_CALLS, _MOST_EQUATIONS = 100, 20_000, 2000
"""What a recursion on constants may unroll to."""

Run = Callable[[types.FunctionType, tuple[object, ...], dict[str, object]], object]


@dataclass
class _Activation:
    depth: int
    """Of run-time conditions, where it was called."""
    steps: int
    equations: int


@dataclass
class _Open:
    """The calls that are being traced."""

    by_code: dict[types.CodeType, list[_Activation]] = field(default_factory=dict)
    count: int = 0


def call(
    run: Run, function: types.FunctionType, args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """`run(function, args, kwargs)`, here or in a function of the IR."""
    trace, code, calls = current(), function.__code__, state(_Open)
    outer = calls.by_code.setdefault(code, [])
    entries.note_arguments(code, args, kwargs)
    is_outlined = _is_outlined(code, outer)
    outer.append(_Activation(trace.depth, trace.steps, trace.builder.count))
    calls.count += 1
    try:
        if is_outlined:
            return functions.call(run, function, args, kwargs, calls.count)
        eqns = trace.builder.block.eqns
        start = len(eqns)
        result = run(function, args, kwargs)
        if len(outer) == 1 and (added := weight(eqns[start:])) >= _SMALL:
            state(Inlined).add(code, added)
        return result
    finally:
        calls.count -= 1
        outer.pop()


def shared(function: Any, *args: object) -> object:
    """`call`, for one of malt's own functions that needs no rewriting."""
    return call(_as_it_is, function, args, {})


def _as_it_is(function: types.FunctionType, args: tuple[object, ...], _: object) -> object:
    return function(*args)


def _is_outlined(code: types.CodeType, outer: list[_Activation]) -> bool:
    trace, policy = current(), current().policy
    conditions = len({each.depth for each in outer})
    is_hidden = any(not isinstance(each, Try) for each in trace.catchers)
    if code in policy.inlined or trace.in_kernel or trace.jax.is_nested or is_hidden:
        if conditions > _MOST_IF_INLINED:
            refuse(
                f"`{code.co_name}` calls itself under run-time conditions, but must be inlined",
                "write the recursion as a loop, or make its depth static with static_argnames",
            )
        return False
    if policy.outlined.get(code):
        return True
    if outer and (
        code in policy.outlined or conditions > _MOST_CONDITIONS or _is_long(code, outer)
    ):
        policy.outlined[code] = True
        raise TraceAgain
    if trace.is_captured or trace.options.is_bare:
        return False
    if code not in policy.outlined and state(Inlined).weights[code] > _MOST_COPIED:
        policy.outlined[code] = False
        if trace.builder.count < _WORTH_A_TRACE * state(Inlined).weights[code]:
            raise TraceAgain
    return code in policy.outlined


def _is_long(code: types.CodeType, outer: list[_Activation]) -> bool:
    """A cached function on constants is not, as each of its results is computed once."""
    trace, outermost = current(), outer[0]
    if len(outer) > _MOST_LEVELS:
        return True
    if code in state(Cached) and trace.builder.count == outermost.equations:
        return False
    equations = trace.builder.count - outermost.equations
    return equations > _MOST_EQUATIONS or trace.steps - outermost.steps > _MOST_CALLS
