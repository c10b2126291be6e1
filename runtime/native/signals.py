"""Lets Python's signal handlers run during a long call, in the subset of `words`.

Loops read one word, which a clock thread sets ten times a second, and call `poll` when it is set.
So no handler is replaced, and one that does not raise lets the call go on. The clock sleeps for as
long as nobody polls. Only the main thread runs handlers, so other threads read a word that stays 0.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading

from malt.runtime.native import cpython as py
from malt.runtime.native import locks, posix
from malt.runtime.native.layout import WORD, Context
from malt.runtime.native.words import (
    Word,
    address_of,
    atomic_read,
    compare_and_set,
    native,
    stack_words,
)

_PERIOD_MICROSECONDS = 100_000
QUIET, DUE, RAISED = range(3)


class Watch:
    """Word offsets."""

    STATE, NEVER, MAIN, STARTED, MUTEX = range(5)
    CONDITION = MUTEX + posix.OPAQUE_WORDS
    SIZE = CONDITION + posix.OPAQUE_WORDS


@native("pp")
def _tick(watch: Word) -> Word:
    while True:
        posix.sleep(_PERIOD_MICROSECONDS)
        posix.lock(watch + WORD * Watch.MUTEX)
        compare_and_set(watch, QUIET, DUE)
        while atomic_read(watch) != QUIET:
            posix.wait(watch + WORD * Watch.CONDITION, watch + WORD * Watch.MUTEX)
        posix.unlock(watch + WORD * Watch.MUTEX)


@native("vp")
def _wind_clock(watch: Word) -> None:
    if not watch[Watch.STARTED]:
        watch[Watch.STARTED] = 1
        posix.init_mutex(watch + WORD * Watch.MUTEX, 0)
        posix.init_condition(watch + WORD * Watch.CONDITION, 0)
        thread = stack_words(1)
        if not posix.create_thread(thread, 0, address_of(_tick), watch):
            posix.detach_thread(thread[0])
    posix.lock(watch + WORD * Watch.MUTEX)
    watch[Watch.STATE] = QUIET
    posix.broadcast(watch + WORD * Watch.CONDITION)
    posix.unlock(watch + WORD * Watch.MUTEX)


@native("ip")
def poll(context: Word) -> Word:
    """Gives whether a handler has raised. It goes on saying so, for the call's other threads."""
    watch = context[Context.WATCH]
    if atomic_read(watch) == DUE and posix.this_thread() == watch[Watch.MAIN]:
        _wind_clock(watch)
        state = py.ensure_gil()
        locks.leave(context[Context.LOCKS])
        py.check_signals()
        if locks.take_back(context[Context.LOCKS]):
            watch[Watch.STATE] = RAISED
        py.return_gil(state)
    return atomic_read(watch) == RAISED


@native("pp")
def watched_word(watch: Word) -> Word:
    """What the loops of a call on this thread are to read."""
    return watch if posix.this_thread() == watch[Watch.MAIN] else watch + WORD * Watch.NEVER


@functools.cache
def watch_address() -> int:
    words = (ctypes.c_uint64 * Watch.SIZE)()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(words))  # the clock uses it until the process ends

    def reset(main: int | None) -> None:
        words[Watch.STATE], words[Watch.STARTED], words[Watch.MAIN] = DUE, 0, main or 0

    reset(threading.main_thread().ident)
    os.register_at_fork(after_in_child=lambda: reset(threading.get_ident()))
    return ctypes.addressof(words)
