"""Strings that hold run-time values. Python itself formats them, when they leave compiled code."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NoReturn

from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import natively, refuse
from malt.tracing.core.scalar import known
from malt.tracing.core.staged import Composite, Staged
from malt.tracing.values import walk
from malt.tracing.values.union import Union, split


class Text(Composite):
    """The string `parts[0](*parts[1:])`."""

    __slots__ = ("parts",)
    python_type = str

    def __init__(self, parts: tuple[object, ...]) -> None:
        self.parts = parts

    def __add__(self, other: object) -> str | Text:
        return text(operator.add, self, other)

    def __radd__(self, other: object) -> str | Text:
        return text(operator.add, other, self)

    def __eq__(self, other: object) -> bool:
        self.needed("in a comparison of strings", "compare the numbers instead")

    __hash__ = Staged.__hash__

    def __getitem__(self, *_: object) -> NoReturn:
        refuse(
            "the characters of a string that holds run-time values cannot be used",
            "work on the numbers themselves",
        )

    __iter__ = __len__ = __getitem__

    def __getattr__(self, name: str) -> Callable[..., str | Text]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in GIVE_STRINGS:
            refuse(f"`str.{name}` is not supported on a string that holds run-time values")
        return lambda *args: text(getattr(str, name), self, *args)


GIVE_STRINGS = (
    "center format join ljust lower lstrip replace rjust rstrip strip title upper zfill".split()
)


def call_method(owner: str, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    return getattr(owner, name)(*args, **kwargs)


def text(function: Callable[..., str], *args: object) -> str | Text:
    """The string that `function(*args)` gives with the arguments as they are now."""
    if not walk.holds_staged(args):
        return natively(function, *args)
    return Text((function, *(_as_now(each) for each in args)))


def _as_now(value: object) -> object:
    """A copy that later writes do not reach."""
    if isinstance(value, Array):
        return nests.copy(value)
    if isinstance(value, Union):
        return split(_as_now, value) if walk.holds_mutable(value) else value
    return walk.copied(known(value), _as_now)
