"""The numbers and arrays inside nested tuples, lists, dicts and objects."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeGuard, TypeVar

import numpy as np

from malt.errors import CompileError
from malt.library.core.coercion import Operand, as_array
from malt.signature import objects
from malt.tracing.boundary.importing import Imports
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, extent
from malt.tracing.core.context import check, current, fail, refuse, state
from malt.tracing.core.scalar import Condition, Scalar, as_scalar, cast, is_number, static
from malt.tracing.values import walk
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.mixed import Mixed, as_promoted
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.remote import Remote
from malt.tracing.values.union import Union, split
from malt.tracing.values.walk import items_of
from malt.tracing.values.wide import Wide

Leaf = Operand | JaxValue
Tree = object
"""A leaf, a container of trees, or any other value, which is left as it is."""

T = TypeVar("T")


def is_leaf(value: object) -> TypeGuard[Leaf]:
    return is_number(value) or isinstance(value, Array | JaxValue)


def is_container(value: object) -> bool:
    is_stateful = isinstance(value, objects.Stateful | RandomSource)
    return isinstance(value, tuple) or (objects.is_mutable(value) and not is_stateful)


def mapped(function: Callable[[object], object], tree: Tree) -> Any:
    """A copy of the containers, with `function` of all else in them."""
    return walk.mapped(function, tree, is_container)


def as_one_array(value: object, if_empty: Callable[[Array], object]) -> object:
    """Give the `np.array` of a list one type.

    It is a vector of floats if the list is empty, which is replaced on that path. It has integers
    if the list happens to hold no float, and those are promoted as a number would be.
    """
    if not isinstance(value, Union) or not all(isinstance(each, Array) for each in value._options):
        return value
    arrays: list[Any] = list(value._options)
    full = [each for each in arrays if 0 not in map(extent, each.sizes)]
    floats = [each for each in full if each.dtype.kind == "f"]
    if len(floats or full) != 1:
        return value
    (chosen,) = floats or full
    if any(each.ndim != chosen.ndim or each.dtype.kind == "c" for each in full if floats):
        return value

    def converted(option: Array) -> object:
        if option is chosen:
            return option
        if not any(option is each for each in full):
            return if_empty(chosen)
        result = nests.allocate(option.sizes, chosen.dtype)
        nests.fill(result, lambda *index: _exactly(option.load(*index), chosen.dtype))
        return result

    return split(converted, value)


def _exactly(integer: Scalar, dtype: np.dtype) -> Scalar:
    _require_digits(cast(number := cast(integer, dtype), integer.dtype) == integer, dtype)
    return number


def _require_digits(is_kept: Condition, dtype: np.dtype) -> None:
    message = f"this integer is a {dtype} on other paths, and has too many digits for one"
    check(is_kept, OverflowError, message)


def _refuse_empty(_: Array) -> None:
    message = "a transformed function takes or gives the array of an empty list\ngive it an item"
    check(False, CompileError, message)


def _as_one_number(value: object) -> object:
    """A leaf has one type. An integer that this would round is an error."""
    if isinstance(value, Wide):
        return current().library.as_index(value)
    if not isinstance(value, Mixed):
        return value
    number = as_promoted(value)

    def is_kept(option: Scalar) -> Condition:
        is_rounded = option.dtype.kind in "iu" and number.dtype.kind == "f"
        return not is_rounded or cast(number, option.dtype) == option

    _require_digits(split(lambda option: is_kept(as_scalar(option)), value), number.dtype)
    return number


def normalised(tree: Tree, stacks_lists: bool) -> Any:
    """A copy in which everything numeric is a leaf. A list in memory may become one array."""

    def leaf(value: object) -> object:
        value = as_one_array(adopt(_as_one_number(value)), _refuse_empty)
        if isinstance(value, Opaque):
            value.needed()
        if isinstance(value, Remote):
            refuse(
                "a transformed function takes or gives an object that only the interpreter has",
                "give it numbers and arrays; `nopython=True` lists the lines that make others",
            )
        if objects.is_on_heap(value) and (not stacks_lists or state(Imports).has(value)):
            refuse(
                "a transformed function takes or gives a linked or shared object",
                "give it numbers, arrays and small containers of them",
            )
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


def with_typed_arrays(result: Tree) -> Tree:
    """For code without Python: the `np.array` of a list has its items' type even if it is empty."""

    def empty_like(full: Array) -> Array:
        return nests.allocate([0] * full.ndim, full.dtype)

    return mapped(lambda each: as_one_array(each, empty_like), result)


def returned_data(result: Tree, giver: str) -> list[Value]:
    """The numbers and arrays that code without Python returns. `giver` names it in an error."""

    def require_number(value: object) -> None:
        if value is not None and not is_leaf(value):
            kind = getattr(value, "python_type", type(value)).__name__
            refuse(f"{giver} cannot return a `{kind}`", "return numbers and arrays")

    tree = normalised(result, stacks_lists=True)
    mapped(require_number, tree)
    return list(map(data_of, leaves(tree)))


def leaves(tree: Tree) -> list[Leaf]:
    return list(filter(is_leaf, walk.leaves(tree, is_container)))


def rebuilt(tree: T, values: Iterable[object]) -> T:
    remaining = iter(values)
    return mapped(lambda each: next(remaining) if is_leaf(each) else each, tree)


def leaves_like(tree: Tree, other: Tree, what: str) -> list[Leaf]:
    """The leaves of `other` in the order of the tree's. A list may stand for an array."""
    if not is_container(tree):
        if not is_leaf(tree):
            return []
        if is_leaf(other):
            return [other]
        if not isinstance(other, list | tuple):
            fail(TypeError, f"{what}: expected a number or an array")
        return [as_array(other)]
    items = items_of(tree)
    if not is_container(other) or items_of(other).keys() != items.keys():
        fail(TypeError, f"{what}: expected a `{type(tree).__name__}` with the items {list(items)}")
    others = items_of(other)
    return [leaf for key in items for leaf in leaves_like(items[key], others[key], what)]


def data_of(leaf: Leaf) -> Value:
    leaf = leaf.data if isinstance(leaf, JaxValue) else leaf
    return leaf if isinstance(leaf, Array) else as_scalar(leaf)


def dressed(data: Value, like: Leaf) -> Value | JaxValue:
    """The data as a JAX value, if `like` is one."""
    if not isinstance(like, JaxValue):
        return data
    data = data.load() if isinstance(data, Array) and not data.ndim else data
    return JaxValue(data, like.weak and not isinstance(data, Array), like.foreign)


class Borrowed:
    """Copies of containers with other leaves, whose changes can be made to the originals."""

    def __init__(self, original: Tree, copy: Tree) -> None:
        self._pairs: list[tuple[Tree, Tree, dict[Hashable, object]]] = []
        self._originals: dict[int, tuple[Tree, Tree]] = {}
        self._match(original, copy)

    def _match(self, original: Tree, copy: Tree) -> None:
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
