"""Calls of a function under `functools.cache` or `lru_cache`.

The interpreter makes the call, and so uses the cache, wherever that could show: the function has an
effect, reads data from outside, or gives something mutable. Any other is compiled with its caller.
One that is local, or calls itself at run time, has a table instead, which lasts for one call.
"""

from __future__ import annotations

import inspect
import re
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn, region
from malt.ir.types import is_handle
from malt.ir.walk import equations, regions
from malt.rewriter.operators import Operators
from malt.runtime import inputs
from malt.signature import objects
from malt.tracing.boundary import requests, results
from malt.tracing.control import lending
from malt.tracing.control.branches import branch
from malt.tracing.control.iteration import Range, Stream
from malt.tracing.core.array import Array
from malt.tracing.core.context import TraceAgain, current, refuse, state
from malt.tracing.core.scalar import PYTHON_TYPES, is_number
from malt.tracing.core.staged import Staged
from malt.tracing.values import kinds, walk
from malt.tracing.values.basic_kinds import Kind, Number
from malt.tracing.values.copies import is_local
from malt.tracing.values.snapshot import Memos, Roots, Snapshot
from malt.tracing.values.strings import Characters, Str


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
        shape = _shape_of_result(function, (*args, *kwargs.values()), run)
        return results.as_shape(trace.control.interpreter.call(function, args, kwargs, why), shape)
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
    inside = list(equations(region([], eqns[start:], [])))
    has_effects = any(map(_has_effect, inside))
    is_shared = any(map(_may_change, walk.reachable((result, *given))))
    is_pure = not (has_effects or has_assigned or is_shared or _uses_outer_memory(inside, given))
    if is_outermost and not (is_pure and not _reads_data(function, set())):
        _use_a_cache(function, has_effects or has_assigned)
    is_fixed = len(eqns) == start and not walk.holds_staged(result)
    if is_constant and is_fixed and not walk.holds_mutable(result):
        state(_Results)[function, args] = result
    return result


class _Shapes(dict[Hashable, results.Shape]):
    """By function and types of arguments."""


def _shape_of_result(function: Any, args: tuple[object, ...], run: Callable[[], object]) -> Any:
    """What its own code would give, as a trace shows that is thrown away."""
    if function not in current().policy.harmless_caches:  # the trace would guard what it changes
        return None
    if not all(is_number(each) or isinstance(each, str | Characters) for each in args):
        return None
    key: Any = (
        function,
        *(each if isinstance(each, str) else getattr(each, "dtype", type(each)) for each in args),
    )
    if key not in state(_Shapes):
        state(_Shapes)[key] = None  # for a call of itself
        state(_Shapes)[key] = _shape(lending.Loan((run,), run).result)
    return state(_Shapes)[key]


def _shape(kind: Kind) -> results.Shape:
    kind = kinds.loosened(kind)
    if isinstance(kind, kinds.Record) and kind.cls is tuple:
        return tuple(map(_shape, kind.items))
    if not isinstance(kind, Number) or kind.dtype not in PYTHON_TYPES:
        return None
    # An equal argument of another type may have filled the cache.
    return [inputs.number(each) for each in (PYTHON_TYPES[kind.dtype], kind.dtype.type)]


def _use_a_cache(function: Any, has_effects: bool) -> None:
    """Its own, or else a table. Without either, only a function that has no effects will do."""
    trace, wrapped = current(), function.__wrapped__
    why = (
        f"`{function.__name__}` is cached, and it has effects, such as printing or drawing",
        "keep its results in an array or a dict of your own",
    )
    is_bounded = function.cache_parameters()["maxsize"] is not None
    if not is_local(wrapped) and requests.is_allowed():
        trace.policy.interpreted[function] = why
        trace.policy.harmless_caches |= set() if has_effects else {function}
        raise TraceAgain
    if is_local(wrapped) and not (has_effects and is_bounded):
        if wrapped.__code__ not in trace.policy.memoised:
            trace.policy.memoised[wrapped.__code__] = None
            raise TraceAgain
    if has_effects:
        refuse(*why)


def manage(method: Any) -> object:
    """Call `cache_clear` or `cache_info`."""
    function = method.__self__
    if method.__name__ == "cache_clear":
        state(_Results).clear()
        if (table := state(Memos).get(id(function))) is not None:
            current().control.call(table.clear)  # type: ignore[attr-defined]
    if not is_local(function.__wrapped__):
        return current().control.interpreter.call(method, (), {})
    if method.__name__ != "cache_clear":
        refuse(f"`{method.__name__}` of a local function is not supported", "make it a global one")
    return None


def _has_effect(eqn: JaxprEqn) -> bool:
    is_drawing = eqn.primitive is p.extern and re.search("random|clock", eqn.params["symbol"])
    return eqn.primitive is p.send or bool(is_drawing)


def _uses_outer_memory(eqns: list[JaxprEqn], args: tuple[object, ...]) -> bool:
    """As the state of a random generator is. The strings among the arguments do not count."""
    made = {var for eqn in eqns for var in eqn.outvars}
    made |= {var for eqn in eqns for inner in regions(eqn) for var in inner.invars}
    made |= {each.codes.buffer for each in walk.reachable(args) if isinstance(each, Str)}
    return any(is_handle(atom) and atom not in made for eqn in eqns for atom in eqn.invars)


def _may_change(value: object) -> bool:
    is_object = objects.is_mutable(value) or objects.is_on_heap(value)
    return (
        is_object or isinstance(value, Array | Iterator | Stream) and not isinstance(value, Range)
    )


def _names(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))


def _reads_data(value: Any, seen: set[int]) -> bool:
    """Whether it is data, or code of the user's that names some."""
    if isinstance(value, types.ModuleType | type):
        return not objects.is_library(getattr(value, "__module__", value.__name__))
    if not callable(value) or isinstance(value, Staged) or objects.is_mutable(value):
        return True
    function = inspect.unwrap(value)
    if id(function) in seen or not isinstance(function, types.FunctionType):
        return False
    seen.add(id(function))
    if not objects.is_user_function(function):
        return False
    namespace = getattr(function.__globals__, "real", function.__globals__)
    named = [namespace[name] for name in _names(function.__code__) & namespace.keys()]
    named += [x for cell in function.__closure__ or () for x in objects.slots(cell).values()]
    named += filter(walk.holds_mutable, function.__defaults__ or ())
    named += (x for x in function.__defaults__ or () if isinstance(x, np.ndarray))
    return any(not isinstance(x, Operators) and _reads_data(x, seen) for x in named)
