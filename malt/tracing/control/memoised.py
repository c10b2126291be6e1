"""Calls of a function under `functools.cache` or `lru_cache`. Compiled code computes them again."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from malt.ir import primitives as p
from malt.ir.jax_api import region
from malt.ir.walk import equations
from malt.tracing.core.context import current, refuse, state
from malt.tracing.values import walk


class _Results(dict[Hashable, object]):
    """The constant results so far, by function and arguments."""


def remembered(
    function: Callable[..., object], args: tuple[object, ...], run: Callable[[], object]
) -> object:
    """`run()`, or what it gave before if that was a constant: recursion needs this to be quick."""
    trace = current()
    is_constant = all(type(each) in (int, str) for each in args)
    if is_constant and (function, args) in state(_Results):
        return state(_Results)[function, args]
    eqns = trace.builder.block.eqns
    start = len(eqns)
    result = run()
    for eqn in equations(region([], eqns[start:], [])):
        if eqn.primitive is p.send or "numpy.random" in eqn.params.get("symbol", ""):
            refuse(
                f"`{function.__name__}` is cached, and it prints or draws random numbers",
                "keep its results in an array or a dict of your own",
            )
    is_fixed = len(eqns) == start and not walk.holds_staged(result)
    if is_constant and is_fixed and not walk.holds_mutable(result):
        state(_Results)[function, args] = result
    return result
