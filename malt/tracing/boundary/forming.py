"""Turns traced values into atoms, and a form by which machine code makes Python's values of them.

It takes the usual ones. `exporting` takes any, with a recipe that Python runs.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from malt.delivery import plain, recipes
from malt.delivery.messages import Message
from malt.ir.dtypes import INT
from malt.ir.types import Atom, literal
from malt.runtime import forms
from malt.runtime.forms import Form, Leaf, Node
from malt.runtime.native.layout import Boxed
from malt.runtime.native.tables import Box
from malt.signature import objects
from malt.tracing.boundary.exporting import Exporter, Found, changes, deferred, real_class
from malt.tracing.boundary.importing import Imports
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Shape
from malt.tracing.core.context import state
from malt.tracing.core.scalar import Scalar, atom_of, known
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values import walk
from malt.tracing.values.basic_kinds import Kind, Never, Number, Same
from malt.tracing.values.copies import Copies, Copy
from malt.tracing.values.exceptions import FOREIGN, Wording
from malt.tracing.values.jax_value import JaxValue, adopt, maker_of
from malt.tracing.values.kinds import Either, Record
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.mixed import Numbers
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.remote import Remote, RemoteKind
from malt.tracing.values.storage import Storage
from malt.tracing.values.strings import Char, CharKind, Str, StrKind
from malt.tracing.values.union import Union

_MOST_OPTIONS = 256


class NoForm(Exception):
    """The value needs a recipe."""


class Former:
    """Collects the atoms of one message."""

    def __init__(self, by_value: bool = False, lends: bool = False) -> None:
        self._exporter, self._by_value, self._lends = Exporter(by_value), by_value, lends
        self.atoms = self._exporter.atoms
        self._made: dict[int, tuple[object, Node | None]] = {}
        """The values whose identity matters, each with its form if that is sure to be used."""
        self._is_optional = False

    def message(self, label: str, form: Form) -> Message:
        return Message(label, self._exporter.boxes, recipes.unused, form)

    def _leaf(self, atom: Atom, form: str, writeable: bool = True) -> Leaf:
        self._exporter.leaf(atom, form, writeable=writeable)
        return Leaf(len(self.atoms) - 1)

    def form(self, value: object) -> Form:
        value = deferred(known(adopt(value)), self._lends)
        if isinstance(value, Scalar):
            return self._leaf(value.atom, "python" if value.python else "scalar")
        if isinstance(value, Union) and len(value._options) <= _MOST_OPTIONS:
            outer, self._is_optional = self._is_optional, True
            options = tuple(map(self.form, (value._tag, *value._options)))
            self._is_optional = outer
            return Node(Box.EITHER, options)
        if isinstance(value, tuple):
            return _tuple(type(value), *map(self.form, value))
        if isinstance(value, Deferred) and not isinstance(value, Wording):
            return Node(Box.CALL, tuple(map(self.form, value.parts)))
        if isinstance(value, Char):
            return forms.call(chr, self._leaf(value.code().atom, "scalar"))
        if isinstance(value, Str):
            extent = (self._leaf(atom_of(each), "python") for each in (value.start, value.length))
            return Node(Box.STRING, (self._leaf(value.codes.buffer, "raw"), *extent))
        if value is FOREIGN:
            return Node(Box.CAUGHT)
        if isinstance(value, Remote):
            if (handle := value._reference.handle) is None:
                return forms.constant(value._reference.constant)
            return self._leaf(handle, "reference")
        if isinstance(value, RandomSource) and value.position is not None:
            return Node(Box.OUTSIDE, value=value.position)
        if not self._by_value and id(value) in state(Copies):
            return _original(state(Copies)[id(value)])
        if isinstance(value, np.ndarray | Staged | Storage) or objects.is_mutable(value):
            return self._once(value)
        if objects.is_on_heap(value) or isinstance(value, Found):
            raise NoForm
        return forms.constant(self._exporter.constant(value))

    def _once(self, value: object) -> Form:
        if id(value) not in self._made:
            self._made[id(value)] = value, None
            first = Node(Box.KEEP, (self._new_object(value),))
            self._made[id(value)] = value, None if self._is_optional else first
            return first
        if (kept := self._made[id(value)][1]) is None:
            raise NoForm
        if len(kept.parts) == 1:
            kept.parts = (self._leaf(literal(0), "python"), *kept.parts)
        return Node(Box.AGAIN, kept.parts[:1])

    def _new_object(self, value: Any) -> Form:
        if objects.is_on_heap(value):
            raise NoForm
        if self._exporter.leaving is not None and objects.is_mutable(value):
            self._exporter.leaving.add(value)
        if isinstance(value, types.CellType):
            contents = objects.slots(value)[0]
            return forms.call(
                plain.cell if _may_be_unbound(contents) else types.CellType, self.form(contents)
            )
        if isinstance(value, np.ndarray):
            value = nests.constant(value)
        if isinstance(value, Array):
            return self._leaf(value.handle(), "array", value.writeable is not False)
        if isinstance(value, JaxValue):
            data = value.data
            array = data if isinstance(data, Array) else nests.generate((), lambda: data)
            leaf = self._leaf(array.handle(), "array", array.writeable is True)
            make = maker_of(value.weak, value.foreign)
            return leaf if make is None else forms.call(make, leaf)
        if type(value) is GrowableList or isinstance(value, Storage):
            return self._rows(value if isinstance(value, Storage) else value.storage)
        if type(value) in (List, list):
            return Node(Box.LIST, tuple(map(self.form, value)))
        if type(value) is dict:
            return forms.call(dict, self.form(tuple(value.items())))
        raise NoForm

    def _rows(self, storage: Storage) -> Form:
        length = self._leaf(atom_of(storage.length), "python")
        columns = [self._leaf(each.buffer, "raw").position for each in storage.columns]
        return Node(Box.ROWS, (length, self._item(storage.item, iter(columns))))

    def _item(self, kind: Kind, columns: Iterator[int]) -> Form:
        """For the items of a list, whose atoms are in these columns."""

        def cell(form: str, dtype: np.dtype = INT, rank: int = 0) -> Leaf:
            return Leaf(next(columns), Boxed(form, dtype, rank))

        if isinstance(kind, Never):
            return forms.constant(None)
        if isinstance(kind, Same) and not walk.holds_mutable(kind.value):
            return self.form(kind.value)
        if isinstance(kind, Number):
            return cell("python" if kind.python else "scalar", kind.dtype)
        if isinstance(kind, Numbers):
            tag = cell("scalar", kind.avals()[0].dtype)
            channels = {aval.dtype: next(columns) for aval in kind.avals()[1:]}
            options = (self._item(each, iter([channels[each.dtype]])) for each in kind.types)
            return Node(Box.EITHER, (tag, *options))
        if isinstance(kind, Either) and len(kind.options) <= _MOST_OPTIONS:
            return Node(
                Box.EITHER, (cell("python"), *(self._item(k, columns) for k in kind.options))
            )
        if isinstance(kind, RemoteKind):
            return cell("reference")
        if isinstance(kind, CharKind):
            return forms.call(chr, cell("scalar", kind.avals()[0].dtype))
        if isinstance(kind, StrKind):
            return Node(Box.STRING, (cell("raw", rank=1), cell("python"), cell("python")))
        if isinstance(kind, Record) and issubclass(kind.cls, tuple):
            return _tuple(kind.cls, *(self._item(each, columns) for each in kind.items))
        raise NoForm

    def after_updates(self, value: object) -> Form:
        """Like `form`, after making the changes so far to the caller's objects."""
        if state(Imports).groups:
            raise NoForm
        steps = []
        for copy, changed in changes():
            if changed is None or any(map(_may_be_unbound, changed.values())):
                raise NoForm
            steps += [self._assignment(copy, *each) for each in changed.items()]
        result = self.form(value)
        if not steps:
            return result
        return forms.call(operator.getitem, Node(Box.TUPLE, (*steps, result)), forms.constant(-1))

    def _assignment(self, copy: Copy, key: Hashable, value: object) -> Form:
        node, target, new = copy.value, _original(copy), self.form(value)
        if isinstance(node, types.CellType):
            return forms.call(setattr, target, forms.constant("cell_contents"), new)
        if isinstance(copy.origin, type):
            return forms.call(setattr, target, self.form(key), new)
        if not isinstance(node, dict):
            if not objects.is_record(type(node)):
                raise NoForm
            if member := objects.slot_descriptors(type(node)).get(key):
                return forms.call(member.__set__, target, new)
            target = forms.call(vars, target)
        return forms.call(operator.setitem, target, self.form(key), new)


def _may_be_unbound(value: object) -> bool:
    options = value._options if isinstance(value, Union) else [value]
    return any(each is objects.UNBOUND for each in options)


def _original(copy: Copy) -> Form:
    is_passed = type(copy.origin) is int
    return Node(Box.OUTSIDE, value=copy.origin) if is_passed else forms.constant(copy.origin)


def _tuple(cls: type, *items: Form) -> Form:
    node = Node(Box.TUPLE, items)
    if cls in (tuple, Shape):
        return node
    return forms.call(tuple.__new__, forms.constant(real_class(cls)), node)
