"""What a JAX library notes in its own objects while it calls the user's code.

Flax sets a submodule up when that is first called, for one. If the call is in a branch or a loop,
no run-time value could stand for such a change. But one that happens only once, and that stores no
array, may as well happen on every path. So those objects are left out of snapshots, and a path that
changes them is traced again, to see that it then leaves them alone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from malt.errors import CompileError
from malt.signature import objects
from malt.tracing.core.context import TraceAgain, current, refuse, state
from malt.tracing.values import walk
from malt.tracing.values.jax_value import is_jax

T = TypeVar("T")


class InUse(list[object]):
    """The objects that libraries have passed to the functions that are running."""


def _books() -> list[object]:
    return list(walk.reachable(tuple(state(InUse))))


def left_out() -> set[int]:
    """The identities of the objects that snapshots do not restore."""
    return set(map(id, _books())) if current().policy.hides_bookkeeping else set()


def leave_out_if_among(changed: Iterable[object]) -> None:
    """Trace again, if one of these objects is a library's."""
    policy = current().policy
    if not policy.hides_bookkeeping and not set(map(id, _books())).isdisjoint(map(id, changed)):
        policy.hides_bookkeeping = True
        raise TraceAgain


def settled(trace_path: Callable[[], T]) -> T:
    """The first trace of a path that leaves the books alone."""
    if not current().policy.hides_bookkeeping:
        return trace_path()
    data = _numbers()
    before, path, after = _notes(), trace_path(), _notes()
    if _are_same(before, after):
        return path
    arrays = [{id(each) for each in notes if is_jax(each)} for notes in (before, after)]
    if arrays[0] == arrays[1] and data == _numbers():
        with contextlib.suppress(CompileError):  # the library may miss the layer that is next
            path = trace_path()
            if _are_same(after, _notes()):
                return path
    refuse(
        "this branch or loop gives a library's module a layer, a variable or a random key, "
        "and it runs at run time",
        "do that before the branch or the loop",
    )


def _notes() -> list[object]:
    """The keys and the leaves of the books, in the order of a walk."""
    found: list[object] = []
    for each in _books():
        if objects.is_mutable(each):
            found += [type(each), *objects.slots(each)]
        elif not isinstance(each, tuple) and not callable(each):
            found.append(each)
    return found


def _numbers() -> dict[tuple[int, object], object]:
    """Those in dicts are variables and counters. A new counter, which is 0, makes no difference."""
    return {
        (id(each), key): value
        for each in _books()
        if isinstance(each, dict)
        for key, value in each.items()
        if isinstance(value, bool | float) or (isinstance(value, int) and value)
    }


def _are_same(a: list[object], b: list[object]) -> bool:
    return len(a) == len(b) and all(map(objects.identical, a, b))
