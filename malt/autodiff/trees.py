"""The numbers and arrays inside nested tuples, lists, dicts and objects."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.library.core.coercion import as_array
from malt.signature import objects
from malt.tracing.core.array import Array, Value, extent
from malt.tracing.core.context import check, fail, refuse
from malt.tracing.core.scalar import as_scalar, is_number, static
from malt.tracing.values import walk
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.union import Union, split
from malt.tracing.values.walk import items_of


def is_leaf(value: Any) -> bool:
    return is_number(value) or isinstance(value, Array | JaxValue)


def is_container(value: Any) -> bool:
    is_stateful = isinstance(value, objects.Stateful | RandomSource)
    return isinstance(value, tuple) or (objects.is_mutable(value) and not is_stateful)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of the containers, with `function` of all else in them."""
    return walk.mapped(function, tree, is_container)


def as_one_array(value: Any, if_empty: Callable[[Array], Any]) -> Any:
    """The `np.array` of a list is a vector of floats if that is empty. Replace it on that path."""
    if not isinstance(value, Union) or not all(isinstance(each, Array) for each in value._options):
        return value
    full = [each for each in value._options if 0 not in map(extent, each.sizes)]
    if len(full) != 1:
        return value
    return split(lambda option: option if option is full[0] else if_empty(full[0]), value)


def _refuse_empty(_: Array) -> None:
    message = "a transformed function takes or gives the array of an empty list\ngive it an item"
    check(False, CompileError, message)


def normalised(tree: Any, stacks_lists: bool) -> Any:
    """A copy in which everything numeric is a leaf. A list in memory may become one array."""

    def leaf(value: Any) -> Any:
        value = as_one_array(adopt(value), _refuse_empty)
        if isinstance(value, Opaque):
            value.needed()
        if isinstance(value, np.ndarray) or (isinstance(value, GrowableList) and stacks_lists):
            return as_array(value)
        if isinstance(value, GrowableList):
            length = static(value.length, "the length of a list that is transformed")
            return normalised(List(value[n] for n in range(length)), stacks_lists)
        if isinstance(value, Union | objects.Stateful) and not isinstance(value, RandomSource):
            refuse(
                "the type or the structure of a transformed function's argument or result "
                "depends on run-time values",
                "give it the same numbers and arrays on every path",
            )
        return value

    return mapped(leaf, tree)


def leaves(tree: Any) -> list[Any]:
    return list(filter(is_leaf, walk.leaves(tree, is_container)))


def rebuilt(tree: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)
    return mapped(lambda each: next(remaining) if is_leaf(each) else each, tree)


def leaves_like(tree: Any, other: Any, what: str) -> list[Any]:
    """The leaves of `other` in the order of the tree's. A list may stand for an array."""
    if not is_container(tree):
        if is_leaf(tree) and not is_leaf(other) and not isinstance(other, list | tuple):
            fail(TypeError, f"{what}: expected a number or an array")
        return [other if is_leaf(other) else as_array(other)] if is_leaf(tree) else []
    items = items_of(tree)
    if not is_container(other) or items_of(other).keys() != items.keys():
        fail(TypeError, f"{what}: expected a `{type(tree).__name__}` with the items {list(items)}")
    others = items_of(other)
    return [leaf for key in items for leaf in leaves_like(items[key], others[key], what)]


def data_of(leaf: Any) -> Value:
    leaf = leaf.data if isinstance(leaf, JaxValue) else leaf
    return leaf if isinstance(leaf, Array) else as_scalar(leaf)


def dressed(data: Value, like: Any) -> Any:
    """The data as a JAX value, if `like` is one."""
    if not isinstance(like, JaxValue):
        return data
    data = data.load() if isinstance(data, Array) and not data.ndim else data
    return JaxValue(data, like.weak and not isinstance(data, Array), like.key_dtype)


class Borrowed:
    """Copies of containers with other leaves, whose changes can be made to the originals."""

    def __init__(self, original: Any, copy: Any) -> None:
        self._pairs: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._match(original, copy)

    def _match(self, original: Any, copy: Any) -> None:
        self._originals[id(copy)] = (copy, original)
        if is_container(copy) and not isinstance(copy, tuple):
            self._pairs.append((original, copy, items_of(copy)))
        if is_container(copy) and is_container(original):
            for pair in zip(items_of(original).values(), items_of(copy).values()):
                self._match(*pair)

    def give_back(self) -> None:
        for original, copy, before in self._pairs:
            if not objects.same_slots(before, after := objects.slots(copy)):
                if isinstance(original, objects.Stateful) or isinstance(copy, objects.Stateful):
                    refuse(
                        "a list that is differentiated changes its length or its items",
                        "pass an array, or change a copy of the list",
                    )
                kept = {k: self._originals.get(id(v), (v, v))[1] for k, v in after.items()}
                objects.set_slots(original, kept)
