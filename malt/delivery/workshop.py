"""The parts of a function that the interpreter calls, and that are compiled when it does."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from malt.errors import Location
from malt.runtime.inputs import Expected
from malt.runtime.tally import Tally


@dataclass(frozen=True)
class Role:
    """What the code that lends a loop knows, and the part that runs it may count on."""

    is_a_loop: bool = False
    has_learned: bool = False
    """Whether the part expects the results that the interpreter has given so far."""
    has_own_cells: bool = False
    """Whether the variables that it assigns are the lender's, which no other code can read."""
    is_watched_on_error: bool = False
    """Whether those may be read after it has raised."""


CALLBACK = Role()


class Workshop:
    """What a function shares with the parts of it that are compiled apart."""

    def __init__(self, tally: Tally | None = None) -> None:
        self.tally = tally or Tally()
        self.seen: dict[Hashable, list[Expected]] = {}
        """For each call into the interpreter, the kinds of its first results."""
        self.has_warned = False

    def compiled(self, code: Hashable, place: Location | None, role: Role = CALLBACK) -> Any:
        """What calls its first argument, compiled, with the others. None if nothing is to run."""

    def dispatcher(self, place: Location | None) -> Any:
        """The same for an object that may not be code of the user's, and is then just called."""


class Loop(enum.Enum):
    """The kinds of loop that are lent."""

    FOR, WHILE, CONSUMER = range(3)


class Remake(enum.Enum):
    """The iterators that a function of the tracer's makes."""

    GENERATOR, REST, METHOD, BAR = range(4)


class Later(NamedTuple):
    """An iterator that is to be made again, as `function(*args, **dict(keywords))`."""

    function: Any
    """It may be a `Remake`."""
    args: tuple[object, ...]
    keywords: tuple[tuple[str, object], ...] = ()
