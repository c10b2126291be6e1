"""Compiles the parts of a function that the interpreter calls: loops, callbacks and methods."""

from __future__ import annotations

import functools
import inspect
import logging
import types
from collections.abc import Callable, Hashable
from typing import Any

from malt.delivery import logs
from malt.delivery.workshop import CALLBACK, Loop, Role, Workshop
from malt.errors import Location
from malt.runtime.tally import Tally
from malt.runtime.tracebacks import hide_own_frames
from malt.signature import objects


def run_part(first: Any, /, *args: Any, **kwargs: object) -> object:
    """What is traced for a part: a call of its first argument, or a loop of that kind."""
    from malt.tracing.control import apart, calls

    if isinstance(first, Loop):
        return apart.start(first, *args)
    return calls.call(first, *args, **kwargs)


class Part:
    """Runs `run_part`, compiled."""

    __slots__ = ("__call__", "_variants", "_origin")  # as a slot, `__call__` can be native

    def __init__(self, workshop: Parts, code: Hashable, place: Location | None, role: Role) -> None:
        self.__call__, self._origin = self._call, (workshop, code, place, role)
        self._variants = workshop.new_variants(place, role, self._call)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return Parts.compiled, self._origin

    def _call(self, /, *args: object, **kwargs: object) -> object:
        try:
            with self._variants.lock:
                entry, inputs = self._variants.prepare(args, kwargs)
                self.__call__ = self._variants.front
            return entry(*inputs)
        except BaseException as error:
            hide_own_frames(error)
            raise


class Parts(Workshop):
    def __init__(self, tally: Tally, new_variants: Callable[..., Any]) -> None:
        super().__init__(tally)
        self.new_variants = new_variants
        self._parts: dict[Hashable, Part] = {}

    def compiled(self, code: Hashable, place: Location | None, role: Role = CALLBACK) -> Any:
        if (key := (code, place, role)) not in self._parts:
            self._parts[key] = Part(self, *key)
        return self._parts[key]

    def dispatcher(self, place: Location | None) -> Any:
        return _Dispatcher(self, place)


class _Dispatcher:
    def __init__(self, workshop: Parts, place: Location | None) -> None:
        self._workshop, self._place = workshop, place

    def __call__(self, callee: Any, /, *args: object, **kwargs: object) -> object:
        if type(callee) in (types.FunctionType, types.MethodType):
            function = getattr(callee, "__func__", callee)
            if isinstance(owner := getattr(callee, "__self__", None), logging.Logger):
                return logs.log(self._place, owner, function.__name__, *args, **kwargs)
            if _is_compilable(function):
                part = self._workshop.compiled(function.__code__, self._place)
                return part(callee, *args, **kwargs)
        return callee(*args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _is_compilable(function: object) -> bool:
    is_python = isinstance(function, types.FunctionType) and objects.is_user_function(function)
    return is_python and not inspect.isgeneratorfunction(function)
