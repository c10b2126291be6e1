"""Decides whether a call of JAX, or of a library built on it, is traced by JAX.

It is, unless the library needs the interpreter: to read a file, say, or for an array's contents.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from malt.errors import CompileError
from malt.signature import objects, packages
from malt.tracing.boundary import purity, requests
from malt.tracing.control import interpreter
from malt.tracing.control.handing import is_users
from malt.tracing.control.invoking import Refused, site_of
from malt.tracing.core.context import NeedsValue, current, state
from malt.tracing.values import walk
from malt.tracing.values.mixed import as_promoted


def call(function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
    trace = current()
    values = trace.library.prepared(function, [*args, *kwargs.values()])
    may_ask = _may_be_interpreted(function, values)
    if may_ask and (why := trace.policy.interpreted.get(site_of(function))) is not None:
        return interpreter.call(function, args, kwargs, why)
    if may_ask and any(map(_is_outside_the_process, values)):
        return interpreter.call(function, args, kwargs)
    named = dict(zip(kwargs, map(as_promoted, values[len(args) :])))
    try:
        return trace.jax.call(function, *values[: len(args)], **named)
    except (CompileError, NeedsValue) as error:
        if may_ask:
            state(Refused).setdefault(id(error), (error, site_of(function)))
        raise


def _may_be_interpreted(function: object, values: Sequence[object]) -> bool:
    """Only a library's plain function may, and only if it could call none of the user's code."""
    if not packages.is_jax_library(purity.module_of(function)) or isinstance(function, type):
        return False
    if not requests.is_allowed() or current().jax.is_open or objects.is_jax_object(function):
        return False
    is_method = bool(values) and hasattr(type(values[0]), getattr(function, "__name__", ""))
    is_closure = getattr(function, "__closure__", None) is not None
    return not is_method and not is_closure and not any(map(is_users, walk.leaves(values)))


def _is_outside_the_process(value: object) -> bool:
    return interpreter.holds_remote(value) or (type(value) is str and os.path.isfile(value))
