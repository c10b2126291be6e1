"""The options of one compiled function."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

VERSION = "0.2.0"
"""Of malt itself."""

AxisNames = dict[int, str] | Sequence[str | None]
"""The names of an array's open axes, by their numbers or in their order."""
AbstractedAxes = AxisNames | Sequence[AxisNames | None]
"""Those of all the arguments, or of each."""


@dataclass(frozen=True)
class Options:
    autograph: bool = True
    static_argnums: tuple[int, ...] = ()
    static_argnames: tuple[str, ...] = ()
    dynamic: bool | None = None
    abstracted_axes: AbstractedAxes | None = None
    boundscheck: bool = True
    fastmath: bool = False
    parallel: bool = True
    cache: bool = True
    passes: tuple[str | Callable[..., object], ...] = ()
    keep_intermediate: bool | str | os.PathLike[str] = False
    show_transformed: bool = False
    max_work: float = 30
    nopython: bool = False
    x64: bool | None = None
    standalone: str = ""
    """"hosted" or "bare" while the function is built ahead of time."""

    @property
    def is_bare(self) -> bool:
        """Whether the code is for a target without an operating system, caches or much memory."""
        return self.standalone == "bare"

    def for_other_arguments(self) -> Options:
        """Without the options that name arguments, for a function made from this one."""
        return replace(self, static_argnums=(), static_argnames=(), abstracted_axes=None)


def is_set(variable: str) -> bool:
    """Whether a switch in the environment is on."""
    return os.environ.get(variable, "") not in ("", "0")


def debug_folder() -> Path | None:
    """Where machine code is to be written with its symbols and lines, if anywhere."""
    return Path(chosen) if (chosen := os.environ.get("MALT_DEBUG_DIR")) else None
