"""Finds the Python state that a branch or a loop body changes, by comparing before and after.

The state is every mutable object that the body's closure can reach, and whatever came from
outside the compiled function. So attributes, dict entries and a callee's `nonlocal` are found
in the same way as local variables, whatever code changes them.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping

from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.core.context import UserGlobals, current, refuse, state
from malt.tracing.values import bookkeeping, walk
from malt.tracing.values.copies import Copies
from malt.tracing.values.escapes import Frozen

Slot = tuple[int, Hashable]
"""The position of an object in the snapshot, and a key in it."""


class Roots(list[object]):
    """State that any code may reach, other than the caller's objects."""


class Memos(dict[int, object]):
    """By its identity, the table of each cached function that has one."""


def referents(value: object) -> Iterable[object]:
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, functools._lru_cache_wrapper):
        return value.__wrapped__, state(Memos).get(id(value))
    if not isinstance(value, types.FunctionType):
        return walk.children(value)
    if isinstance(value.__globals__, UserGlobals) or (value.__module__ or "").startswith("malt."):
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [*(value.__closure__ or ()), *defaults]
    return ()  # the trace works on copies of this function's cells, which count as outside


def _inherited(cls: type, name: str) -> object:
    """What reading an attribute gives before an instance has its own."""
    value = inspect.getattr_static(cls, name, UNBOUND)
    is_stored = inspect.isdatadescriptor(value)
    if not is_stored and (
        hasattr(cls, "__getattr__") if value is UNBOUND else hasattr(value, "__get__")
    ):
        refuse(
            f"`{name}` is first set in a branch or a loop, and until then its class provides it",
            "set it in `__init__`",
        )
    return UNBOUND if is_stored else value


def value_in(node: object, contents: Mapping[Hashable, object], key: Hashable) -> object:
    """What reading a slot gives while an object has these contents."""
    if key in contents:
        return contents[key]
    if isinstance(node, UserGlobals):
        return node.original(key)  # type: ignore[attr-defined]
    return _inherited(type(node), str(key)) if objects.is_record(type(node)) else UNBOUND


def has_open_keys(node: object) -> bool:
    """Whether a slot may be added to it under a run-time condition."""
    return objects.is_record(type(node)) or isinstance(node, UserGlobals | BaseException)


class Snapshot:
    def __init__(self, *roots: object) -> None:
        self.nodes: list[tuple[object, type, dict[Hashable, object]]] = []
        self._seen: dict[int, object] = {}
        self._left_out = bookkeeping.left_out()
        copies = (copy.value for copy in state(Copies).values())
        self.add((*copies, *state(Roots), *state(bookkeeping.InUse), *roots))
        current().spend(objects=len(self._seen))

    def add(self, root: object) -> None:
        for each in walk.reachable(root, referents):
            if id(each) not in self._seen:
                self._seen[id(each)] = each
                if objects.is_mutable(each) and id(each) not in self._left_out:
                    self.nodes.append((each, type(each), objects.slots(each)))

    def __enter__(self) -> Snapshot:
        state(OpenSnapshots).append(self)
        return self

    def __exit__(self, *error: object) -> None:
        state(OpenSnapshots).pop()

    def is_old(self, value: object) -> bool:
        return id(value) in self._seen

    def reached(self) -> Iterable[object]:
        return self._seen.values()

    def before(self, slot: Slot) -> object:
        node, _, contents = self.nodes[slot[0]]
        return value_in(node, contents, slot[1])

    def name_of(self, slot: Slot) -> str | None:
        """That of the variable or the attribute that a slot is."""
        node, key = self.nodes[slot[0]][0], slot[1]
        if not isinstance(node, types.CellType):
            return key if isinstance(key, str) and has_open_keys(node) else None
        for function in self.reached():
            if isinstance(function, types.FunctionType):
                for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
                    if cell is node:
                        return name
        return None

    def set(self, slot: Slot, value: object) -> None:
        objects.set_slot(self.nodes[slot[0]][0], slot[1], value)

    def values(self) -> Iterator[object]:
        return (value for _, _, contents in self.nodes for value in contents.values())

    def changes(self) -> tuple[dict[Slot, object], list[object]]:
        """The slots that hold something new, and the containers whose very structure changed."""
        changed: dict[Slot, object] = {}
        restructured = []
        for position, (node, cls, before) in enumerate(self.nodes):
            after = objects.slots(node)
            if type(node) is cls and objects.same_slots(before, after):
                continue
            if (
                type(node) is not cls
                or isinstance(node, objects.UNMERGEABLE)
                or (not has_open_keys(node) and list(before) != list(after))
            ):
                restructured.append(node)
                continue
            for key in {**before, **after}:
                value = after.get(key, UNBOUND)
                if not objects.identical(before.get(key, UNBOUND), value):
                    changed[position, key] = value
        return changed, restructured

    def restore(self) -> None:
        # A list that moves back out of memory takes its copies with it, unless they have diverged.
        if moved := {id(node) for node, cls, _ in self.nodes if type(node) is not cls}:
            state(Frozen)[:] = [
                (node, contents, location)
                for node, contents, location in state(Frozen)
                if id(node) not in moved or not objects.same_slots(contents, objects.slots(node))
            ]
        for node, cls, before in self.nodes:
            if type(node) is not cls:
                objects.become(node, cls)
            elif objects.same_slots(before, objects.slots(node)):
                continue
            objects.set_slots(node, before)


class OpenSnapshots(list[Snapshot]):
    """Those of the regions that are being traced, from the outermost inwards."""
