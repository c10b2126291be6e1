"""Runs the user's functions that JAX or a library calls, and finds those that must be sealed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Protocol

from malt.errors import CompileError
from malt.ir import jax_api
from malt.jax_bridge.session import session
from malt.rewriter.outputs import unconverted
from malt.tracing.core.context import NeedsValue, TraceAgain, current, state
from malt.tracing.values.jax_value import Unsealed


class Sealer(Protocol):
    def __call__(
        self, key: Hashable, order: int, run: Callable[[object], object], arguments: object, /
    ) -> object:
        """`run(arguments)`, traced by malt alone, for JAX to differentiate so many times."""


class Callbacks:
    sealer: Sealer

    def __init__(self) -> None:
        self._outermost: dict[jax_api.Trace, Hashable] = {}
        """For each of JAX's own traces, the key of the first function that is running under it."""

    def run(self, function: object, body: Callable[[object], object], arguments: object) -> object:
        """`body(arguments)`, which calls this function."""
        with jax_api.take_current_trace() as trace:
            pass
        if trace is session().receiver or trace in self._outermost:
            return body(arguments)
        key, sealed = _key_of(function), current().policy.sealed or {}
        if key in sealed:
            return self.sealer(key, sealed[key], body, arguments)
        self._outermost[trace] = key
        try:
            return body(arguments)
        except (CompileError, NeedsValue, TypeError):
            state(Unsealed).setdefault(key)
            raise
        finally:
            del self._outermost[trace]

    def seal(self) -> None:
        """Trace again with the running function sealed, if there is one and that is allowed."""
        with jax_api.take_current_trace() as trace:
            key = self._outermost.get(trace)
        if key is not None and (sealed := current().policy.sealed) is not None:
            sealed[key] = jax_api.differentiations_around(trace)
            raise TraceAgain


def _key_of(function: object) -> Hashable:
    """It is the same in every trace."""
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    function = unconverted(function)
    return getattr(function, "__code__", None) or type(function).__qualname__
