"""The function through which XLA calls compiled code, in the subset of `words`.

It follows version 0.3 of XLA's foreign function interface. The call's one attribute is the address
of a `Plan`. It takes the GIL only to report an error.
"""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native import frames, host, memory, sending, sharing
from malt.runtime.native.layout import OUT_OF_MEMORY, PART_OUTBOX, WORD, Context, Descriptor
from malt.runtime.native.signals import Watch
from malt.runtime.native.tables import Input, Table
from malt.runtime.native.words import Indirect, Word, call_entry, native, read_int, stack_words


class Plan:
    """An entry whose first inputs are XLA's operands, and then the arrays for its results."""

    TABLE, FRAME, HELD, OUTSIDE, DEEPEST, RETURNS, DESCRIBE, SIZE = range(8)
    """`FRAME` lacks only the addresses of those. `RETURNS` has a flag for each message."""


class _Call:
    EXTENSION, API = 1, 2
    OPERAND_COUNT, OPERANDS, RESULT_COUNT, RESULTS, ATTRIBUTES = 7, 9, 12, 14, 20


_ASKS_FOR_VERSION, _METADATA, _VERSION, _TRAITS = 1, 3, 3, 4
_MINOR_VERSION = 3 << 32
_SCALAR_VALUE, _BUFFER_DATA, _CREATE_ERROR = 1, 3, 6
_ERROR_BYTES, _INTERNAL = 28, 13

_call_api = Indirect("call_api", "ppp")


@native("pppl")
def _error(call: Word, context: Word, status: Word) -> Word:
    """XLA's error, with the text of the exception that Python would have got."""
    plan = call[_Call.ATTRIBUTES][0][_SCALAR_VALUE][0]
    state = py.ensure_gil()
    if status == OUT_OF_MEMORY:
        py.no_memory()
    else:
        py.decref(sending.read_message(context, status, 0))
    raised = stack_words(3)
    py.fetch_error(raised, raised + WORD, raised + 2 * WORD)
    py.normalise_error(raised, raised + WORD, raised + 2 * WORD)
    if raised[2]:
        py.set_traceback(raised[1], raised[2])
    text = py.vectorcall(plan[Plan.DESCRIBE], raised + WORD, 1, 0) if raised[1] else 0
    py.clear_error()
    request = stack_words(5)
    request[0] = _ERROR_BYTES
    request[1] = 0
    request[2] = py.bytes_data(text) if text else request + 4 * WORD
    request[3] = _INTERNAL
    request[4] = 0
    error = _call_api(call[_Call.API][_CREATE_ERROR], request)
    py.decref(text)
    for part in range(3):
        py.decref(raised[part])
    sharing.give_up_all(context)
    py.return_gil(state)
    return error


@native("vpppll")
def _point_at(buffers: Word, frame: Word, table: Word, count: Word, first: Word) -> None:
    for number in range(count):
        spec = table[Table.INPUTS] + WORD * Input.SIZE * (first + number)
        frame[spec[Input.SLOT] + Descriptor.DATA] = buffers[number][_BUFFER_DATA]


@native("pp")
def called_by_xla(call: Word) -> Word:
    extension = call[_Call.EXTENSION]
    if extension and read_int(extension + WORD) == _ASKS_FOR_VERSION:
        extension[_METADATA][_VERSION] = _MINOR_VERSION
        extension[_METADATA][_TRAITS] = 0
        return 0
    plan = call[_Call.ATTRIBUTES][0][_SCALAR_VALUE][0]
    table = plan[Plan.TABLE]
    frame = stack_words(table[Table.FRAME_WORDS])
    host.move(frame, plan[Plan.FRAME], WORD * table[Table.FRAME_WORDS])
    operands = call[_Call.OPERAND_COUNT]
    _point_at(call[_Call.OPERANDS], frame, table, operands, 0)
    _point_at(call[_Call.RESULTS], frame, table, call[_Call.RESULT_COUNT], operands)
    context = stack_words(Context.OUTBOX + PART_OUTBOX + table[Table.OUTBOX_WORDS])
    memory.start(context)
    frames.begin_frames(context, plan[Plan.DEEPEST])
    context[Context.TABLE] = table
    context[Context.HELD] = plan[Plan.HELD]
    context[Context.OUTSIDE] = plan[Plan.OUTSIDE]
    context[Context.THREADS] = table[Table.THREADS]
    context[Context.SPARES] = table[Table.SPARES]
    context[Context.WATCH] = table[Table.WATCH] + WORD * Watch.NEVER
    status = call_entry(table[Table.CODE], context, frame)
    error = 0 if status >= 0 and plan[Plan.RETURNS][status] else _error(call, context, status)
    frames.drop_trail(context)
    memory.finish(context)
    return error
