"""Decides which objects live on the heap.

None does at first. An object that is stored in memory, or that leaves a branch by two ways, is
copied instead, which costs nothing. If a trace then shows that a copy could be told from it, or
that it has no finite kind, the next trace puts all the objects of its class on the heap.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import NoReturn

from malt.errors import CompileError, Location
from malt.signature import jax_values, objects
from malt.signature.structure import Columns
from malt.tracing.core.context import TraceAgain, current, state, user_location
from malt.tracing.values import containers, walk
from malt.tracing.values.copies import LocalClasses, locator, original_of
from malt.tracing.values.jax_value import is_jax

CONTAINERS = "containers"
"""The key under which lists, dicts, sets and deques go on the heap, when they are stored."""
CALLERS = "the caller's objects"
"""The key under which these are stored as themselves, as one option of a union each."""
_CONTAINERS = (list, dict, set, collections.deque, containers.Collection)


class Frozen(list[tuple[object, dict[Hashable, object], Location | None]]):
    """The objects that have been copied, each with the slots that it must keep, and where."""


class Trees(Frozen):
    """Those that are pytrees of JAX values. As in JAX, such copies may leave as objects of their
    own. They cannot go on the heap, where JAX could not take them."""


def is_tree(node: object) -> bool:
    if current().policy.keeps_trees or isinstance(node, objects.Stateful):
        return False
    is_node = jax_values.is_node(_family(original_of(type(node))))
    return objects.is_jax_object(node) or (is_node and any(map(is_jax, walk.reachable(node))))


def freeze(node: object, among: type[Frozen] | None = None) -> None:
    copies = state(among or (Trees if is_tree(node) else Frozen))
    copies.append((node, objects.slots(node), user_location()))


def require_own_identity(*nodes: object) -> None:
    """Trace again, if one of these is a tree that has been copied."""
    if any(each is node for each, _, _ in state(Trees) for node in nodes):
        current().policy.keeps_trees = True
        raise TraceAgain


def is_copy(value: object) -> bool:
    """Whether this is a copy already, so that a further copy of it must not change either."""
    return any(node is value for node, _, _ in state(Frozen))


class _Parted(list[tuple[object, Location | None]]):
    """The copies of lists that no longer share their items, as those have been widened."""


def note_widening(storage: object) -> None:
    for node, slots, _ in state(Frozen):
        if slots.get("storage") is storage:
            state(_Parted).append((node, user_location()))


class Repeated(set[type]):
    """The classes of which one instance may have been copied into memory more than once."""


def require_distinct(cls: type, sample: object) -> None:
    """Copies of this class are about to become objects of their own."""
    if cls in state(Repeated) and escape(sample):
        raise TraceAgain


class Leaving:
    """The copies that one message makes objects of. Two of a class may stand for one object."""

    def __init__(self) -> None:
        self._counts: collections.Counter[type] = collections.Counter()
        self._loose: dict[type, object] = {}
        """Of each class, one that is not read from memory."""

    def add(self, value: object) -> None:
        if is_copy(value):
            self._loose.setdefault(_family(type(value)), value)
            self.add_stored(type(value))

    def add_stored(self, cls: type) -> None:
        self._counts[cls := _family(cls)] += 1
        if self._counts[cls] > 1 and cls in self._loose:
            cause = f"a `{cls.__name__}` that compiled code has had to copy may leave it twice"
            needs_identity(self._loose[cls], cause)


def _family(cls: type) -> type:
    return list if issubclass(cls, list) else getattr(cls, "python_type", cls)


def is_chosen(key: Hashable) -> bool:
    return key in (current().policy.on_heap or ())


def class_key(cls: type) -> Hashable:
    """It is the same in every trace, also for a class that the traced code defines."""
    cls = original_of(cls)
    return state(LocalClasses).keys.get(cls, cls)


def escape(node: object) -> bool:
    """Change the policy so that such an object is not copied. Gives whether there was a way."""
    policy = current().policy
    if policy.on_heap is None:
        return False
    keys: list[Hashable] = [CALLERS]
    if isinstance(node, _CONTAINERS):
        if (site := containers.site_of(node)) is not None and site not in policy.in_memory:
            policy.in_memory.add(site)
            policy.on_heap.add(CONTAINERS)
            return True
        keys.insert(0, CONTAINERS)
    elif objects.fits_a_record(original_of(type(node))):
        keys.insert(0, class_key(type(node)))
    missing = [key for key in keys if key not in policy.on_heap]
    policy.on_heap.update(missing[:1])
    return bool(missing)


def thin_out(options: list[object], most: int) -> None:
    """Each use of a union is traced for each option. On the heap, those of one class are one."""
    trace = current()
    if trace.is_captured or trace.options.standalone or trace.policy.on_heap is None:
        return
    alike = collections.defaultdict(list)
    for each in options:
        if objects.is_mutable(each) and objects.fits_a_record(original_of(type(each))):
            alike[type(each), locator(each) is None].append(each)
    for (cls, is_own), found in alike.items():
        if len(found) > most and is_own and not is_chosen(class_key(cls)):
            escape(found[0])
            raise TraceAgain
        if len(found) > most and not is_own and trace.policy.columns is Columns.LARGE:
            trace.policy.columns = Columns.MOST
            raise TraceAgain


def needs_identity(node: object, cause: str, location: Location | None = None) -> NoReturn:
    if escape(node):
        raise TraceAgain
    hint = "make it inside the compiled function, as an instance of a plain class"
    raise CompileError(cause, hint, location or user_location())


def _changed(copies: type[Frozen] = Frozen) -> list[tuple[object, Location | None]]:
    return [
        (node, location)
        for node, before, location in state(copies)
        if not objects.same_slots(before, objects.slots(node))
    ]


def escape_changed() -> None:
    """Trace again, if that can keep a changed object from being copied."""
    require_own_identity(*(node for node, _ in _changed(Trees)))
    one_of_each = {(type(node), containers.site_of(node)): node for node, _ in _changed()}
    if sum(map(escape, one_of_each.values())):
        raise TraceAgain


def check_copies(assigns_items: bool) -> None:
    """Require that no object which has been copied has changed, nor may have."""
    escape_changed()
    for node, location in (*_changed(), *(state(_Parted) if assigns_items else ())):
        cls = getattr(node, "python_type", list if isinstance(node, list) else type(node))
        cause = f"a `{cls.__name__}` is changed after compiled code has had to copy it here"
        needs_identity(node, cause, location)
