"""Finds, checks and unpacks the values that come from Python, in the subset of `words`."""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native import host, memory, sharing
from malt.runtime.native.cpython import Object
from malt.runtime.native.layout import WORD, Context, Descriptor
from malt.runtime.native.tables import Guard, Input, Message, Table
from malt.runtime.native.words import Word, address_of, native, read_int, stack_words

_CODE_BYTES = 4


@native("lpp")
def _are_equal(value: Word, expected: Word) -> Word:
    if value == expected:
        return 1
    if value[Object.TYPE] != expected[Object.TYPE]:
        return 0
    return py.compare(value, expected, py.PY_EQ) == 1


@native("pp")
def guarded(guard: Word) -> Word:
    """What is now at the place of a guard, as a borrowed reference; or 0."""
    if guard[Guard.IS_ITEM]:
        return py.dict_item(guard[Guard.HOLDER], guard[Guard.NAME])
    found = py.get_attribute(guard[Guard.HOLDER], guard[Guard.NAME])
    if found:
        py.decref(found)
    else:
        py.clear_error()
    return found


@native("ppppp")
def _found(spec: Word, arguments: Word, held: Word, cursors: Word) -> Word:
    """A borrowed reference, or 0. What is `CALLED` gives a new one."""
    access = spec[Input.ACCESS]
    key = spec[Input.KEY]
    if access == Input.ARGUMENT:
        return arguments[key]
    if access == Input.FIXED:
        return key
    parent = spec[Input.HOLDER] if spec[Input.HOLDER] else held[spec[Input.PARENT]]
    if access == Input.TUPLE_ITEM:
        return py.tuple_item(parent, key)
    if access == Input.LIST_ITEM:
        return py.list_item(parent, key)
    if access == Input.LOOKUP:
        return py.dict_item(parent, key)
    if access == Input.NEXT_ENTRY:
        entry = stack_words(2)
        py.next_entry(parent, cursors + WORD * spec[Input.PARENT], entry, entry + WORD)
        return entry[1] if _are_equal(entry[0], key) else 0
    if access == Input.CALLED:
        operand = stack_words(1)
        operand[0] = parent
        made = py.vectorcall(key, operand, 1, 0)
        if not made:
            py.clear_error()
        return made
    value = py.stored_attribute(parent, key)
    if value:
        py.decref(value)
    else:
        py.clear_error()
    return value


@native("lpp")
def _array_matches(spec: Word, value: Word) -> Word:
    if value[Object.TYPE] != address_of(py.array_type):
        return 0
    if value[Object.DTYPE] != spec[Input.EXPECTED]:  # an unpickled array has a dtype of its own
        if py.compare(value[Object.DTYPE], spec[Input.EXPECTED], py.PY_EQ) != 1:
            return 0
    rank = spec[Input.COUNT]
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


@native("lppp")
def _matches(spec: Word, value: Word, held: Word) -> Word:
    kind = spec[Input.KIND]
    expected = spec[Input.EXPECTED]
    if kind == Input.SAME:
        return value == expected
    if not value:
        return 0
    if kind == Input.ARRAY:
        return _array_matches(spec, value)
    if kind == Input.EQUAL:
        return _are_equal(value, expected)
    if kind == Input.SEEN:
        return value == held[expected]
    if kind == Input.BITS:
        is_alike = value[Object.TYPE] == expected[Object.TYPE]
        return is_alike and not host.differ(
            value + WORD * Object.VALUE, expected + WORD * Object.VALUE, spec[Input.ITEM_BYTES]
        )
    if expected and value[Object.TYPE] != expected:
        return 0
    if kind == Input.CONTAINER and spec[Input.COUNT] >= 0:
        return value[Object.LENGTH] == spec[Input.COUNT]
    return 1


@native("lpppl")
def _unbox(spec: Word, value: Word, slot: Word, owner: Word) -> Word:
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
    elif kind == Input.REFERENCE:
        slot[Descriptor.OWNER] = owner
        slot[Descriptor.DATA] = owner
        slot[Descriptor.OFFSET] = 0
    elif kind == Input.ARRAY:
        rank = spec[Input.COUNT]
        slot[Descriptor.OWNER] = owner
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
    for axis in range(spec[Input.COUNT]):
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
    for axis in range(spec[Input.COUNT]):
        reach = spec[Input.ITEM_BYTES]
        for other in range(spec[Input.COUNT]):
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


@native("lpp")
def _are_distinct(table: Word, held: Word) -> Word:
    """Whether the mutable objects that the code takes to be different ones are so."""
    for later in range(table[Table.OBJECT_COUNT]):
        for earlier in range(later):
            if held[table[Table.OBJECTS][earlier]] == held[table[Table.OBJECTS][later]]:
                return 0
    return 1


@native("lpppp")
def take_inputs(table: Word, arguments: Word, frame: Word, held: Word) -> Word:
    """Fill the frame, and note each input in `held`. Gives whether the code is right for them."""
    cursors = stack_words(table[Table.INPUT_COUNT])
    for number in range(table[Table.INPUT_COUNT]):
        held[number] = 0
    for number in range(table[Table.INPUT_COUNT]):
        spec = table[Table.INPUTS] + WORD * Input.SIZE * number
        value = _found(spec, arguments, held, cursors)
        held[number] = value
        if table[Table.IS_CHECKED] and not _matches(spec, value, held):
            return 0
        if not _unbox(spec, value, frame + WORD * spec[Input.SLOT], number + 1):
            return 0
        cursors[number] = 0
    return _are_distinct(table, held) and _are_apart(table, held)


@native("vpp")
def drop_inputs(table: Word, held: Word) -> None:
    """Those that `take_inputs` has made."""
    for number in range(table[Table.INPUT_COUNT]):
        spec = table[Table.INPUTS] + WORD * Input.SIZE * number
        if spec[Input.ACCESS] == Input.CALLED:
            py.decref(held[number])


@native("lppp")
def _take_text(context: Word, value: Word, slot: Word) -> Word:
    """As a buffer with a 0 and then the code points. Gives its owner, or 0."""
    length = py.string_length(value)
    codes = memory.allocate(context, _CODE_BYTES * (length + 2))
    if codes:
        codes[0] = 0
        py.write_codes(value, codes + _CODE_BYTES, length, 0)
        slot[Descriptor.DATA] = codes
        slot[Descriptor.SIZES] = length + 1
        slot[Descriptor.SIZES + 1] = 1
    return codes


@native("vppp")
def take_answer(context: Word, message: Word, value: Word) -> None:
    """Put in the outbox which answer a value is, and its words. The last answer fits all."""
    outbox = context + WORD * Context.OUTBOX
    for word in range(message[Message.ANSWER_WORDS]):
        outbox[word] = 0
    for number in range(message[Message.ANSWER_COUNT] if value else 0):
        spec = message[Message.ANSWERS] + WORD * Input.SIZE * number
        slot = outbox + WORD * spec[Input.SLOT]
        if _matches(spec, value, 0) and _unbox(spec, value, slot, 0):
            outbox[0] = number
            kind = spec[Input.KIND]
            if kind == Input.TEXT:
                slot[Descriptor.OWNER] = _take_text(context, value, slot)
            elif kind == Input.ARRAY or kind == Input.REFERENCE:
                slot[Descriptor.OWNER] = sharing.hold(context, value)
                if kind == Input.REFERENCE:
                    slot[Descriptor.DATA] = slot[Descriptor.OWNER]
            else:
                return
            if not slot[Descriptor.OWNER]:
                py.no_memory()
            return


@native("lppp")
def take_numbers(items: Word, spec: Word, target: Word) -> Word:
    """Copy a list's numbers into a vector. Gives whether all of them are as the input says."""
    words = stack_words(2)
    size = spec[Input.ITEM_BYTES]
    for position in range(items[Object.LENGTH]):
        value = items[Object.ITEMS][position]
        if value[Object.TYPE] != spec[Input.EXPECTED] or not _unbox(spec, value, words, 0):
            return 0
        if size == WORD:
            target[position] = words[0]
        else:
            host.move(target + size * position, words, size)
    return 1
