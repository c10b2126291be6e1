"""Looking inside compiled code."""

from __future__ import annotations

import builtins
from typing import Any

from malt import active

__all__ = ["print"]


def print(fmt: Any, /, *args: Any, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)` each time that this point is reached.

    A first argument that is not a string is printed as it is.
    """
    call = active.operators().call
    call(builtins.print, call(fmt.format, *args, **kwargs) if isinstance(fmt, str) else fmt)
