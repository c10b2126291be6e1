"""Decides which of the program's mutable objects live in the interpreter.

None does at first. One that Python code is given, and may change or keep, cannot be a copy. So the
next trace has the interpreter make it, and works on a `Remote`. The choice is by the line that
makes a container, by the class of any other object, and for all of the caller's objects at once.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from malt.signature import objects
from malt.signature.structure import Columns
from malt.tracing.core.context import TraceAgain, current, state
from malt.tracing.core.staged import Staged
from malt.tracing.values import containers, heap
from malt.tracing.values.copies import Copies, LocalClasses, original_of
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.references import key_of

CALLERS = "the caller's objects"


def _key_of(node: object) -> Hashable:
    if id(node) in state(Copies) or (objects.is_on_heap(node) and _may_be_callers(node)):
        return CALLERS
    if isinstance(node, RandomSource):
        return RandomSource
    if (site := containers.birthplace(node)) is not None:
        return site
    cls = original_of(
        node.python_type
        if isinstance(node, Staged) and hasattr(node, "python_type")
        else heap.plain_class(node)
    )
    is_container = issubclass(cls, (list, dict, set, objects.Stateful))
    return None if is_container or state(LocalClasses).intersection(cls.__mro__) else cls


def _may_be_callers(node: object) -> bool:
    return key_of(node) in state(heap.Heap).imported


def is_hosted(key: Hashable) -> bool:
    policy = current().policy
    return policy.columns is Columns.HOSTED if key is CALLERS else key in policy.hosted


def can_host(nodes: Iterable[object]) -> bool:
    return all(key is not None and not is_hosted(key) for key in map(_key_of, nodes))


def host(nodes: Iterable[object]) -> None:
    """Trace again with these in the interpreter, if there are any."""
    host_all({_key_of(node) for node in nodes})


def host_all(keys: set[Hashable]) -> None:
    policy = current().policy
    if CALLERS in keys:
        policy.columns = Columns.HOSTED
    policy.hosted |= keys - {CALLERS}
    if keys:
        raise TraceAgain
