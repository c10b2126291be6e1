"""The rewriter on its own, with diastatic-malt's signatures. Nothing here compiles."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import ParamSpec, TypeVar, overload

from malt.rewriter import display
from malt.rewriter.operators import Operators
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
    if isinstance(entity, types.MethodType):
        return types.MethodType(to_graph(entity.__func__, recursive), entity.__self__)
    if isinstance(entity, functools.partial):
        inner = entity.func if _is_native(entity.func) else to_graph(entity.func, recursive)
        return functools.partial(inner, *entity.args, **entity.keywords)
    function = display.function_behind(entity)
    if function is None and not _is_native(entity):
        return types.MethodType(to_graph(type(entity).__call__, recursive), entity)
    if function is None:
        raise TypeError(f"to_graph takes a Python function, not a `{type(entity).__name__}`")
    from malt.rewriter.driver import converted

    plain = converted(function, Operators())

    @functools.wraps(function)
    def graph(*args: P.args, **kwargs: P.kwargs) -> T:
        if "jax" in sys.modules and not is_tracing():
            from malt.lax_control import staging

            if staging.is_transforming():
                return converted(function, staging.operators(recursive))(*args, **kwargs)
        return plain(*args, **kwargs)

    graph.py_func = function  # type: ignore[attr-defined]
    return graph


def _is_native(entity: object) -> bool:
    """Whether calling it starts in code that is not Python's."""
    if isinstance(entity, types.FunctionType | types.MethodType | functools.partial):
        return False
    return not isinstance(
        inspect.getattr_static(type(entity), "__call__", None), types.FunctionType
    )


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
