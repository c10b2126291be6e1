"""Strings that hold run-time values. Python itself formats them, when they leave compiled code."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from malt.signature import objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, natively
from malt.tracing.core.scalar import known
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values import hash_order, walk
from malt.tracing.values.remote import Remote
from malt.tracing.values.strings import Characters
from malt.tracing.values.union import Union, split

_IMMUTABLE: tuple[Any, ...] = (int, float, complex, str, bytes)


class Text(Characters, Deferred):
    """It is spelled out only if compiled code looks at its characters."""

    __slots__ = ("home",)

    def __init__(self, parts: tuple[object, ...]) -> None:
        self.parts, self.home = parts, current().builder.block


def text(function: Callable[..., str], *args: object) -> str | Characters:
    """The string that `function(*args)` gives with the arguments as they are now."""
    hash_order.note_use(*walk.reachable(args))
    if not walk.holds_staged(args):
        return natively(function, *map(_shown, args))
    if any(isinstance(each, Remote) for each in walk.reachable(args)):  # which may change
        return current().control.interpreter.convert(str, Deferred((function, *args)))
    if any(map(objects.is_on_heap, walk.reachable(args))):  # which cannot be copied as it is now
        return current().library.as_string(Text((function, *args)))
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
