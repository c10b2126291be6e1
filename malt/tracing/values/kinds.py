"""The types of Python values where paths meet.

A kind says which parts of a value are fixed and which travel as atoms through an `if` or round
a loop. `describe` gives a value's kind, `join` the kind that holds two, `flatten` a value's atoms
and `Kind.build` the value that some atoms stand for.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import Any, TypeVar

import jax
import numpy as np

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.dtypes import INT
from malt.ir.jax_api import Var
from malt.ir.types import Atom, Aval, Handle, literal, scalar
from malt.signature import jax_values, objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Shape
from malt.tracing.core.context import TraceAgain, current
from malt.tracing.core.scalar import (
    Scalar,
    Size,
    atom_of,
    is_number,
    is_too_wide,
    known,
    python_value,
)
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values import containers, escapes, walk
from malt.tracing.values.basic_kinds import (
    ANY_SIZE,
    NOTHING,
    Buffer,
    Jax,
    Kind,
    Never,
    Number,
    Same,
    Scope,
    SelfDescribing,
)
from malt.tracing.values.copies import original_of
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.mixed import Mixed, Numbers
from malt.tracing.values.references import Ref, handle_of, key_of
from malt.tracing.values.remote import Remote
from malt.tracing.values.union import Union
from malt.tracing.values.wide import WideKind

K = TypeVar("K")
_MOST_NESTED = _MOST_ALIKE = 3


@dataclass(frozen=True)
class Record(Kind):
    """A tuple, a deferred value, or a mutable object that was made inside the region."""

    cls: type
    keys: tuple[Hashable, ...]
    items: tuple[Kind, ...]
    sample: object = field(compare=False, default=None)
    is_frozen: bool = False
    """Whether the object is reached in two ways, so that its copies may not change."""

    def avals(self) -> list[Aval]:
        return [aval for item in self.items for aval in item.avals()]

    def atoms(self, value: object) -> list[Atom]:
        contents = _contents(value)
        return [a for key, item in zip(self.keys, self.items) for a in flatten(item, contents[key])]

    def build(self, atoms: Iterator[Atom]) -> object:
        items = [item.build(atoms) for item in self.items]
        if issubclass(self.cls, Deferred):
            return self.cls.of(tuple(items))
        if issubclass(self.cls, tuple):
            return walk.make_tuple(self.cls, items)
        result = objects.blank(self.sample, self.cls)
        objects.set_slots(result, dict(zip(self.keys, items)))
        containers.note_copy(result, self.sample)
        if self.is_frozen:
            escapes.freeze(result)
        return result

    def merge(self, other: Kind) -> Kind | None:
        if not isinstance(other, Record) or (other.cls, other.keys) != (self.cls, self.keys):
            return None
        items = tuple(map(join, self.items, other.items))
        is_frozen = self.is_frozen or other.is_frozen
        return _require_finite(replace(self, items=items, is_frozen=is_frozen))

    def outline(self) -> Kind:
        return replace(self, items=tuple(item.outline() for item in self.items))

    def inner(self) -> tuple[Kind, ...]:
        return self.items


@dataclass(frozen=True)
class Closure(Kind):
    """A function that a call inside the region has made, with cells of its own."""

    code: CodeType
    namespace: int
    items: tuple[Kind, ...]
    sample: FunctionType = field(compare=False)

    def avals(self) -> list[Aval]:
        return [aval for item in self.items for aval in item.avals()]

    def atoms(self, value: FunctionType) -> list[Atom]:
        return [a for item, part in zip(self.items, _parts(value)) for a in flatten(item, part)]

    def build(self, atoms: Iterator[Atom]) -> FunctionType:
        defaults, *cells = (item.build(atoms) for item in self.items)
        result = FunctionType(self.code, self.sample.__globals__, None, defaults, tuple(cells))
        result.__name__, result.__doc__ = self.sample.__name__, self.sample.__doc__
        return result

    def merge(self, other: Kind) -> Kind | None:
        if not isinstance(other, Closure) or not self.holds(other.sample):
            return None
        items = tuple(map(join, self.items, other.items))
        return (
            None if any(isinstance(each, Either) for each in items) else replace(self, items=items)
        )

    def holds(self, value: object) -> bool:
        if not isinstance(value, FunctionType) or value.__code__ is not self.code:
            return False
        shared = (
            item.value is part
            for item, part in zip(self.items[1:], _parts(value)[1:])
            if isinstance(item, Same)
        )
        return id(value.__globals__) == self.namespace and all(shared)

    def outline(self) -> Kind:
        return Never()

    def inner(self) -> tuple[Kind, ...]:
        return self.items


@dataclass(frozen=True)
class Pytree(Kind):
    """One that only JAX can take apart, such as a `Partial`."""

    node: jax.tree_util.PyTreeDef
    children: Kind

    def avals(self) -> list[Aval]:
        return self.children.avals()

    def atoms(self, value: object) -> list[Atom]:
        return flatten(self.children, _one_level(value)[0])

    def build(self, atoms: Iterator[Atom]) -> object:
        return self.node.unflatten(self.children.build(atoms))

    def merge(self, other: Kind) -> Kind | None:
        if not isinstance(other, Pytree) or other.node != self.node:
            return None
        return Pytree(self.node, join(self.children, other.children))

    def holds(self, value: object) -> bool:
        return _is_closed_tree(value) and _one_level(value)[1] == self.node

    def outline(self) -> Kind:
        return Never()

    def inner(self) -> tuple[Kind, ...]:
        return (self.children,)


def _is_closed_tree(value: object) -> bool:
    is_open = isinstance(value, tuple | Staged | None) or objects.is_mutable(value)
    return not is_open and jax_values.is_node(type(value))


def _one_level(tree: object) -> tuple[tuple[object, ...], jax.tree_util.PyTreeDef]:
    children, node = jax.tree.flatten(tree, is_leaf=lambda each: each is not tree)
    return tuple(children), node


def _parts(function: FunctionType) -> tuple[object, ...]:
    return function.__defaults__ or (), *(function.__closure__ or ())


def _is_copied(function: FunctionType, scope: Scope) -> bool:
    """Whether it holds run-time values of the region, and nothing leads back to it."""

    def inner(value: object) -> Iterable[object]:
        if scope.is_old(value):
            return ()
        return _parts(value) if isinstance(value, FunctionType) else walk.children(value)

    if scope.loosens or function.__kwdefaults__ or vars(function):
        return False
    reached = list(walk.reachable(_parts(function), inner))
    is_local = (_has_atoms(x) and not _lasts(x, scope) for x in reached)
    return not any(each is function for each in reached) and any(is_local)


@dataclass(frozen=True)
class Either(Kind):
    options: tuple[Kind, ...]

    def avals(self) -> list[Aval]:
        return [scalar(INT), *(aval for option in self.options for aval in option.avals())]

    def atoms(self, value: object) -> list[Atom]:
        exact = [n for n, option in enumerate(self.options) if option == Same(value)]
        tag = exact[0] if exact else next(n for n, o in enumerate(self.options) if _holds(o, value))
        parts = (flatten(o, value if n == tag else NOTHING) for n, o in enumerate(self.options))
        return [literal(tag), *(atom for part in parts for atom in part)]

    def build(self, atoms: Iterator[Atom]) -> object:
        tag = next(atoms)
        options = [option.build(atoms) for option in self.options]
        if not isinstance(tag, Var):
            return options[int(tag.val)]
        current().builder.facts.limit(tag, 0, len(options) - 1)
        return Union(python_value(tag), options)

    def outline(self) -> Kind:
        return join(*(option.outline() for option in self.options))

    def inner(self) -> tuple[Kind, ...]:
        return self.options


def _contents(value: object) -> dict[Hashable, object]:
    return walk.items_of(value.parts if isinstance(value, Deferred) else value)


def _holds(kind: Kind, value: object) -> bool:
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


def describe(value: object, scope: Scope) -> Kind:
    value = known(adopt(value))
    if value is NOTHING:
        return Never()
    if isinstance(value, np.ndarray):
        value = current().library.as_array(value)
    if objects.is_mutable(value) and not scope.is_old(value):
        if id(value) in scope.open:
            escapes.needs_identity(
                value, "an object that contains itself leaves a branch or a loop"
            )
        _meet(value, scope)
        return _varying(value, replace(scope, open=(*scope.open, id(value))))
    if _is_closed_tree(value):
        children, node = _one_level(value)
        return Pytree(node, describe(children, scope))
    if isinstance(value, FunctionType) and not scope.is_old(value):
        if _is_copied(value, scope):
            parts = tuple(describe(each, scope) for each in _parts(value))
            return Closure(value.__code__, id(value.__globals__), parts, value)
        for cell in value.__closure__ or ():  # it goes on using these, and not their copies
            _meet(cell, scope)
    return Same(value) if _lasts(value, scope) else _varying(value, scope)


def describe_all(values: Mapping[K, object], scope: Scope) -> dict[K, Kind]:
    """The kinds of values that may share objects."""
    found = {key: describe(value, scope) for key, value in values.items()}
    if not scope.shared:
        return found
    scope.seen.clear()
    return {key: describe(value, scope) for key, value in values.items()}


def _meet(value: object, scope: Scope) -> None:
    if id(value) in scope.seen or escapes.is_copy(value):
        scope.shared.add(id(value))
    scope.seen[id(value)] = value


def _has_atoms(value: object) -> bool:
    return isinstance(value, Scalar | Array | Mixed | Remote | JaxValue) or objects.is_on_heap(
        value
    )


def _lasts(value: object, scope: Scope) -> bool:
    if is_number(value):
        return scope.outlives(value.atom) if isinstance(value, Scalar) else not scope.loosens
    if objects.is_on_heap(value):
        return scope.outlives(handle_of(value))
    if isinstance(value, Array):
        return all(map(scope.outlives, value.atoms()))
    if isinstance(value, JaxValue):
        return _lasts(value.data, scope)
    if isinstance(value, tuple | Deferred):
        return False
    if isinstance(value, Mixed):
        return all(scope.outlives(atom_of(each)) for each in (value._tag, *value._options))
    if isinstance(value, Union):
        parts = () if scope.is_old(value) else walk.reachable(value)
        held = filter(_has_atoms, parts)
        return _lasts(value._tag, scope) and all(_lasts(each, scope) for each in held)
    return not isinstance(value, SelfDescribing)


def _varying(value: Any, scope: Scope) -> Kind:
    """The kind of the values that are like this one."""
    if objects.is_on_heap(value):
        return Ref(key_of(value))
    if is_too_wide(value):
        return WideKind.between(value, value)
    if is_number(value):
        kind = Number.of(value)
        return replace(kind, natural=False, counter=False) if scope.loosens else kind
    if isinstance(value, Array):
        return Buffer.of(value, scope)
    if isinstance(value, JaxValue):
        return Jax(_varying(value.data, scope), value.weak, value.foreign)
    if isinstance(value, Union):
        scopes = [replace(scope, seen=dict(scope.seen)) for _ in value._options]
        found = list(map(describe, value._options, scopes))  # only one of them will exist
        for each in scopes:
            scope.seen.update(each.seen)
        return join(*found)
    if isinstance(value, SelfDescribing):
        return value.kind_in(scope)
    contents = _contents(value)
    items = tuple(describe(item, scope) for item in contents.values())
    cls = tuple if type(value) is Shape else type(value)
    is_frozen = id(value) in scope.shared and not scope.loosens
    return _require_finite(Record(cls, tuple(contents), items, value, is_frozen))


def loosened(kind: Kind) -> Kind:
    if not isinstance(kind, Same) or objects.is_mutable(kind.value):
        return kind
    value = kind.value
    is_staged = isinstance(value, Array | JaxValue | Union | SelfDescribing)
    if is_number(value) or is_staged or objects.is_on_heap(value):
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
            merged = option if option == kind else _merged(other, loose)
            if merged is not None:
                options[position] = merged
                break
        else:
            options.append(kind)
    if len(options) > _MOST_ALIKE:
        escapes.thin_out([each.value for each in options if isinstance(each, Same)], _MOST_ALIKE)
    return options[0] if len(options) == 1 else Either(tuple(options))


def _merged(a: Kind, b: Kind) -> Kind | None:
    a, b = _opened(a, b), _opened(b, a)
    merged = a.merge(b) or b.merge(a)
    if merged is None and isinstance(a, Number) and isinstance(b, Number):
        return Numbers.of([a, b])
    return merged


def _opened(kind: Kind, other: Kind) -> Kind:
    """A pytree of JAX values that meets a new one like it travels by value.

    As one option of a union, it would have all that uses it traced twice.
    """
    if not isinstance(kind, Same) or not isinstance(other, Record):
        return kind
    tree = kind.value
    if type(tree) is not other.cls or not objects.is_mutable(tree):
        return kind
    if tuple(_contents(tree)) != other.keys or not escapes.is_tree(other.sample):
        return kind
    escapes.freeze(tree, escapes.Trees)
    record = _varying(tree, Scope(current().builder.is_visible, lambda _: True))
    return replace(record, is_frozen=True)  # type: ignore[type-var]


def mapped(kind: Kind, function: Callable[[Kind], Kind]) -> Kind:
    """The kind with `function` of each part that does not nest."""
    if isinstance(kind, Record | Closure):
        return replace(kind, items=tuple(mapped(item, function) for item in kind.items))
    if isinstance(kind, Either):
        return Either(tuple(mapped(option, function) for option in kind.options))
    return function(kind)


def is_complete(kind: Kind) -> bool:
    """Whether nothing of an outline is left in a kind."""
    if isinstance(kind, Buffer):
        return ANY_SIZE not in kind.sizes
    if isinstance(kind, Jax):
        return is_complete(kind.data)
    if isinstance(kind, Record) and Never() in kind.items:
        return False
    return all(map(is_complete, kind.inner()))


def flatten(kind: Kind, value: object) -> list[Atom]:
    value = known(adopt(value))
    if isinstance(kind, Same | Never):
        return []
    if value is NOTHING:
        return list(map(_placeholder, kind.avals()))
    if isinstance(value, np.ndarray):
        value = current().library.as_array(value)
    if isinstance(value, Mixed):
        options = kind.options if isinstance(kind, Either) else [kind]
        if Same(value) in options or any(
            isinstance(k, Numbers) and k.holds(value) for k in options
        ):
            return kind.atoms(value)
    if isinstance(value, Union):
        return _flatten_union(kind, value._tag, value._options)
    return kind.atoms(value)


def _flatten_union(kind: Kind, tag: Size, options: Sequence[object]) -> list[Atom]:
    """Options that are constants of the kind need no branch, but only another tag."""
    fixed = kind.options if isinstance(kind, Either) else ()
    tags = [next((n for n, k in enumerate(fixed) if k == Same(each)), None) for each in options]
    others = [number for number, new in enumerate(tags) if new is None]
    if others and (atoms := _side_by_side(fixed, tag, options, tags)) is not None:
        return atoms

    def from_here(pending: list[int]) -> list[Atom]:
        if not pending:
            return [_renumbered(tag, [new or 0 for new in tags]), *flatten(kind, NOTHING)[1:]]
        if len(pending) == 1 and len(others) == len(options):
            return flatten(kind, options[pending[0]])
        return nests.raw_if(
            tag == pending[0],
            lambda: flatten(kind, options[pending[0]]),
            lambda: from_here(pending[1:]),
        )

    return from_here(others)


def _side_by_side(
    fixed: Sequence[Kind], tag: Size, options: Sequence[object], tags: list[int | None]
) -> list[Atom] | None:
    """Remote objects need no branch either, where each option keeps its own channels."""
    if not any(isinstance(each, Remote) for each in options):
        return None
    places: dict[int, object] = {}
    for value, place in zip(options, tags):
        if place is None and isinstance(value, Scalar | Remote | Array):
            place = next((n for n, kind in enumerate(fixed) if _holds(kind, value)), None)
        if place is None or place in places:
            return None
        places[place] = value
    with current().builder.inside(Block()) as trial:
        own = {n: flatten(fixed[n], value) for n, value in places.items()}
    if trial.eqns:  # which must not run for an option that is not taken
        return None
    channels = [own[n] if n in own else flatten(kind, NOTHING) for n, kind in enumerate(fixed)]
    return [_renumbered(tag, list(places)), *(atom for each in channels for atom in each)]


def _renumbered(tag: Size, numbers: list[int]) -> Atom:
    if len(set(numbers)) == 1:
        return literal(numbers[0])
    if numbers == list(range(len(numbers))):
        return atom_of(tag)
    table = np.array(numbers)
    (handle,) = current().builder.emit(
        p.constant, [], [Handle.dense_of(INT, table.shape)], value=table
    )
    return Array(handle).load(tag).atom


def _placeholder(aval: Aval) -> Atom:
    if isinstance(aval, Handle):
        return current().builder.emit(p.undefined, [], [aval])[0]
    return literal(0, aval.dtype)


def _require_finite(record: Record) -> Record:
    """A class that holds a choice of its own instances would have a deeper kind with each trace."""

    def depth(kind: Kind, is_choice: bool) -> int:
        if isinstance(kind, Record):
            is_own = is_choice and kind.cls is record.cls
            return is_own + max((depth(item, is_choice) for item in kind.items), default=0)
        return max((depth(inner, True) for inner in kind.inner()), default=0)

    if objects.is_mutable(record.sample) and current().policy.on_heap is not None:
        most = 0 if objects.fits_a_record(original_of(record.cls)) else _MOST_NESTED
        if depth(record, False) > most and escapes.escape(record.sample):
            raise TraceAgain
    return record
