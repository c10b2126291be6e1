"""From a compiled function and the arguments of one call to a jaxpr."""

from __future__ import annotations

import dis
import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from malt import autodiff, jax_bridge, library  # noqa: F401  (they register what traced code may call)
from malt.errors import CompileError, Location
from malt.jax_bridge.session import environment
from malt.limits import deep_stack
from malt.tracing.control import calls
from malt.tracing.control.attempts import Argument, Traced, trace_function
from malt.tracing.core.policy import Policy

if TYPE_CHECKING:
    from malt.api.compiled import CompiledFunction


def is_plain_function(function: Any) -> bool:
    """If not, as for a bound method, the callable is passed in like an argument: it has state."""
    return isinstance(function, types.FunctionType)


def arguments_of(
    compiled: CompiledFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Argument]:
    """The arguments of a bound call: positional ones, then keywords, then perhaps the callable."""
    binder = compiled._binder
    named = [*((binder.name_of(n), value) for n, value in enumerate(args)), *kwargs.items()]
    arguments = [
        Argument(name, value, binder.is_static(name), binder.axes_of(position))
        for position, (name, value) in enumerate(named)
    ]
    return (
        arguments
        if is_plain_function(compiled.py_func)
        else [*arguments, Argument("", compiled.py_func)]
    )


@deep_stack()
def trace(
    compiled: CompiledFunction,
    arguments: list[Argument],
    keywords: tuple[str, ...],
    policy: Policy,
    deliver: Callable[[Any], Any] = lambda result: result,
) -> Traced:
    function, options = compiled.py_func, compiled._options

    def run(values: list[Any]) -> Any:
        callee = function if is_plain_function(function) else values.pop()
        count = len(values) - len(keywords)
        args, kwargs = values[:count], dict(zip(keywords, values[count:]))
        call = calls.call if options.autograph else calls.call_unconverted
        return deliver(call(callee, *args, **kwargs))

    policy.origin = definition_of(function)
    if inspect.isgeneratorfunction(function):
        code = function.__code__
        first = next(each for each in dis.get_instructions(code) if each.opname == "YIELD_VALUE")
        raise CompileError(
            "a generator function can be compiled only as part of a function that uses its items",
            "return a list or an array, or compile its caller",
            Location(code.co_filename, first.positions.lineno, code.co_name),  # type: ignore
        )
    try:
        traced = trace_function(run, arguments, options, policy, environment)
    except CompileError as error:
        error.location = error.location or policy.origin
        raise
    compiled._show(traced.rewritten)
    return traced


def definition_of(function: Any) -> Location | None:
    while not hasattr(function, "__code__"):
        inner = (getattr(function, name, None) for name in ("__wrapped__", "fun", "func"))
        if (function := next(filter(callable, inner), None)) is None:
            return None
    code = function.__code__
    return Location(code.co_filename, code.co_firstlineno, code.co_name)
