"""`f(**items)` for a dict whose keys only run time knows: each parameter looks for its own."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from malt.signature.binding import signature_of
from malt.tracing.control.branches import branch
from malt.tracing.core.context import check, current
from malt.tracing.core.scalar import is_number, select

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Keywords:
    """`**items` among the arguments of a call."""

    items: Any


def _parameters(function: Any, traced: Callable[[Any], Any]) -> list[inspect.Parameter] | None:
    """Those that a caller fills, with the defaults as traced code sees them."""
    bound = 0
    if isinstance(function, type):
        makers = (function.__init__, function.__new__)  # type: ignore[misc]
        written = [each for each in makers if isinstance(each, types.FunctionType)]
        function, bound = written[0] if len(written) == 1 else None, 1
    elif isinstance(function, types.MethodType):
        function, bound = function.__func__, 1
    if not isinstance(function, types.FunctionType):
        return None
    parameters = signature_of(traced(function), follow_wrapped=False).parameters.values()
    is_fixed = all(each.kind in _NAMED for each in parameters)
    return list(parameters)[bound:] if is_fixed else None


def call(function: Any, args: tuple[object, ...], kwargs: dict[str, object], traced: Any) -> object:
    """`traced` gives a function of the user's as it runs in the trace."""
    given = {key: each for key, each in kwargs.items() if not isinstance(each, Keywords)}
    tables = [each.items for each in kwargs.values() if isinstance(each, Keywords)]
    run = functools.partial(current().control.call, function, *args)
    if (parameters := _parameters(function, traced) if len(tables) == 1 else None) is None:
        return run(**functools.reduce(lambda found, table: dict(**found, **table), tables, given))
    (table,), name = tables, getattr(function, "__qualname__", "")
    open_ones = [each for each in parameters[len(args) :] if each.name not in given]
    taken = sum(select(table.has(each.name), 1, 0) for each in open_ones)
    is_used_up = taken == current().control.call(len, table)
    check(is_used_up, TypeError, f"{name}() got an unexpected keyword argument")

    def fill(pending: list[inspect.Parameter], found: dict[str, object]) -> object:
        if not pending:
            return run(**found)
        (key, default), rest = (pending[0].name, pending[0].default), pending[1:]
        if default is inspect.Parameter.empty:
            check(table.has(key), TypeError, f"{name}() missing a required argument: '{key}'")
            return fill(rest, {**found, key: table[key]})
        if is_number(default) or isinstance(default, str | None):
            value = branch(table.has(key), lambda: table[key], lambda: default)
            return fill(rest, {**found, key: value})
        return branch(  # it may be a mark, as for a `default_factory`
            table.has(key),
            lambda: fill(rest, {**found, key: table[key]}),
            lambda: fill(rest, found),
        )

    return fill(open_ones, given)
