"""What a JAX library notes in its own objects while it calls the user's code.

Flax sets a submodule up when that is first called, for one. If the call is in a branch or a loop,
no run-time value could stand for such a change. But one that happens only once, and that stores no
array, may as well happen on every path. So those objects are left out of snapshots, and a path that
changes them is traced again, to see that it then leaves them alone.
"""

from __future__ import annotations

from collections.abc import Iterable

from malt.errors import CompileError
from malt.signature import objects
from malt.tracing.core.context import TraceAgain, current, state, user_location
from malt.tracing.values import walk
from malt.tracing.values.jax_value import is_jax

Notes = list[object]
"""The keys and the leaves of a graph, in the order of a walk."""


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


def notes() -> Notes:
    found: Notes = []
    for each in _books() if current().policy.hides_bookkeeping else ():
        if objects.is_mutable(each):
            found += [type(each), *objects.slots(each)]
        elif not isinstance(each, tuple) and not callable(each):
            found.append(each)
    return found


def has_settled(before: Notes, is_repeated: bool) -> bool:
    """Whether a path has left the books alone. If not, one more trace of it may."""
    after = notes()
    if len(after) == len(before) and all(map(objects.identical, before, after)):
        return True
    arrays = [{id(each) for each in side if is_jax(each)} for side in (before, after)]
    if is_repeated or arrays[0] != arrays[1]:
        raise CompileError(
            "this branch or loop changes a library's module, as by giving it a layer, a variable "
            "or a random key, and it runs at run time",
            "do that before the branch or the loop",
            user_location(),
        )
    return False
