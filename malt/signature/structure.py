"""Splits a value from outside into a hashable structure and the numbers and arrays in it.

This runs on every call that the native dispatcher does not take. Two values with equal
structures can share compiled code.
"""

from __future__ import annotations

import array
import collections
import enum
import functools
import types
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import DTYPES
from malt.runtime.inputs import as_vector
from malt.signature import exposed, generators, jax_values, objects
from malt.signature.columns import CONTAINERS, NUMBERS, Bulk, Description, Irregular, can_be_member

_BY_VALUE = (str, bytes, range, frozenset, np.dtype, types.NoneType)
_OPERATORS = {*vars(int), *vars(float)} - {*vars(object), "__getnewargs__"} | {"__eq__", "__lt__"}
_PLAIN_KEYS = frozenset([str, int, float, bool])
TAKE_OUT = "take the numbers and arrays out of it before calling the compiled function"
_LONG = 32
"""A longer container is passed in columns; or as an array, if it lists numbers of one type."""
_DEEPEST_COPIED = 150
_MOST_COPIED, _DEEPEST = 200, 20
"""How many objects and leaves a value may have, and how deep, before more of it goes in columns."""


class Constant:
    """Wraps a value that is part of a structure: equal to the same object, or an equal string."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        if jax_values.is_description(self.value):
            return id(type(self.value))
        return hash(self.value) if isinstance(self.value, _BY_VALUE) else id(self.value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return False
        a, b = self.value, other.value
        is_value = isinstance(a, _BY_VALUE) or jax_values.is_description(a)
        return a is b or (is_value and _types_in(a) == _types_in(b) and a == b)


# Structures are plain tuples, which are the quickest to make and to compare.
NumberStructure = tuple[Literal["number"], type]
ArrayStructure = tuple[Literal["array"], np.dtype, int, str, bool]
"""The dtype, the rank, the layout, and whether it is writeable."""
Unsupported = tuple[Literal["unsupported"], str, str]
"""What it is, and a hint."""
MutableStructure = (
    tuple[Literal["numbers"], type]
    | tuple[Literal["packed"], str]
    | tuple[Literal["set"], tuple[Hashable, ...], Hashable]
    | tuple[Literal["object"], type, "_Keys", object, tuple["Structure", ...]]
)
Structure = (
    NumberStructure
    | ArrayStructure
    | Unsupported
    | MutableStructure
    | tuple[Literal["constant"], Constant]
    | tuple[Literal["seen"], int]
    | tuple[Literal["member"], int]
    | tuple[Literal["bulk"], "Structure", tuple[Any, ...], tuple[Description, ...]]
    | tuple[Literal["text"]]
    | tuple[Literal["reference"], type, str, str]
    | tuple[Literal["exposed"], "Structure", tuple[str, ...], tuple["Structure", ...]]
    | tuple[Literal["bytes"]]
    | tuple[Literal["wide"], bool, int]
    | tuple[Literal["tuple"], type, tuple["Structure", ...]]
    | tuple[Literal["jax"], bool, object, ArrayStructure | Unsupported]
    | tuple[Literal["random"], type, ArrayStructure]
    | tuple[Literal["callable"], type, Constant, "Structure"]
)
Identity = tuple[Literal["is"], object]
"""In place of a structure: all that matters is that the value is this very object."""
_Keys = tuple[tuple[Hashable, ...], tuple[Hashable, ...]]
"""The keys of an object's slots, and for a dict their types."""


@dataclass(frozen=True)
class KeyObject:
    """In place of a key of a dict or a set."""

    structure: Structure


class Columns(enum.IntEnum):
    """Which containers and objects are passed in columns, and live on the heap in compiled code."""

    HOSTED, NONE, LARGE, MOST, ALL = range(5)
    """`MOST` leaves out a short dict with strings for keys, as it is likely to hold settings.

    With `HOSTED` nothing is copied either: compiled code only has references.
    """


class _TooMuch(Exception):
    pass


@dataclass(frozen=True)
class Numbers:
    """The items of a list, which are all of one class."""

    cls: type
    vector: np.ndarray

    def items(self, chosen: np.ndarray | slice = np.s_[:]) -> list[Any]:
        part = self.vector[chosen]
        return list(part) if issubclass(self.cls, np.generic) else part.tolist()


class Objects(list[Any]):
    """The mutable objects that are copied, and what is needed to change the caller's afterwards."""

    def __init__(self) -> None:
        self.bulk = Bulk()
        self.before: dict[int, Any] = {}
        """By its identity, the items of each list among them."""


class Flattener:
    def __init__(self, columns: Columns = Columns.NONE, is_standalone: bool = False) -> None:
        self.columns, self._is_standalone = columns, is_standalone
        self.leaves: list[Any] = []
        self.objects = Objects()
        self.roots: list[tuple[bool, Structure]] = []
        """For each value that was added: whether the code captured it, and its structure."""
        self._positions: dict[int, int] = {}
        self._now, self._most = columns, 0
        self._open: list[type] = []
        """The classes of the objects that are being flattened."""

    def fork(self) -> Flattener:
        other = Flattener(self.columns, self._is_standalone)
        other.leaves, other.roots = self.leaves.copy(), self.roots.copy()
        other.objects += self.objects
        other.objects.bulk, other.objects.before = (
            self.objects.bulk.fork(),
            self.objects.before.copy(),
        )
        other._positions = self._positions.copy()
        return other

    def flatten(self, value: object, captured: bool = False) -> Structure:
        """Add an argument, or a value that the code reads from a global or a closure."""
        if self.columns <= Columns.NONE or not (
            isinstance(value, tuple) or objects.is_mutable(value) or callable(value)
        ):
            self._now = Columns.NONE
            structure = self._flatten(value, captured)
        else:
            structure = self._in_some_way(value, captured)
        self.roots.append((captured, structure))
        return structure

    def _in_some_way(self, value: object, captured: bool) -> Structure:
        before, self._now = self.fork(), self.columns
        while True:
            self._most, self._open = len(self.leaves) + len(self.objects) + _MOST_COPIED, []
            try:
                structure = self._flatten(value, captured)
                if not self.objects.bulk.has_new:
                    return structure
                others, groups, arrays = self.objects.bulk.finish(
                    self._positions, lambda each: self._flatten(each, True)
                )
                self.leaves += arrays
                return ("bulk", structure, others, groups)
            except (_TooMuch, Irregular) as problem:
                vars(self).update(vars(before.fork()))
                self._now = Columns.MOST if isinstance(problem, _TooMuch) else Columns.NONE

    def _goes_in_columns(self, value: Any) -> bool:
        cls = type(value)
        if self._now is Columns.NONE or not can_be_member(cls):
            return False
        if self._now >= Columns.MOST:
            if cls not in CONTAINERS:
                return cls in self._open
            is_settings = cls is dict and len(value) <= _LONG and set(map(type, value)) == {str}
            return self._now is Columns.ALL or not is_settings
        if len(self.leaves) + len(self.objects) > self._most or len(self._open) > _DEEPEST:
            raise _TooMuch
        return cls in CONTAINERS and len(value) > _LONG

    def _flatten(self, value: object, captured: bool) -> Structure:
        cls = type(value)
        if type(value) is int and not -(2**63) <= value < 2**63 and value.bit_length() <= 128:
            count = -(-(value.bit_length() + (value < 0)) // 64)
            self.leaves += [np.uint64(value >> 64 * n & 2**64 - 1) for n in range(count)]
            return ("wide", value < 0, count)
        if cls is str:
            self.leaves.append(value)
            return ("text",)
        if type(value) is bytes and len(value) > _LONG and not captured:
            self.leaves.append(np.frombuffer(bytearray(value), np.uint8))
            return ("bytes",)
        if cls in NUMBERS:
            self.leaves.append(value)
            return ("number", cls)
        if isinstance(value, np.ndarray):
            return self._or_reference(value, self._array(value))
        if isinstance(value, tuple):
            if len(value) > _LONG and captured and all(type(item) in NUMBERS for item in value):
                return ("constant", Constant(value))
            items = tuple(self._flatten(item, captured) for item in value)
            return ("tuple", cls if cls is tuple else objects.lasting_tuple_class(cls), items)
        if objects.is_mutable(value) or cls in generators.CLASSES:
            if objects.is_jax_object(value):
                return self._of_a_library(value)
            if self.columns is Columns.HOSTED and can_be_hosted(value):
                return self._reference(value)
            return self._or_reference(value, self._object(value, captured))
        if jax_values.is_jax_array(value) or jax_values.is_tracer(value):
            return self._jax(value)
        if isinstance(value, int | float | complex | np.number) and _has_own_arithmetic(cls):
            return self._reference(
                value, f"a `{cls.__name__}`, which has its own arithmetic,", "convert it"
            )
        parts = _parts(value, captured)
        if parts is None:
            is_hidden = objects.has_hidden_state(value)
            return self._hidden(value, captured) if is_hidden else ("constant", Constant(value))
        return (
            "callable",
            cls,
            Constant(getattr(value, "__globals__", None) if cls is types.FunctionType else None),
            self._flatten(parts, captured),
        )

    def _of_a_library(self, value: object) -> Structure:
        """JAX is to be given all of it, so none goes in columns, and its functions stay whole."""
        outer, self._now = self._now, Columns.NONE
        try:
            return self._or_reference(value, self._object(value, captured=True))
        finally:
            self._now = outer

    def _reference(self, value: object, what: str = "", hint: str = TAKE_OUT) -> Structure:
        """For what only the interpreter can use. `what` and `hint` are for where there is none."""
        self.leaves.append(value)
        return (
            "reference",
            type(value),
            what or f"an object of type `{type(value).__name__}`",
            hint,
        )

    def _hidden(self, value: object, captured: bool) -> Structure:
        reference = self._reference(value)
        if not (attributes := exposed.attributes_of(value)):
            return reference
        items = (
            self._flatten(x, captured) if exposed.is_data(name, x) else ("constant", Constant(x))
            for name, x in attributes.items()
        )
        return ("exposed", reference, tuple(attributes), tuple(items))

    def _or_reference(self, value: object, structure: Structure) -> Structure:
        return (
            self._reference(value, *structure[1:]) if structure[0] == "unsupported" else structure
        )

    def _array(self, value: np.ndarray) -> ArrayStructure | Unsupported:
        dtype, flags = value.dtype, value.flags
        if type(value) not in (np.ndarray, np.memmap):
            return unsupported(f"an array of type `{type(value).__name__}`", "pass `np.asarray(x)`")
        if dtype not in DTYPES:
            fix = (
                "pass `x.astype(x.dtype.newbyteorder('='))`"
                if not dtype.isnative
                else "use a numeric dtype"
            )
            return unsupported(f"an array of dtype `{dtype}`", fix)
        if flags.c_contiguous or flags.f_contiguous:
            layout = "C" if flags.c_contiguous else "F"
        else:
            layout = "rows" if value.strides[-1] == dtype.itemsize else "any"
        if not flags.aligned or (
            len(layout) > 1 and any(stride % dtype.itemsize for stride in value.strides)
        ):
            return unsupported("an array whose elements are not aligned", "pass `x.copy()`")
        self.leaves.append(value)
        return ("array", dtype, value.ndim, layout, flags.writeable)

    def _jax(self, value: Any) -> Structure:
        if jax_values.is_tracer(value):
            raise CompileError(
                "a compiled function uses a value that JAX traces, and that is not its argument",
                "pass it as an argument, on its own or in a pytree",
            )
        data = self._array(jax_values.data_of(value))
        return ("jax", value.aval.weak_type, jax_values.foreign_dtype(value), data)

    def _object(self, value: Any, captured: bool) -> Structure:
        if what := objects.own_behaviour(value):
            return unsupported(what, objects.USE_AN_ATTRIBUTE)
        if id(value) in self._positions:
            return ("seen", self._positions[id(value)])
        is_long = type(value) is list and len(value) > _LONG and type(value[0]) in NUMBERS
        vector = as_vector(value) if is_long else None
        is_member = id(value) in self.objects.bulk.places
        if is_member or (vector is None and self._goes_in_columns(value)):
            group, position = self.objects.bulk.add(value, id(value))
            self.leaves.append(position)
            return ("member", group.number)
        if isinstance(value, array.array) and value.typecode in "uw":
            return unsupported("an `array` of characters", "pass a string")
        if len(self._open) > _DEEPEST_COPIED:
            return unsupported("a chain of objects that is this long", "use a plain class for them")
        is_copied = self._is_standalone and type(value) is np.random.Generator
        if is_copied and (why := generators.why_not_portable(value, self.objects)):
            return unsupported(why, "make each generator with np.random.default_rng(seed)")
        self._positions[id(value)] = len(self.objects)
        self.objects.append(value)
        if type(value) in generators.CLASSES:
            copy = generators.portable_words(value.bit_generator) if is_copied else None
            words = self._array(generators.words_of(value) if copy is None else copy)
            assert words[0] == "array"
            return ("random", type(value), words)
        if vector is not None:
            self.leaves.append(vector)
            self.objects.before[id(value)] = Numbers(type(value[0]), vector.copy())
            return ("numbers", type(value[0]))
        if type(value) in (list, bytearray, array.array):
            self.objects.before[id(value)] = value[:]
        if type(value) in (bytearray, array.array):
            typecode = getattr(value, "typecode", "")
            self.leaves.append(np.array(value, np.dtype(typecode or "B").name))
            return ("packed", typecode)
        slots = objects.slots(value)
        if isinstance(value, set):
            return ("set", tuple(map(self._key, value)), _types_in(value))
        # The keys' types matter too: 1, 1.0 and True are equal.
        key_types = tuple(map(_types_in, slots)) if isinstance(value, dict) else ()
        keys = (
            tuple(slots if _PLAIN_KEYS.issuperset(key_types) else map(self._key, slots)),
            key_types,
        )
        setting: object = (
            value.default_factory if isinstance(value, collections.defaultdict) else None
        )
        setting = value.maxlen if isinstance(value, collections.deque) else setting
        self._open.append(type(value))
        items = tuple(self._flatten(item, captured) for item in slots.values())
        self._open.pop()
        return ("object", type(value), keys, setting, items)

    def _key(self, key: Hashable) -> Hashable:
        """An object that is equal only to itself must be the very one that other slots hold."""
        if type(key) is tuple:
            return tuple(map(self._key, key))
        if objects.is_mutable(key) and type(key).__hash__ is object.__hash__:
            return KeyObject(self._object(key, captured=True))
        return key


def _types_in(value: Any) -> Any:
    """Equal keys may still differ in these, as 2 and 2.0 do."""
    return (
        tuple(map(_types_in, value)) if isinstance(value, tuple | set | frozenset) else type(value)
    )


def can_be_hosted(value: object) -> bool:
    return not isinstance(value, (types.CellType, *generators.CLASSES))


def _has_own_arithmetic(cls: type) -> bool:
    own = (base for base in cls.__mro__ if not objects.is_library(base.__module__))
    return any(not _OPERATORS.isdisjoint(vars(base)) for base in own)


def _parts(value: object, captured: bool) -> tuple[object, ...] | None:
    """What a callable is made of, if an equal one may be a new object on every call."""
    if isinstance(value, types.MethodType) and objects.is_record(type(value.__self__)):
        return (value.__func__, value.__self__)
    if isinstance(value, types.MethodType) and type(value.__self__) in generators.CLASSES:
        return (value.__func__, value.__self__)
    if isinstance(value, types.BuiltinMethodType) and objects.is_mutable(value.__self__):
        return (getattr(type(value.__self__), value.__name__), value.__self__)
    if type(value) is functools.partial:
        return (value.func, value.args, tuple(value.keywords.items()))
    if type(value) is np.vectorize:  # its set is mutable, so every call looks at it anew
        otypes = value.otypes and tuple(map(np.dtype, value.otypes))
        return (value.pyfunc, otypes, None, value.excluded, value.cache, value.signature)
    if isinstance(value, slice):
        return (value.start, value.stop, value.step)
    if isinstance(value, types.FunctionType) and not captured and objects.is_user_function(value):
        keywords = tuple((value.__kwdefaults__ or {}).items())
        return (
            value.__code__,
            value.__defaults__,
            keywords,
            value.__closure__,
            vars(value) or None,
        )
    return None


def unsupported(what: str, hint: str) -> Unsupported:
    """The structure of something that is an error only if the code uses it."""
    return ("unsupported", what, hint)
