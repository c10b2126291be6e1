"""Lets the library write algorithms as plain Python loops, which malt compiles like a user's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

from malt.rewriter.driver import converted
from malt.tracing.control import outlining
from malt.tracing.control.operators import OPERATORS
from malt.tracing.core.context import trusted

P = ParamSpec("P")
R = TypeVar("R")


def algorithm(function: Callable[P, R]) -> Callable[P, R]:
    """Trace a module-level function with its control flow staged.

    It runs unchecked: a run-time index must be in bounds and not negative, and Python integers
    must not overflow or be divided by zero. It raises through `check`.
    """
    assert isinstance(function, FunctionType)

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        with trusted():
            result: Any = outlining.call(_run, function, args, kwargs)
        return result

    return traced


def _run(function: FunctionType, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    return converted(function, OPERATORS)(*args, **kwargs)
