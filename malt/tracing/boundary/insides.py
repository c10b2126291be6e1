"""Lets the library read the arrays inside a remote object, such as a sparse matrix.

They were found when the call began. So they may be used only in a function that gives the
interpreter no chance to replace them, which is known when the trace ends.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from malt.tracing.core.context import TraceAgain, current, state
from malt.tracing.values.remote import Remote


@dataclass
class _Use:
    has_read: bool = False
    may_change: bool = False


def read(owner: Remote) -> Mapping[str, Any]:
    """By their public names. It is empty if they cannot be used."""
    if not owner._reference.insides or current().policy.hides_insides:
        return {}
    state(_Use).has_read = True
    return owner._reference.insides


def note_possible_change() -> None:
    state(_Use).may_change = True


def settle() -> None:
    if state(_Use).has_read and state(_Use).may_change:
        current().policy.hides_insides = True
        raise TraceAgain
