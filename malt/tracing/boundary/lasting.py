"""The state of a standalone build: what it changes in globals and in the objects built into it.

A trace that assigns to a slot of such an object teaches the policy the form of the new value. The
next trace reads that slot from parameters, and stores it there wherever the call ends. A slot with
several forms, as one that starts as None, is a union whose tag lasts too.
"""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import Var
from malt.ir.types import Handle, as_var
from malt.signature import jax_values, objects
from malt.signature.assumptions import LeafName
from malt.signature.objects import UNBOUND
from malt.signature.structure import Constant
from malt.tracing.boundary.exporting import changes
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, extent
from malt.tracing.core.context import TraceAgain, UserGlobals, current, refuse
from malt.tracing.core.scalar import (
    PYTHON_DTYPES,
    Scalar,
    as_scalar,
    is_python,
    known,
    python_value,
)
from malt.tracing.values import walk
from malt.tracing.values.copies import Copy, original_of
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.union import Union

Form = tuple[Any, ...]
"""The type of a value, with fixed sizes, as plain data."""
SlotName = tuple[int, Hashable]
"""The identity of an object of the caller's, and a key."""
_NUMBERS = (Scalar, np.generic, *PYTHON_DTYPES)
_TAG, _MOST_FORMS = np.dtype(np.uint8), 32


@dataclass(frozen=True, eq=False)
class Field:
    """A member of the state's struct."""

    name: str
    first: np.ndarray
    place: Array
    source: object
    """The caller's own value that it starts as."""
    is_assigned: bool
    """If not, it is an array that only changes in place."""


@dataclass
class _Kept:
    options: list[object]
    forms: list[Form | None]
    """None is for the first value, if the code assigns no other of its form."""
    fields: list[list[Field]]
    first: object
    stand_in: object = None
    tag: Field | None = None

    @property
    def has_containers(self) -> bool:
        """Whether what it holds can change though the slot does not."""
        own = tuple(option for option, form in zip(self.options, self.forms) if form)
        return any(isinstance(each, list | dict) for each in walk.reachable(own))


@dataclass
class Lasting:
    fields: list[Field] = field(default_factory=list)
    paths: dict[LeafName, str] = field(default_factory=dict)
    """The keys and attributes that lead to each leaf, as a name."""
    constants: dict[Var, tuple[LeafName, np.ndarray]] = field(default_factory=dict)
    """The arrays from outside that are built in."""
    moves: list[tuple[Field, Var]] = field(default_factory=list)
    """Each array that a field is a copy of when some call ends."""
    met_again: set[int] = field(default_factory=set)
    """The copies of the objects outside that have several names."""
    _labels: dict[int, str] = field(default_factory=dict)
    _reals: dict[int, Any] = field(default_factory=dict)
    _kept: dict[SlotName, _Kept] = field(default_factory=dict)
    _marker: Var | None = None
    _substitute: Callable[[type], Any] = type

    def start(self, substitute: Callable[[type], type]) -> None:
        """`substitute` gives what traced code sees of a class."""
        self._substitute = substitute
        (self._marker,) = current().builder.emit(p.undefined, [], [Handle.dense_of(_TAG, [None])])

    def new_field(
        self, name: str, first: np.ndarray, source: object = None, is_assigned: bool = True
    ) -> Field:
        with current().builder.at(current().builder.root):
            buffer = current().builder.parameter(Handle.dense_of(first.dtype, first.shape))
        self.fields.append(Field(name, first, Array(buffer), source, is_assigned))
        return self.fields[-1]

    def changed_in_place(self, name: str, value: np.ndarray) -> Array:
        """The place of an array from outside, which is one however many names it has."""
        known = [each for each in self.fields if each.source is value and not each.is_assigned]
        if value.flags.fnc:
            name = f"{name}_transposed"
        first = np.array(value.T if value.flags.fnc else value, order="C")
        return (known or [self.new_field(name, first, value, is_assigned=False)])[0].place

    def is_copy(self, array: Array) -> bool:
        """Whether it may stand for another array, which an earlier call assigned."""
        return any(each.place is array and each.is_assigned for each in self.fields)

    def watch(self, real: object, copy: object) -> None:
        """Let globals or a cell have state. What is captured there has to pass `stand_in`."""
        self._reals[id(copy)] = real

    def adopt(self, real: object, copy: object, label: str) -> None:
        """Let an object that is built in have state."""
        self._labels[id(real)], self._reals[id(copy)] = label, real
        keys = [key for owner, key in current().policy.lasting if owner == id(real)]
        own, slots = objects.slots(real), objects.slots(copy)
        for key in keys:
            if key not in own and isinstance(key, str) and hasattr(type(real), key):
                own[key] = slots[key] = _inherited(type(real), key)
            first = own.get(key, UNBOUND), slots.get(key, UNBOUND)
            slots[key] = self.stand_in((id(real), key), *first)
        if keys:
            objects.set_slots(copy, slots)

    def stand_in(self, slot: SlotName, real: object, value: object, name: str = "") -> object:
        """What traced code finds in a slot, of which `value` is the first."""
        if slot not in current().policy.lasting:
            return value
        name = name or joined(self._labels.get(slot[0], ""), slot[1])
        forms: list[Form | None] = [*current().policy.lasting[slot]]
        first = _form_of(value) if _is_storable(value) else None
        forms = [first if first in forms else None, *(each for each in forms if each != first)]
        kept = self._kept[slot] = _Kept([], forms, [], value)
        for number, form in enumerate(forms):
            start, label = len(self.fields), name if number == 0 or not forms[0] else f"{name}_"
            given = real if number == 0 else None
            kept.options.append(self._read(form, label, given) if form else value)
            kept.fields.append(self.fields[start:])
        kept.stand_in = kept.options[0]
        if len(forms) > 1:
            kept.tag = self.new_field(f"{name}_kind", np.zeros((), _TAG))
            tag = python_value(kept.tag.place.load().astype(np.int64).atom)
            kept.stand_in = Union(tag, kept.options)
        return kept.stand_in

    def _read(self, form: Form, name: str, real: Any) -> Any:
        if form[0] == "constant":
            return form[1].value
        if form[0] == "tuple":
            keys = getattr(form[1], "_fields", range(len(form[2])))
            parts = zip(form[2], (joined(name, key) for key in keys), real or [None] * len(keys))
            cls = self._substitute(form[1])
            return tuple.__new__(cls, [self._read(*each) for each in parts])
        if form[0] == "list" or form[0] == "dict":
            items = {
                key: self._read(each, joined(name, key), None if real is None else real[key])
                for key, each in form[1]
            }
            return items if form[0] == "dict" else List(items.values())
        if form[0] == "jax":
            data = None if real is None else jax_values.data_of(real)
            return JaxValue(self._read(form[3], name, data), *form[1:3])
        shape = () if form[0] == "number" else form[2]
        first = np.zeros(shape, form[1]) if real is None else np.array(real, form[1], order="C")
        place = self.new_field(name, first, real).place
        return Scalar(place.load().atom, form[2]) if form[0] == "number" else place

    def has_changes(self) -> bool:
        """Whether `store` has work to do here. Inside a function of the IR, it cannot tell."""
        if self._marker is not None and current().builder.is_visible(self._marker):
            return any(True for _ in changes()) or any(
                each.has_containers for each in self._kept.values()
            )
        if current().policy.lasting:
            refuse(
                "a build with state cannot raise from inside a recursion",
                "write the recursion as a loop",
            )
        return False

    def store(self) -> None:
        """The call is about to end. All is read before anything is written, as in a swap."""
        writes: list[tuple[Any, Field, Value]] = []
        is_new = False
        values = {slot: kept.stand_in for slot, kept in self._kept.items() if kept.has_containers}
        values.update([each for copy, _ in changes() for each in self._changed(copy)])
        for slot, value in values.items():
            for applies, option in _options(value, True):
                is_new |= not self._plan(slot, applies, option, writes)
        if is_new:
            raise TraceAgain
        self._require_unshared(values)
        if current().policy.stores_state:
            copies = [nests.copy(x) if isinstance(x, Array) else x for _, _, x in writes]
            for (applies, target, _), value in zip(writes, copies):
                element = (
                    value.load if isinstance(value, Array) else functools.partial(as_scalar, value)
                )
                nests.when(applies, functools.partial(nests.fill, target.place, element))

    def _require_unshared(self, values: dict[SlotName, object]) -> None:
        """A list or a dict is kept by value, so nothing else may lead to it."""
        firsts = [x.first for x in self._kept.values() if x.forms[0]]
        held = [x for value in (*values.values(), *firsts) for x in _containers(value)]
        untouched = {id(x) for each in self._kept.values() for x in _containers(each.first)}
        is_outside = (
            id(each) in self._reals and id(each) not in untouched
            for value in values.values()
            for each in _containers(value)
        )
        ids = set(map(id, held))
        if len(ids) < len(held) or ids & self.met_again or any(is_outside):
            _refuse_value("a list or a dict that is replaced, and has another name too")

    def _changed(self, copy: Copy) -> Iterator[tuple[SlotName, object]]:
        node, before, after = copy.value, copy.before, objects.slots(copy.value)
        if (real := self._reals.get(id(node))) is None:
            refuse(
                "a standalone build cannot change the lists and objects that it is given",
                "return the new values, or build a method of the object, which then is its state",
            )
        if isinstance(node, GrowableList) and known(node.length == len(real)) is True:
            if self._is_built_in(node.storage.columns[0]):
                return  # a long list of numbers is an array, which changes in place
            after = {n: node.storage.get(n) for n in range(len(real))}
            node = real
        is_sized = isinstance(node, list | dict | collections.deque)
        is_plain = not isinstance(node, (objects.Stateful, set, bytearray))
        if not is_plain or (
            is_sized and not isinstance(node, UserGlobals) and list(after) != list(before)
        ):
            _refuse_value(f"a `{type(real).__name__}` that is changed in this way")
        for key in [*before, *(each for each in after if each not in before)]:
            value = after.get(key, UNBOUND)
            if not objects.identical(value, before.get(key, UNBOUND)):
                slot = id(real), key
                if isinstance(node, UserGlobals) and slot in current().policy.lasting:
                    node.original(str(key))  # type: ignore[attr-defined]
                yield slot, value

    def _is_built_in(self, array: Array) -> bool:
        return array.buffer in self.constants or any(x.place is array for x in self.fields)

    def _plan(
        self, slot: SlotName, applies: Any, value: object, writes: list[tuple[Any, Field, Value]]
    ) -> bool:
        """Gives whether the slot has room for a value of this form."""
        kept = self._kept.get(slot)
        if kept is not None and not kept.forms[0] and objects.identical(value, kept.options[0]):
            number = 0
        elif kept is not None and _form_of(value) in kept.forms:
            number = kept.forms.index(_form_of(value))
        else:
            forms = current().policy.lasting.setdefault(slot, [])
            if len(forms) > _MOST_FORMS:
                _refuse_value("a value that has a new type or size in each call")
            forms += [] if _form_of(value) in forms else [_form_of(value)]
            return False
        for target, leaf in zip(kept.fields[number], _leaves(value)):
            if leaf is not target.place:
                writes.append((applies, target, leaf))
            if isinstance(leaf, Array):
                self.moves.append((target, as_var(leaf.buffer)))
        if kept.tag is not None:
            writes.append((applies, kept.tag, as_scalar(_TAG.type(number))))
        return True


def joined(path: str, key: object) -> str:
    return f"{path}_{key}" if path else str(key)


def _options(value: object, applies: Any) -> Iterator[tuple[Any, object]]:
    """The values without unions that this may be, each with the condition for that."""
    if isinstance(value, Union):
        for number, option in enumerate(value._options):
            yield from _options(option, applies & (value._tag == number))
    elif _is_container(value):
        items = walk.items_of(value)
        for choice in itertools.product(*(list(_options(x, True)) for x in items.values())):
            all_apply = functools.reduce(operator.and_, (each[0] for each in choice), applies)
            chosen = {key: each[1] for key, each in zip(items, choice)}
            is_same = objects.same_slots(items, chosen)
            yield all_apply, value if is_same else walk.with_items(value, chosen)
    else:
        yield applies, nests.constant(value) if isinstance(value, np.ndarray) else value


def _is_container(value: object) -> bool:
    return isinstance(value, tuple) or type(value) in (dict, list, List)


def _containers(value: object) -> Iterator[object]:
    if isinstance(value, Union):
        for option in value._options:
            yield from _containers(option)
    elif _is_container(value):
        yield from [] if isinstance(value, tuple) else [value]
        for item in walk.items_of(value).values():
            yield from _containers(item)


def _inherited(cls: type, name: str) -> object:
    """The value that an attribute has until an instance gets its own."""
    value = getattr(cls, name)
    if not _is_constant(value) and not isinstance(value, _NUMBERS):
        _refuse_value(f"`{name}`, which starts as an attribute of the class `{cls.__name__}`")
    return value


def _is_constant(value: object) -> bool:
    return value is None or value is UNBOUND or isinstance(value, str | enum.Enum)


def _is_storable(value: object) -> bool:
    if _is_container(value):
        return all(map(_is_storable, walk.items_of(value).values()))
    return _is_constant(value) or isinstance(value, (*_NUMBERS, Array, JaxValue))


def _form_of(value: Any) -> Form:
    if _is_constant(value):
        return "constant", Constant(value)
    if isinstance(value, tuple):
        return "tuple", original_of(type(value)), tuple(map(_form_of, value))
    if _is_container(value):
        items = tuple((key, _form_of(item)) for key, item in walk.items_of(value).items())
        return "dict" if isinstance(value, dict) else "list", items
    if isinstance(value, JaxValue):
        return "jax", value.weak, value.foreign, _form_of(value.data)
    if isinstance(value, _NUMBERS):
        return "number", as_scalar(value).dtype, is_python(value)
    if not isinstance(value, Array):
        name = getattr(value, "python_type", type(value)).__name__
        _refuse_value("a list of open length" if isinstance(value, list) else f"a new `{name}`")
    if None in (shape := tuple(map(extent, value.sizes))):
        _refuse_value("an array whose size is known only at run time")
    return "array", value.dtype, shape


def _leaves(value: Any) -> list[Value]:
    if _is_container(value):
        return [leaf for item in walk.items_of(value).values() for leaf in _leaves(item)]
    if isinstance(value, JaxValue):
        return [value.data]
    if _is_constant(value):
        return []
    return [value if isinstance(value, Array) else as_scalar(value)]


def _refuse_value(what: str) -> NoReturn:
    refuse(
        f"the state of a standalone build cannot hold {what}",
        "keep it in numbers and arrays, and let nothing change its length",
    )
