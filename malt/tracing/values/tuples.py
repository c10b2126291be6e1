"""Tuples whose length is a run-time value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from malt.tracing.core.context import current
from malt.tracing.core.scalar import Size
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values.lists import GrowableList, List


class StoredTuple(Deferred):
    """Its parts are its class in Python, and the storage of its items."""

    __slots__ = ()
    python_type: type = tuple

    @classmethod
    def over(cls, items: Iterable[object] = ()) -> StoredTuple:
        (found := List()).extend(items)
        return cls((tuple, found.growable().storage))

    @property
    def items(self) -> GrowableList:
        """A list over the same memory, which must not be changed."""
        return GrowableList.over(self.parts[1])

    @property
    def length(self) -> Size:
        return self.items.length

    def __getitem__(self, key: Any) -> Any:
        item = self.items[key]
        return self._like(item) if isinstance(key, slice) else item

    def __add__(self, other: Any) -> Any:
        if not self.goes_with(other):
            return NotImplemented
        (result := self.items.copy()).extend(other)
        return self._like(result)

    def _like(self, items: GrowableList) -> StoredTuple:
        return type(self)((self.python_type, items.storage))

    def goes_with(self, other: object) -> bool:
        """Whether Python can join or compare the two."""
        cls = getattr(type(other), "python_type", type(other))
        return issubclass(cls, tuple if self.python_type is tuple else bytes | bytearray)

    def __radd__(self, other: Any) -> Any:
        return self.over(other) + self if self.goes_with(other) else NotImplemented

    def __mul__(self, times: Size) -> StoredTuple:
        return self._like(current().library.repeat_list(self.items, times))

    __rmul__ = __mul__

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
