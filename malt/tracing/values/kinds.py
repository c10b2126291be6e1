"""The types of Python values where paths meet.

A kind says which parts of a value are fixed and which travel as atoms through an `if` or round
a loop. `describe` gives a value's kind, `join` the kind that holds two, `flatten` a value's atoms
and `Kind.build` the value that some atoms stand for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.ir.jax_api import Var
from malt.ir.linear import Linear
from malt.ir.types import Atom, Handle, literal, scalar
from malt.rewriter.operators import Operators
from malt.tracing.core import nests, registry
from malt.tracing.core.array import Array, Shape, memory_order
from malt.tracing.core.context import current, user_location
from malt.tracing.core.scalar import (
    Scalar,
    as_scalar,
    atom_of,
    cast,
    dtype_of,
    is_number,
    is_python,
    known,
    python_value,
)
from malt.tracing.values import objects
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.text import Text
from malt.tracing.values.union import Union

NOTHING = Operators.NOTHING

# A counter starts below the first bound and moves by at most the step at a time, so it would
# take years of counting to pass the second. Its increments need no overflow check.
_COUNTER_START, _COUNTER_STEP, _COUNTER_LIMIT = 2**58, 16, 2**62


class Kind:
    def avals(self) -> list[Any]:
        return []

    def atoms(self, value: Any) -> list[Atom]:
        """The atoms of a value that this kind holds, and that is not a union."""
        return []

    def build(self, atoms: Iterator[Atom]) -> Any:
        raise NotImplementedError

    def merge(self, other: Any) -> Kind | None:
        """The one kind that holds both, if there is one short of a union."""
        return None

    def outline(self) -> Kind:
        """As much of this kind as means something in another trace of the same code."""
        return self


@dataclass(frozen=True)
class Never(Kind):
    """No value: the path raises, or nothing reads what it gives."""

    def build(self, atoms: Iterator[Atom]) -> Any:
        return NOTHING


@dataclass(frozen=True, eq=False)
class Same(Kind):
    """One particular value."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and objects.identical(self.value, other.value)

    def build(self, atoms: Iterator[Atom]) -> Any:
        return self.value

    def outline(self) -> Kind:
        lasting = self.value is None or isinstance(self.value, str | bool | int | float)
        return self if lasting else Never()


@dataclass(frozen=True)
class Number(Kind):
    dtype: np.dtype
    python: bool
    natural: bool = False
    counter: bool = False
    range: tuple[int, int] | None = field(default=None, compare=False)
    """For a Python integer, bounds on its value."""

    @staticmethod
    def of(value: Any) -> Number:
        if dtype_of(value) != INT:
            return Number(dtype_of(value), is_python(value))
        if type(value) is int and not -(2**63) <= value < 2**63:
            return Number(INT, True, range=(value, value))
        trace = current()
        facts = trace.builder.facts
        form = facts.form(atom_of(value))
        low, high = facts.interval(form)
        counter = max(-low, high) <= _COUNTER_START or any(
            max(map(abs, facts.interval(form - Linear.of(var) * factor))) <= _COUNTER_STEP
            for var, factor in form.terms.items()
            if var in trace.counters and abs(factor) == 1
        )
        return Number(INT, is_python(value), facts.holds(form), counter, (low, high))

    def avals(self) -> list[Any]:
        return [scalar(self.dtype)]

    def atoms(self, value: Any) -> list[Atom]:
        return [cast(as_scalar(value) if self.dtype == INT else value, self.dtype).atom]

    def build(self, atoms: Iterator[Atom]) -> Any:
        atom, trace = next(atoms), current()
        if isinstance(atom, Var) and (self.natural or self.counter):
            limit = _COUNTER_LIMIT if self.counter else 2**63
            trace.builder.facts.limit(atom, 0 if self.natural else -limit, limit)
            trace.counters.update([atom] if self.counter else [])
        return known(Scalar(atom, self.python))

    def merge(self, other: Any) -> Kind | None:
        if not isinstance(other, Number):
            return None
        if self.python == other.python:
            dtype = np.promote_types(self.dtype, other.dtype)
        else:
            weak, strong = (self, other) if self.python else (other, self)
            dtype = np.result_type(strong.dtype, weak.dtype.type(0).item())
            if weak.dtype == INT and dtype.kind in "iu" and dtype != INT:
                limits, (low, high) = np.iinfo(dtype), weak.range or (-(2**63), 2**63)
                if low < limits.min or high > limits.max:
                    return None  # promotion would lose the Python integer's value
        both = dtype == self.dtype == other.dtype == INT
        ranges = [each.range for each in (self, other) if each.range]
        return Number(
            dtype,
            self.python and other.python,
            both and self.natural and other.natural,
            both and self.counter and other.counter,
            (min(r[0] for r in ranges), max(r[1] for r in ranges)) if len(ranges) == 2 else None,
        )


_ANY_SIZE = "any"
"""In an outline, a size that stayed as it was before the loop."""


@dataclass(frozen=True)
class Buffer(Kind):
    """A NumPy array. The handle has its axes in the order that they have in memory."""

    handle: Handle
    order: tuple[int, ...]
    sizes: tuple[Any, ...]
    """For each of the array's own axes: an integer, a variable, or None if it travels."""
    writeable: bool | None
    c_order: Handle = field(compare=False)

    @staticmethod
    def of(array: Array, scope: Scope) -> Buffer:
        order = tuple(range(array.ndim) if scope.loosens else memory_order([array]))
        sizes = tuple(
            size if isinstance(size, int) else size.atom if scope.outlives(size.atom) else None
            for size in array.sizes
        )
        writeable = None if isinstance(array.writeable, Scalar) else bool(array.writeable)
        return Buffer(
            array.permute(order).handle_type(), order, sizes, writeable, array.handle_type()
        )

    def avals(self) -> list[Any]:
        return [self.handle, *([scalar(BOOL)] if self.writeable is None else [])]

    def atoms(self, value: Any) -> list[Atom]:
        flag = [atom_of(value.writeable)] if self.writeable is None else []
        return [value.permute(self.order).handle(), *flag]

    def build(self, atoms: Iterator[Atom]) -> Any:
        handle = next(atoms)
        sizes = [self.sizes[axis] for axis in self.order]
        shape = [python_value(size) if isinstance(size, Var) else size for size in sizes]
        writeable = python_value(next(atoms)) if self.writeable is None else self.writeable
        places = [self.order.index(axis) for axis in range(len(sizes))]
        array = Array(handle, shape, writeable).permute(places)
        array.is_alias = True
        return array

    def merge(self, other: Any) -> Kind | None:
        """Arrays in different memory orders stay apart: that decides what `ravel` gives, say."""
        return (
            self.merge_in_any_order(other) if getattr(other, "order", None) == self.order else None
        )

    def merge_in_any_order(self, other: Any) -> Kind | None:
        if not isinstance(other, Buffer) or other.handle.dtype != self.handle.dtype:
            return None
        if len(other.sizes) != len(self.sizes):
            return None
        sizes = tuple(
            b if a == _ANY_SIZE else a if b in (a, _ANY_SIZE) else None
            for a, b in zip(self.sizes, other.sizes)
        )
        writeable = self.writeable if self.writeable == other.writeable else None
        c_order = self.c_order.join(other.c_order)
        if self.order == other.order:
            return Buffer(self.handle.join(other.handle), self.order, sizes, writeable, c_order)
        return Buffer(c_order, tuple(range(len(sizes))), sizes, writeable, c_order)

    def outline(self) -> Kind:
        return replace(
            self, sizes=tuple(_ANY_SIZE if isinstance(s, Var) else s for s in self.sizes)
        )


@dataclass(frozen=True)
class Jax(Kind):
    data: Any
    weak: bool
    key_dtype: Any

    def avals(self) -> list[Any]:
        return self.data.avals()

    def atoms(self, value: Any) -> list[Atom]:
        if isinstance(value, Array):  # the NumPy array may change, and the JAX value may not
            value = nests.copy(value)
        data = value.data if isinstance(value, JaxValue) else value
        return self.data.atoms(data)

    def build(self, atoms: Iterator[Atom]) -> Any:
        data = self.data.build(atoms)
        return JaxValue(
            data if isinstance(data, Array) else as_scalar(data), self.weak, self.key_dtype
        )

    def merge(self, other: Any) -> Kind | None:
        if isinstance(other, Buffer) and other.sizes:
            dense = Handle.dense_of(other.handle.dtype, other.c_order.shape)
            other = Jax(
                Buffer(dense, tuple(sorted(other.order)), other.sizes, True, dense), False, None
            )
        elif isinstance(other, Number):
            other = Jax(replace(other, python=False), other.python, None)
        if not isinstance(other, Jax) or other.key_dtype != self.key_dtype:
            return None
        if isinstance(self.data, Number) and isinstance(other.data, Number):
            data: Any = replace(self.data, python=self.weak).merge(
                replace(other.data, python=other.weak)
            )
            data = data and replace(data, python=False)
        else:
            data = (
                isinstance(self.data, Buffer) and self.data.merge_in_any_order(other.data) or None
            )
        return data and Jax(data, self.weak and other.weak, self.key_dtype)

    def outline(self) -> Kind:
        return replace(self, data=self.data.outline())


@dataclass(frozen=True)
class Record(Kind):
    """A tuple, a string in the making, or a mutable object that was made inside the region."""

    cls: type
    keys: tuple[Any, ...]
    items: tuple[Kind, ...]
    sample: Any = field(compare=False, default=None)

    def avals(self) -> list[Any]:
        return [aval for item in self.items for aval in item.avals()]

    def atoms(self, value: Any) -> list[Atom]:
        contents = _contents(value)
        return [a for key, item in zip(self.keys, self.items) for a in flatten(item, contents[key])]

    def build(self, atoms: Iterator[Atom]) -> Any:
        items = [item.build(atoms) for item in self.items]
        if self.cls is Text:
            return Text(tuple(items))
        if issubclass(self.cls, tuple):
            return objects.make_tuple(self.cls, items)
        result = objects.blank(self.sample, self.cls)
        objects.set_slots(result, dict(zip(self.keys, items)))
        return result

    def merge(self, other: Any) -> Kind | None:
        if not isinstance(other, Record) or (other.cls, other.keys) != (self.cls, self.keys):
            return None
        return replace(self, items=tuple(map(join, self.items, other.items)))

    def outline(self) -> Kind:
        return replace(self, items=tuple(item.outline() for item in self.items))


@dataclass(frozen=True)
class Either(Kind):
    options: tuple[Kind, ...]

    def avals(self) -> list[Any]:
        return [scalar(INT), *(aval for option in self.options for aval in option.avals())]

    def atoms(self, value: Any) -> list[Atom]:
        exact = [n for n, option in enumerate(self.options) if option == Same(value)]
        tag = exact[0] if exact else next(n for n, o in enumerate(self.options) if _holds(o, value))
        parts = (flatten(o, value if n == tag else NOTHING) for n, o in enumerate(self.options))
        return [literal(tag), *(atom for part in parts for atom in part)]

    def build(self, atoms: Iterator[Atom]) -> Any:
        tag = next(atoms)
        options = [option.build(atoms) for option in self.options]
        if not isinstance(tag, Var):
            return options[int(tag.val)]
        current().builder.facts.limit(tag, 0, len(options) - 1)
        return Union(python_value(tag), options)

    def outline(self) -> Kind:
        return join(*(option.outline() for option in self.options))


def _contents(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | Text):
        return dict(enumerate(value.parts if isinstance(value, Text) else value))
    return objects.slots(value)


def _holds(kind: Kind, value: Any) -> bool:
    """Whether a value belongs to this option of a union."""
    if hasattr(kind, "holds"):
        return kind.holds(value)
    if isinstance(kind, Record):
        cls = tuple if type(value) is Shape else type(value)
        return cls is kind.cls and tuple(_contents(value)) == kind.keys
    if isinstance(kind, Same) or objects.is_mutable(value):
        return False
    other = loosened(Same(value))
    return (kind.merge(other) or other.merge(kind)) is not None


@dataclass
class Scope:
    """Tells what outlives a region from what must be carried out of it."""

    outlives: Callable[[Atom], bool]
    is_old: Callable[[Any], bool]
    loosens: bool = False
    """Whether the kind is for a list's items: then constants travel too, and arrays as they are."""
    seen: dict[int, Any] = field(default_factory=dict)
    has_aliases: bool = False
    """Whether one new mutable object was met twice, so that copies would come apart."""


def describe(value: Any, scope: Scope) -> Kind:
    value = known(adopt(value))
    if value is NOTHING:
        return Never()
    if isinstance(value, np.ndarray):
        value = registry.HOOKS["as_array"](value)
    if objects.is_mutable(value) and not scope.is_old(value):
        if id(value) in scope.seen or _is_frozen(value):
            scope.has_aliases = True
        scope.seen[id(value)] = value
        return _varying(value, scope)
    return Same(value) if _lasts(value, scope) else _varying(value, scope)


def _is_frozen(value: Any) -> bool:
    """Whether this is a copy already, so that a further copy of it must not change either."""
    return not hasattr(type(value), "kind_in") and any(
        node is value for node, _, _ in current().frozen
    )


def _lasts(value: Any, scope: Scope) -> bool:
    if is_number(value):
        return scope.outlives(value.atom) if isinstance(value, Scalar) else not scope.loosens
    if isinstance(value, Array):
        return all(map(scope.outlives, value.atoms()))
    if isinstance(value, JaxValue):
        return _lasts(value.data, scope)
    if isinstance(value, tuple | Text):
        return False
    if isinstance(value, Union):
        return _lasts(value._tag, scope)
    return not hasattr(type(value), "kind_in")


def _varying(value: Any, scope: Scope) -> Kind:
    """The kind of the values that are like this one."""
    if is_number(value):
        kind = Number.of(value)
        return replace(kind, natural=False, counter=False) if scope.loosens else kind
    if isinstance(value, Array):
        return Buffer.of(value, scope)
    if isinstance(value, JaxValue):
        return Jax(_varying(value.data, scope), value.weak, value.key_dtype)
    if isinstance(value, Union):
        return join(*(describe(option, scope) for option in value._options))
    if hasattr(type(value), "kind_in"):
        return value.kind_in(scope)
    contents = _contents(value)
    items = tuple(describe(item, scope) for item in contents.values())
    return Record(tuple if type(value) is Shape else type(value), tuple(contents), items, value)


def loosened(kind: Kind) -> Kind:
    if not isinstance(kind, Same) or objects.is_mutable(kind.value):
        return kind
    value = kind.value
    if (
        is_number(value)
        or isinstance(value, Array | JaxValue | Union)
        or hasattr(type(value), "kind_in")
    ):
        return _varying(value, Scope(current().builder.is_visible, lambda _: True))
    return kind


def join(*kinds: Kind) -> Kind:
    present = [kind for kind in kinds if not isinstance(kind, Never)]
    if all(kind == present[0] for kind in present):
        return present[0] if present else Never()
    options: list[Kind] = []
    pending = present[::-1]
    while pending:
        kind = pending.pop()
        loose = loosened(kind)
        if isinstance(loose, Either):
            pending += loose.options[::-1]
            continue
        for position, option in enumerate(options):
            other = loosened(option)
            merged = option if option == kind else other.merge(loose) or loose.merge(other)
            if merged is not None:
                options[position] = merged
                break
        else:
            options.append(kind)
    return options[0] if len(options) == 1 else Either(tuple(options))


def is_complete(kind: Kind) -> bool:
    """Whether nothing of an outline is left in a kind."""
    if isinstance(kind, Buffer):
        return _ANY_SIZE not in kind.sizes
    if isinstance(kind, Jax):
        return is_complete(kind.data)
    return all(map(is_complete, getattr(kind, "options", None) or getattr(kind, "items", ())))


def flatten(kind: Kind, value: Any) -> list[Atom]:
    value = known(adopt(value))
    if isinstance(kind, Same | Never):
        return []
    if value is NOTHING:
        return list(map(_placeholder, kind.avals()))
    if isinstance(value, np.ndarray):
        value = registry.HOOKS["as_array"](value)
    return (
        _flatten_union(kind, value._tag, value._options)
        if isinstance(value, Union)
        else kind.atoms(value)
    )


def _flatten_union(kind: Kind, tag: Any, options: Sequence[Any], first: int = 0) -> list[Atom]:
    if first == len(options) - 1:
        return flatten(kind, options[first])
    return nests.raw_if(
        tag == first,
        lambda: flatten(kind, options[first]),
        lambda: _flatten_union(kind, tag, options, first + 1),
    )


def _placeholder(aval: Any) -> Atom:
    if isinstance(aval, Handle):
        return current().builder.emit(p.undefined, [], [aval])[0]
    return literal(0, aval.dtype)


def freeze(value: Any, is_old: Callable[[Any], bool] = lambda _: False) -> None:
    """Forbid changes to the mutable objects in a value, which are copies of shared ones."""
    for each in objects.reachable(value):
        if objects.is_mutable(each) and not is_old(each):
            current().frozen.append((each, objects.slots(each), user_location()))
