"""The user's classes during a trace.

Python calls properties and special methods itself, and reads class attributes directly, so a
class that has any is replaced with a subclass that routes them through the tracer.
"""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from malt.signature import objects
from malt.signature.objects import UNBOUND, is_synthesised, namespace_of
from malt.signature.source import SIZE, Source
from malt.tracing.core.context import Catcher, catching, current, fail, refuse, state
from malt.tracing.values import walk
from malt.tracing.values.copies import LocalClasses, Originals
from malt.tracing.values.jax_value import is_jax
from malt.tracing.values.remote import is_asked_by_the_program
from malt.tracing.values.snapshot import Roots
from malt.tracing.values.union import unless_unbound

_LEFT_ALONE = frozenset(
    """__init__ __new__ __del__ __repr__ __str__ __hash__ __init_subclass__ __class_getitem__
    __getnewargs__ __replace__""".split()
)
_INHERITED = Sequence.__iter__
_Owner = type | types.FunctionType


def _traced(function: Callable[..., object] | None) -> Callable[..., Any] | None:
    if function is None:
        return None
    return lambda *args, **kwargs: current().control.call(function, *args, **kwargs)


def _cached(name: str, function: Callable[..., object]) -> property:
    """A `cached_property`, which some paths may have computed and others not."""

    def get(self: object) -> object:
        stored = vars(self).get(name, UNBOUND)
        value = unless_unbound(stored, lambda: current().control.call(function, self))
        vars(self)[name] = value
        return value

    def delete(self: object) -> None:
        unless_unbound(vars(self).get(name, UNBOUND), lambda: fail(AttributeError, name))
        del vars(self)[name]

    return property(get, lambda self, v: vars(self).update({name: v}), delete, function.__doc__)


def _advancing(function: Callable[..., object]) -> Callable[..., object]:
    def advance(self: object) -> object:
        with catching(Catcher(StopIteration)):
            return current().control.call(function, self)

    return advance


def _forwarding(function: Callable[..., object]) -> Callable[..., object]:
    """A `__getattr__`, which must not answer malt's own tests of a value, nor even see them."""

    def forward(self: object, name: str) -> object:
        caller = sys._getframe(1)
        is_malts = str(caller.f_globals.get("__name__")).startswith("malt.")
        is_a_test = name in caller.f_code.co_consts or name.startswith("__")
        if is_malts and is_a_test and not is_asked_by_the_program():
            raise AttributeError(name)
        return current().control.call(function, self, name)

    return forward


def _by_position(self: Sequence[object]) -> Iterator[object]:
    """How Python iterates over an object that has only `__getitem__`."""
    for position in itertools.count():
        try:
            with catching(Catcher(IndexError)):
                item = self[position]
        except IndexError:
            return
        yield item


_WRAPPERS = {"__next__": _advancing, "__getattr__": _forwarding}


class Classes:
    def __init__(self, guard: Callable[[Source], None]) -> None:
        self._guard = guard
        self._substitutes: dict[type, type] = {}
        self._unfinished: list[tuple[type, Source]] = []
        self._watched: dict[int, tuple[_Owner, dict[str, object]]] = {}

    def substitute(self, cls: type) -> type:
        """The class that traced code uses. It lacks its own state until `finish` is called."""
        if id(cls) in state(Originals) or objects.is_library(cls.__module__):
            return cls
        if cls not in self._substitutes:
            _refuse_interception(cls)
            self._substitutes[cls] = cls
            for base in cls.__mro__:
                if not objects.is_library(base.__module__):
                    self.watch(base)
            if objects.is_jax_class(cls):
                self._substitutes[cls] = subclass = current().jax.subclass_of(cls)
                state(Originals).add(subclass, cls)
                return subclass
            overrides = self._overrides(cls) if objects.has_traced_methods(cls) else {}
            if overrides or (objects.is_record(cls) and objects.watches_subclasses(cls)):
                methods = {k: v for k, v in overrides.items() if not isinstance(v, Source)}
                self._substitutes[cls] = subclass = objects.subclass(cls, methods)
                state(Originals).add(subclass, cls)
                self._unfinished += [
                    (subclass, each) for each in overrides.values() if isinstance(each, Source)
                ]
                self._watched[id(subclass)] = (subclass, dict(vars(subclass)))
        return self._substitutes[cls]

    def finish(self, capture: Callable[[Source], object]) -> None:
        """Give the new substitutes copies of the arrays and containers that their classes hold."""
        while self._unfinished:
            subclass, source = self._unfinished.pop(0)
            value = self._watched[id(subclass)][1][source.name] = capture(source)
            type.__setattr__(subclass, source.name, value)

    def define(self, cls: type) -> None:
        """Take a class that traced code has made, whose methods are rewritten already."""
        _refuse_interception(cls)
        state(Originals).add(cls, cls)
        state(LocalClasses).note(cls)
        state(Roots).extend(vars(cls).values())
        if (fallback := vars(cls).get("__getattr__")) is not None:
            type.__setattr__(cls, "__getattr__", _forwarding(fallback))
        self._watched[id(cls)] = (cls, dict(vars(cls)))

    def watch(self, owner: _Owner) -> None:
        """Depend on the attributes of a class or a function, and forbid changing them."""
        if id(owner) not in self._watched:
            namespace = namespace_of(owner)
            self._watched[id(owner)] = (owner, dict(namespace))
            if isinstance(owner, type):  # which may gain a method or a base
                self._guard(Source(namespace, SIZE))
                self._guard(Source(owner, "__mro__"))
            for name, value in namespace.items():
                is_assigned = (owner, name) in current().policy.assigned
                if (not name.startswith("__") or callable(value)) and not is_assigned:
                    self._guard(Source(namespace, name))

    def _overrides(self, cls: type) -> dict[str, object]:
        members = {
            name: (base, value)
            for base in reversed(cls.__mro__)
            if not objects.is_library(base.__module__)
            for name, value in vars(base).items()
        }
        overrides: dict[str, object] = {}
        for name, (base, value) in members.items():
            special = name.startswith("__") and name.endswith("__")
            if isinstance(value, property):
                overrides[name] = property(
                    _traced(value.fget), _traced(value.fset), _traced(value.fdel), value.__doc__
                )
            elif isinstance(value, functools.cached_property):
                overrides[name] = _cached(name, value.func)
            elif isinstance(value, types.FunctionType):
                if special and name not in _LEFT_ALONE and not is_synthesised(value):
                    overrides[name] = _WRAPPERS.get(name, _traced)(value)
            elif (
                not special
                and name != "_field_defaults"
                and any(map(_holds_state, walk.reachable(value)))
            ):
                overrides[name] = Source(namespace_of(base), name)
        if "__del__" in members:
            overrides["__del__"] = lambda copy: None
        if "__getitem__" in overrides and getattr(cls, "__iter__", _INHERITED) is _INHERITED:
            overrides["__iter__"] = _by_position
        return overrides

    def undo_changes(self) -> str | None:
        """Put back what traced code assigned to classes and functions, and name one such."""
        changed = None
        for owner, before in self._watched.values():
            for name, value in list(vars(owner).items()):
                if not name.startswith("__") and before.get(name, self) is not value:
                    changed = f"{owner.__name__}.{name}"
                    if name in before:
                        setattr(owner, name, before[name])
                    else:
                        delattr(owner, name)
        return changed


def _refuse_interception(cls: type) -> None:
    """It would see each of malt's own tests of an instance."""
    if objects.is_users_method(cls, "__getattribute__"):
        refuse(
            f"`{cls.__name__}` has its own `__getattribute__`, which is not supported",
            "use properties or `__getattr__`",
        )


def _holds_state(value: object) -> bool:
    return isinstance(value, np.ndarray) or objects.is_mutable(value) or is_jax(value)
