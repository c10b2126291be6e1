"""Calls of a function under `functools.cache` or `lru_cache`.

The interpreter makes the call, and so uses the cache, wherever that could show: the function has an
effect, reads data from outside, or gives something mutable. Any other is compiled with its caller.
One that calls itself at run time has a table instead, which lasts for one compiled call.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn, region
from malt.ir.walk import equations
from malt.signature import objects
from malt.tracing.boundary import requests
from malt.tracing.control.branches import branch
from malt.tracing.core.array import Array
from malt.tracing.core.context import TraceAgain, current, refuse, state
from malt.tracing.values import walk
from malt.tracing.values.copies import is_local
from malt.tracing.values.snapshot import Memos, Roots, Snapshot


class _Results(dict[Hashable, object]):
    """The constant results so far, by function and arguments."""


class _Running(list[object]):
    """The cached functions whose calls are being traced."""


class Cached(set[Hashable]):
    """The code of the cached functions that have been called."""


def start_tables() -> None:
    """Those of the functions from outside."""
    for function in filter(None, current().policy.memoised.values()):
        state(Roots).append(give_table(function))


def give_table(function: Any) -> object:
    if getattr(function.__wrapped__, "__code__", None) in current().policy.memoised:
        state(Memos)[id(function)] = current().library.collection(dict)
        state(Cached).add(function)  # which keeps its identity its own
    return state(Memos).get(id(function))


def _through(
    table: Any, args: tuple[object, ...], run: Callable[[], object], is_typed: bool
) -> object:
    if args and isinstance(named := args[-1], dict):
        args = (*args[:-1], *named.items())
    # Python keeps a lone `int` apart from the floats that equal it.
    key = (*args, len(args) == 1 and current().control.call(isinstance, args[0], int))
    if is_typed:
        key += tuple(current().control.call(type, each).__name__ for each in walk.leaves(args))

    def compute() -> object:
        table[key] = result = run()
        return result

    return branch(table.has(key), lambda: table[key], compute)


def remembered(
    function: Any, args: tuple[object, ...], kwargs: dict[str, object], run: Callable[[], object]
) -> object:
    """`run()`, or what it gave before if that was a constant: recursion needs this to be quick."""
    trace, code = current(), getattr(function.__wrapped__, "__code__", None)
    if (why := trace.policy.interpreted.get(function)) is not None:
        return trace.control.interpreter.call(function, args, kwargs, why)
    given, args = (*args, *kwargs.values()), (*args, kwargs) if kwargs else args
    if (table := state(Memos).get(id(function))) is not None:
        return _through(table, args, run, function.cache_parameters()["typed"])
    if trace.policy.outlined.get(code) and code not in trace.policy.memoised:
        trace.policy.memoised[code] = None if is_local(function.__wrapped__) else function
        raise TraceAgain
    state(Cached).add(code)
    is_constant = all(type(each) in (int, str) for each in args)
    if is_constant and (function, args) in state(_Results):
        return state(_Results)[function, args]
    eqns, before = trace.builder.block.eqns, Snapshot(run)
    start = len(eqns)
    is_outermost = function not in state(_Running)
    state(_Running).append(function)
    try:
        with before:
            result = run()
            has_assigned = any(before.changes())
    finally:
        state(_Running).pop()
    has_effects = any(map(_has_effect, equations(region([], eqns[start:], []))))
    why = (
        f"`{function.__name__}` is cached, and it prints or draws random numbers",
        "keep its results in an array or a dict of your own",
    )
    if is_outermost and requests.is_allowed() and not is_local(function.__wrapped__):
        is_shared = any(map(_may_change, walk.reachable((result, *given))))
        if has_effects or has_assigned or is_shared or _reads_data(function, set()):
            trace.policy.interpreted[function] = why
            raise TraceAgain
    if has_effects:
        refuse(*why)
    is_fixed = len(eqns) == start and not walk.holds_staged(result)
    if is_constant and is_fixed and not walk.holds_mutable(result):
        state(_Results)[function, args] = result
    return result


def _has_effect(eqn: JaxprEqn) -> bool:
    return eqn.primitive is p.send or "numpy.random" in eqn.params.get("symbol", "")


def _may_change(value: object) -> bool:
    return isinstance(value, Array) or objects.is_mutable(value) or objects.is_on_heap(value)


def _reads_data(function: Any, seen: set[object]) -> bool:
    """Whether it names a variable from outside that holds no code, or calls a helper that does."""
    function = inspect.unwrap(function)
    if function in seen or not isinstance(function, types.FunctionType):
        return False
    seen.add(function)
    if not objects.is_user_function(function):
        return False
    named = inspect.getclosurevars(function)
    values = [
        x for x in (*named.globals.values(), *named.nonlocals.values()) if not inspect.ismodule(x)
    ]
    return any(not callable(each) or _reads_data(each, seen) for each in values)
