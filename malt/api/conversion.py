"""The rewriter on its own, with diastatic-malt's signatures. Nothing here compiles."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from malt.lax_control.calls import PlainOperators, bound_call, converted_or_plain, is_partial
from malt.rewriter.outputs import unconverted
from malt.tracing.core.context import is_tracing

P = ParamSpec("P")
T = TypeVar("T")


def to_graph(
    entity: Callable[P, T], recursive: bool = True, experimental_optional_features: object = None
) -> Callable[P, T]:
    """The function with its control flow rewritten.

    On plain values it does what the original does. Under a JAX transformation, control flow that
    depends on traced values becomes `lax` primitives. With `recursive`, so does that of the
    functions it calls. Every optional feature is always on.
    """
    function = unconverted(entity)
    if not isinstance(function, types.FunctionType):
        return _around_a_function(entity, recursive)
    plain = converted_or_plain(function, PlainOperators())

    @functools.wraps(function)
    def graph(*args: P.args, **kwargs: P.kwargs) -> T:
        if "jax" in sys.modules and not is_tracing():
            from malt.lax_control import staging

            if staging.is_transforming():
                return converted_or_plain(function, staging.operators(recursive))(*args, **kwargs)
        return plain(*args, **kwargs)

    graph.py_func = function  # type: ignore[attr-defined]
    return graph


def _around_a_function(entity: Any, recursive: bool, is_part: bool = False) -> Callable[..., Any]:
    """A method, a partial or a callable object, made again around its converted function."""

    def part(inner: Callable[..., Any]) -> Callable[..., Any]:
        if isinstance(unconverted(inner), types.FunctionType):
            return to_graph(inner, recursive)
        return _around_a_function(inner, recursive, is_part=True)

    if isinstance(entity, types.MethodType):
        return types.MethodType(part(entity.__func__), entity.__self__)
    if is_partial(entity):
        return functools.partial(part(entity.func), *entity.args, **entity.keywords)
    if (call := bound_call(entity)) is not None:
        return part(call)
    if not is_part:
        raise TypeError(f"to_graph takes a Python function, not a `{type(entity).__name__}`")
    return entity


def convert(
    recursive: bool = False,
    optional_features: object = None,
    user_requested: bool = True,
    conversion_ctx: object = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`to_graph` as a decorator: `@malt.convert(recursive=True)`."""
    if callable(recursive):
        raise TypeError("malt.convert makes a decorator: write `@malt.convert()`")
    return lambda function: to_graph(function, recursive)


@overload
def do_not_convert(func: Callable[P, T]) -> Callable[P, T]: ...
@overload
def do_not_convert(func: None = None) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def do_not_convert(func: Callable[P, T] | None = None) -> object:
    """Marks a function that converted and compiled code is to call without rewriting it."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_tracing():
            from malt.tracing.control.calls import call_unconverted

            return call_unconverted(func, *args, **kwargs)
        return func(*args, **kwargs)

    return unconverted
