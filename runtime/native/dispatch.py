"""The native function behind every call: checks, unboxes, runs compiled code and boxes.

It is written in the subset of `words`, and follows a table that `entry` builds.
"""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native import frames, locks, memory, sending, sharing, signals, unboxing
from malt.runtime.native.cpython import Object
from malt.runtime.native.layout import HOST_RAISED, OUT_OF_MEMORY, PART_OUTBOX, WORD, Context
from malt.runtime.native.tables import Errors, Guard, Profiled, Table
from malt.runtime.native.words import (
    Word,
    address_of,
    call_entry,
    native,
    stack_words,
)


@native("lpp")
def _same_keywords(given: Word, expected: Word) -> Word:
    if not given or not expected:
        return given == expected
    return py.compare(given, expected, py.PY_EQ) == 1


@native("lp")
def _raised_flags(errors: Word) -> Word:
    """Gives -1 if a signal handler has raised meanwhile."""
    setting = stack_words(1)
    py.context_value(errors[Errors.VARIABLE], 0, setting)
    if setting[0] == errors[Errors.SETTING]:
        py.decref(setting[0])
        return errors[Errors.FLAGS]
    answer = py.vectorcall(errors[Errors.ASK], 0, 0, 0)
    if not answer:
        py.decref(setting[0])
        return -1
    flags = py.long_as_pointer(answer)
    old = errors[Errors.SETTING]
    errors[Errors.SETTING] = setting[0]
    errors[Errors.FLAGS] = flags
    py.decref(answer)
    py.decref(old)
    return flags


@native("lp")
def _guards_hold(table: Word) -> Word:
    for position in range(table[Table.GUARD_COUNT]):
        guard = table[Table.GUARDS] + WORD * Guard.SIZE * position
        if unboxing.guarded(guard) != guard[Guard.EXPECTED]:
            return 0
    return 1


@native("vp")
def _zero(tally: Word) -> None:
    while tally:
        tally[0] = 0
        tally = tally[1]


@native("pppppp")
def _run(table: Word, frame: Word, held: Word, outside: Word, generators: Word) -> Word:
    if generators and not locks.take(generators):
        return 0
    context = stack_words(Context.OUTBOX + PART_OUTBOX + table[Table.OUTBOX_WORDS])
    memory.start(context)
    frames.begin_frames(context, py.recursion_limit())
    context[Context.TABLE] = table
    context[Context.HELD] = held
    context[Context.OUTSIDE] = outside
    context[Context.LOCKS] = generators
    context[Context.THREADS] = table[Table.THREADS]
    context[Context.SPARES] = table[Table.SPARES]
    blocks_others = 1 if generators or not table[Table.RELEASES_GIL] else 0
    context[Context.WATCH] = signals.watched_word(table[Table.WATCH], blocks_others)
    _zero(table[Table.TALLY])
    thread = py.release_gil() if table[Table.RELEASES_GIL] else 0
    status = call_entry(table[Table.CODE], context, frame)
    if thread:
        py.restore_gil(thread)
    locks.leave(generators)
    table[Table.TALLY][0] = context[Context.ALLOCATIONS]
    result = 0
    if context[Context.WATCH][0] == signals.RAISED:
        context[Context.WATCH][0] = signals.DUE
    elif status == OUT_OF_MEMORY:
        py.no_memory()
    elif status != HOST_RAISED:
        result = sending.read_message(context, status, 1)
    if context[Context.CAUGHT]:
        py.decref(context[Context.CAUGHT])
    frames.drop_trail(context)
    sharing.give_up_all(context)
    memory.finish(context)
    return result


@native("pppp")
def _run_holding(table: Word, frame: Word, held: Word) -> Word:
    """Other threads may take the inputs out of their containers meanwhile."""
    for number in range(table[Table.INPUT_COUNT]):
        py.incref(held[number])
    result = _run(table, frame, held, 0, 0)
    for number in range(table[Table.INPUT_COUNT]):
        py.decref(held[number])
    unboxing.drop_inputs(table, held)
    return result


@native("ppplp")
def dispatch(holder: Word, arguments: Word, count: Word, keywords: Word) -> Word:
    """A `METH_FASTCALL | METH_KEYWORDS` function. What does not match goes to the fallback."""
    table = py.long_as_pointer(py.tuple_item(holder, 0))
    flags = (
        _raised_flags(table[Table.ERRORS]) if table[Table.IS_CHECKED] else table[Table.RAISED_FLAGS]
    )
    if flags < 0:
        return 0
    if (
        count == table[Table.POSITIONAL]
        and flags == table[Table.RAISED_FLAGS]
        and _same_keywords(keywords, table[Table.KEYWORDS])
        and _guards_hold(table)
    ):
        frame = stack_words(table[Table.FRAME_WORDS] + table[Table.INPUT_COUNT])
        held = frame + WORD * table[Table.FRAME_WORDS]
        if unboxing.take_inputs(table, arguments, frame, held):
            if not table[Table.IS_CHECKED]:
                return _run(table, frame, held, arguments[0], locks.or_zero(arguments[1]))
            if table[Table.HAS_PARTS]:
                return _run_holding(table, frame, held)
            return _run(table, frame, held, 0, 0)
        unboxing.drop_inputs(table, held)
    return py.vectorcall(table[Table.FALLBACK], arguments, count, keywords)


@native("ppplp")
def dispatch_profiled(holder: Word, arguments: Word, count: Word, keywords: Word) -> Word:
    record = py.long_as_pointer(py.tuple_item(holder, 0))
    ask = record[Profiled.ASK]
    profiler = py.vectorcall(ask, record[Profiled.ARGUMENTS], record[Profiled.COUNT], 0)
    if not profiler:
        return 0
    kind = profiler[Object.TYPE]
    is_on = profiler != address_of(py.none) and py.is_subtype(kind, record[Profiled.ANSWER])
    py.decref(profiler)
    if is_on:
        return py.vectorcall(record[Profiled.IN_FRAME], arguments, count, keywords)
    return dispatch(record[Profiled.HOLDER], arguments, count, keywords)
