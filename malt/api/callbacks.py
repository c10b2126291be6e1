"""Calling Python from compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from malt.tracing.core.context import is_tracing


def pure_callback(
    callback: Callable[..., object],
    result_shape_dtypes: object,
    /,
    *args: object,
    jvp: Callable[..., object] | None = None,
    vjp: Callable[..., object] | None = None,
    **kwargs: object,
) -> Any:
    """`callback(*args, **kwargs)`, run by Python on copies. An exception in it reaches the caller.

    Args:
        result_shape_dtypes: A value like the result, a `jax.ShapeDtypeStruct`, or a type such as
            `float`; or a tuple, list or dict of these.
        jvp: `jvp(args, tangents)` gives the result's tangent. It is compiled, and is linear.
        vjp: `vjp(args, cotangent)` gives a cotangent for each of `args`, and is compiled too.
    """
    if not is_tracing():
        return callback(*args, **kwargs)
    from malt.autodiff import foreign

    return foreign.pure_callback(callback, result_shape_dtypes, args, kwargs, jvp, vjp)
