"""What traced code sees in place of a module's globals, and of a module."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable

import numpy as np

from malt.signature.objects import UNBOUND
from malt.signature.source import Source
from malt.tracing.boundary import purity
from malt.tracing.core.context import UserGlobals, current, fail, state
from malt.tracing.values.copies import Originals

_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, type(np.sum))


class Globals(UserGlobals):
    """Holds the globals that traced code assigns, and captures the others as they are read."""

    def __init__(
        self,
        real: dict[str, object],
        builtins: types.ModuleType,
        capture: Callable[[Source], object],
    ) -> None:
        super().__init__({key: real.get(key) for key in ("__name__", "__package__", "__spec__")})
        self["__builtins__"] = builtins
        self.real, self._capture = real, capture

    def original(self, name: str) -> object:
        return self._capture(Source(self.real, name))

    def __missing__(self, name: str) -> object:
        if (value := self.original(name)) is UNBOUND:
            raise KeyError(name)
        return value


class Module:
    """A module whose attributes are captured."""

    _namespace: UserGlobals

    def __init__(self, module: types.ModuleType, namespace: UserGlobals) -> None:
        state(Originals).add(self, module)
        object.__setattr__(self, "_namespace", namespace)

    def __getattr__(self, name: str) -> object:
        try:
            return self._namespace[name]
        except KeyError:
            if (fallback := self._namespace.original("__getattr__")) is not UNBOUND:  # type: ignore[attr-defined]
                return current().control.call(fallback, name)
            module = self._namespace["__name__"]
            fail(AttributeError, f"module '{module}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: object) -> None:
        self._namespace[name] = value


class LibraryModule:
    """One whose attributes are read by `member`."""

    _module: types.ModuleType
    _member: Callable[..., object]

    def __init__(self, module: types.ModuleType, member: Callable[..., object]) -> None:
        state(Originals).add(self, module)
        vars(self).update(_module=module, _member=member)

    def __getattr__(self, name: str) -> object:
        return self._member(self._module, name)

    def __setattr__(self, name: str, value: object) -> None:
        current().control.interpreter.call(setattr, (self._module, name, value), {})


def stand_in(value: object) -> object:
    """What traced code sees of something from a numerical module."""
    is_function = isinstance(value, _FUNCTIONS) or purity.is_random(value)
    if is_function and not current().options.autograph:
        return functools.partial(current().control.call, value)  # no rewritten call does this
    return current().library.stand_in(value)
