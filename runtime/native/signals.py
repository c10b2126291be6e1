"""Lets Python's signal handlers and other threads run during a long call, in the subset of `words`.

Loops read one word, which a clock thread sets ten times a second, and call `poll` when it is set.
So no handler is replaced, and one that does not raise lets the call go on. The clock sleeps for as
long as nobody polls. Only the main thread runs handlers.

A poll also lends out the GIL and the generators' locks, if the call holds them. On other threads
such calls take words in turn, so that one does not use up another's ticks. The rest read a word
that stays 0.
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
_PAUSE_MICROSECONDS = 200
"""Long enough for a waiting thread to wake, since locks are not fair."""
_OTHER_ALARMS = 32
QUIET, DUE, RAISED = range(3)


class Watch:
    """Word offsets. Alarms come first: the main thread's, one that never rings, and the rest."""

    STATE, HOME, ALARM_WORDS = range(3)
    """In an alarm: the word that loops read, and the address of the watch."""
    NEVER, OTHERS = ALARM_WORDS, 2 * ALARM_WORDS
    MAIN = OTHERS + _OTHER_ALARMS * ALARM_WORDS
    STARTED, IS_WOUND, TURN, MUTEX = range(MAIN + 1, MAIN + 5)
    CONDITION = MUTEX + posix.OPAQUE_WORDS
    SIZE = CONDITION + posix.OPAQUE_WORDS


@native("pp")
def _tick(watch: Word) -> Word:
    while True:
        posix.sleep(_PERIOD_MICROSECONDS)
        posix.lock(watch + WORD * Watch.MUTEX)
        compare_and_set(watch, QUIET, DUE)
        for number in range(_OTHER_ALARMS):
            watch[Watch.OTHERS + Watch.ALARM_WORDS * number] = DUE
        watch[Watch.IS_WOUND] = 0
        while not atomic_read(watch + WORD * Watch.IS_WOUND):
            posix.wait(watch + WORD * Watch.CONDITION, watch + WORD * Watch.MUTEX)
        posix.unlock(watch + WORD * Watch.MUTEX)


@native("vpp")
def _wind_clock(watch: Word, alarm: Word) -> None:
    """The GIL is held, so only one thread starts the clock."""
    if not watch[Watch.STARTED]:
        watch[Watch.STARTED] = 1
        posix.init_mutex(watch + WORD * Watch.MUTEX, 0)
        posix.init_condition(watch + WORD * Watch.CONDITION, 0)
        thread = stack_words(1)
        if not posix.create_thread(thread, 0, address_of(_tick), watch):
            posix.detach_thread(thread[0])
    posix.lock(watch + WORD * Watch.MUTEX)
    alarm[Watch.STATE] = QUIET
    watch[Watch.IS_WOUND] = 1
    posix.broadcast(watch + WORD * Watch.CONDITION)
    posix.unlock(watch + WORD * Watch.MUTEX)


@native("ip")
def poll(context: Word) -> Word:
    """Gives whether a handler has raised. It goes on saying so, for the call's other threads."""
    alarm = context[Context.WATCH]
    if atomic_read(alarm) == DUE and py.own_thread_state():  # which the pool's threads lack
        watch = alarm[Watch.HOME]
        state = py.ensure_gil()
        _wind_clock(watch, alarm)
        locks.leave(context[Context.LOCKS])
        if context[Context.LOCKS] or state == py.GIL_WAS_HELD:
            thread = py.release_gil()
            posix.sleep(_PAUSE_MICROSECONDS)
            py.restore_gil(thread)
        if alarm == watch:
            py.check_signals()
        if locks.take_back(context[Context.LOCKS]):
            alarm[Watch.STATE] = RAISED
        py.return_gil(state)
    return atomic_read(alarm) == RAISED


@native("vp")
def share(state: Word) -> None:
    """Does nothing, but LLVM cannot know: see `layout.SHARE`."""
    return


@native("ppl")
def watched_word(watch: Word, blocks_others: Word) -> Word:
    """What the loops of a call on this thread are to read. The GIL is held."""
    if posix.this_thread() == watch[Watch.MAIN]:
        return watch
    if not blocks_others:
        return watch + WORD * Watch.NEVER
    watch[Watch.TURN] = (watch[Watch.TURN] + 1) & (_OTHER_ALARMS - 1)
    return watch + WORD * (Watch.OTHERS + Watch.ALARM_WORDS * watch[Watch.TURN])


@functools.cache
def watch_address() -> int:
    words = (ctypes.c_uint64 * Watch.SIZE)()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(words))  # the clock uses it until the process ends

    def reset(main: int | None) -> None:
        for alarm in (0, *range(Watch.OTHERS, Watch.MAIN, Watch.ALARM_WORDS)):
            words[alarm + Watch.STATE], words[alarm + Watch.HOME] = DUE, ctypes.addressof(words)
        words[Watch.STARTED], words[Watch.MAIN] = 0, main or 0

    reset(threading.main_thread().ident)
    os.register_at_fork(after_in_child=lambda: reset(threading.get_ident()))
    return ctypes.addressof(words)
