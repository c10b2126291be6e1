"""Converts functions for a framework, and remembers which it has converted."""

from __future__ import annotations

import functools
import inspect
import linecache
import types
import weakref
from typing import Any

from malt.core.converter import ConversionOptions, ProgramContext
from malt.pyct.adjustments import adjusted
from malt.pyct.regions import Regions
from malt.pyct.translation import Translation
from malt.rewriter.outputs import is_rewritten


class _Factory:
    """Makes the converted function for any closure of one code object."""

    def __init__(self, function: Any, framework: object, options: ConversionOptions) -> None:
        self._rewritten, self._free = adjusted(function), function.__code__.co_freevars
        self._operators = Translation(framework, Regions(self._rewritten), options)
        self._filename = f"<converted {function.__qualname__} at {id(self):#x}>"
        lines = self._rewritten.source.splitlines(keepends=True)
        linecache.cache[self._filename] = (len(lines), None, lines, self._filename)

    def instantiate(
        self,
        globals_: dict[str, object],
        closure: tuple[types.CellType, ...],
        defaults: tuple[object, ...] | None = None,
        kwdefaults: dict[str, object] | None = None,
    ) -> types.FunctionType:
        cells = dict(zip(self._free, closure))
        made, shown = (
            self._rewritten.instantiate(globals_, self._operators, cells.__getitem__)
            for _ in range(2)
        )
        for each in made, shown:
            each.__defaults__, each.__kwdefaults__ = defaults, kwdefaults
        # Tracebacks name the user's lines, while `inspect.getsource` finds the rewritten text.
        shown.__code__ = shown.__code__.replace(co_filename=self._filename, co_firstlineno=1)
        made.__wrapped__ = shown  # type: ignore[attr-defined]
        return made


class _Cache(weakref.WeakKeyDictionary[types.CodeType, dict[ConversionOptions, _Factory]]):
    def has(self, function: Any, options: ConversionOptions) -> bool:
        return hasattr(function, "__code__") and options in self.get(function.__code__, ())


class PyToPy:
    """A subclass puts its operators in the `ag__` of `get_extra_locals`."""

    def __init__(self) -> None:
        self._cache = _Cache()

    def get_extra_locals(self) -> dict[str, Any]:
        raise NotImplementedError

    @functools.cached_property
    def _framework(self) -> types.ModuleType:
        return self.get_extra_locals()["ag__"]

    def _cached_factory(self, function: Any, options: ConversionOptions) -> _Factory:
        return self._cache[function.__code__][options]

    def transform(self, obj: Any, user_context: ProgramContext) -> tuple[Any, Any, Any]:
        if not inspect.isfunction(obj) and not inspect.ismethod(obj):
            raise NotImplementedError(f"only functions are converted, not a `{type(obj).__name__}`")
        return self.transform_function(obj, user_context)

    def transform_function(self, fn: Any, user_context: ProgramContext) -> tuple[Any, Any, Any]:
        """The new function, which for a method takes `self` too; its module; and no source map."""
        options, fn = user_context.options, getattr(fn, "__func__", fn)
        if is_rewritten(fn.__code__):  # defined in converted code, and converted with it
            return fn, inspect.getmodule(fn), {}
        if not self._cache.has(fn, options):
            factory = _Factory(fn, self._framework, options)
            self._cache.setdefault(fn.__code__, {})[options] = factory
        made = self._cached_factory(fn, options).instantiate(
            fn.__globals__, fn.__closure__ or (), fn.__defaults__, fn.__kwdefaults__
        )
        return made, inspect.getmodule(fn), {}
