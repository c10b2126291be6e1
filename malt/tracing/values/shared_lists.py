"""Lists inside a list or a dict in memory, which can grow through any reference to them.

Such a list keeps its length and its columns in a box that all references share. So the kind of its
items cannot widen in place: the function is traced again, with the wider kind from the start.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from malt.ir.builder import Block
from malt.ir.types import Atom
from malt.tracing.core import nests, registry
from malt.tracing.core.array import Array
from malt.tracing.core.context import TraceAgain, current, refuse, user_location
from malt.tracing.core.scalar import Size
from malt.tracing.values import kinds, lists
from malt.tracing.values.lists import GrowableList, Storage, StorageKind

_MAX_WIDENINGS = 6


@dataclass(frozen=True)
class _SharedKind(kinds.Kind):
    site: Hashable
    contents: StorageKind

    def avals(self) -> list[Any]:
        return StorageKind(self.contents).avals()[1:]

    def atoms(self, value: SharedList) -> list[Atom]:
        return [column.buffer for column in value.box.columns]

    def build(self, atoms: Iterator[Atom]) -> Any:
        result = SharedList()
        result.kind = self
        result.box = Storage(self.contents, 1, tuple(Array(next(atoms)) for _ in self.avals()))
        return result

    def holds(self, value: Any) -> bool:
        return isinstance(value, SharedList) and value.kind == self


class SharedList(GrowableList):
    kind: _SharedKind
    box: Storage

    @property
    def storage(self) -> Storage:
        return self.box.get(0)

    @storage.setter
    def storage(self, storage: Storage) -> None:
        known = self.kind.contents.item
        if (wider := kinds.join(known, storage.item)) != known:
            history = (current().policy.shared_items or {})[self.kind.site]
            if len(history) > _MAX_WIDENINGS:
                refuse("the items of this inner list have no single type", "use numbers or tuples")
            history.append(wider)
            raise TraceAgain
        self.box.put(0, storage)

    def kind_in(self, scope: kinds.Scope) -> kinds.Kind:
        return self.kind


@registry.hook("share_list")
def share(items: Any) -> None:
    """Box a list that is about to be stored, if an earlier trace found that such lists grow."""
    trace = current()
    if trace.policy.shared_items is None or type(items) not in (lists.List, GrowableList):
        return
    if trace.outside.locator(items) or any(each.is_old(items) for each in trace.snapshots):
        return
    storage, site = items.growable().storage, user_location()
    contents = StorageKind(trace.policy.shared_items.setdefault(site, [storage.item])[-1])
    vars(items).clear()
    items.__class__ = SharedList
    items.kind = _SharedKind(site, contents)
    items.box = Storage(kinds.Never(), 1, ()).moved(contents, 1)
    items.storage = storage


@registry.hook("unshare_lists")
def _unshared(items: Any) -> Any:
    """A list like this one, whose inner lists have left their boxes."""
    if not isinstance(items, GrowableList) or not isinstance(items.storage.item, _SharedKind):
        return items
    source = items.storage

    def plain(position: Size) -> GrowableList:
        return GrowableList.over(source.get(position).storage)

    with current().builder.inside(Block()):
        kind = lists.loose_kind(plain(0))
    result = Storage(kinds.Never(), source.length, ()).moved(kind, source.length)
    nests.for_each([source.length], lambda position: result.put(position, plain(position)))
    return GrowableList.over(result)
