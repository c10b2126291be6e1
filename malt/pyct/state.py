"""The `get_state` and `set_state` of a statement.

A framework restores a state by setting what it got earlier. That undoes a change in place only if
it got a copy, so lists, dicts, sets and NumPy arrays are copied on the way out, and filled from
their copies on the way in.
"""

from __future__ import annotations

import collections
import copy
import functools
import operator
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np

from malt.operators.variables import Undefined, UndefinedReturnValue
from malt.rewriter.operators import Operators

Path = tuple[str, ...]
"""A variable, and then any attributes."""
CONTAINERS = (list, dict, set, collections.deque, np.ndarray)


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


@dataclass(frozen=True)
class Place:
    """A path, as this function sees it."""

    function: FunctionType
    path: Path

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def key(self) -> tuple[Path, int]:
        """The same for all the functions that share it."""
        cell = cells_of(self.function).get(self.path[0])
        return self.path, id(self.function.__globals__ if cell is None else cell)

    def _owner(self) -> tuple[Any, str]:
        """What holds it, and under which attribute or key."""
        variable, *attributes = self.path
        cell, namespace = cells_of(self.function).get(variable), self.function.__globals__
        if not attributes:
            return (namespace, variable) if cell is None else (cell, "cell_contents")
        root = namespace[variable] if cell is None else cell.cell_contents
        return functools.reduce(getattr, attributes[:-1], root), attributes[-1]

    def read(self) -> object:
        try:
            owner, name = self._owner()
            value = owner[name] if owner is self.function.__globals__ else getattr(owner, name)
        except (AttributeError, KeyError, ValueError):
            return Undefined(self.name)
        return UndefinedReturnValue() if value is Operators.NOTHING else value

    def write(self, value: object) -> None:
        current = self.read()
        if value is current or (isinstance(value, Undefined) and isinstance(current, Undefined)):
            return
        owner, name = self._owner()
        value = Operators.NOTHING if isinstance(value, UndefinedReturnValue) else value
        is_global = owner is self.function.__globals__
        if isinstance(value, Undefined):
            (operator.delitem if is_global else delattr)(owner, name)
        else:
            (operator.setitem if is_global else setattr)(owner, name, value)


class State:
    def __init__(self, places: dict[Place, bool]) -> None:
        """With each place comes whether it is assigned, and not only changed in place."""
        self._places = places
        self._originals: dict[int, tuple[object, Any]] = {}
        """By the identity of a copy: that copy, which must stay alive, and its original."""
        self.names = tuple(place.name for place in places)

    def get(self) -> tuple[object, ...]:
        copies: dict[int, object] = {}
        return tuple(self._copied(place.read(), copies) for place in self._places)

    def set(self, values: tuple[object, ...]) -> None:
        done: dict[int, object] = {}
        for (place, is_assigned), value in zip(self._places.items(), values, strict=True):
            place.write(self._restored(value, None if is_assigned else place.read(), done))

    def _copied(self, value: Any, copies: dict[int, Any]) -> object:
        if not _can_change(value):
            return value
        if id(value) not in copies:
            copies[id(value)] = made = copy.copy(value)
            self._originals[id(made)] = made, value
            for key, item in _items(value).items():
                if _can_change(item):
                    made[key] = self._copied(item, copies)
        return copies[id(value)]

    def _restored(self, value: Any, current: Any, done: dict[int, Any]) -> object:
        """The container that `value` stands for, filled from it; or else `value` itself.

        One that the framework has made anew stands for `current`, which keeps its aliases.
        """
        if not _can_change(value):
            return value
        if id(value) not in done:
            is_alike = type(value) is type(current) and not isinstance(value, np.ndarray)
            _, target = self._originals.get(id(value), (None, current if is_alike else value))
            done[id(value)], old, items = target, _items(target), _items(value)
            if target is not value:
                _fill(target, value)
            for key, item in items.items():
                if _can_change(item):
                    target[key] = self._restored(item, old.get(key), done)
        return done[id(value)]


def _can_change(value: object) -> bool:
    return value.flags.writeable if isinstance(value, np.ndarray) else isinstance(value, CONTAINERS)


def _items(container: object) -> dict[object, object]:
    if isinstance(container, list | collections.deque):
        return dict(enumerate(container))
    return dict(container) if isinstance(container, dict) else {}


def _fill(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        target[...] = source
    elif isinstance(target, dict) and target.keys() == source.keys():  # which keeps its order
        for key, item in source.items():
            target[key] = item
    elif not isinstance(target, set) or target != source:
        target.clear()
        (target.update if isinstance(target, dict | set) else target.extend)(source)
