"""The native function behind every call: checks, unboxes, runs compiled code and boxes.

It is written in the subset of `words`, and follows a table that `entry` builds.
"""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native import frames, host, locks, memory, signals
from malt.runtime.native.cpython import Object
from malt.runtime.native.layout import (
    HOST_RAISED,
    MAX_ARGUMENTS,
    OUT_OF_MEMORY,
    PART_OUTBOX,
    WORD,
    Context,
    Descriptor,
    Header,
)
from malt.runtime.native.words import (
    Word,
    address_of,
    call_entry,
    compare_and_set,
    native,
    read_byte,
    read_int,
    stack_words,
)


class Table:
    (
        CODE,
        POSITIONAL,
        KEYWORDS,
        INPUT_COUNT,
        INPUTS,
        GUARD_COUNT,
        GUARDS,
        PAIR_COUNT,
        PAIRS,
        MESSAGES,
        FRAME_WORDS,
        OUTBOX_WORDS,
        RELEASES_GIL,
        IS_CHECKED,
        FALLBACK,
        DELIVER,
        ALLOCATIONS,
        THREADS,
        SPARES,
        WATCH,
        ERRORS,
        RAISED_FLAGS,
    ) = range(22)


class Input:
    """One value that a call must match. It is at `POSITION` in the call, or else is `FIXED`."""

    (
        KIND,
        POSITION,
        FIXED,
        EXPECTED,
        SLOT,
        RANK,
        SHAPE,
        ITEM_BYTES,
        FLAG_MASK,
        FLAGS,
        LAYOUT,
        SIZE,
    ) = range(12)
    SAME, EQUAL, INTEGER, BOOLEAN, VALUE, ARRAY = range(6)
    ANY, TRANSPOSED, ROWS = range(3)


class Errors:
    """NumPy's variable for its error state, what gives that as a number, and the last of both."""

    VARIABLE, ASK, SETTING, FLAGS, SIZE = range(5)


class Guard:
    HOLDER, NAME, EXPECTED, IS_ITEM, SIZE = range(5)


class Message:
    SHAPE, COUNT, BOXES, SIZE = range(4)
    DELIVERED, NONE, VALUE, TUPLE = range(4)


class Box:
    FORM, DTYPE, RANK, ITEM_BYTES, FLAGS, WORDS, SIZE = range(7)
    BOOL, INT, FLOAT, COMPLEX, SCALAR, ARRAY, RAW = range(7)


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


@native("lpp")
def _array_matches(spec: Word, value: Word) -> Word:
    if value[Object.TYPE] != address_of(py.array_type):
        return 0
    if value[Object.DTYPE] != spec[Input.EXPECTED]:  # an unpickled array has a dtype of its own
        if py.compare(value[Object.DTYPE], spec[Input.EXPECTED], py.PY_EQ) != 1:
            return 0
    rank = spec[Input.RANK]
    if read_int(value + WORD * Object.RANK) != rank:
        return 0
    if read_int(value + WORD * Object.FLAGS) & spec[Input.FLAG_MASK] != spec[Input.FLAGS]:
        return 0
    for axis in range(rank):
        size = spec[Input.SHAPE][axis]
        if size >= 0 and size != value[Object.SHAPE][axis]:
            return 0
        if value[Object.STRIDES][axis] & (spec[Input.ITEM_BYTES] - 1):
            return 0
    if spec[Input.LAYOUT] == Input.ROWS:
        return value[Object.STRIDES][rank - 1] == spec[Input.ITEM_BYTES]
    return 1


@native("lpp")
def _matches(spec: Word, value: Word) -> Word:
    kind = spec[Input.KIND]
    expected = spec[Input.EXPECTED]
    if kind == Input.ARRAY:
        return _array_matches(spec, value)
    if kind != Input.SAME and kind != Input.EQUAL:
        return value[Object.TYPE] == expected
    if value == expected:
        return 1
    if kind == Input.SAME or value[Object.TYPE] != expected[Object.TYPE]:
        return 0
    return py.compare(value, expected, py.PY_EQ) == 1


@native("lpppl")
def _unbox(spec: Word, value: Word, slot: Word, number: Word) -> Word:
    """Write a value's words. Gives false for an integer that is too large."""
    kind = spec[Input.KIND]
    if kind == Input.INTEGER:
        overflow = stack_words(1)
        slot[0] = py.long_value(value, overflow)
        return read_int(overflow) == 0
    if kind == Input.BOOLEAN:
        slot[0] = value == address_of(py.true)
    elif kind == Input.VALUE:
        slot[0] = value[Object.VALUE]
        if spec[Input.ITEM_BYTES] > WORD:
            slot[1] = value[Object.VALUE + 1]
    elif kind == Input.ARRAY:
        rank = spec[Input.RANK]
        slot[Descriptor.OWNER] = number + 1
        slot[Descriptor.DATA] = value[Object.DATA]
        slot[Descriptor.OFFSET] = 0
        shift = 0
        while 1 << shift < spec[Input.ITEM_BYTES]:
            shift += 1
        for axis in range(rank):
            place = rank - 1 - axis if spec[Input.LAYOUT] == Input.TRANSPOSED else axis
            slot[Descriptor.SIZES + place] = value[Object.SHAPE][axis]
            slot[Descriptor.SIZES + rank + place] = value[Object.STRIDES][axis] >> shift
    return 1


@native("lppl")
def _edge(array: Word, spec: Word, sign: Word) -> Word:
    """The address just past an array's memory if `sign` is 1, and its lowest if that is -1."""
    address = array[Object.DATA] + (spec[Input.ITEM_BYTES] if sign > 0 else 0)
    for axis in range(spec[Input.RANK]):
        if not array[Object.SHAPE][axis]:
            return array[Object.DATA]
        reach = (array[Object.SHAPE][axis] - 1) * array[Object.STRIDES][axis]
        if reach * sign > 0:
            address += reach
    return address


@native("lpl")
def _step(array: Word, axis: Word) -> Word:
    stride = array[Object.STRIDES][axis]
    return stride if stride > 0 else 0 - stride


@native("lpp")
def _overlaps_itself(array: Word, spec: Word) -> Word:
    """Whether some axis fails to step over all that the axes with shorter steps reach."""
    for axis in range(spec[Input.RANK]):
        reach = spec[Input.ITEM_BYTES]
        for other in range(spec[Input.RANK]):
            if other != axis and _step(array, other) <= _step(array, axis):
                reach += (array[Object.SHAPE][other] - 1) * _step(array, other)
        if array[Object.SHAPE][axis] > 1 and _step(array, axis) < reach:
            return _edge(array, spec, -1) < _edge(array, spec, 1)
    return 0


@native("lpp")
def _are_apart(table: Word, held: Word) -> Word:
    """Whether the arrays that the code takes to be separate are so."""
    for pair in range(table[Table.PAIR_COUNT]):
        a = table[Table.PAIRS][2 * pair]
        b = table[Table.PAIRS][2 * pair + 1]
        a_spec = table[Table.INPUTS] + WORD * Input.SIZE * a
        b_spec = table[Table.INPUTS] + WORD * Input.SIZE * b
        if a == b:
            if _overlaps_itself(held[a], a_spec):
                return 0
        elif _edge(held[a], a_spec, -1) < _edge(held[b], b_spec, 1):
            if _edge(held[b], b_spec, -1) < _edge(held[a], a_spec, 1):
                return 0
    return 1


@native("vp")
def _free_capsule(capsule: Word) -> None:
    data = py.capsule_pointer(capsule, 0)
    host.shelve(data[Header.NEXT], data)


@native("pp")
def _new_reference(value: Word) -> Word:
    py.incref(value)
    return value


@native("lpp")
def _same_view(a: Word, b: Word) -> Word:
    rank = read_int(a + WORD * Object.RANK)
    if a[Object.DATA] != b[Object.DATA] or a[Object.DTYPE] != b[Object.DTYPE]:
        return 0
    if rank != read_int(b + WORD * Object.RANK):
        return 0
    if (read_int(a + WORD * Object.FLAGS) ^ read_int(b + WORD * Object.FLAGS)) & py.WRITEABLE:
        return 0
    for axis in range(rank):
        if a[Object.SHAPE][axis] != b[Object.SHAPE][axis]:
            return 0
        if a[Object.SHAPE][axis] > 1 and a[Object.STRIDES][axis] != b[Object.STRIDES][axis]:
            return 0
    return 1


@native("pppp")
def _give_owner(context: Word, array: Word, owner: Word) -> Word:
    """Make a new array keep its memory alive, now that the call is over."""
    if owner < MAX_ARGUMENTS:
        base = _new_reference(context[Context.HELD][owner - 1])
        if _same_view(array, base):
            py.decref(array)
            return base
    elif owner[Header.CAPSULE]:
        base = _new_reference(owner[Header.CAPSULE])
        if base[Object.TYPE] == address_of(py.array_type) and _same_view(array, base):
            py.decref(array)
            return base
    else:
        base = py.new_capsule(owner, 0, address_of(_free_capsule))
        if not base:
            py.decref(array)
            return 0
        owner[Header.CAPSULE] = base
        memory.disown(context, owner)
        owner[Header.NEXT] = context[Context.SPARES]
    py.set_base(array, base)
    return array


@native("ppppl")
def box_array(context: Word, box: Word, handle: Word, is_final: Word) -> Word:
    if not handle[Descriptor.OWNER]:
        return _new_reference(address_of(py.none))
    rank = box[Box.RANK]
    sizes = handle + WORD * Descriptor.SIZES
    strides = stack_words(rank + 1)
    data = handle[Descriptor.DATA] + handle[Descriptor.OFFSET] * box[Box.ITEM_BYTES]
    for axis in range(rank):
        strides[axis] = sizes[rank + axis] * box[Box.ITEM_BYTES]
        if not sizes[axis]:
            data = handle[Descriptor.DATA]
    dtype = _new_reference(box[Box.DTYPE])
    array = py.new_array(
        address_of(py.array_type), dtype, rank, sizes, strides, data, box[Box.FLAGS], 0
    )
    if not array:
        return 0
    if is_final:
        return _give_owner(context, array, handle[Descriptor.OWNER])
    copy = py.copy_array(array, py.KEEP_ORDER)
    py.decref(array)
    return copy


@native("ppppl")
def _box(context: Word, box: Word, slot: Word, is_final: Word) -> Word:
    form = box[Box.FORM]
    if form == Box.ARRAY:
        return box_array(context, box, slot, is_final)
    if form == Box.RAW:
        return py.new_long(slot)
    if form == Box.SCALAR:
        return py.new_scalar(slot, box[Box.DTYPE], 0)
    if form == Box.FLOAT:
        return py.new_float(slot[0])
    if form == Box.INT:
        return py.new_long(slot[0])
    return py.new_bool(read_byte(slot)) if form == Box.BOOL else py.new_complex(slot[0], slot[1])


@native("ppll")
def _read_message(context: Word, number: Word, is_final: Word) -> Word:
    """Turn the outbox into the result of a message, or give 0 with an exception set."""
    table = context[Context.TABLE]
    message = table[Table.MESSAGES] + WORD * Message.SIZE * number
    slot = context + WORD * Context.OUTBOX
    if message[Message.SHAPE] == Message.NONE:
        return _new_reference(address_of(py.none))
    if message[Message.SHAPE] == Message.VALUE:
        return _box(context, message[Message.BOXES], slot, is_final)
    values = py.new_tuple(message[Message.COUNT])
    for position in range(message[Message.COUNT] if values else 0):
        box = message[Message.BOXES] + WORD * Box.SIZE * position
        item = _box(context, box, slot, is_final)
        if not item:
            py.decref(values)
            return 0
        py.set_tuple_item(values, position, item)
        slot += WORD * box[Box.WORDS]
    if not values or message[Message.SHAPE] == Message.TUPLE:
        return values
    arguments = stack_words(6)
    arguments[0] = py.new_long(number)
    arguments[1] = values
    arguments[2] = context[Context.OUTSIDE]
    arguments[3] = context[Context.CAUGHT] if context[Context.CAUGHT] else address_of(py.none)
    arguments[4] = py.new_long(context)
    arguments[5] = address_of(py.true) if is_final else address_of(py.none)
    result = py.vectorcall(table[Table.DELIVER], arguments, 6, 0)
    py.decref(arguments[0])
    py.decref(arguments[4])
    py.decref(values)
    return result


@native("ipi")
def send(context: Word, number: Word) -> Word:
    """Deliver a message in the middle of a call. Gives true if that raised."""
    state = py.ensure_gil()
    locks.leave(context[Context.LOCKS])
    py.decref(_read_message(context, number, 0))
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
    thread = py.release_gil() if table[Table.RELEASES_GIL] else 0
    status = call_entry(table[Table.CODE], context, frame)
    if thread:
        py.restore_gil(thread)
    locks.leave(generators)
    table[Table.ALLOCATIONS][0] = context[Context.ALLOCATIONS]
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
    memory.finish(context)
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
        number = 0
        while number < table[Table.INPUT_COUNT]:
            spec = table[Table.INPUTS] + WORD * Input.SIZE * number
            value = spec[Input.FIXED] if spec[Input.FIXED] else arguments[spec[Input.POSITION]]
            if table[Table.IS_CHECKED] and not _matches(spec, value):
                break
            if not _unbox(spec, value, frame + WORD * spec[Input.SLOT], number):
                break
            held[number] = value
            number += 1
        if number == table[Table.INPUT_COUNT] and _are_apart(table, held):
            if table[Table.IS_CHECKED]:
                return _run(table, frame, held, address_of(py.none), 0)
            return _run(table, frame, held, arguments[0], locks.or_zero(arguments[1]))
    return py.vectorcall(table[Table.FALLBACK], arguments, count, keywords)
