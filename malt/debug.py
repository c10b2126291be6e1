"""Looking inside compiled code."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from typing import Any

from malt.tracing import active

__all__ = ["callback", "print"]


def print(fmt: Any, /, *args: Any, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)` each time that this point is reached.

    A first argument that is not a string is printed as it is.
    """
    call = active.operators().call
    call(builtins.print, call(fmt.format, *args, **kwargs) if isinstance(fmt, str) else fmt)


def callback(callback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Have Python run `callback(*args, **kwargs)` on copies, each time that it gets here."""
    if active.is_tracing():
        sys.modules["malt.autodiff.foreign"].debug_callback(callback, args, kwargs)
    else:
        callback(*args, **kwargs)
