"""Sets whose items are run-time values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Set
from typing import Any, NoReturn

from malt.library.python.tables import REMOVED, Table
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import (
    Generator,
    Pushed,
    for_each,
)
from malt.tracing.control.truth import negation
from malt.tracing.core.context import refuse
from malt.tracing.core.scalar import (
    Condition,
)
from malt.tracing.values.containers import Collection


def _plain_set(keys: list, links: list) -> set[object]:
    return {key for key, link in zip(keys, links) if link != REMOVED}


class GrowableSet(Table):
    """Python orders a set by the details of its own table, so nothing may depend on the order."""

    python_type = set

    def __init__(self, items: Iterable[object] = (), /) -> None:
        super().__init__()
        self.update(items)

    def add(self, item: object, /) -> None:
        self._write(item, None)

    def update(self, *others: Iterable[object]) -> None:
        for other in others:
            for_each(_in_any_order(other), self.add)

    def remove(self, item: object, /) -> None:
        self._take(item)

    def discard(self, item: object, /) -> None:
        self._take(item, None)

    def unordered(self) -> Pushed:
        return self._entries(lambda key, _: key)

    def stream(self) -> NoReturn:
        refuse(
            "the order of a set that changes at run time is not reproduced",
            "loop over `sorted(...)` of it",
        )

    def exported(self) -> tuple[object, ...]:
        return _plain_set, self._keys, self._next

    def union(self, *others: Iterable[object]) -> Any:
        result: Any = self.copy()
        result.update(*others)
        return result

    def intersection(self, *others: Iterable[object]) -> GrowableSet:
        result = self if others else self.union()
        for other in others:
            result = _common(result, _as_set(other))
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


def _in_any_order(items: Iterable[object]) -> object:
    return items.unordered() if isinstance(items, GrowableSet) else items


def _as_set(items: Iterable[object]) -> GrowableSet:
    return items if isinstance(items, GrowableSet) else GrowableSet(items)


def _common(a: GrowableSet, b: GrowableSet) -> GrowableSet:
    """Of two equal items, such as 1 and 1.0, Python keeps that of the smaller set."""

    def of(smaller: GrowableSet, larger: GrowableSet) -> GrowableSet:
        return GrowableSet(Generator(smaller.unordered(), lambda item: item, larger.has))

    return branch(a.length < b.length, lambda: of(a, b), lambda: of(b, a))


def _set_operator(name: str, function: Callable[[GrowableSet, GrowableSet], object]) -> None:
    def method(self: GrowableSet, other: object) -> object:
        if not isinstance(other, set | GrowableSet):
            is_set_like = isinstance(other, Set | Collection)
            return self._unsupported(f"this `{name}` of") if is_set_like else NotImplemented
        operands = self, _as_set(other)
        result = function(
            *(operands[::-1] if name in ("rand", "ror", "rsub", "rxor") else operands)
        )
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
