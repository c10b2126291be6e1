"""A place outside the compiled function that its code depends on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass

from malt.signature.objects import UNBOUND

SIZE = "the number of attributes"
"""In place of a name in a dict."""


@dataclass(frozen=True, eq=False)
class Source:
    """An entry of a dict, or an attribute of anything else."""

    holder: object
    name: str

    @property
    def label(self) -> str:
        """What names the numbers and arrays that are found here."""
        return f"{self.name}@{id(self.holder)}"

    def read(self) -> object:
        if isinstance(self.holder, dict) and self.name is SIZE:
            return sys.intern(str(len(self.holder)))  # as guards compare by identity
        if isinstance(self.holder, dict):
            return self.holder.get(self.name, UNBOUND)
        try:
            return getattr(self.holder, self.name)
        except ValueError:  # an empty cell
            return UNBOUND


@dataclass(frozen=True)
class Question:
    """Holds what no dict does, such as whether a module can be imported, as its `answer`."""

    function: Callable[..., object]
    args: tuple[object, ...]

    @property
    def answer(self) -> object:
        try:
            return self.function(*self.args)
        except (ImportError, TypeError) as error:
            return type(error)


def imported(name: str, package: str | None, names: tuple[str, ...] | None, level: int) -> object:
    return __import__(name, {"__package__": package}, None, names or (), level)
