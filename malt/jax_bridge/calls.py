"""Calls of JAX functions, and the operators and methods of JAX values."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from malt.jax_bridge import substitutes
from malt.jax_bridge.conversion import (
    Crossing,
    Undecided,
    across,
    call_on_leaves,
    from_jax,
    is_integer,
    to_jax,
)
from malt.jax_bridge.session import is_key, session
from malt.jax_bridge.shape_search import trace_call
from malt.library.core import broadcasting
from malt.library.core.coercion import as_index
from malt.library.python.arithmetic import python_operator
from malt.signature import objects
from malt.tracing.control.calls import call
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, refuse
from malt.tracing.core.scalar import Scalar
from malt.tracing.core.staged import BINARY, Staged
from malt.tracing.values.copies import is_local
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.union import Union, split
from malt.tracing.values.walk import leaves

_SIZE_PARAMETERS = frozenset(
    """shape size sizes new_sizes slice_size slice_sizes length minlength num N M reps pad_width
    num_classes num_segments total_repeat_length""".split()
)
"""Only these get symbols for run-time integers: JAX takes `symbol == 2` to be false."""
_MOST_AXES = 32
_TREE_MODULES = ("jax.tree", "jax.tree_util", "jax._src.tree", "jax._src.tree_util")
_ELEMENTWISE = [name for name in vars(jnp) if isinstance(getattr(np, name, None), np.ufunc)]
_BROADCASTING = frozenset(
    id(getattr(jnp, name))
    for name in ("where", "clip", *_ELEMENTWISE)
    if getattr(getattr(np, name), "signature", None) is None
)


def jax_call(function: Callable[..., object], /, *args: Any, **kwargs: object) -> Any:
    if any(isinstance(each, Union) for each in args):
        return split(lambda *chosen: jax_call(function, *chosen, **kwargs), *args)
    if function is jax.debug.callback and args:
        return _debug_callback(*args, **kwargs)
    if function is jnp.stack and args and isinstance(args[0], GrowableList):
        return _stacked(*args, **kwargs)  # type: ignore[arg-type]
    args, kwargs = _with_sizes(_listed, _is_shape, function, args, kwargs)
    if (result := substitutes.call_instead(function, args, kwargs)) is not NotImplemented:
        return result
    if id(function) in _BROADCASTING:
        args = _broadcast(args)
    return _call_for(function, args, kwargs, {})


def _stacked(arrays: GrowableList, axis: int = 0, out: None = None, dtype: object = None) -> Any:
    check(arrays.length > 0, ValueError, "Need at least one array to stack.")
    return jax_call(jnp.moveaxis, jax_call(jnp.array, arrays, dtype), 0, axis)


def _call_for(
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    chosen: dict[int, object],
) -> object:
    """`chosen` has an option for the identity of each union that has been met in the arguments."""

    def attempt() -> object:
        given = _with_sizes(_as_symbols, is_integer, function, args, kwargs)
        return across(Crossing(chosen), function, *given)

    try:
        if inspect.isfunction(function) and function.__module__ in _TREE_MODULES:
            return call_on_leaves(function, args, kwargs, chosen)
        return trace_call(attempt, function, (args, kwargs))
    except Undecided as undecided:
        union = undecided.union
    return split(
        lambda option: _call_for(function, args, kwargs, {**chosen, id(union): option}), union
    )


def _with_sizes(
    convert: Callable[[object], object],
    is_concerned: Callable[[object], bool],
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> tuple[tuple[object, ...], dict[str, object]]:
    """The arguments, with those converted that are sizes."""
    is_jax_function = (getattr(function, "__module__", None) or "").partition(".")[0] == "jax"
    if not is_jax_function or not any(map(is_concerned, leaves((args, kwargs)))):
        return args, kwargs
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return args, kwargs
    for name in _SIZE_PARAMETERS & bound.arguments.keys():
        bound.arguments[name] = convert(bound.arguments[name])
    return bound.args, bound.kwargs


def _is_shape(value: object) -> bool:
    """Whether it is a vector of a few integers."""
    if not isinstance(value, Array | JaxValue) or len(value.shape) != 1:
        return False
    is_short = isinstance(value.shape[0], int) and value.shape[0] <= _MOST_AXES
    return is_short and isinstance(value.dtype, np.dtype) and value.dtype.kind in "iu"


def _listed(value: Any) -> object:
    return tuple(value[n] for n in range(value.shape[0])) if _is_shape(value) else value


def _as_symbols(value: object) -> object:
    if isinstance(value, tuple | list):
        return tuple(map(_as_symbols, value))
    if not is_integer(value):
        return value
    size = as_index(value)
    check(size >= 0, TypeError, "a size must not be negative, got {}", size)
    return session().symbols.dimension(size)


def _debug_callback(callback: Callable[..., object], /, *args: object, **kwargs: object) -> None:
    """A module's function runs in Python. Any other may hold traced state, so it is compiled."""
    is_global = (
        inspect.isfunction(callback)
        and objects.is_user_function(callback)
        and not is_local(callback)
        and not callback.__closure__
    )
    if is_global or callback is print:

        def bind(*args: object, **kwargs: object) -> None:
            jax.debug.callback(callback, *args, **kwargs)

        return jax_call(bind, *args, **kwargs)
    if current().jax.is_nested:
        refuse(
            "this callback cannot be used inside a JAX transformation or loop",
            "give `jax.debug.callback` a function that is defined at the top of a module",
        )
    passed = {key: value for key, value in kwargs.items() if key not in ("ordered", "partitioned")}
    positional, keywords = from_jax(to_jax((args, passed)))
    call(callback, *positional, **keywords)


def _broadcast(args: tuple[object, ...]) -> tuple[object, ...]:
    """Operands in one shape, if JAX could not tell how their run-time sizes broadcast."""
    arrays = [each for each in args if isinstance(each, Array | JaxValue) and each.shape]
    if any(isinstance(each, JaxValue) and is_key(each.dtype) for each in arrays):
        return args
    if len(arrays) < 2 or all(isinstance(size, int) for each in arrays for size in each.shape):
        return args
    shape = broadcasting.broadcast_shapes(*(each.shape for each in arrays), error=TypeError)

    def stretched(value: object) -> object:
        if isinstance(value, JaxValue) and value.shape and isinstance(value.data, Array):
            return JaxValue(broadcasting.stretch(value.data, shape), value.weak, value.foreign)
        if isinstance(value, Array) and value.ndim:
            return broadcasting.stretch(value, shape)
        return value

    return tuple(map(stretched, args))


def operate(name: str, *operands: object) -> Any:
    if not all(
        isinstance(x, Scalar | Array | JaxValue) or not isinstance(x, Staged) for x in operands
    ):
        return NotImplemented
    name = name[1:] if name[0] == "i" and name[1:] in BINARY else name
    return jax_call(
        python_operator(name), *(operands if name == "matmul" else _broadcast(operands))
    )
