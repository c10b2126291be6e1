"""What compiled code hands over at an exit, a print or a request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from malt.delivery.requests import Request
from malt.errors import Location
from malt.runtime.forms import Form
from malt.runtime.native.layout import Boxed
from malt.signature.structure import Objects


@dataclass
class Delivery:
    """What a recipe works from, in one call."""

    values: Sequence[Any]
    outside: Objects
    """The caller's mutable objects, in the order in which the arguments were flattened."""
    made: dict[int, object]
    caught: Any = None
    """The last exception that the call has taken from the host."""
    callers: Sequence[Location] = ()
    """The lines that have called the function of the IR from which an error comes."""
    array_at: Any = None
    """Gives the array for the address of a handle, and a `Boxed`."""
    object_at: Any = None
    """Gives the object that an owner refers to."""
    records: dict[int, object] = field(default_factory=dict)
    """By its address, the object that has been made of each record."""
    unfilled: list[Callable[[], object]] = field(default_factory=list)
    """What gives those their contents."""
    unhashed: list[Callable[[], object]] = field(default_factory=list)
    """The same for dicts and sets."""


Recipe = Callable[[Delivery], Any]
"""Makes a Python value when compiled code hands over its atoms."""


@dataclass(eq=False)
class Message:
    label: str
    boxes: list[Boxed]
    recipe: Recipe
    form: Form | None = None
    """How machine code makes the result, if it can. The recipe is not used then."""
    request: Request | None = None
    """For a call into the interpreter."""

    def deliver(
        self,
        values: Sequence[object],
        outside: Objects,
        caught: object,
        callers: Sequence[Location],
        array_at: Callable[[int, Boxed], np.ndarray],
        object_at: Callable[[int], object],
    ) -> Any:
        return self.recipe(Delivery(values, outside, {}, caught, callers, array_at, object_at))

    def __repr__(self) -> str:
        return self.label


@dataclass(frozen=True)
class CallSite:
    """The message of a `call`, which only a traceback uses."""

    lines: tuple[Location, ...]
    boxes = ()

    def __repr__(self) -> str:
        return "lines"
