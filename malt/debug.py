"""Looking inside compiled code."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from malt.signature.binding import signature_of
from malt.tracing.core.context import is_tracing, operators

__all__ = ["callback", "print"]


def print(fmt: object, /, *args: object, **kwargs: object) -> None:
    """Print `fmt.format(*args, **kwargs)` each time that this point is reached.

    A first argument that is not a string is printed as it is.
    """
    call = operators().call
    call(builtins.print, call(fmt.format, *args, **kwargs) if isinstance(fmt, str) else fmt)


def callback(callback: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """Have Python run `callback(*args, **kwargs)` on copies, each time that it gets here.

    As a decorator, on a function that needs arguments, it gives a function that does so.
    """
    if not args and not kwargs and _needs_arguments(callback):
        return _decorated(callback)
    if is_tracing():
        from malt.autodiff import foreign

        foreign.debug_callback(callback, args, kwargs)
    else:
        callback(*args, **kwargs)
    return None


def _needs_arguments(function: Callable[..., object]) -> bool:
    try:
        signature_of(function, follow_wrapped=True).bind()
    except TypeError:
        return True
    return False


def _decorated(function: Callable[..., object]) -> Callable[..., None]:
    return functools.wraps(function)(lambda *args, **kwargs: callback(function, *args, **kwargs))
