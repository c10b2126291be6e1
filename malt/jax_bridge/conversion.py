"""Converts the arguments and the results of JAX functions, through containers and pytrees."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeGuard

import jax

from malt.jax_bridge.jax_types import is_symbolic
from malt.jax_bridge.session import MaltTracer, adopt, session, tracer_of
from malt.library.core.coercion import as_array
from malt.signature import objects
from malt.tracing.boundary import purity
from malt.tracing.boundary.outside import Outside
from malt.tracing.control.calls import call
from malt.tracing.core.array import Array, Shape
from malt.tracing.core.context import natively, state
from malt.tracing.core.scalar import Scalar, known
from malt.tracing.core.staged import Staged
from malt.tracing.values import walk
from malt.tracing.values.copies import original_of
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.lists import GrowableList, List

Converter = Callable[[object], object]


def is_integer(value: object) -> bool:
    """Whether this is a run-time integer: Python's, NumPy's or JAX's."""
    value = known(value.data if isinstance(value, JaxValue) else value)
    return isinstance(value, Scalar) and value.dtype.kind in "iu"


def _is_built_in(value: object) -> bool:
    return type(value) in (tuple, Shape, list, List, dict, slice)


def _mapped(convert: Converter, value: object, list_type: type) -> Any:
    """`value` with its leaves converted: for JAX if `list_type` is `list`, else for traced code."""

    def inner(item: object) -> object:
        return _mapped(convert, item, list_type)

    def class_for(cls: type) -> type:
        return list_type if issubclass(cls, list) else tuple if cls is Shape else cls

    if isinstance(value, Staged):
        return convert(value)
    if _is_built_in(value):
        return walk.mapped(inner, value, _is_built_in, class_for)
    plain = _as_class(value, original_of(type(value)))
    children, node = jax.tree.flatten(plain, is_leaf=lambda item: item is not plain)
    if jax.tree_util.treedef_is_leaf(node):
        return convert(value)
    converted = list(map(inner, children))
    unchanged = all(new is old for new, old in zip(converted, children))
    result = plain if unchanged else jax.tree.unflatten(node, converted)
    if list_type is list or not objects.has_traced_methods(result.__class__):
        return result
    return _as_class(result, state(Outside).substitute(type(result)))


def _as_class(value: object, cls: type) -> object:
    """JAX knows a user's class as a pytree, and not the subclass that traced code uses for it."""
    return value if type(value) is cls else walk.with_items(value, walk.items_of(value), cls)


def _is_traced_callable(value: object) -> TypeGuard[Callable[..., object]]:
    kinds = types.FunctionType | types.MethodType | functools.partial
    return isinstance(value, kinds) and not purity.is_jax_code(value)


def _callback(
    function: Callable[..., object], inward: Callable[[object], Any], outward: Converter
) -> Callable[..., object]:
    @functools.wraps(function)
    def traced(*args: object, **kwargs: object) -> object:
        return outward(call(function, *inward(args), **inward(kwargs)))

    return traced


def to_jax(value: object) -> Any:
    """A value as JAX is to see it."""
    return _mapped(_leaf_to_jax, value, list)


def _leaf_to_jax(value: object) -> object:
    value = known(value)
    if isinstance(value, GrowableList):
        return tracer_of(as_array(value))
    if isinstance(value, Scalar | Array | JaxValue):
        return tracer_of(value)
    return _callback(value, from_jax, to_jax) if _is_traced_callable(value) else value


def from_jax(value: object) -> Any:
    """What JAX gave, as traced code is to see it."""
    return _mapped(_leaf_from_jax, value, List)


def _leaf_from_jax(value: object) -> object:
    if is_symbolic(value):
        return session().symbols.size(value)
    return adopt(value) if isinstance(value, MaltTracer) else value


@dataclass(eq=False)
class _Leaf:
    """Hides a stand-in from JAX, which would turn it into a JAX value."""

    value: object


def _hide(value: object) -> object:
    def hidden(leaf: object) -> object:
        if isinstance(leaf, GrowableList):
            return [hidden(item) for item in leaf]
        if isinstance(leaf, Staged):
            return _Leaf(leaf)
        return leaf

    return _mapped(hidden, value, list)


def _reveal(value: object) -> object:
    return _mapped(lambda leaf: leaf.value if isinstance(leaf, _Leaf) else leaf, value, List)


def call_on_leaves(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """Call one of `jax.tree`'s functions, which leave NumPy arrays and numbers as they are."""

    def argument(value: object) -> object:
        value = _hide(value)
        if callable(value) and jax.tree_util.all_leaves([value]):
            return _callback(value, _reveal, _hide)
        return value

    keywords = {key: argument(value) for key, value in kwargs.items()}
    return _reveal(natively(function, *map(argument, args), **keywords))
