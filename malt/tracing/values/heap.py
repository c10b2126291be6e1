"""Puts objects on the heap, where an attribute is a load or a store.

An object keeps its identity in the trace, and gets a subclass that has a property for each
attribute. That serves the user's objects and malt's own containers alike.
"""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.types import RECORD, Atom, Handle, is_inexact, is_literal, literal
from malt.runtime.native.layout import Record
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    NeedsValue,
    TraceAgain,
    current,
    fail,
    natively,
    refuse,
    state,
    user_location,
)
from malt.tracing.core.scalar import Condition, Scalar, apply, cast, make_complex, parts
from malt.tracing.values import escapes, kinds, walk
from malt.tracing.values.basic_kinds import Kind, Never, Same, Scope
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import Copies, Originals, is_local, original_of
from malt.tracing.values.escapes import CALLERS, CONTAINERS, is_chosen
from malt.tracing.values.references import Heap, Layout, Place, Species, handle_of, key_of
from malt.tracing.values.snapshot import OpenSnapshots
from malt.tracing.values.union import unless_unbound

K = TypeVar("K")


def made(instance: object) -> None:
    """Take note of a new instance of one of the user's classes."""
    if objects.is_mutable(instance) and is_chosen(key := escapes.class_key(type(instance))):
        move(instance, key)


def share(value: object, site: Hashable = None) -> None:
    """Move what should be on the heap there, in a value that is about to be stored."""
    if not current().policy.on_heap:
        return
    site = site or user_location()
    for number, each in enumerate(walk.reachable(value, _unless_callers)):
        if not objects.is_mutable(each) or id(each) in state(Copies) or escapes.is_copy(each):
            continue
        if isinstance(each, Collection) or hasattr(type(each), "growable"):
            if is_chosen(CONTAINERS):
                each = each if isinstance(each, Collection) else each.growable()  # type: ignore[attr-defined]
                move(each, (type(each).__qualname__, site, number))
        else:
            made(each)


def _unless_callers(value: object) -> Iterable[object]:
    return () if id(value) in state(Copies) else walk.children(value)


def move_again(node: Any) -> bool:
    """Move an object that a branch or a loop has moved, ahead of that. Gives whether it is one."""
    key = state(Heap).keys.get(id(node))
    if key is not None and not objects.is_on_heap(node):
        move(node.growable() if hasattr(type(node), "growable") else node, key)
    return key is not None


def stored_kind(value: object, site: Hashable = None) -> Kind:
    """The kind under which a value goes into memory. What that copies may no longer change.

    An inner list keeps its items in memory that the copy shares, so those can still be assigned.
    """
    share(value, site)
    for each in walk.reachable(value, _copied_parts):
        if hasattr(type(each), "growable") and not _is_kept(each):
            each.growable()  # type: ignore[attr-defined]
    parts = list(walk.reachable(value, _copied_parts))
    holders = collections.Counter(id(inner) for each in parts for inner in _copied_parts(each))
    for each in filter(objects.is_mutable, parts):
        is_shared = holders[id(each)] > 1 or escapes.is_copy(each)
        if is_shared or any(loop.is_old(each) for loop in state(OpenSnapshots)):
            state(escapes.Repeated).add(type(each))
    freeze(value)
    return kinds.describe(value, Scope(lambda _: False, _is_kept, loosens=True))


def freeze(value: object) -> None:
    for each in walk.reachable(value, _copied_parts):
        if objects.is_mutable(each) and not _is_kept(each):
            escapes.freeze(each)


def _is_kept(value: object) -> bool:
    return is_chosen(CALLERS) and id(value) in state(Copies)


def _copied_parts(value: object) -> Iterable[object]:
    return () if _is_kept(value) else walk.children(value)


def kinds_of(values: Mapping[K, object], scope: Scope) -> dict[K, Kind]:
    """Those of values that leave a region together. A container that two share is not copied."""
    found = kinds.describe_all(values, scope)
    shared = [scope.seen[each] for each in scope.shared if each in scope.seen]
    if not shared or not is_chosen(CONTAINERS):
        return found
    share(tuple(each for each in scope.seen.values() if id(each) in scope.shared))
    return kinds.describe_all(values, Scope(scope.outlives, scope.is_old))


def move(node: object, key: Hashable) -> None:
    attributes = objects.slots(node)
    allocate(node, key)
    initialise(node, attributes)


def allocate(node: object, key: Hashable) -> None:
    """Make it stand for a new record, whose attributes are not set."""
    heap, species = state(Heap), _species(key, type(node))
    sizes = {"words": species.layout.words, "owners": species.layout.owners}
    if sizes["words"] >= Record.LONGEST:
        refuse(f"a `{species.plain.__name__}` has too many attributes", "keep some in an array")
    (handle,) = current().builder.emit(p.record, [], [RECORD], **sizes)
    objects.become(node, species.cls)
    heap.handles[id(node)], heap.keys[id(node)] = (node, handle), key


def initialise(node: object, attributes: Mapping[Any, object]) -> None:
    species = state(Heap).species[key_of(node)]
    is_first, species.is_made = not species.is_made, True
    for name, value in {**dict.fromkeys(species.layout.kinds, UNBOUND), **attributes}.items():
        _store_attribute(node, name, value, is_first)


def _species(key: Hashable, plain: type) -> Species:
    known = state(Heap).species.get(key)
    if known is None or known.plain is not plain:
        cls = objects.subclass(plain, {**_members(plain), objects.HEAP_KEY: key})
        state(Originals).add(cls, original_of(plain))
        known = known or state(Heap).species.setdefault(key, Species(plain, cls))
        known.plain, known.cls = plain, cls
        for name in known.layout.kinds:
            _add_property(known, name)
    return known


def _members(plain: type) -> dict[str, object]:
    def set_attribute(self: object, name: str, value: object) -> None:
        inherited = inspect.getattr_static(type(self), name, None)
        is_plain = not inspect.isdatadescriptor(inherited) or inspect.ismemberdescriptor(inherited)
        if is_plain and plain.__setattr__ is object.__setattr__ and _may_have(plain, name):
            return write(self, name, value)
        natively(plain.__setattr__, self, name, value)

    members: dict[str, object] = {"__setattr__": set_attribute, "__dict__": property(_no_dict)}
    if not issubclass(plain, objects.Stateful):
        members |= {"__class__": property(lambda _: plain), "__hash__": _no_hash}
    return members


def _may_have(cls: type, name: str) -> bool:
    return bool(cls.__dictoffset__) or hasattr(cls, name)


def _no_dict(node: object) -> NoReturn:
    name = type(node).__name__
    refuse(f"the `__dict__` of a `{name}` is not supported here", "name its attributes one by one")


def _no_hash(node: object) -> NoReturn:
    cause = f"a `{type(node).__name__}` that exists only at run time is a key of a dict or a set"
    error = CompileError(cause, "make that in the compiled function", user_location())
    raise NeedsValue(None, error)


def _add_property(species: Species, name: Any) -> None:
    def get(node: object) -> object:
        return unless_unbound(_read(node, name), lambda: _inherited(node, species.plain, name))

    def delete(node: object) -> None:
        get(node)
        write(node, name, UNBOUND)

    member = property(get, lambda node, value: write(node, name, value), delete)
    type.__setattr__(species.cls, name, member)


def _inherited(node: object, plain: type, name: str) -> object:
    """What an attribute gives while an instance does not have its own."""
    found = inspect.getattr_static(plain, name, UNBOUND)
    if found is UNBOUND or inspect.ismemberdescriptor(found):
        if hasattr(plain, "__getattr__"):
            return node.__getattr__(name)  # type: ignore[attr-defined]
        fail(AttributeError, f"'{plain.__name__}' object has no attribute '{name}'")
    return found.__get__(node, plain) if hasattr(type(found), "__get__") else found


def attribute(node: object, name: str) -> object:
    """Like `getattr`. What it gives may be `UNBOUND`, or a union with that."""
    if objects.is_on_heap(node) and not hasattr(plain := plain_class(node), "__getattr__"):
        inherited = inspect.getattr_static(plain, name, UNBOUND)
        is_own = name in state(Heap).species[key_of(node)].layout.kinds
        if is_own and (inherited is UNBOUND or inspect.ismemberdescriptor(inherited)):
            return _read(node, name)
    return natively(getattr, node, name, UNBOUND)


def contents(node: object) -> dict[Hashable, Any]:
    """The slots of any mutable object, as they are now."""
    if not objects.is_on_heap(node):
        return objects.slots(node)
    return {name: _read(node, name) for name in state(Heap).species[key_of(node)].layout.kinds}


def plain_class(node: object) -> type:
    return state(Heap).species[key_of(node)].plain if objects.is_on_heap(node) else type(node)


def shallow_copy(node: object) -> Any:
    objects.set_slots(result := objects.blank(None, plain_class(node)), contents(node))
    return result


def address_of(node: object) -> Scalar:
    return Scalar(current().builder.pure(p.address, INT, handle_of(node)))


def are_same(left: object, right: object) -> Condition:
    if not objects.is_on_heap(left) or type(left) is not type(right):
        return False
    return Scalar(apply(p.eq, address_of(left), address_of(right)).atom, python=True)


def _read(node: object, name: Hashable) -> object:
    layout, ledger = state(Heap).species[key_of(node)].layout, state(Heap).ledger
    atoms: list[Atom] = []
    for place in layout.places[name]:
        number = _load(_words(node, layout), place).atom if place.owner is None else None
        if ledger is not None and place.note is not None:
            atoms.append(
                ledger.recall(_words(node, layout).pick({0: place.note}), place.aval, number)
            )
        elif number is not None:
            atoms.append(number)
        else:
            operands = [handle_of(node), literal(place.word)]
            atoms += current().builder.emit(p.fetch, operands, [place.aval], owner=place.owner)
    freeze(value := layout.kinds[name].build(iter(atoms)))
    return value


def write(node: object, name: Hashable, value: object) -> None:
    heap = state(Heap)
    heap.has_widened |= heap.has_imports and key_of(node) not in heap.written
    heap.written.add(key_of(node))
    heap.stores += 1
    _store_attribute(node, name, value, is_first=False)


def _store_attribute(node: object, name: Hashable, value: object, is_first: bool) -> None:
    """With `is_first`, no other object of its key has been made, which might lack the name."""
    species = state(Heap).species[key_of(node)]
    kind = stored_kind(value, (original_of(species.plain), name, _owner_of(node)))
    before = species.layout.kinds.get(name)
    kind = kinds.join(before or (Never() if is_first else Same(UNBOUND)), kind)
    if kind != before:
        kind = current().control.generalised(kind)
        _require_lasting(kind, species, name)
        has_notes = key_of(node) in current().policy.differentiated
        species.layout = Layout({**species.layout.kinds, name: kind}, has_notes)
        state(Heap).has_widened = True
        state(Heap).last_widened = species.plain, name, user_location()
        _add_property(species, name)
    for place, atom in zip(species.layout.places[name], kinds.flatten(kind, value)):
        _store_atom(node, species.layout, place, atom)


def _store_atom(node: object, layout: Layout, place: Place, atom: Atom) -> None:
    ledger = state(Heap).ledger
    if place.note is not None and ledger is not None:
        ledger.enter(_words(node, layout).pick({0: place.note}), place.aval, atom)
    elif place.note is not None:
        _words(node, layout).store([place.note], -1)
    elif ledger is not None and is_inexact(atom) and not is_literal(atom):
        current().policy.differentiated.add(key_of(node))
        raise TraceAgain
    if place.owner is None:
        _store(_words(node, layout), place, Scalar(atom))
    else:
        operands = [handle_of(node), atom, literal(place.word)]
        flags = {} if place.note is None or ledger is None else {"inert": True}
        current().builder.emit(p.stash, operands, owner=place.owner, **flags)


def _owner_of(node: object) -> Hashable:
    """The lists of two dicts are kept apart, as their items may have other kinds."""
    return key_of(node) if isinstance(node, objects.Stateful) else None


def _require_lasting(kind: Kind, species: Species, name: Hashable) -> None:
    if any(map(is_local, walk.reachable(tuple(kind.constants())))):
        refuse(
            f"`{name}` of a `{species.plain.__name__}` holds a function or an iterator that "
            "compiled code has made",
            "use a function of the module, or an object with a method",
        )


def _words(node: object, layout: Layout) -> Array:
    operands = [handle_of(node), literal(0), literal(layout.words), literal(1)]
    aval = Handle(INT, (layout.words,), (1,))
    return Array(current().builder.shared(p.view, aval, operands, {}))


@functools.cache
def _bits_of(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def _load(words: Array, place: Place) -> Scalar:
    def number(word: int, dtype: np.dtype) -> Scalar:
        if dtype.kind != "f":
            return cast(words.load(word), dtype)
        return apply(p.bitcast, cast(words.load(word), _bits_of(dtype)), dtype=dtype)

    dtype = place.aval.dtype
    if dtype.kind != "c":
        return number(place.word, dtype)
    real = np.finfo(dtype).dtype
    return make_complex(number(place.word, real), number(place.word + 1, real))


def _store(words: Array, place: Place, value: Scalar) -> None:
    for word, part in enumerate(parts(value) if value.dtype.kind == "c" else [value], place.word):
        if part.dtype.kind == "f":
            part = apply(p.bitcast, part, dtype=_bits_of(part.dtype))
        words.store([word], cast(part, INT))
