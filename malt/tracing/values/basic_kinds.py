"""The kinds of single values: constants, numbers and arrays. `kinds` has those that nest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import numpy as np
from jax.dtypes import canonicalize_dtype

from malt.ir.dtypes import BOOL, INT
from malt.ir.jax_api import Var
from malt.ir.linear import Linear
from malt.ir.types import Atom, Aval, Handle, scalar
from malt.rewriter.operators import Operators
from malt.signature import objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import current
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    as_scalar,
    atom_of,
    cast,
    dtype_of,
    is_number,
    is_python,
    is_too_wide,
    known,
    python_value,
)
from malt.tracing.values.jax_value import JaxValue

NOTHING = Operators.NOTHING


# A counter starts below the first bound and moves by at most the step at a time, so it would
# take years of counting to pass the second. Its increments need no overflow check.
_COUNTER_START, _COUNTER_STEP, _COUNTER_LIMIT = 2**58, 16, 2**62


class _Counters(set[Var]):
    """The variables of this trace that are counters."""


class Kind:
    def avals(self) -> list[Aval]:
        return []

    def atoms(self, value: Any) -> list[Atom]:
        """The atoms of a value that this kind holds, and that is not a union."""
        return []

    def build(self, atoms: Iterator[Atom]) -> Any:
        raise NotImplementedError

    def merge(self, other: Kind) -> Kind | None:
        """The one kind that holds both, if there is one short of a union."""
        return None

    def outline(self) -> Kind:
        """As much of this kind as means something in another trace of the same code."""
        return self

    def inner(self) -> tuple[Kind, ...]:
        """The kinds that it is made of."""
        return ()

    def constants(self) -> Iterator[object]:
        return (value for kind in self.inner() for value in kind.constants())

    def is_storable(self) -> bool:
        """Whether the items of a list in memory can have this kind."""
        return all(kind.is_storable() for kind in self.inner())

    def as_number(self) -> Number | None:
        """For numbers, the one type that JAX or C would give them all."""
        return None


class SelfDescribing:
    """A value that gives its own kind."""

    __slots__ = ()

    def kind_in(self, scope: Scope) -> Kind:
        raise NotImplementedError


@dataclass(frozen=True)
class Never(Kind):
    """No value: the path raises, or nothing reads what it gives."""

    def build(self, atoms: Iterator[Atom]) -> object:
        return NOTHING


@dataclass(frozen=True, eq=False)
class Same(Kind):
    """One particular value."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and _is_alike(self.value, other.value)

    def build(self, atoms: Iterator[Atom]) -> object:
        return self.value

    def constants(self) -> Iterator[object]:
        yield self.value

    def outline(self) -> Kind:
        lasting = self.value is None or isinstance(self.value, str | bool | int | float)
        return self if lasting else Never()


def _is_alike(a: object, b: object) -> bool:
    """Tracing the same code again makes new objects for the same scalar, or the same closure."""
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.atom is b.atom and a.python == b.python
    if isinstance(a, FunctionType) and isinstance(b, FunctionType):
        return list(map(id, _makings(a))) == list(map(id, _makings(b)))
    return objects.identical(a, b)


def _makings(function: FunctionType) -> list[object]:
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [function.__code__, function.__globals__, *(function.__closure__ or ()), *defaults]


@dataclass(frozen=True)
class Number(Kind):
    """Numbers of one type. `mixed` has the kind for several."""

    dtype: np.dtype
    python: bool
    natural: bool = False
    counter: bool = False

    @staticmethod
    def of(value: NumberLike) -> Number:
        if dtype_of(value) != INT:
            return Number(dtype_of(value), is_python(value))
        trace = current()
        facts = trace.builder.facts
        form = facts.form(atom_of(value))
        low, high = facts.interval(form)
        counter = max(-low, high) <= _COUNTER_START or any(
            max(map(abs, facts.interval(form - Linear.of(var) * factor))) <= _COUNTER_STEP
            for var, factor in form.terms.items()
            if var in trace.state(_Counters) and abs(factor) == 1
        )
        return Number(INT, is_python(value), facts.holds(form), counter)

    def avals(self) -> list[Aval]:
        return [scalar(self.dtype)]

    def atoms(self, value: NumberLike) -> list[Atom]:
        return [cast(as_scalar(value) if self.dtype == INT else value, self.dtype).atom]

    def build(self, atoms: Iterator[Atom]) -> NumberLike:
        atom, trace = next(atoms), current()
        if isinstance(atom, Var) and (self.natural or self.counter):
            limit = _COUNTER_LIMIT if self.counter else 2**63
            trace.builder.facts.limit(atom, 0 if self.natural else -limit, limit)
            if self.counter:
                trace.state(_Counters).add(atom)
        return known(Scalar(atom, self.python))

    def merge(self, other: Kind) -> Number | None:
        if not isinstance(other, Number) or (self.dtype, self.python) != (
            other.dtype,
            other.python,
        ):
            return None
        return replace(
            self, natural=self.natural and other.natural, counter=self.counter and other.counter
        )

    def holds(self, value: object) -> bool:
        if not is_number(value) or is_too_wide(value):
            return False
        return (dtype_of(value), is_python(value)) == (self.dtype, self.python)

    def as_number(self) -> Number:
        return self


def promoted(*kinds: Number) -> Number:
    """The type that NumPy gives a result of these."""
    examples = [kind.dtype.type(0).item() if kind.python else kind.dtype for kind in kinds]
    return Number(np.result_type(*examples), all(kind.python for kind in kinds))


ANY_SIZE = "any"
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

    def avals(self) -> list[Aval]:
        return [self.handle, *([scalar(BOOL)] if self.writeable is None else [])]

    def atoms(self, value: Array) -> list[Atom]:
        flag = [atom_of(value.writeable)] if self.writeable is None else []
        return [value.permute(self.order).handle(), *flag]

    def build(self, atoms: Iterator[Atom]) -> Array:
        handle = next(atoms)
        sizes = [self.sizes[axis] for axis in self.order]
        shape = [python_value(size) if isinstance(size, Var) else size for size in sizes]
        writeable = python_value(next(atoms)) if self.writeable is None else self.writeable
        places = [self.order.index(axis) for axis in range(len(sizes))]
        array = Array(handle, shape, writeable).permute(places)
        array.is_alias = True
        return array

    def merge(self, other: Kind) -> Kind | None:
        """Arrays in different memory orders stay apart: that decides what `ravel` gives, say."""
        if isinstance(other, Buffer) and other.order == self.order:
            return self.merge_in_any_order(other)
        return None

    def merge_in_any_order(self, other: Kind) -> Buffer | None:
        if not isinstance(other, Buffer) or other.handle.dtype != self.handle.dtype:
            return None
        if len(other.sizes) != len(self.sizes):
            return None
        sizes = tuple(
            b if a == ANY_SIZE else a if b in (a, ANY_SIZE) else None
            for a, b in zip(self.sizes, other.sizes)
        )
        writeable = self.writeable if self.writeable == other.writeable else None
        c_order = self.c_order.join(other.c_order)
        if self.order == other.order:
            return Buffer(self.handle.join(other.handle), self.order, sizes, writeable, c_order)
        return Buffer(c_order, tuple(range(len(sizes))), sizes, writeable, c_order)

    def outline(self) -> Kind:
        return replace(self, sizes=tuple(ANY_SIZE if isinstance(s, Var) else s for s in self.sizes))


@dataclass(frozen=True)
class Jax(Kind):
    data: Kind
    weak: bool
    foreign: object

    def avals(self) -> list[Aval]:
        return self.data.avals()

    def atoms(self, value: object) -> list[Atom]:
        if isinstance(value, Array):  # the NumPy array may change, and the JAX value may not
            source, dtype = value, self.data.avals()[0].dtype
            value = nests.generate(source.sizes, lambda *index: cast(source.load(*index), dtype))
        data = value.data if isinstance(value, JaxValue) else value
        return self.data.atoms(data)

    def build(self, atoms: Iterator[Atom]) -> JaxValue:
        data = self.data.build(atoms)
        return JaxValue(
            data if isinstance(data, Array) else as_scalar(data), self.weak, self.foreign
        )

    def merge(self, other: Kind) -> Kind | None:
        if isinstance(other, Buffer) and other.sizes:
            dense = Handle.dense_of(canonicalize_dtype(other.handle.dtype), other.c_order.shape)
            other = Jax(
                Buffer(dense, tuple(sorted(other.order)), other.sizes, True, dense), False, None
            )
        elif (number := other.as_number()) is not None:
            other = Jax(Number(canonicalize_dtype(number.dtype), False), number.python, None)
        if not isinstance(other, Jax) or other.foreign != self.foreign:
            return None
        data: Kind | None = None
        if isinstance(self.data, Number) and isinstance(other.data, Number):
            own, theirs = (
                replace(self.data, python=self.weak),
                replace(other.data, python=other.weak),
            )
            wider = Number(canonicalize_dtype(promoted(own, theirs).dtype), False)
            data = replace(own.merge(theirs) or wider, python=False)
        elif isinstance(self.data, Buffer):
            data = self.data.merge_in_any_order(other.data)
        return None if data is None else Jax(data, self.weak and other.weak, self.foreign)

    def outline(self) -> Kind:
        return replace(self, data=self.data.outline())


@dataclass
class Scope:
    """Tells what outlives a region from what must be carried out of it."""

    outlives: Callable[[Atom], bool]
    is_old: Callable[[object], bool]
    loosens: bool = False
    """Whether the kind is for a list's items: then constants travel too, and arrays as they are."""
    open: tuple[int, ...] = ()
    """The objects that are being described."""
    seen: dict[int, object] = field(default_factory=dict)
    shared: set[int] = field(default_factory=set)
    """The new mutable objects that were met twice, so that their copies would come apart."""
