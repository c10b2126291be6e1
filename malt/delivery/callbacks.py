"""The functions of the user's that a library is given, and may keep."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from malt.rewriter.outputs import is_rewritten
from malt.signature import objects


@dataclass(eq=False)
class Term:
    nodes: list[tuple[object, dict[Hashable, object]]]
    """The objects that were lent, each with its slots then."""
    has_ended: bool


class Callback(functools.partial[object]):
    """What a library is given in place of a function of the user's. It runs as machine code."""

    __wrapped__: Callable[..., object]

    @classmethod
    def of(cls, compiled: Callable[..., object], function: Callable[..., object]) -> Callback:
        callback = cls(compiled, function)
        callback.__wrapped__, callback.__doc__ = function, function.__doc__
        return callback

    def __getattr__(self, name: str) -> object:
        return getattr(self.args[0], name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.args[0])

    def __eq__(self, other: object) -> bool:
        """Compiled code makes one of its own functions anew each time that it hands it out."""
        own, theirs = self.args[0], other.args[0] if type(other) is Callback else other
        is_own = type(own) is types.FunctionType and is_rewritten(own.__code__)
        return (
            own.__code__ is getattr(theirs, "__code__", None) and self._is_like(theirs)
            if is_own
            else bool(own == theirs)
        )

    def _is_like(self, other: Any) -> bool:
        contents = (map(objects.slots, each.__closure__ or ()) for each in (self.args[0], other))
        return all(map(objects.same_slots, *contents))

    def __hash__(self) -> int:
        return hash(getattr(self.args[0], "__code__", None))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.args[0],), 0)

    def end(self, term: Term, error: Exception) -> None:
        """The library may have kept it. A later call must not see variables as they once were."""
        if term.has_ended:
            failing = functools.partial(_fail, error)
            vars(functools.partial)["__setstate__"](self, (failing, self.args, {}, vars(self)))


def _fail(error: Exception, *args: object, **kwargs: object) -> None:
    raise error


def end_all(callbacks: Sequence[Callback], term: Term, error: Exception) -> None:
    for each in callbacks:
        each.end(term, error)
