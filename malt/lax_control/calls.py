"""What a call in converted code runs. This needs no JAX, and serves frameworks too."""

from __future__ import annotations

import functools
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

from malt.errors import CompileError, Location
from malt.rewriter.operators import Operators
from malt.rewriter.outputs import is_rewritten

Callee = Callable[..., Any]


def is_partial(callee: object) -> bool:
    """Whether calling it does nothing but add arguments."""
    return type(callee).__call__ is functools.partial.__call__


def bound_call(callee: object) -> Callee | None:
    """The `__call__` that Python would run for an object, if that is written in Python."""
    found = inspect.getattr_static(type(callee), "__call__", None)
    if isinstance(found, types.FunctionType | staticmethod | classmethod):
        return found.__get__(callee, type(callee))
    return callee.__func__ if isinstance(callee, staticmethod) else None


def converted_frames() -> Iterator[types.FrameType]:
    """Those that are running, the innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return (frame for frame in frames if is_rewritten(frame.f_code))


def for_callers_frame(callee: Callee, args: tuple[object, ...]) -> Callee:
    """What to call in the place of a builtin that would look at the frame of an operator."""
    if callee is globals:
        return lambda: next(converted_frames()).f_globals
    lists = not args and (callee is locals or callee is vars or callee is dir)
    runs = (callee is eval or callee is exec) and all(each is None for each in args[1:])
    if lists or runs:
        frame = next(converted_frames())
        raise CompileError(
            f"`{callee.__name__}` cannot see the local variables of converted code",
            "put the variables that it needs in a dict",
            Location(frame.f_code.co_filename, frame.f_lineno),
        )
    return callee


class PlainOperators(Operators):
    def call(self, function: Callee, /, *args: object, **kwargs: object) -> object:
        return for_callers_frame(function, args)(*args, **kwargs)


def converted_or_plain(function: types.FunctionType, operators: Operators) -> types.FunctionType:
    """A generator that cannot be rewritten is left as it is: it may meet no traced condition."""
    from malt.rewriter.driver import converted

    try:
        return converted(function, operators)
    except CompileError:
        if inspect.isgeneratorfunction(function):
            return function
        raise
