"""A Python function with all that its compilations share. This module does not import JAX."""

from __future__ import annotations

import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from malt.errors import Location
from malt.options import Options, is_set
from malt.rewriter import display
from malt.runtime.tally import Tally
from malt.signature.binding import Argument, Binder

if TYPE_CHECKING:
    from malt.rewriter.driver import Rewritten


class Stats:
    """Counters of one compiled function."""

    def __init__(self) -> None:
        self.compilations = 0
        """How many versions have been compiled to machine code in this process."""
        self.cache_hits = 0
        """How many have been loaded from the disk cache instead."""
        self.reasons: list[str] = []
        """Why each version after the first was needed."""
        self._tally = Tally()

    @property
    def allocations(self) -> int:
        """How many buffers the last call took from the heap."""
        return self._tally.allocations

    @property
    def python_calls(self) -> dict[str, int]:
        """How often the last call went into the interpreter, by `"file:line"`."""
        return self._tally.python_calls

    def __repr__(self) -> str:
        names = ("compilations", "cache_hits", "allocations")
        return f"Stats({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


class Function:
    def __init__(
        self, python: Callable[..., object], options: Options, place: Location | None = None
    ) -> None:
        """A part of another function, which is compiled apart, has the `place` of that part."""
        self.python, self.options, self._place = python, options, place
        self.name: str = place.function if place else getattr(python, "__name__", "function")
        self.binder = Binder(python, options)
        self.stats = Stats()
        self.lock = threading.RLock()
        """Held while it is being compiled."""
        self._shown: set[types.CodeType] = set()
        _all.add(self)

    @property
    def is_plain(self) -> bool:
        """If not, as for a bound method, it has state, and is passed in like an argument."""
        return isinstance(self.python, types.FunctionType)

    @property
    def definition(self) -> Location | None:
        if self._place is not None:
            return self._place
        function: Any = self.python
        while not hasattr(function, "__code__"):
            inner = (getattr(function, name, None) for name in ("__wrapped__", "fun", "func"))
            if (function := next(filter(callable, inner), None)) is None:
                return None
        code = function.__code__
        return Location(code.co_filename, code.co_firstlineno, code.co_name)

    @property
    def place(self) -> Location:
        """Its name and its line, as a profiler or a debugger is to show them."""
        return replace(self.definition or Location("~", 0), function=self.name)

    @property
    def title(self) -> str:
        """Its name and its file, for a list of functions."""
        place = self.definition
        return f"{self.name} ({os.path.abspath(place.filename)})" if place else self.name

    def arguments(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Argument]:
        """Those of a bound call: positional ones, then keywords, then perhaps the callable."""
        binder = self.binder
        named = [*((binder.name_of(n), value) for n, value in enumerate(args)), *kwargs.items()]
        arguments = [
            Argument(name, value, binder.is_static(name), binder.axes_of(position))
            for position, (name, value) in enumerate(named)
        ]
        return arguments if self.is_plain else [*arguments, Argument("", self.python)]

    @property
    def shows_source(self) -> bool:
        return self.options.show_transformed or is_set("MALT_SHOW_TRANSFORMED")

    def show(self, functions: Iterable[Rewritten]) -> None:
        """Print the rewritten source of those that have not been printed, if that is asked for."""
        for rewritten in functions:
            if self.shows_source and rewritten.code not in self._shown:
                self._shown.add(rewritten.code)
                display.display(display.annotated(rewritten), "python")


_all: weakref.WeakSet[Function] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that was compiling when the process forked does not exist in the child."""
    for function in list(_all):
        function.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
