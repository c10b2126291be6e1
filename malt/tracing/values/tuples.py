"""Tuples whose length is a run-time value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from malt.tracing.core.context import current
from malt.tracing.core.scalar import Size
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values.lists import GrowableList, List


class StoredTuple(Deferred):
    """Its parts are `tuple`, and the storage of its items."""

    __slots__ = ()
    python_type = tuple

    @staticmethod
    def over(items: Iterable[object] = ()) -> StoredTuple:
        (found := List()).extend(items)
        return StoredTuple((tuple, found.growable().storage))

    @property
    def items(self) -> GrowableList:
        """A list over the same memory, which must not be changed."""
        return GrowableList.over(self.parts[1])

    @property
    def length(self) -> Size:
        return self.items.length

    def __getitem__(self, key: Any) -> Any:
        item = self.items[key]
        return StoredTuple((tuple, item.storage)) if isinstance(key, slice) else item

    def __add__(self, other: object) -> Any:
        if not isinstance(other, tuple | StoredTuple):
            return NotImplemented
        (result := self.items.copy()).extend(other)
        return StoredTuple((tuple, result.storage))

    def __radd__(self, other: object) -> Any:
        return StoredTuple.over(other) + self if isinstance(other, tuple) else NotImplemented

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __eq__(self, other: object) -> Any:
        return current().control.compare(self, "==", other)

    def __ne__(self, other: object) -> Any:
        return current().control.compare(self, "!=", other)

    __hash__ = Staged.__hash__

    def count(self, value: object) -> Size:
        return self.items.count(value)

    def index(self, value: object) -> Size:
        return self.items.index(value)
