"""A function under one of malt's transformations, as the tracer calls it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from malt.tracing import active


class Transformed:
    """Applies the transformation `name` to `fun`, or with no `fun` to its first argument."""

    def __init__(self, name: str, fun: Callable[..., Any] | None, settings: dict[str, Any]) -> None:
        if fun is not None and name not in ("jvp", "vjp"):
            functools.update_wrapper(self, fun, updated=())
        self.name, self.fun, self.settings = name, fun, settings
        self.is_traced = active.is_tracing()
        """Whether `fun` is a value of the trace in progress, and not one from outside it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not active.is_tracing():  # there is no plain Python to fall back on
            return self._compiled._call(*args, **kwargs)
        return sys.modules["malt.autodiff"].apply(self, args, kwargs)

    @property
    def traced_functions(self) -> tuple[Any, ...]:
        """Through which the tracer finds the state that a call may change."""
        return (self.fun,) if self.is_traced else ()

    @functools.cached_property
    def _compiled(self) -> Any:
        from malt.api.compiled import compile

        return compile(self)

    def __reduce__(self) -> Any:
        return Transformed, (self.name, self.fun, self.settings)

    def __repr__(self) -> str:
        return f"<{self.name} of {self.fun!r}>"
