"""The built-in functions that a framework replaces."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

BUILTIN_FUNCTIONS_MAP: dict[str, Callable[..., Any]] = {}
"""By their names."""


def overload_of(function: Callable[..., Any]) -> Callable[..., Any]:
    name = getattr(function, "__name__", "")
    is_builtin = vars(builtins).get(name) is function
    return BUILTIN_FUNCTIONS_MAP.get(name, function) if is_builtin else function
