"""Walks over nested Python values.

`items_of` opens a container and `with_items` makes another like it. `leaves` and `mapped` treat
a value as a tree, and are told which containers to enter. `reachable` treats it as a graph.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from malt.ir.jax_api import Tracer
from malt.signature import objects
from malt.tracing.core.array import Array, Shape, shape_of
from malt.tracing.core.context import refuse
from malt.tracing.core.staged import Composite, Staged
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.union import Union

Test = Callable[[object], bool]


def items_of(container: object) -> dict[Hashable, Any]:
    """Those of a tuple or a slice by position, and the slots of a mutable object."""
    if isinstance(container, slice):
        container = (container.start, container.stop, container.step)
    return dict(enumerate(container)) if isinstance(container, tuple) else objects.slots(container)


def make_tuple(cls: type, items: Iterable[Any]) -> tuple[Any, ...]:
    return shape_of(list(items)) if cls is Shape else tuple.__new__(cls, items)


def with_items(like: object, items: Mapping[Hashable, object], cls: type | None = None) -> Any:
    """A container like this one, perhaps of another class, made without running the user's code."""
    if isinstance(like, slice):
        return slice(*items.values())
    if isinstance(like, tuple):
        return make_tuple(cls or type(like), items.values())
    objects.set_slots(result := objects.blank(like, cls), items)
    return result


# Trees


def is_plain(value: object) -> bool:
    """Whether it is a container that Python has a literal for, and is not a stand-in."""
    return isinstance(value, tuple | list | dict | slice) and not isinstance(value, Staged)


def leaves(tree: object, enters: Test = is_plain) -> Iterator[Any]:
    if enters(tree):
        for item in tree if isinstance(tree, tuple) else items_of(tree).values():
            yield from leaves(item, enters)
    else:
        yield tree


def mapped(
    function: Callable[[Any], object],
    tree: object,
    enters: Test = is_plain,
    class_for: Callable[[type], type] = lambda cls: cls,
) -> Any:
    """A copy of the containers, with `function` of all else in them."""
    if not enters(tree):
        return function(tree)
    items = {key: mapped(function, item, enters, class_for) for key, item in items_of(tree).items()}
    return with_items(tree, items, class_for(type(tree)))


def has_staged(value: object) -> bool:
    """Whether a stand-in is among the leaves. One in an object's attribute does not count."""
    return any(isinstance(leaf, Staged) or objects.is_on_heap(leaf) for leaf in leaves(value))


def copied(value: object, copy_item: Callable[[object], object]) -> Any:
    """A container with each item copied by `copy_item`; any other value as it is."""
    if isinstance(value, RandomSource):
        refuse(f"copying a `{value.description}` is not supported")
    if isinstance(value, objects.Stateful):
        return value.copy()
    if not isinstance(value, tuple) and not objects.is_mutable(value):
        return value
    return with_items(value, {key: copy_item(item) for key, item in items_of(value).items()})


def are_alike(a: object, b: object, pairs: frozenset[tuple[int, int]] = frozenset()) -> bool:
    """Whether two values differ at most in which containers hold their leaves."""
    if objects.identical(a, b) or (id(a), id(b)) in pairs:
        return True
    if type(a) is not type(b) or isinstance(a, Staged):
        return False
    if not isinstance(a, tuple) and not objects.is_mutable(a):
        return False
    own, others, pairs = items_of(a), items_of(b), pairs | {(id(a), id(b))}
    return list(own) == list(others) and all(are_alike(own[k], others[k], pairs) for k in own)


# Graphs


def children(value: Any) -> Iterable[object]:
    """The values that can be reached in one step."""
    if isinstance(value, Union):
        return value._options
    if objects.is_mutable(value):
        return objects.slots(value).values()
    if isinstance(value, tuple):
        return value
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return (value.__self__,)
    if isinstance(value, np.vectorize):
        return (value.pyfunc,)
    if isinstance(value, functools.partial):
        return (value.func, *value.args, *value.keywords.values())
    if hasattr(type(value), "traced_functions"):  # as `malt.grad(f)` has
        return value.traced_functions
    return value.parts if isinstance(value, Composite) else ()


def reachable(
    value: object, step: Callable[[object], Iterable[object]] = children
) -> Iterator[object]:
    seen: dict[int, object] = {}
    pending = [value]
    while pending:
        if id(each := pending.pop()) not in seen:
            seen[id(each)] = each
            yield each
            pending += step(each)


def holds_staged(value: object) -> bool:
    return any(
        isinstance(each, Staged | Tracer) or objects.is_on_heap(each) for each in reachable(value)
    )


def holds_mutable(value: object) -> bool:
    return any(
        isinstance(each, Array) or objects.is_mutable(each) or objects.is_on_heap(each)
        for each in reachable(value)
    )
