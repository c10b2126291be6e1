"""Keeps what Python's signal handlers raise, as Ctrl-C's does, from harming the compiler."""

from __future__ import annotations

import functools
import inspect
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from types import CodeType, FrameType
from typing import TypeVar

T = TypeVar("T")

_STACK_BYTES = 16 << 20
"""For the thread that imports, whatever the program has chosen for its own."""


def uninterrupted(action: Callable[[], T]) -> T:
    """`action()`, which cannot be run again if it stops half-way, as most imports cannot.

    Handlers run only on the main thread, so another does the work. What a handler raises meanwhile
    is passed on when that is done, or at once the second time.
    """
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():
        return action()
    if interrupted_imports():  # another thread might wait for them for ever
        return action()
    outcome = Future[T]()

    def work() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    users_size = threading.stack_size(_STACK_BYTES)
    try:
        threading.Thread(target=work, name="malt-import").start()
    finally:
        threading.stack_size(users_size)
    try:
        return outcome.result()
    finally:
        outcome.exception()


def interrupted_imports() -> set[str]:
    """In a signal handler, the packages that this thread was importing when the signal came."""
    installed, packages, found = _installed(), set(), set[str]()
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe()))):
        if frame.f_code.co_name == "_find_and_load":  # importlib's, which holds the module's lock
            packages.add(frame.f_locals["name"].partition(".")[0])
        elif packages and _is_handler(frame, installed):
            found |= packages
    return found


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised this, and not the code that it interrupted."""
    installed = _installed()
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    next(frames, None)  # the one that has caught it
    return any(_is_handler(frame, installed) for frame in frames)


def _installed() -> set[CodeType | None]:
    return {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}


def _is_handler(frame: FrameType, installed: set[CodeType | None]) -> bool:
    return frame.f_code in installed or _was_given_its_caller(frame)


def _code_of(handler: object) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if callable(handler) and not hasattr(handler, "__code__"):
        handler = handler.__call__
    return getattr(handler, "__code__", None)


def _was_given_its_caller(frame: FrameType) -> bool:
    """So is a handler, which may since have put another in its place."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    if rest and type(more := values.get(rest)) is tuple:
        given += more
    return any(isinstance(each, FrameType) and each is frame.f_back for each in given)
