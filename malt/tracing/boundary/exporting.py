"""Turns traced values into atoms for compiled code to hand over, and a recipe for Python."""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from malt.delivery import plain, recipes
from malt.delivery.messages import Message, Recipe
from malt.ir.dtypes import INT
from malt.ir.jax_api import Tracer
from malt.ir.types import Atom, Aval, is_handle
from malt.rewriter.operators import Operators
from malt.runtime.native.layout import Boxed
from malt.signature import generators, objects
from malt.tracing.boundary import purity
from malt.tracing.boundary.decoding import Decoder, maker_like
from malt.tracing.boundary.importing import Imports
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Shape
from malt.tracing.core.context import (
    UserGlobals,
    current,
    refuse,
    state,
)
from malt.tracing.core.naming import MARKER, type_name
from malt.tracing.core.scalar import PYTHON_TYPES, Scalar, cast, known
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values import escapes, lists, remote, walk
from malt.tracing.values.basic_kinds import Kind, Number
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import (
    Copies,
    Copy,
    LocalClasses,
    Routed,
    is_local,
    locator,
    original_of,
)
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.exceptions import FOREIGN, Wording
from malt.tracing.values.jax_value import JaxValue, adopt, maker_of
from malt.tracing.values.packed import PackedList
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.references import Ref, key_of
from malt.tracing.values.remote import Remote
from malt.tracing.values.storage import Storage, StorageKind
from malt.tracing.values.strings import Char, CharKind, Str, StrKind
from malt.tracing.values.union import Union
from malt.tracing.values.wide import Wide

_PLAIN = Operators()
_CYCLIC = "an object that contains itself cannot leave compiled code"


@dataclass(frozen=True)
class Found:
    """A value that is exported by this recipe."""

    recipe: Recipe


class Exporter:
    """Collects the atoms of one message."""

    def __init__(self, by_value: bool = False, raises: bool = False, lends: bool = False) -> None:
        """If it `lends`, functions that compiled code has made can leave too."""
        self.atoms: list[Atom] = []
        self.boxes: list[Boxed] = []
        self._by_value, self._raises, self._lends = by_value, raises, lends
        self.leaving = None if by_value or current().options.standalone else escapes.Leaving()
        self.decoder = Decoder(self.export, real_class, self.leaving)
        self._recipes: dict[int, tuple[object, recipes.Once]] = {}

    def leaf(
        self, atom: Atom, form: str, like: Aval | None = None, writeable: bool = True
    ) -> Recipe:
        aval, position = like or atom.aval, len(self.atoms)
        self.atoms.append(atom)
        self.boxes.append(Boxed(form, aval.dtype, len(aval.shape), writeable))
        return partial(recipes.leaf, position)

    def export(self, value: object) -> Recipe:
        if isinstance(value, Found):
            return value.recipe
        value = known(adopt(current().jax.as_given(value)))
        if isinstance(value, Scalar):
            return self.leaf(value.atom, "python" if value.python else "scalar")
        if isinstance(value, types.CellType) and id(value) not in self._recipes:
            return locator(value) or self._cell(value)
        if id(value) not in self._recipes:
            self._recipes[id(value)] = (value, once := recipes.Once())
            once.recipe = self._export(value)
        once = self._recipes[id(value)][1]
        if once.recipe is None and not isinstance(value, types.FunctionType | types.CellType):
            escapes.needs_identity(value, _CYCLIC)
        return once

    def _cell(self, cell: types.CellType) -> Recipe:
        self._recipes[id(cell)] = (cell, recipe := recipes.Cell())
        recipe.recipe = self.export(objects.slots(cell)[0])
        return recipe

    def _export(self, value: object) -> Recipe:
        value = deferred(value, self._lends)
        if isinstance(value, np.ndarray):
            value = nests.constant(value)
        if isinstance(value, Array):
            return self.leaf(value.handle(), "array", writeable=value.writeable is not False)
        if isinstance(value, JaxValue):
            return self._jax(value)
        if isinstance(value, Union):
            tag, options = self.export(value._tag), [self.export(each) for each in value._options]
            return partial(recipes.one_of, tag, options)
        if value is FOREIGN:
            return recipes.caught
        if isinstance(value, Remote) and value._reference.handle is not None:
            return self.leaf(value._reference.handle, "reference")
        if isinstance(value, Storage):
            return self._in_memory(StorageKind(value.item), value)
        if isinstance(value, Str):
            return self._in_memory(CharKind() if isinstance(value, Char) else StrKind(), value)
        if isinstance(value, Wide):
            value = Deferred((plain.from_limbs, value.low < 0, *value.limbs))
        if objects.is_on_heap(value):
            return self._in_memory(Ref(key_of(value)), value)
        if self.leaving is not None and objects.is_mutable(value) and locator(value) is None:
            self.leaving.add(value)
        if isinstance(value, Collection):
            value = Deferred(value.exported())
        if isinstance(value, Wording) and not self._raises:
            refuse(
                "the text of this exception would be malt's, and not that of Python or NumPy",
                "use its class, or a text of your own",
            )
        if isinstance(value, tuple | Deferred):
            items = [self.export(item) for item in walk.children(value)]
            if isinstance(value, Deferred):
                return partial(recipes.called, items[0], items[1:])
            cls = tuple if type(value) is Shape else real_class(type(value))
            return partial(recipes.tuple_of, cls, items)
        if isinstance(value, RandomSource) and value.position is not None:
            return partial(recipes.passed, value.position)
        if objects.is_mutable(value) and not isinstance(value, Cursor):
            found = None if self._by_value else locator(value)
            if isinstance(value, BaseException):
                return found or self._exception(value)
            return found or self._fresh(value)
        return partial(recipes.constant, self.constant(value))

    def _jax(self, value: JaxValue) -> Recipe:
        data = value.data
        array = data if isinstance(data, Array) else nests.generate((), lambda: data)
        recipe = self.leaf(array.handle(), "array", writeable=array.writeable is True)
        make = maker_of(value.weak, value.foreign)
        return recipe if make is None else _through(make, recipe)

    def _exception(self, error: BaseException) -> Recipe:
        slots = objects.slots(error)
        cls, contents = real_class(type(error)), self._fresh(slots)
        return partial(recipes.exception, cls, len(error.args), contents)

    def constant(self, value: object) -> object:
        value = original_of(value)
        if isinstance(value, str) and MARKER in value:
            refuse(
                "a run-time value is turned into text by code that malt has not rewritten",
                "use an f-string",
            )
        if callable(value) and purity.is_jax_code(value):
            for each in map(current().jax.as_given, walk.reachable(value, _closed_over)):
                if isinstance(each := adopt(each) if isinstance(each, Tracer) else each, Staged):
                    each.needed("by a library's function that leaves compiled code")
        if isinstance(value, Staged) or is_local(value):
            refuse(
                f"the `{type_name(value)}` that compiled code has made cannot leave it",
                "return numbers, arrays and containers of them",
            )
        return value

    def _fresh(self, value: object) -> Recipe:
        if isinstance(value, lists.GrowableList):
            items = self._export(value.storage)
            if isinstance(value, PackedList):
                return _through(partial(plain.packed, value.typecode), items)
            return items
        contents = self.contents(value)
        is_list = isinstance(value, list) and not objects.is_container_subclass(type(value))
        cls = list if is_list else real_class(type(value))
        return partial(recipes.new_object, maker_like(value, cls), contents)

    def contents(self, node: object) -> recipes.Contents:
        if isinstance(node, objects.Stateful):
            items = self._export(node.storage)  # type: ignore[attr-defined]
            return partial(recipes.by_position, items)
        pairs = [(self.export(key), self.export(item)) for key, item in objects.slots(node).items()]
        return partial(recipes.slots, pairs)

    def _in_memory(self, kind: Kind, value: object) -> Recipe:
        """For a record, a string, or the storage of a list."""
        atoms, read = kind.atoms(value), self.decoder.reader(kind)
        parts = [
            self.leaf(a, "raw") if is_handle(a) else self.leaf(cast(Scalar(a), INT).atom, "python")
            for a in atoms
        ]
        if isinstance(kind, Ref):
            parts = [partial(recipes.record_address, parts[0])]
        return partial(recipes.in_memory, read, parts)

    def message(self, label: str, recipe: Recipe) -> Message:
        return Message(label, self.boxes, recipe)


def _closed_over(value: object) -> Iterable[object]:
    if isinstance(value, types.FunctionType):
        return value.__closure__ or ()
    return walk.children(value) if isinstance(value, types.CellType | tuple | list | dict) else ()


def _through(function: Callable[[Any], object], recipe: Recipe) -> Recipe:
    return partial(recipes.called, partial(recipes.constant, function), [recipe])


def deferred(value: Any, lends: bool) -> object:
    """For a value that Python makes by a call, that call. Any other stays as it is."""
    if isinstance(value, RandomSource) and value.is_real:
        return Deferred((generators.owner_of, value.words))
    if isinstance(value, slice):
        return Deferred((slice, value.start, value.stop, value.step))
    if isinstance(value, types.MethodType) and objects.is_jax_object(value.__self__):
        return Deferred((getattr, value.__self__, value.__name__))
    if not lends:
        return value
    if isinstance(value, Operators):
        return _PLAIN
    if isinstance(value, types.FunctionType) and is_local(value):
        start = (value.__code__, remote.constant(value.__globals__.real), value.__name__)  # type: ignore[attr-defined]
        bare = Deferred((types.FunctionType, *start, value.__defaults__, value.__closure__))
        is_bare = not value.__kwdefaults__ and not vars(value)
        return (
            bare
            if is_bare
            else Deferred((plain.completed, bare, value.__kwdefaults__, vars(value)))
        )
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        if objects.is_mutable(value.__self__) or walk.holds_staged(value.__self__):
            return Deferred((getattr, value.__self__, value.__name__))
    if isinstance(value, partial) and not isinstance(value, Routed):
        return Deferred((plain.partial, value.func, value.args, value.keywords))
    return value


def real_class(cls: type) -> Any:
    for base in state(LocalClasses).intersection(cls.__mro__):
        members = (getattr(each, "fget", each) for each in vars(base).values())
        if any(is_local(getattr(each, "__func__", each)) for each in members):
            refuse(
                f"a `{cls.__name__}`, whose methods are compiled code, cannot leave that code",
                "define the class at module level",
            )
    return original_of(cls)


def changes() -> Iterator[tuple[Copy, dict[Hashable, object] | None]]:
    """Each changed copy of a caller's object, with its new slots if it has kept its keys."""
    for copy in list(state(Copies).values()):
        node, before = copy.value, copy.before
        after = objects.slots(node)
        flushed = [key for key in after if (copy.name, key) in current().policy.flushed]
        if objects.same_slots(before, after) and not flushed:
            continue
        keeps_its_keys = not isinstance(node, (list, *objects.UNMERGEABLE)) and (
            list(after)[: len(before)] == list(before)
            if isinstance(node, dict)
            else before.keys() <= after.keys()
        )
        changed = {
            key: value
            for key, value in after.items()
            if key in flushed or not objects.identical(value, before.get(key, objects.UNBOUND))
        }
        is_open = isinstance(node, UserGlobals | types.CellType)
        yield copy, changed if keeps_its_keys or is_open else None


def is_lenders(node: object) -> bool:
    """Whether it is a variable of the compiled code that has lent this part of itself."""
    return current().policy.role.has_own_cells and isinstance(node, types.CellType)


def updates(exporter: Exporter, is_error: bool = False) -> list[Recipe]:
    """The changes that have been made so far to the caller's objects."""
    found = [state(Imports).write_back(exporter.decoder)] if state(Imports).groups else []
    for copy, changed in changes():
        if is_error and is_lenders(copy.value) and not current().policy.role.is_watched_on_error:
            continue
        storage = copy.value.storage if type(copy.value) is lists.GrowableList else None
        if storage is not None and isinstance(item := storage.item, Number):
            vector = exporter.export(storage.columns[0].narrow(0, 0, storage.length))
            cls = PYTHON_TYPES[item.dtype] if item.python else item.dtype.type
            found.append(partial(recipes.renumber, copy.locate, cls, vector))
        elif changed is None:
            found.append(partial(recipes.replace, copy.locate, exporter.contents(copy.value)))
        else:
            found.append(partial(recipes.assign, copy.locate, exporter.export(changed)))
    return found
