"""Turns a large graph of containers and objects into columns of numbers.

The objects fall into groups: the instances of a class, or the containers that stand in one place.
Each attribute of a group, and the items of all its containers, make one column. What is in the
columns is described without regard to how much of it there is, so one compilation serves any size.
Python's own iterators do the work, a column at a time.
"""

from __future__ import annotations

import collections
import itertools
import operator
import types
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from malt.ir.dtypes import DTYPES
from malt.runtime.native.layout import Descriptor, Header, descriptor_words
from malt.signature import objects

NUMBERS = frozenset(
    [bool, int, float, complex, np.longlong, np.ulonglong, *(d.type for d in DTYPES)]
)
CODE = np.dtype(np.uint32)
"""Of the characters of a string."""
MAPPINGS = (dict, collections.defaultdict, collections.Counter, collections.OrderedDict)
CONTAINERS = frozenset([list, set, collections.deque, *MAPPINGS])

_MOST_OTHERS, _MOST_LENGTHS, _LONGEST_TUPLE, _DEEPEST = 48, 3, 16, 6
_FEW = 16
_FOR_EVER = 1 << 40
"""A count of references that never falls to 0."""

Option = (
    tuple[Literal["number"], type]
    | tuple[Literal["string"], bool]  # whether each has one character
    | tuple[Literal["array"], np.dtype, int, bool, bool]  # the rank; writeable; without gaps
    | tuple[Literal["tuple"], type, tuple["Column", ...]]
    | tuple[Literal["ragged"], "Column"]  # tuples of many lengths
    | tuple[Literal["member"], int]  # of the group with this number
    | tuple[Literal["other"], int]  # the value with this number, which is flattened on its own
)
Column = tuple[Option, ...]
"""With several options, its arrays start with each value's option and its place in that."""
Description = tuple[type, object, tuple[tuple[str, Column], ...]]
"""Of a group: its class, a container's factory or bound, and its columns by name."""


class Irregular(Exception):
    """The values are too unlike each other for columns."""


def can_be_member(cls: type) -> bool:
    return cls in CONTAINERS or objects.fits_a_record(cls)


def codes_of(text: str) -> np.ndarray:
    """A string as compiled code takes it: a 0, and then its code points."""
    return np.frombuffer(bytearray(f"\0{text}", "utf-32-le", "surrogatepass"), CODE)


@dataclass(eq=False)
class Group:
    number: int
    cls: type
    setting: object
    depth: int
    """How many containers lie between it and an object."""
    members: list[Any] = field(default_factory=list)
    before: list[Any] = field(default_factory=list)
    """A shallow copy of the contents of each member that has been looked into."""
    addresses: Any = None
    """Compiled code puts those of the members' records here."""

    def values(self, start: int = 0) -> dict[str, list[Any]]:
        """The columns of the members from this one on."""
        copies = self.before[start:]
        if self.cls not in CONTAINERS:
            names = dict.fromkeys(itertools.chain.from_iterable(copies))
            return {
                n: list(map(operator.methodcaller("get", n, objects.UNBOUND), copies))
                for n in names
            }
        found = {"items": list(itertools.chain.from_iterable(copies))}
        if self.cls in MAPPINGS:
            found["values"] = list(itertools.chain.from_iterable(map(dict.values, copies)))
        return found


class Bulk:
    """All that one call passes in columns."""

    def __init__(self) -> None:
        self.groups: list[Group] = []
        self.places: dict[int, tuple[Group, int]] = {}
        """By its identity, where each member is."""
        self.kept: list[object] = []
        """What must stay alive during the call."""
        self.started = np.zeros(2, np.int64)
        """Compiled code puts the monotonic clock here, once it has built the records."""
        self.seconds_of_work = 0.0
        """From then until it ends."""
        self._open: dict[Hashable, Group] = {}
        self._done = 0

    def fork(self) -> Bulk:
        other = Bulk()
        other.groups, other.places, other.kept = (
            self.groups.copy(),
            self.places.copy(),
            self.kept.copy(),
        )
        other._done, other.started = self._done, self.started
        return other

    @property
    def size(self) -> int:
        return sum(1 + len(contents) for group in self.groups for contents in group.before)

    @property
    def has_new(self) -> bool:
        return self._done < len(self.groups)

    def add(self, value: Any, place: Hashable, depth: int = 0) -> tuple[Group, int]:
        if id(value) not in self.places:
            cls, setting = type(value), None
            if cls in CONTAINERS:
                setting = getattr(value, "default_factory", getattr(value, "maxlen", None))
            key: Any = (
                (cls, setting, place if depth < _DEEPEST else None) if cls in CONTAINERS else cls
            )
            if key not in self._open:
                self._open[key] = Group(len(self.groups), cls, setting, depth * (cls in CONTAINERS))
                self.groups.append(self._open[key])
            group = self._open[key]
            self.places[id(value)] = group, len(group.members)
            group.members.append(value)
        return self.places[id(value)]

    def add_all(self, values: list[Any], place: Hashable, depth: int) -> None:
        """New ones of one class. They share a group, unless each has a setting of its own."""
        if values and type(values[0]) not in (collections.defaultdict, collections.deque):
            group, first = self.add(values[0], place, depth)
            places = zip(itertools.repeat(group), itertools.count(first + 1))
            self.places.update(zip(map(id, values[1:]), places))
            group.members += values[1:]
        else:
            for value in values:
                self.add(value, place, depth)

    def finish(
        self, copied: Container[int], flatten: Callable[[object], Hashable]
    ) -> tuple[tuple[Hashable, ...], tuple[Description, ...], list[np.ndarray]]:
        """For the new groups: the structures of their other values, themselves, and the arrays."""
        writer = _Writer(self, copied, flatten)
        while waiting := [g for g in self.groups[self._done :] if len(g.before) < len(g.members)]:
            for group in waiting:
                start = len(group.before)
                if group.cls not in CONTAINERS and len(group.members) - start < _FEW:
                    self._follow_links(group, copied)
                group.before += _contents(group.cls, group.members[len(group.before) :])
                for name, values in group.values(start).items():
                    writer.discover(values, (group.number, name), group.depth + 1)
        new, self._done, self._open = self.groups[self._done :], len(self.groups), {}
        described = tuple(map(writer.group, new))
        return tuple(writer.others), described, [self.started, *writer.arrays]

    def _follow_links(self, group: Group, copied: Container[int]) -> None:
        """A chain would otherwise be found in as many rounds as it has links."""
        while len(group.before) < len(group.members):
            group.before.append(slots := objects.slots(group.members[len(group.before)]))
            for value in slots.values():
                if type(value) is group.cls and id(value) not in copied:
                    self.add(value, None)


class _Writer:
    def __init__(
        self, bulk: Bulk, copied: Container[int], flatten: Callable[[object], Hashable]
    ) -> None:
        self._bulk, self._copied, self._flatten = bulk, copied, flatten
        self.arrays: list[np.ndarray] = []
        self.others: list[Hashable] = []
        self._numbers: dict[int, int] = {}
        """By its identity, the number of each other value."""

    def discover(self, values: list[Any], place: Hashable, depth: int) -> None:
        """Give each object among the values a group, and flatten what fits no column."""
        for cls, same in _by(type, values).items():
            if cls in NUMBERS or cls is str:
                continue
            if issubclass(cls, tuple):
                for position, part in enumerate(_parts(same)):
                    self.discover(part, (place, position), depth)
                continue
            others = dict(zip(map(id, same), same))
            if can_be_member(cls):
                is_known = self._bulk.places.__contains__
                new = [
                    others[n]
                    for n in itertools.filterfalse(is_known, others)
                    if n not in self._copied
                ]
                self._bulk.add_all(new, place, depth)
                others = {n: others[n] for n in filter(self._copied.__contains__, others)}
            for value in others.values():
                if _array_option(value) is None:
                    self._other(value)

    def _other(self, value: object) -> int:
        if id(value) not in self._numbers:
            if len(self.others) == _MOST_OTHERS:
                raise Irregular
            self._numbers[id(value)] = len(self.others)
            self.others.append(self._flatten(value))
        return self._numbers[id(value)]

    def group(self, group: Group) -> Description:
        group.addresses = np.zeros(len(group.members), np.int64)
        self.arrays.append(group.addresses)
        if group.cls in CONTAINERS:
            self._offsets(group.before)
        columns = tuple((name, self._column(values)) for name, values in group.values().items())
        return group.cls, group.setting, columns

    def _offsets(self, sequences: Iterable[Any]) -> None:
        self.arrays.append(np.cumsum([0, *map(len, sequences)]))

    def _column(self, values: list[Any]) -> Column:
        classes = set(map(type, values))
        if len(classes) == 1 and ((cls := classes.pop()) in NUMBERS or cls is str):
            return (self._option(cls, values),)
        keys = self._keys(values)
        kinds = sorted(set(keys), key=repr)
        if len(kinds) < 2:
            return tuple(self._option(kind, values) for kind in kinds)
        tags = np.fromiter(map({kind: n for n, kind in enumerate(kinds)}.get, keys), np.int64)
        places = np.zeros_like(tags)
        self.arrays += [tags, places]
        options = []
        for tag, kind in enumerate(kinds):
            is_this = tags == tag
            places[is_this] = np.arange(is_this.sum())
            options.append(self._option(kind, list(itertools.compress(values, is_this.tolist()))))
        return tuple(options)

    def _keys(self, values: list[Any]) -> list[Any]:
        """For each value, what it has in common with the others of its option."""
        by_class = _by(type, values)
        is_ragged = _are_ragged(by_class.get(tuple, []))
        if len(by_class) == 1 and issubclass(cls := type(values[0]), tuple):
            lengths = itertools.repeat(None) if is_ragged else map(len, values)
            return list(zip(itertools.repeat(cls, len(values)), lengths))

        def key(value: Any) -> object:
            if (cls := type(value)) in NUMBERS or cls is str:
                return cls
            if isinstance(value, tuple):
                return cls, None if is_ragged and cls is tuple else len(value)
            if (place := self._bulk.places.get(id(value))) is not None:
                return "member", place[0].number
            return _array_option(value) or ("other", self._other(value))

        def is_uniform(cls: type, same: list[Any]) -> bool:
            if cls in NUMBERS or cls in (str, types.NoneType):
                return True
            places: list[Any] = list(map(self._bulk.places.get, map(id, same)))
            return all(places) and len(set(map(operator.itemgetter(0), places))) == 1

        if not all(itertools.starmap(is_uniform, by_class.items())):
            return list(map(key, values))
        keys = {cls: key(same[0]) for cls, same in by_class.items()}
        return list(map(keys.__getitem__, map(type, values)))

    def _option(self, key: Any, values: list[Any]) -> Option:
        if key is str:
            self.arrays.append(codes_of("".join(values)))
            self._offsets(values)
            return "string", set(map(len, values)) == {1}
        if key in NUMBERS:
            try:
                self.arrays.append(np.array(values, np.dtype(key)))
            except OverflowError:
                raise Irregular from None
            return "number", key
        if key[0] == "member":
            places = map(self._bulk.places.__getitem__, map(id, values))
            self.arrays.append(np.fromiter(map(operator.itemgetter(1), places), np.int64))
        elif key[0] == "array":
            self.arrays.append(self._handles(values))
        elif key[1] is None:
            self._offsets(values)
            return "ragged", self._column(list(itertools.chain.from_iterable(values)))
        elif key[0] != "other":
            parts = (list(map(operator.itemgetter(n), values)) for n in range(key[1]))
            return "tuple", objects.lasting_tuple_class(key[0]), tuple(map(self._column, parts))
        return key

    def _handles(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Rows for `fetch`. The owner of each is a header alone, whose object is the array."""
        rank, words = arrays[0].ndim, Header.SIZE // 8
        headers = np.zeros((len(arrays), words), np.int64)
        headers[:, Header.REFERENCES], headers[:, Header.OBJECT] = _FOR_EVER, list(map(id, arrays))
        rows = np.zeros((len(arrays), descriptor_words(rank)), np.int64)
        rows[:, Descriptor.OWNER] = headers.ctypes.data + Header.SIZE * np.arange(
            1, len(arrays) + 1
        )
        rows[:, Descriptor.DATA] = [each.ctypes.data for each in arrays]
        extents = [
            (*each.shape, *(step // each.itemsize for step in each.strides)) for each in arrays
        ]
        rows[:, Descriptor.SIZES :] = extents
        self._bulk.kept += [headers, arrays]
        return rows


def _contents(cls: type, members: list[Any]) -> Iterable[Any]:
    if cls in CONTAINERS:
        return map(dict if cls in MAPPINGS else list, members)
    is_plain = cls.__dictoffset__ and not objects.slot_descriptors(cls)
    return map(dict, map(vars, members)) if is_plain else map(objects.slots, members)


def _by(key: Callable[[Any], Hashable], values: list[Any]) -> dict[Any, list[Any]]:
    keys = list(map(key, values))
    if len(kinds := dict.fromkeys(keys)) == 1:
        return {keys[0]: values}
    return {
        k: list(itertools.compress(values, map(operator.is_, keys, itertools.repeat(k))))
        for k in kinds
    }


def _are_ragged(tuples: Sequence[tuple[object, ...]]) -> bool:
    lengths = set(map(len, tuples))
    return len(lengths) > _MOST_LENGTHS or max(lengths, default=0) > _LONGEST_TUPLE


def _parts(tuples: list[tuple[object, ...]]) -> list[list[object]]:
    """The items by position, if all the tuples are short and equally long; or else together."""
    if len(set(map(len, tuples))) > 1 or _are_ragged(tuples):
        return [list(itertools.chain.from_iterable(tuples))]
    return [list(map(operator.itemgetter(n), tuples)) for n in range(len(tuples[0]))]


def _array_option(value: Any) -> Any:
    if type(value) is not np.ndarray or value.dtype not in DTYPES or not value.flags.c_contiguous:
        return None
    return (
        ("array", value.dtype, value.ndim, value.flags.writeable) if value.flags.aligned else None
    )
