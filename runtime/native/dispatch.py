"""The native function behind every call: checks, unboxes, runs compiled code and boxes.

It is written in the subset of `words`, and follows a table that `entry` builds.
"""

from __future__ import annotations

from malt.runtime.native import boxing, frames, locks, memory, sharing, signals, unboxing
from malt.runtime.native import cpython as py
from malt.runtime.native.layout import HOST_RAISED, OUT_OF_MEMORY, PART_OUTBOX, WORD, Context
from malt.runtime.native.tables import Errors, Guard, Message, Table
from malt.runtime.native.words import (
    Word,
    address_of,
    call_entry,
    compare_and_set,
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
        if guard[Guard.IS_ITEM]:
            found = py.dict_item(guard[Guard.HOLDER], guard[Guard.NAME])
        else:
            found = py.get_attribute(guard[Guard.HOLDER], guard[Guard.NAME])
            if found:
                py.decref(found)
            else:
                py.clear_error()
        if found != guard[Guard.EXPECTED]:
            return 0
    return 1


@native("pp")
def _outside(context: Word) -> Word:
    """What a recipe finds the caller's objects in: for a checked entry, a tuple of its inputs."""
    table = context[Context.TABLE]
    if not table[Table.IS_CHECKED]:
        return sharing.new_reference(context[Context.OUTSIDE])
    inputs = py.new_tuple(table[Table.INPUT_COUNT])
    for number in range(table[Table.INPUT_COUNT] if inputs else 0):
        value = context[Context.HELD][number]
        py.set_tuple_item(
            inputs, number, sharing.new_reference(value if value else address_of(py.none))
        )
    return inputs


@native("ppl")
def _message(context: Word, number: Word) -> Word:
    return context[Context.TABLE][Table.MESSAGES] + WORD * Message.SIZE * number


@native("ppll")
def _read_message(context: Word, number: Word, shares: Word) -> Word:
    """Turn the outbox into the result of a message, or give 0 with an exception set."""
    message = _message(context, number)
    values = boxing.boxed(context, message[Message.BOX], 0, shares)
    if not values or not message[Message.IS_DELIVERED]:
        return values
    arguments = stack_words(6)
    arguments[0] = py.new_long(number)
    arguments[1] = values
    arguments[2] = _outside(context)
    arguments[3] = context[Context.CAUGHT] if context[Context.CAUGHT] else address_of(py.none)
    arguments[4] = py.new_long(context)
    arguments[5] = address_of(py.true) if shares else address_of(py.none)
    result = 0
    if arguments[0] and arguments[2] and arguments[4]:
        result = py.vectorcall(context[Context.TABLE][Table.DELIVER], arguments, 6, 0)
    py.decref(arguments[0])
    py.decref(arguments[2])
    py.decref(arguments[4])
    py.decref(values)
    return result


@native("ipi")
def send(context: Word, number: Word) -> Word:
    """Deliver a message in the middle of a call, and take its answer. Gives true if that raised.

    One that has answers hands out its arrays themselves, and any other copies.
    """
    state = py.ensure_gil()
    message = _message(context, number)
    if message[Message.COUNTER]:
        message[Message.COUNTER][0] += 1
    locks.leave(context[Context.LOCKS])
    sharing.give_up_dropped(context)
    result = _read_message(context, number, message[Message.ANSWER_COUNT])
    unboxing.take_answer(context, message, result)
    py.decref(result)
    has_raised = locks.take_back(context[Context.LOCKS])
    py.return_gil(state)
    return has_raised


@native("vp")
def catch(context: Word) -> None:
    """Take the exception that Python has raised into the context, so that the call can go on."""
    state = py.ensure_gil()
    error = stack_words(3)
    py.fetch_error(error, error + WORD, error + 2 * WORD)
    py.normalise_error(error, error + WORD, error + 2 * WORD)
    if error[2]:
        py.set_traceback(error[1], error[2])
    py.decref(error[0])
    py.decref(error[2])
    py.decref(context[Context.CAUGHT])
    context[Context.CAUGHT] = error[1]
    compare_and_set(context[Context.WATCH], signals.RAISED, signals.DUE)
    py.return_gil(state)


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
        result = _read_message(context, status, 1)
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
    return py.vectorcall(table[Table.FALLBACK], arguments, count, keywords)
