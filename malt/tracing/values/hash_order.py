"""Notices a trace that builds in what only this process has, such as one of Python's hashes."""

from __future__ import annotations

from malt.signature.census import has_unsteady_order
from malt.tracing.core.context import state, user_location
from malt.tracing.values import walk

_BLIND_FUNCTIONS = (len, bool, isinstance, type, set, frozenset, any, all)
_BLIND_METHODS = frozenset(
    """add clear copy difference difference_update discard intersection intersection_update
    isdisjoint issubset issuperset remove union update __contains__""".split()
)


class Tie:
    reason: str | None = None


def note_use(*values: object) -> None:
    """These are taken item by item."""
    if any(map(has_unsteady_order, values)):
        tie("the order of a set")


def tie(what: str) -> None:
    state(Tie).reason = f"{what} at {user_location()} may differ from run to run"


def note_call(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    """For a function that is not the user's own."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, set | frozenset) and getattr(function, "__name__", "") in _BLIND_METHODS:
        return
    if getattr(function, "__name__", "") == "__hash__":
        tie("a hash")
    is_blind = any(function is each for each in _BLIND_FUNCTIONS)
    if not is_blind and not (function is sorted and "key" not in kwargs):
        note_use(owner, *walk.reachable((args, kwargs) if isinstance(owner, str) else ()))
        note_use(*args, *kwargs.values())
