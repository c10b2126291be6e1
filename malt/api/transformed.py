"""A function under one of malt's transformations, as the tracer calls it."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, cast

from malt.api.compiled import CompiledFunction, compile
from malt.options import Options
from malt.tracing.core.context import is_tracing, state


class Transformed:
    """Applies the transformation `name` to `fun`, or with no `fun` to its first argument."""

    __module__ = "malt.transformed"  # as pickles name it

    def __init__(
        self, name: str, fun: Callable[..., object] | None, settings: dict[str, object]
    ) -> None:
        if fun is not None and name not in ("jvp", "vjp"):
            functools.update_wrapper(self, fun, updated=())
        self.name, self.fun, self.settings = name, fun, settings
        self.is_traced = is_tracing()
        """Whether `fun` is a value of the trace in progress, and not one from outside it."""

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if not is_tracing():  # there is no plain Python to fall back on
            return self._compiled._call(*args, **kwargs)
        from malt.autodiff.transformations import apply
        from malt.signature.source import Source
        from malt.tracing.boundary.outside import Outside

        function: object = self.fun
        if function is None:
            function, args = args[0], args[1:]
        elif not self.is_traced:
            function = state(Outside).capture(Source(vars(self), "fun"))
        settings = self.settings
        if self.name == "vjp":  # a pullback may be called after this trace
            settings = {**settings, "compiler": _compiled_call}
        return apply(self.name, function, args, kwargs, settings)

    @property
    def traced_functions(self) -> tuple[object, ...]:
        """Through which the tracer finds the state that a call may change."""
        return (self.fun,) if self.is_traced else ()

    @functools.cached_property
    def _compiled(self) -> CompiledFunction:
        return cast(CompiledFunction, compile(self))

    def _as_parts(self) -> tuple[object, ...]:
        """What a caller's compiled code depends on, beside the guard on `fun`."""
        function = self.fun if isinstance(self.fun, types.FunctionType) else None
        return self.name, self.settings, function or getattr(self.fun, "py_func", None)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Transformed, (self.name, self.fun, self.settings)

    def __repr__(self) -> str:
        return f"<{self.name} of {self.fun!r}>"


def _compiled_call(function: Callable[..., object], options: Options) -> Callable[..., object]:
    return CompiledFunction(function, options)._call
