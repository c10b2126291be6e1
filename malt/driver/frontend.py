"""From a function and the arguments of one call to a jaxpr."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable

from malt.autodiff import foreign, sealing  # noqa: F401  (`foreign` has the rule for callbacks)
from malt.driver.function import Function
from malt.errors import CompileError, Location
from malt.jax_bridge.bridge import Bridge
from malt.library.catalogue import Catalogue
from malt.limits import deep_stack
from malt.rewriter import display
from malt.signature import packages
from malt.signature.binding import Argument
from malt.tracing.control import calls
from malt.tracing.control.attempts import Traced, trace_function
from malt.tracing.core.naming import unmarked
from malt.tracing.core.policy import Policy


@deep_stack()
def trace(
    function: Function,
    arguments: list[Argument],
    keywords: tuple[str, ...],
    policy: Policy,
    deliver: Callable[[object], object] = lambda result: result,
) -> Traced:
    def run(values: list[object]) -> object:
        callee = function.python if function.is_plain else values.pop()
        count = len(values) - len(keywords)
        args, kwargs = values[:count], dict(zip(keywords, values[count:]))
        call = calls.call if function.options.autograph else calls.call_unconverted
        return deliver(call(callee, *args, **kwargs))

    policy.origin = function.definition
    policy.notes_types |= function.shows_source or bool(function.options.keep_intermediate)
    if policy.origin is not None:
        packages.claim_package(policy.origin.filename)
    _refuse_generator(function.python)
    bridge = Bridge(sealing.call)
    try:
        traced = trace_function(run, arguments, function.options, policy, Catalogue(), bridge)
    except CompileError as error:
        error.cause, error.location = unmarked(error.cause), error.location or policy.origin
        error.args = (error.cause, error.hint, error.location)
        raise
    function.show(traced.rewritten)
    if function.shows_source and traced.loop_types:
        display.display(traced.loop_types, "python")
    return traced


def _refuse_generator(function: Callable[..., object]) -> None:
    if inspect.isgeneratorfunction(function):
        code = function.__code__
        first = next(each for each in dis.get_instructions(code) if each.opname == "YIELD_VALUE")
        line = (first.positions and first.positions.lineno) or code.co_firstlineno
        raise CompileError(
            "a generator function can be compiled only as part of a function that uses its items",
            "return a list or an array, or compile its caller",
            Location(code.co_filename, line, code.co_name),
        )
