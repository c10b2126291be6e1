"""Describes a version's inputs, so that machine code can find and check them in a call.

It walks the arguments and the sources as `Flattener` does, so the passed ones come in the order of
the code's parameters.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from malt.runtime import inputs
from malt.runtime.entry import Checks
from malt.runtime.inputs import MISSING, Expected, Place
from malt.runtime.native.tables import Input
from malt.signature import jax_values, objects
from malt.signature.assumptions import Assumptions, Leaf
from malt.signature.columns import CODE
from malt.signature.objects import UNBOUND
from malt.signature.source import SIZE, Source
from malt.signature.structure import Objects, Structure

Inputs = list[tuple[Place, Expected]]
_MOST_INPUTS = 1000
_PARTS: dict[type, tuple[str, ...]] = {
    types.FunctionType: ("__code__", "__defaults__", "__kwdefaults__", "__closure__", "__dict__"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
}
"""The attributes in which the parts of a callable are."""


class _Declined(Exception):
    """Only Python can take this value apart."""


def expected_of(leaf: Leaf) -> Expected:
    structure = leaf.structure
    if not leaf.is_passed:
        return inputs.fixed(leaf.value)
    if structure[0] == "number":
        return inputs.number(structure[1])
    if structure[0] == "reference":
        return Expected(Input.REFERENCE, structure[1])
    if structure[0] == "array":
        _, dtype, _, layout, writeable = structure
        return Expected(Input.ARRAY, dtype, shape=leaf.shape, layout=layout, writeable=writeable)
    return Expected(Input.ARRAY, CODE, shape=(None,), layout="C")


def describe(
    assumptions: Assumptions, arguments: Iterable[tuple[Place, object, Structure]]
) -> tuple[Inputs, Checks] | None:
    walk, guards = _Walk(assumptions.leaves), []
    try:
        for argument in arguments:
            walk.add(*argument)
        for source, structure in assumptions.sources:
            if structure[0] == "is" and source.name is SIZE:
                size = Expected(Input.CONTAINER, dict, int(str(structure[1])))
                walk.inputs.append((Place(Input.FIXED, source.holder), size))
            elif structure[0] == "is":
                guards.append((source.holder, source.name, _or_missing(structure[1])))
            else:
                walk.add(_place_of(source), source.read(), structure)
    except _Declined:
        return None
    gather = functools.partial(_gather, walk.objects, walk.items)
    return walk.inputs, Checks(guards, walk.objects, gather)


def _or_missing(value: object) -> object:
    return MISSING if value is UNBOUND else value


def _place_of(source: Source) -> Place:
    access = Input.LOOKUP if isinstance(source.holder, dict) else Input.ATTRIBUTE
    return Place(access, source.name, holder=source.holder)


def _gather(numbers: list[int], items: dict[int, list[int]], held: Sequence[object]) -> Objects:
    found = Objects()
    found += [held[number] for number in numbers]
    found.before = {id(held[number]): [held[n] for n in each] for number, each in items.items()}
    return found


class _Walk:
    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self._leaves = iter(leaves)
        self.inputs: Inputs = []
        self.objects: list[int] = []
        """The numbers of the inputs that are mutable objects."""
        self.items: dict[int, list[int]] = {}
        """By the number of each list, those of its items."""

    def add(self, place: Place, value: Any, structure: Structure) -> int:
        """Gives the number of the value's input."""
        if structure[0] in ("number", "array", "text", "reference"):
            leaf = next(self._leaves)
            if structure[0] == "text" and leaf.is_passed:
                raise _Declined
            return self._new(place, expected_of(leaf))
        if structure[0] == "constant" and jax_values.is_description(value):
            return self._new(place, Expected(Input.EQUAL, value))
        if structure[0] == "constant":
            return self._new(place, inputs.fixed(_or_missing(structure[1].value)))
        if structure[0] == "exposed":
            number = self.add(place, value, structure[1])
            for name, item in zip(structure[2], structure[3]):
                self.add(Place(Input.ATTRIBUTE, name, number), getattr(value, name), item)
            return number
        if structure[0] == "jax" and structure[3][0] == "array":
            return self._jax(place, value, *structure[1:])
        if structure[0] == "seen":
            return self._new(place, Expected(Input.SEEN, self.objects[structure[1]]))
        if structure[0] == "tuple":
            number = self._container(place, type(value), len(structure[2]))
            for position, parts in enumerate(zip(value, structure[2], strict=True)):
                self.add(Place(Input.TUPLE_ITEM, position, number), *parts)
            return number
        if structure[0] == "object":
            return self._object(place, value, structure[2][0], structure[4])
        if structure[0] == "callable" and structure[1] in _PARTS and structure[3][0] == "tuple":
            return self._callable(place, value, structure[3][2])
        raise _Declined

    def _jax(self, place: Place, value: Any, weak: bool, foreign: object, data: Structure) -> int:
        number = self._container(place, type(value))
        if foreign is None:
            aval = self._container(Place(Input.ATTRIBUTE, "aval", number), type(value.aval))
            self._new(Place(Input.ATTRIBUTE, "weak_type", aval), inputs.fixed(weak))
        else:
            dtype = Place(Input.CALLED, jax_values.foreign_dtype, number)
            self._new(dtype, Expected(Input.EQUAL, foreign))
        elements = np.asarray if foreign is None else jax_values.data_of
        self.add(Place(Input.CALLED, elements, number), None, data)
        return number

    def _new(self, place: Place, expected: Expected) -> int:
        if len(self.inputs) == _MOST_INPUTS:
            raise _Declined
        self.inputs.append((place, expected))
        return len(self.inputs) - 1

    def _container(self, place: Place, cls: type, length: int = -1) -> int:
        return self._new(place, Expected(Input.CONTAINER, cls, length))

    def _object(
        self, place: Place, value: Any, keys: Sequence[Any], items: Sequence[Structure]
    ) -> int:
        cls, slots = type(value), objects.slots(value)
        if len(slots) != len(keys) or not all(type(key) in (str, int) for key in keys):
            raise _Declined
        number = self._container(place, cls, len(keys) if cls in (list, dict) else -1)
        self.objects.append(number)
        places = self._places_in(value, number, keys)
        numbers = list(map(self.add, places, slots.values(), items))
        if cls is list:
            self.items[number] = numbers
        return number

    def _places_in(self, value: Any, number: int, keys: Sequence[Any]) -> list[Place]:
        cls = type(value)
        if cls is types.CellType:
            return [Place(Input.ATTRIBUTE, "cell_contents", number)]
        if cls in (list, dict):
            access = Input.LIST_ITEM if cls is list else Input.NEXT_ENTRY
            return [Place(access, key, number) for key in keys]
        if not objects.is_record(cls):
            raise _Declined
        members, entries = objects.slot_descriptors(cls), number
        if not all(getattr(cls, str(name)) is member for name, member in members.items()):
            raise _Declined
        for name in members.keys() - set(keys):
            self._new(Place(Input.ATTRIBUTE, name, number), inputs.fixed(MISSING))
        if cls.__dictoffset__:
            entries = self._container(
                Place(Input.ATTRIBUTE, "__dict__", number), dict, len(vars(value))
            )
        return [
            Place(Input.ATTRIBUTE, key, number)
            if key in members
            else Place(Input.NEXT_ENTRY, key, entries)
            for key in keys
        ]

    def _callable(self, place: Place, value: Any, parts: Sequence[Structure]) -> int:
        number = self._container(place, type(value))
        if isinstance(value, types.FunctionType):
            self._new(
                Place(Input.ATTRIBUTE, "__globals__", number), inputs.fixed(value.__globals__)
            )
        for name, structure in zip(_PARTS[type(value)], parts):
            part, content = Place(Input.ATTRIBUTE, name, number), getattr(value, name)
            if name not in ("__kwdefaults__", "keywords") and (name != "__dict__" or content):
                self.add(part, content, structure)
            elif content:
                raise _Declined
            else:
                empty = (
                    inputs.fixed(None) if content is None else Expected(Input.CONTAINER, dict, 0)
                )
                self._new(part, empty)
        return number
