"""Delivers the messages of compiled code to Python, in the subset of `words`."""

from __future__ import annotations

from malt.runtime.native import boxing, locks, sharing, signals, unboxing
from malt.runtime.native import cpython as py
from malt.runtime.native.cpython import Object
from malt.runtime.native.layout import WORD, Context
from malt.runtime.native.tables import Guard, Message, Table
from malt.runtime.native.words import Word, address_of, compare_and_set, native, stack_words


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
def read_message(context: Word, number: Word, shares: Word) -> Word:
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


@native("lplp")
def _tell(message: Word, event: Word, value: Word) -> Word:
    """Call the hook of a message, with a new reference. Gives false if that has raised."""
    arguments = stack_words(2)
    arguments[0] = py.new_long(event)
    arguments[1] = value
    result = py.vectorcall(message[Message.HOOK], arguments, 2, 0) if value else 0
    py.decref(arguments[0])
    py.decref(value)
    py.decref(result)
    return result != 0


@native("lpp")
def _length_of(guard: Word, value: Word) -> Word:
    """That of a container, if it has the class that the guard expects."""
    return value[Object.LENGTH] if value and value[Object.TYPE] == guard[Guard.EXPECTED] else 0


@native("ppl")
def _read_watching(context: Word, number: Word) -> Word:
    """Like `read_message`. If that changes what the code has read outside, the hook raises."""
    table = context[Context.TABLE]
    before = stack_words(2 * table[Table.SOURCE_COUNT])
    for position in range(table[Table.SOURCE_COUNT]):
        guard = table[Table.SOURCES] + WORD * Guard.SIZE * position
        before[2 * position] = sharing.new_reference(unboxing.guarded(guard))
        before[2 * position + 1] = _length_of(guard, before[2 * position])
    result = read_message(context, number, 1)
    for position in range(table[Table.SOURCE_COUNT]):
        guard = table[Table.SOURCES] + WORD * Guard.SIZE * position
        old = before[2 * position]
        if result and (
            unboxing.guarded(guard) != old or _length_of(guard, old) != before[2 * position + 1]
        ):
            py.decref(result)
            result = 0
            name = sharing.new_reference(guard[Guard.NAME])
            _tell(_message(context, number), Message.STALE, name)
        py.decref(old)
    return result


@native("vpl")
def _ask(context: Word, number: Word) -> None:
    """Deliver a message that has answers. It hands out its arrays themselves, and not copies."""
    message = _message(context, number)
    counter = message[Message.COUNTER]
    count = counter[0] + 1 if counter else 0
    if counter:
        counter[0] = count
    if message[Message.WATCHES]:
        result = _read_watching(context, number)
    else:
        result = read_message(context, number, 1)
    unboxing.take_answer(context, message, result)
    if not result:
        context[Context.FAILED] = message
        return
    if message[Message.NOTICES] and not py.has_error():
        message[Message.NOTICES] -= 1
        _tell(message, Message.GAVE, result)
    else:
        py.decref(result)
    if count == Message.OFTEN and not py.has_error():
        _tell(message, Message.IS_HOT, py.new_long(count))


@native("ipi")
def send(context: Word, number: Word) -> Word:
    """Deliver a message in the middle of a call. Gives true if that raised."""
    state = py.ensure_gil()
    locks.leave(context[Context.LOCKS])
    sharing.give_up_dropped(context)
    if _message(context, number)[Message.ANSWER_COUNT]:
        _ask(context, number)
    else:
        py.decref(read_message(context, number, 0))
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
    if context[Context.FAILED]:
        if not _tell(context[Context.FAILED], Message.RAISED, sharing.new_reference(error[1])):
            py.clear_error()
        context[Context.FAILED] = 0
    py.decref(error[0])
    py.decref(error[2])
    py.decref(context[Context.CAUGHT])
    context[Context.CAUGHT] = error[1]
    compare_and_set(context[Context.WATCH], signals.RAISED, signals.DUE)
    py.return_gil(state)
