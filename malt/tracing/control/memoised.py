"""Calls of a function under `functools.cache` or `lru_cache`. Compiled code computes them again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from malt.ir import primitives as p
from malt.ir.jax_api import region
from malt.ir.walk import equations
from malt.tracing.core.context import current, refuse
from malt.tracing.values import objects


def remembered(function: Any, args: tuple[Any, ...], run: Callable[[], Any]) -> Any:
    """`run()`, or what it gave before if that was a constant: recursion needs this to be quick."""
    trace = current()
    is_constant = all(type(each) in (int, str) for each in args)
    if is_constant and (function, args) in trace.memo:
        return trace.memo[function, args]
    eqns = trace.builder.block.eqns
    start = len(eqns)
    result = run()
    for eqn in equations(region([], eqns[start:], [])):
        if eqn.primitive is p.send or "numpy.random" in eqn.params.get("symbol", ""):
            refuse(
                f"`{function.__name__}` is cached, and it prints or draws random numbers",
                "keep its results in an array or a dict of your own",
            )
    is_fixed = len(eqns) == start and not objects.holds_staged(result)
    if is_constant and is_fixed and not objects.holds_mutable(result):
        trace.memo[function, args] = result
    return result
