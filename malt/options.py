"""The options of one compiled function."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

VERSION = "0.1.0"
"""Of malt itself."""


@dataclass(frozen=True)
class Options:
    autograph: bool = True
    static_argnums: tuple[int, ...] = ()
    static_argnames: tuple[str, ...] = ()
    dynamic: bool | None = None
    abstracted_axes: Any = None
    boundscheck: bool = True
    fastmath: bool = False
    parallel: bool = True
    cache: bool = True
    passes: tuple[Any, ...] = ()
    keep_intermediate: Any = False
    show_transformed: bool = False
    standalone: str = ""
    """"hosted" or "bare" while the function is built ahead of time."""

    def for_other_arguments(self) -> Options:
        """Without the options that name arguments, for a function made from this one."""
        return replace(self, static_argnums=(), static_argnames=(), abstracted_axes=None)


def is_set(variable: str) -> bool:
    """Whether a switch in the environment is on."""
    return os.environ.get(variable, "") not in ("", "0")
