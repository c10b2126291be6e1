"""Compiles the parts of a function that the interpreter calls: loops, callbacks and methods."""

from __future__ import annotations

import functools
import inspect
import logging
import types
from collections.abc import Callable, Hashable
from typing import Any

from malt.errors import Location
from malt.library.others import logs
from malt.runtime.entry import Entry
from malt.runtime.tally import Tally
from malt.runtime.tracebacks import hide_own_frames
from malt.signature import objects
from malt.tracing.core.policy import CALLBACK, Role, Workshop


class Part:
    """Calls its first argument, compiled, with the others."""

    __slots__ = ("__call__", "_variants")  # as a slot, `__call__` can be a native function

    def __init__(self, new_variants: Callable[[Entry], Any]) -> None:
        self.__call__, self._variants = self._call, new_variants(self._call)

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
        self._new_variants = new_variants
        self._parts: dict[Hashable, Part] = {}

    def compiled(self, code: Hashable, place: Location | None, role: Role = CALLBACK) -> Any:
        if (key := (code, place, role)) not in self._parts:
            self._parts[key] = Part(functools.partial(self._new_variants, place, role))
        return self._parts[key]

    def dispatcher(self, place: Location | None) -> Any:
        def call(callee: Any, /, *args: object, **kwargs: object) -> object:
            if type(callee) in (types.FunctionType, types.MethodType):
                function = getattr(callee, "__func__", callee)
                if isinstance(owner := getattr(callee, "__self__", None), logging.Logger):
                    return logs.log(place, owner, function.__name__, *args, **kwargs)
                if _is_compilable(function):
                    return self.compiled(function.__code__, place)(callee, *args, **kwargs)
            return callee(*args, **kwargs)

        return call


@functools.lru_cache(maxsize=1024)
def _is_compilable(function: object) -> bool:
    is_python = isinstance(function, types.FunctionType) and objects.is_user_function(function)
    return is_python and not inspect.isgeneratorfunction(function)
