"""Sets whose items are run-time values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Set
from typing import Any

import numpy as np

from malt.delivery import host, plain
from malt.delivery.plain import REMOVED
from malt.delivery.readers import PlainForm
from malt.errors import CompileError
from malt.library.python.tables import Table
from malt.signature import objects
from malt.signature.objects import is_synthesised
from malt.tracing.boundary import messages
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import Generator, Pushed, for_each
from malt.tracing.control.truth import negation, truth
from malt.tracing.control.unrolling import Body, Until
from malt.tracing.core.array import Array
from malt.tracing.core.context import Verbatim, check, current, refuse
from malt.tracing.core.scalar import (
    Condition,
    Size,
    known,
    select,
)
from malt.tracing.values.basic_kinds import Kind
from malt.tracing.values.containers import Collection
from malt.tracing.values.references import Ref
from malt.tracing.values.remote import Remote
from malt.tracing.values.union import split

_REPLAYED, _AS_STORED, _UNKNOWN = range(3)
_NO_ORDER = "the order of this set is not reproduced", "loop over `sorted(...)` of it"


class GrowableSet(Table):
    """Python orders a set by the whole history of its own table.

    For one that has only been added to, Python is asked to add the same items. One of the caller's
    is stored in Python's order, which lasts until it gains an item. No other has a known order.
    """

    python_type = set

    def __init__(self, items: Iterable[object] = (), /) -> None:
        super().__init__()
        self.update(items)

    def clear(self) -> None:
        super().clear()
        self._order: Size = _REPLAYED

    def copy(self) -> Table:
        result: Any = super().copy()
        result._order = _UNKNOWN
        return result

    def keep_order(self) -> None:
        """Take note that its items were added in the order in which Python has them."""
        self._order = _AS_STORED

    def add(self, item: object, /) -> None:
        length = self.length
        self._write(item, None)
        self._lose_order(_AS_STORED, length)

    def _take(self, key: object, *default: object) -> None:
        length = self.length
        super()._take(key, *default)
        self._lose_order(_REPLAYED, length)

    def _lose_order(self, order: int, length: Size) -> None:
        if (is_so := self._order == order) is not False:
            self._order = select(is_so & (self.length != length), _UNKNOWN, self._order)

    def update(self, *others: Iterable[object]) -> None:
        for other in others:
            split(self._add_all, other)

    def _add_all(self, items: Iterable[object]) -> None:
        for_each(_in_any_order(items), self.add)
        cls = Remote if isinstance(items, Remote) else getattr(items, "python_type", type(items))
        if issubclass(cls, set | frozenset | dict | Remote):  # for which Python makes room first
            self._order = select(self.length > 0, _UNKNOWN, self._order)

    def remove(self, item: object, /) -> None:
        self._take(item)

    def discard(self, item: object, /) -> None:
        self._take(item, None)

    def unordered(self) -> Pushed:
        return self._entries(lambda key, _: key)

    def stream(self) -> Pushed:
        is_replayable = not current().options.standalone and _is_pythons(self._keys.storage.item)
        if (order := known(self._order)) is _UNKNOWN or (
            order is not _AS_STORED and not is_replayable
        ):
            refuse(*_NO_ORDER)

        def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
            if self._keys.is_untouched:
                return
            is_known = (self._order != _UNKNOWN) | (self.length < 2)
            check(is_known, CompileError, "\n".join(_NO_ORDER))
            entries, length, used = self._entries_in_order(), self.length, self._next.length

            def visit(entry: Size) -> None:
                body(self._keys.storage.get(entry))
                stops = until is not None and truth(until())
                resized = Verbatim("Set changed size during iteration")
                check(stops | (self.length == length), RuntimeError, resized)
                check(stops | (self._next.length == used), CompileError, "\n".join(_NO_ORDER))

            for_each(entries, visit, until, code, False)

        return Pushed(run, self)

    def _entries_in_order(self) -> Array:
        entries = call(np.flatnonzero, call(np.array, self._next, int) != REMOVED)

        def ask() -> None:
            address = entries.address()
            messages.send("order", host.store_order, self._keys, address, entries, fills=1)

        branch((self._order == _REPLAYED) & (self.length > 1), ask, lambda: None)
        return entries

    @classmethod
    def plain_form(cls) -> PlainForm:
        return plain.set_of, (), ("_keys", "_next")

    def union(self, *others: Iterable[object]) -> Any:
        result: Any = self.copy()
        result.update(*others)
        return result

    def intersection(self, *others: Iterable[object]) -> GrowableSet:
        result = self if others else self.union()
        for other in others:
            result = _common(
                result, _as_set(other), isinstance(other, set | frozenset | GrowableSet)
            )
        return result

    def difference(self, *others: Iterable[object]) -> GrowableSet:
        (result := self.union()).difference_update(*others)
        return result

    def symmetric_difference(self, other: Iterable[object], /) -> GrowableSet:
        other = _as_set(other)
        return self.difference(other).union(other.difference(self))

    def difference_update(self, *others: Iterable[object]) -> None:
        for other in others:
            for_each(
                _in_any_order(other.copy() if isinstance(other, GrowableSet) else other),
                self.discard,
            )

    def intersection_update(self, *others: Iterable[object]) -> None:
        self._become(self.intersection(*others))

    def symmetric_difference_update(self, other: Iterable[object], /) -> None:
        self._become(self.symmetric_difference(other))

    def _become(self, other: GrowableSet) -> None:
        self.clear()
        self.update(other)

    def issubset(self, other: Iterable[object], /) -> Condition:
        return call(all, Generator(self.unordered(), _as_set(other).has))

    def issuperset(self, other: Iterable[object], /) -> Condition:
        return call(all, Generator(_in_any_order(other), self.has))

    def isdisjoint(self, other: Iterable[object], /) -> Condition:
        return negation(call(any, Generator(_in_any_order(other), self.has)))


def _is_pythons(kind: Kind) -> bool:
    """Whether Python gives items of this kind the same hashes, and without the user's code."""
    cls: Any = getattr(kind, "cls", tuple)
    method: Any = cls.__hash__
    is_own = objects.is_record(cls) and not (hasattr(method, "__code__") and is_synthesised(method))
    is_callers = any(map(objects.is_mutable, kind.constants()))
    return not (is_own or is_callers or isinstance(kind, Ref)) and all(
        map(_is_pythons, kind.inner())
    )


def _in_any_order(items: Iterable[object]) -> object:
    return items.unordered() if isinstance(items, GrowableSet) else items


def _as_set(items: Iterable[object]) -> GrowableSet:
    return items if isinstance(items, GrowableSet) else GrowableSet(items)


def _common(a: GrowableSet, b: GrowableSet, may_swap: bool) -> GrowableSet:
    """Of two equal items, such as 1 and 1.0, Python keeps that of the smaller set."""

    def of(smaller: GrowableSet, larger: GrowableSet) -> GrowableSet:
        result = GrowableSet(Generator(smaller.unordered(), lambda item: item, larger.has))
        result._order = _UNKNOWN
        return result

    return branch(may_swap and a.length < b.length, lambda: of(a, b), lambda: of(b, a))


def _set_operator(name: str, function: Callable[[GrowableSet, GrowableSet], object]) -> None:
    def method(self: GrowableSet, other: object) -> object:
        if not isinstance(other, set | GrowableSet) and not (
            isinstance(other, frozenset) and name[0] != "r"
        ):
            is_set_like = isinstance(other, Set | Collection)
            return self._unsupported(f"this `{name}` of") if is_set_like else NotImplemented
        operands = self, _as_set(other)
        result = function(
            *(operands[::-1] if name in ("rand", "ror", "rsub", "rxor") else operands)
        )
        if name[0] != "i" and isinstance(result, GrowableSet):
            result._order = _UNKNOWN
        return self if result is None else result

    setattr(GrowableSet, f"__{name}__", method)


_ALGEBRA = {
    "and": "intersection",
    "or": "union",
    "sub": "difference",
    "xor": "symmetric_difference",
}
for _name, _method in _ALGEBRA.items():
    _set_operator(_name, getattr(GrowableSet, _method))
    _set_operator(f"r{_name}", getattr(GrowableSet, _method))
    _set_operator(f"i{_name}", getattr(GrowableSet, f"{_method}_update".removeprefix("union_")))
_set_operator("le", GrowableSet.issubset)
_set_operator("ge", GrowableSet.issuperset)
_set_operator("lt", lambda a, b: (a.length < b.length) & a.issubset(b))
_set_operator("gt", lambda a, b: (a.length > b.length) & a.issuperset(b))
_set_operator("eq", lambda a, b: (a.length == b.length) & a.issubset(b))
_set_operator("ne", lambda a, b: negation(a == b))
