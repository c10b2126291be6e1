"""Calling Python from compiled code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from malt.tracing.core.context import is_tracing

_UNSTATED = object()


def pure_callback(
    callback: Callable[..., object],
    result_shape_dtypes: object = _UNSTATED,
    /,
    *args: object,
    jvp: Callable[..., object] | None = None,
    vjp: Callable[..., object] | None = None,
    **kwargs: object,
) -> Any:
    """`callback(*args, **kwargs)`, run by Python on copies. An exception in it reaches the caller.

    As a decorator it gives a function that does so, with the result that `callback` is annotated
    with, or else that of the keyword `result_type`.

    Args:
        result_shape_dtypes: A value like the result, a `jax.ShapeDtypeStruct`, or a type such as
            `float`; or a tuple, list or dict of these.
        jvp: `jvp(args, tangents)` gives the result's tangent. It is compiled, and is linear.
        vjp: `vjp(args, cotangent)` gives a cotangent for each of `args`, and is compiled too.
    """
    if result_shape_dtypes is _UNSTATED:
        return _decorated(callback, kwargs.get("result_type", _UNSTATED), jvp, vjp)
    if not is_tracing():
        return callback(*args, **kwargs)
    from malt.autodiff import foreign

    return foreign.pure_callback(callback, result_shape_dtypes, args, kwargs, jvp, vjp)


def _decorated(
    callback: Callable[..., object],
    result: object,
    jvp: Callable[..., object] | None,
    vjp: Callable[..., object] | None,
) -> Callable[..., Any]:
    if result is _UNSTATED:
        result = inspect.get_annotations(callback, eval_str=True).get("return", _UNSTATED)
    if result is _UNSTATED:
        raise TypeError("pure_callback needs the type of the result: annotate it, or pass it")

    def call(*args: object, **kwargs: object) -> Any:
        return pure_callback(callback, result, *args, jvp=jvp, vjp=vjp, **kwargs)

    return functools.wraps(callback)(call)
