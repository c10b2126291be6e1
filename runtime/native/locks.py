"""Holds the locks of NumPy's random generators for a whole call, in the subset of `words`.

`locks` is a tuple with `acquire` and then `release` of each, or 0. The call gives them up whenever
it runs Python, which may draw too, and at each poll. The GIL is held in all of these.
"""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native.layout import WORD
from malt.runtime.native.words import Word, native, stack_words


@native("pp")
def or_zero(locks: Word) -> Word:
    return locks if py.tuple_size(locks) else 0


@native("lp")
def _count_locks(locks: Word) -> Word:
    return py.tuple_size(locks) >> 1 if locks else 0


@native("lpl")
def _call_method(locks: Word, position: Word) -> Word:
    """Gives false if it has raised."""
    result = py.vectorcall(py.tuple_item(locks, position), 0, 0, 0)
    py.decref(result)
    return result != 0


@native("vpl")
def _leave_first(locks: Word, count: Word) -> None:
    error = stack_words(3)
    py.fetch_error(error, error + WORD, error + 2 * WORD)
    for number in range(count):
        _call_method(locks, 2 * number + 1)
    py.restore_error(error[0], error[1], error[2])


@native("vp")
def leave(locks: Word) -> None:
    if locks:
        _leave_first(locks, _count_locks(locks))


@native("lp")
def take(locks: Word) -> Word:
    """Gives false, and holds none, if a signal handler has raised during the wait."""
    for number in range(_count_locks(locks)):
        if not _call_method(locks, 2 * number):
            _leave_first(locks, number)
            return 0
    return 1


@native("lp")
def take_back(locks: Word) -> Word:
    """Take them whatever happens. Gives whether an exception is set, from before or meanwhile."""
    if not locks:
        return py.has_error() != 0
    error = stack_words(3)
    py.fetch_error(error, error + WORD, error + 2 * WORD)
    while not take(locks):
        if error[0]:
            py.clear_error()
        else:
            py.fetch_error(error, error + WORD, error + 2 * WORD)
    py.restore_error(error[0], error[1], error[2])
    return error[0] != 0
