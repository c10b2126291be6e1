"""Lets the library read the arrays inside a remote object, such as a sparse matrix.

They were found when the call began. So they may be used only in a function that gives the
interpreter no chance to replace them, which is known when the trace ends.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from malt.tracing.core.context import TraceAgain, current, state
from malt.tracing.values import walk
from malt.tracing.values.remote import Remote


@dataclass
class _Use:
    read: set[type | None] = field(default_factory=set)
    handed_over: set[type | None] = field(default_factory=set)
    """The classes of those that the interpreter is given. Even `abs` may tidy a sparse matrix."""
    may_change: bool = False


def read(owner: Remote) -> Mapping[str, Any]:
    """By their public names. It is empty if they cannot be used."""
    if not owner._reference.insides or current().policy.hides_insides:
        return {}
    state(_Use).read.add(owner._reference.cls)
    return owner._reference.insides


def are_settings_steady() -> bool:
    """Whether the code may count on a library's settings staying as they are during a call."""
    state(_Use).read.add(_Use)
    return not current().policy.hides_insides


def note_possible_change() -> None:
    state(_Use).may_change = True


def note_handed_over(values: object) -> None:
    remotes = (each for each in walk.reachable(values) if isinstance(each, Remote))
    state(_Use).handed_over.update(each._reference.cls for each in remotes)


def settle() -> None:
    use = state(_Use)
    if (
        not current().policy.hides_insides
        and use.read
        and (use.may_change or use.read & use.handed_over)
    ):
        current().policy.hides_insides = True
        raise TraceAgain
