"""Strings that hold run-time values. Python itself formats them, when they leave compiled code."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from malt.signature import objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, natively, refuse
from malt.tracing.core.scalar import known
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values import walk
from malt.tracing.values.union import Union, split

_IMMUTABLE: tuple[Any, ...] = (int, float, complex, str, bytes)


class Text(Deferred):
    __slots__ = ()
    python_type = str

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
        return natively(function, *map(_shown, args))
    return Text((function, *(_as_now(each) for each in args)))


def _own_formatters(value: object) -> list[str]:
    """The user's methods that Python would call by itself, to make a string of this."""
    cls = type(value)
    if isinstance(value, enum.Enum) or not (
        objects.has_traced_methods(cls) or isinstance(value, _IMMUTABLE)
    ):
        return []
    return [name for name in ("__repr__", "__str__") if objects.is_users_method(cls, name)]


def _shown(value: Any) -> object:
    """A copy for Python to format, whose `__repr__` and `__str__` are traced on the original."""
    if not any(map(_own_formatters, walk.reachable(value))):
        return value
    if not (names := _own_formatters(value)):
        return walk.copied(value, _shown)

    def formatter(name: str) -> Callable[[object], object]:
        def run(_: object) -> object:
            result = current().control.call(getattr(type(value), name), value)
            if isinstance(result, Staged):
                result.needed(
                    f"as the result of `{name}`", "format it outside the compiled function"
                )
            return result

        return run

    cls = objects.subclass(type(value), {name: formatter(name) for name in names})
    for base in _IMMUTABLE:
        if isinstance(value, base):
            copy = base.__new__(cls, *base.__getnewargs__(value))
            objects.set_slots(copy, objects.slots(value))
            return copy
    return walk.with_items(value, walk.items_of(value), cls)


def _as_now(value: object) -> object:
    """A copy that later writes do not reach."""
    if isinstance(value, Array):
        return nests.copy(value)
    if isinstance(value, Union):
        return split(_as_now, value) if walk.holds_mutable(value) else value
    return walk.copied(known(value), _as_now)
