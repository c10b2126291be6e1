"""Looking inside compiled code."""

from __future__ import annotations

import builtins
from collections.abc import Callable

from malt.tracing.core.context import is_tracing, operators

__all__ = ["callback", "print"]


def print(fmt: object, /, *args: object, **kwargs: object) -> None:
    """Print `fmt.format(*args, **kwargs)` each time that this point is reached.

    A first argument that is not a string is printed as it is.
    """
    call = operators().call
    call(builtins.print, call(fmt.format, *args, **kwargs) if isinstance(fmt, str) else fmt)


def callback(callback: Callable[..., object], /, *args: object, **kwargs: object) -> None:
    """Have Python run `callback(*args, **kwargs)` on copies, each time that it gets here."""
    if is_tracing():
        from malt.autodiff import foreign

        foreign.debug_callback(callback, args, kwargs)
    else:
        callback(*args, **kwargs)
