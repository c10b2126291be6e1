"""Calls of JAX functions, and the operators and methods of JAX values."""

from __future__ import annotations

import functools
import itertools
import math
import re
import traceback
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from malt.errors import CompileError
from malt.ir.builder import Block
from malt.ir.jax_api import InconclusiveDimensionOperation, is_symbolic_dim
from malt.ir.types import INT
from malt.jax_bridge.session import MaltTracer, adopt, tracer_of
from malt.library import broadcasting
from malt.library.python_numbers import python_operator
from malt.tracing import purity, registry
from malt.tracing.array import Array
from malt.tracing.calls import call
from malt.tracing.context import NeedsValue, Unreachable, current, natively, user_location
from malt.tracing.jax_value import JaxValue
from malt.tracing.lists import GrowableList, List
from malt.tracing.messages import check
from malt.tracing.scalar import Scalar, Size, known
from malt.tracing.snapshot import Snapshot
from malt.tracing.staged import BINARY, Staged, leaves
from malt.tracing.union import Union, split

_SHAPE_ERRORS = (
    TypeError,
    ValueError,
    IndexError,
    NotImplementedError,
    InconclusiveDimensionOperation,
)
_MAX_ATTEMPTS = 40
_BROADCASTING = frozenset(
    [
        jnp.where,
        jnp.clip,
        *(
            f
            for name, f in vars(jnp).items()
            if getattr(getattr(np, name, None), "signature", 0) is None
        ),
    ]
)


def _to_jax(value: Any, as_sizes: bool = False) -> Any:
    """A value as JAX is to see it. With `as_sizes`, run-time Python integers become symbols."""
    value = known(value)
    if as_sizes and _may_be_size(value):
        return current().jax.symbols.dimension(current().jax.renamed(value))
    if isinstance(value, GrowableList):
        return tracer_of(registry.HOOKS["as_array"](value))
    if isinstance(value, Scalar | Array | JaxValue):
        return tracer_of(value)
    if isinstance(value, tuple):
        items = [_to_jax(item, as_sizes) for item in value]
        return tuple.__new__(type(value), items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, list):
        return [_to_jax(item, as_sizes) for item in value]
    if type(value) is dict:
        return {key: _to_jax(item, as_sizes) for key, item in value.items()}
    if isinstance(
        value, types.FunctionType | types.MethodType | functools.partial
    ) and not purity.is_jax_code(value):
        return _callback(value)
    return value


def _may_be_size(value: Any) -> bool:
    return isinstance(value, Scalar) and value.dtype == INT and value.python


def _callback(function: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        return _to_jax(call(function, *args, **kwargs))

    return traced


def _from_jax(value: Any) -> Any:
    if type(value) in (tuple, list):
        return (tuple if type(value) is tuple else List)(map(_from_jax, value))
    if is_symbolic_dim(value):
        return current().jax.symbols.size(value)
    if not any(isinstance(leaf, MaltTracer) for leaf in jax.tree.leaves(value)):
        return value
    return jax.tree.map(lambda leaf: adopt(leaf) if isinstance(leaf, MaltTracer) else leaf, value)


@registry.hook("jax_call")
def jax_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(each, Union) for each in args):
        return split(lambda *chosen: jax_call(function, *chosen, **kwargs), *args)
    trace = current()
    if getattr(function, "__hash__", None) and function in _BROADCASTING:
        args = _broadcast(args)
    values = [known(leaf) for leaf in leaves((args, kwargs))]
    sizes = [size for each in values if isinstance(each, Array | JaxValue) for size in each.shape]
    integers = [each for each in values if _may_be_size(each)]

    def attempt(as_sizes: bool, equated: list[tuple[Size, Size]]) -> Any:
        outer, trace.jax.equated = trace.jax.equated, equated
        try:
            converted = _to_jax((args, kwargs), as_sizes)
        finally:
            trace.jax.equated = outer
        return _from_jax(function(*converted[0], **converted[1]))

    if not integers and all(isinstance(size, int) for size in sizes):
        return _genuinely(lambda: attempt(False, []), function, values)
    as_sizes, equated = _search(attempt, sizes, integers, function)
    for size in integers if as_sizes else ():
        check(size >= 0, TypeError, "a size must not be negative, got {}", size)
    for old, new in equated:
        message = f"`{purity.name_of(function)}` got incompatible shapes: sizes {{}} and {{}} must be equal"
        check(old == new, TypeError, message, old, new)
    return attempt(as_sizes, equated)


def _genuinely(attempt: Callable[[], Any], function: Any, values: list[Any]) -> Any:
    """With all shapes known, an error from JAX is the program's own, unless JAX needed a value."""
    try:
        return attempt()
    except (TypeError, ValueError, IndexError) as error:
        if "trac" in str(error).lower() or "hashable" in str(error):
            raise _needs_values(
                function, [v for v in values if isinstance(v, Scalar | JaxValue)], error
            ) from None
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("malt."):
            current().genuine.append(error)
        raise


def _needs_values(function: Any, values: list[Any], error: Exception) -> NeedsValue:
    reason = str(error).partition("\n")[0][:200]
    cause = f"`{purity.name_of(function)}` needs a value or a size that is known only at run time ({reason})"
    return NeedsValue(
        tuple(values), CompileError(cause, "use NumPy's function of that name", user_location())
    )


def _search(
    attempt: Callable[..., Any], sizes: list[Size], integers: list[Size], function: Any
) -> tuple[bool, list[tuple[Size, Size]]]:
    """How JAX must see the run-time sizes for this call to trace. Emits nothing.

    Two sizes that JAX needs equal have to share a symbol. Each pair that its error names is tried.
    """
    trace, first_error = current(), None
    pending: list[tuple[bool, list[tuple[Size, Size]]]] = [
        (False, []),
        *([(True, [])] if integers else []),
    ]
    for _ in range(_MAX_ATTEMPTS):
        if not pending:
            break
        as_sizes, equated = pending.pop(0)
        try:
            with Snapshot(attempt) as snapshot, trace.builder.inside(Block()):
                try:
                    attempt(as_sizes, equated)
                finally:
                    snapshot.restore()
            return as_sizes, equated
        except Unreachable:
            return as_sizes, equated
        except _SHAPE_ERRORS as error:
            first_error = first_error or error
            candidates = [*sizes, *(integers if as_sizes else ())]
            pending += [(as_sizes, [*equated, pair]) for pair in _suspects(str(error), candidates)]
    assert first_error is not None
    raise _needs_values(
        function, [size for size in (*sizes, *integers) if isinstance(size, Scalar)], first_error
    )


def _suspects(message: str, sizes: list[Size]) -> list[tuple[Size, Size]]:
    """The pairs of sizes that a message about mismatched shapes names."""
    if not re.search(r"same|match|compatible|equal|differ", message):
        return []
    symbols, words = current().jax.symbols, set(re.findall(r"\w+", message))
    named = {name: size for size in sizes if (name := str(symbols.dimension(size))) in words}
    pairs = itertools.combinations(
        sorted(named.values(), key=lambda size: isinstance(size, int)), 2
    )
    return [(old, new) for old, new in pairs if isinstance(old, Scalar)]


def _broadcast(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Operands in one shape, if JAX could not tell how their run-time sizes broadcast."""
    arrays = [each for each in args if isinstance(each, Array | JaxValue) and each.shape]
    if len(arrays) < 2 or all(isinstance(size, int) for each in arrays for size in each.shape):
        return args
    shape = broadcasting.broadcast_shapes(*(each.shape for each in arrays), error=TypeError)

    def stretched(value: Any) -> Any:
        if isinstance(value, JaxValue) and value.shape:
            return JaxValue(broadcasting.stretch(value.data, shape), value.weak)  # type: ignore[arg-type]
        return (
            broadcasting.stretch(value, shape) if isinstance(value, Array) and value.ndim else value
        )

    return tuple(map(stretched, args))


@registry.hook("jax_operator")
def _operate(name: str, *operands: Any) -> Any:
    if not all(
        isinstance(x, Scalar | Array | JaxValue) or not isinstance(x, Staged) for x in operands
    ):
        return NotImplemented
    name = name[1:] if name[0] == "i" and name[1:] in BINARY else name
    return jax_call(
        python_operator(name), *(operands if name == "matmul" else _broadcast(operands))
    )


@registry.hook("jax_attribute")
def _attribute(value: JaxValue, name: str) -> Any:
    if name == "at":
        return registry.HOOKS["jax_at"](value)
    if name in ("ndim", "size"):
        return len(value.shape) if name == "ndim" else math.prod(value.shape)
    if name in ("item", "tolist"):
        return getattr(value.data, name)
    if name == "block_until_ready":
        return lambda: value
    if not callable(getattr(jax.Array, name, None)):
        return _from_jax(natively(getattr, tracer_of(value), name))

    def method(receiver: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, name)(*args, **kwargs)

    method.__name__ = name
    return lambda *args, **kwargs: jax_call(method, value, *args, **kwargs)
