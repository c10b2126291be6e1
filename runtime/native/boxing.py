"""Makes Python objects of the words of a message, in the subset of `words`.

It follows a tree of `Box` records, which `runtime/forms.py` writes.
"""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native import sharing
from malt.runtime.native.cpython import Object
from malt.runtime.native.layout import WORD, Context, Descriptor, Header
from malt.runtime.native.sharing import new_reference
from malt.runtime.native.tables import Box, Table
from malt.runtime.native.words import Word, address_of, native, read_byte, read_int, stack_words

_CODE_BYTES = 4
_NO_NUMBER = 1
"""No object has this address."""


@native("lpp")
def _same_view(a: Word, b: Word) -> Word:
    if b[Object.TYPE] != address_of(py.array_type):
        return 0
    rank = read_int(a + WORD * Object.RANK)
    if a[Object.DATA] != b[Object.DATA] or rank != read_int(b + WORD * Object.RANK):
        return 0
    if (read_int(a + WORD * Object.FLAGS) ^ read_int(b + WORD * Object.FLAGS)) & py.WRITEABLE:
        return 0
    for axis in range(rank):
        if a[Object.SHAPE][axis] != b[Object.SHAPE][axis]:
            return 0
        if a[Object.SHAPE][axis] > 1 and a[Object.STRIDES][axis] != b[Object.STRIDES][axis]:
            return 0
    return py.compare(a[Object.DTYPE], b[Object.DTYPE], py.PY_EQ) == 1


@native("lppl")
def _fills(array: Word, owner: Word, item_bytes: Word) -> Word:
    """Whether an array is the whole of a buffer."""
    flags = read_int(array + WORD * Object.FLAGS)
    size = item_bytes
    for axis in range(read_int(array + WORD * Object.RANK)):
        size *= array[Object.SHAPE][axis]
    if not flags & (py.C_CONTIGUOUS | py.F_CONTIGUOUS) or not flags & py.WRITEABLE:
        return 0
    return array[Object.DATA] == owner and size == owner[Header.BYTES]


@native("ppppp")
def _with_owner(context: Word, box: Word, array: Word, owner: Word) -> Word:
    """Make a new array keep its memory alive. Gives the array that is this very view, if any."""
    allocator = context[Context.TABLE][Table.ALLOCATOR]
    if not sharing.object_of(context, owner):
        if _fills(array, owner, box[Box.ITEM_BYTES]):
            sharing.give_buffer(context, array, owner, allocator)
            return array
        length = stack_words(1)
        length[0] = owner[Header.BYTES] // box[Box.ITEM_BYTES]
        dtype = new_reference(box[Box.OBJECT])
        whole = py.new_array(address_of(py.array_type), dtype, 1, length, 0, owner, py.WRITEABLE, 0)
        if not whole:
            py.decref(array)
            return 0
        sharing.give_buffer(context, whole, owner, allocator)
        py.decref(whole)
    base = new_reference(sharing.object_of(context, owner))
    if _same_view(array, base):
        py.decref(array)
        return base
    py.set_base(array, base)
    return array


@native("ppppl")
def _array(context: Word, box: Word, handle: Word, shares: Word) -> Word:
    """A view of compiled code's memory if it `shares` that, and otherwise a copy."""
    rank = box[Box.COUNT]
    sizes = handle + WORD * Descriptor.SIZES
    if not handle[Descriptor.DATA]:  # in an option of a union that is not taken
        return new_reference(address_of(py.none))
    strides = stack_words(rank + 1)
    data = handle[Descriptor.DATA] + handle[Descriptor.OFFSET] * box[Box.ITEM_BYTES]
    for axis in range(rank):
        strides[axis] = sizes[rank + axis] * box[Box.ITEM_BYTES]
        if not sizes[axis]:
            data = handle[Descriptor.DATA]
    dtype = new_reference(box[Box.OBJECT])
    array = py.new_array(
        address_of(py.array_type), dtype, rank, sizes, strides, data, box[Box.FLAGS], 0
    )
    if not array:
        return 0
    if shares and handle[Descriptor.OWNER]:
        return _with_owner(context, box, array, handle[Descriptor.OWNER])
    copy = py.copy_array(array, py.KEEP_ORDER)
    py.decref(array)
    return copy


@native("ppppl")
def box_handle(context: Word, box: Word, handle: Word, shares: Word) -> Word:
    if box[Box.FORM] == Box.ARRAY:
        return _array(context, box, handle, shares)
    owner = handle[Descriptor.OWNER]
    return new_reference(sharing.object_of(context, owner) if owner else address_of(py.none))


@native("pppl")
def _words_of(context: Word, box: Word, row: Word) -> Word:
    """Where a leaf is: in the outbox, or in that row of a column whose handle is there."""
    slot = context + WORD * (Context.OUTBOX + box[Box.SLOT])
    return slot[Descriptor.DATA] + row * box[Box.ROW_BYTES] if box[Box.ROW_BYTES] else slot


@native("ppl")
def _part(box: Word, position: Word) -> Word:
    return box[Box.PARTS] + WORD * Box.SIZE * position


@native("pppl")
def _number(context: Word, box: Word, row: Word) -> Word:
    form = box[Box.FORM]
    if form == Box.INT:
        return py.new_long(_words_of(context, box, row)[0])
    if form == Box.FLOAT:
        return py.new_float(_words_of(context, box, row)[0])
    if form == Box.SCALAR:
        return py.new_scalar(_words_of(context, box, row), box[Box.OBJECT], 0)
    return _NO_NUMBER


@native("pppll")
def _sequence(context: Word, box: Word, row: Word, shares: Word) -> Word:
    form = box[Box.FORM]
    count = _words_of(context, box, row)[0] if form == Box.ROWS else box[Box.COUNT]
    result = py.new_tuple(count) if form == Box.TUPLE else py.new_list(count)
    has_only_numbers = 1
    for position in range(count if result else 0):
        part = _part(box, 0 if form == Box.ROWS else position)
        item = _number(context, part, position if form == Box.ROWS else row)
        if item == _NO_NUMBER:
            item = boxed(context, part, position if form == Box.ROWS else row, shares)
            has_only_numbers = 0
        if not item:
            py.decref(result)
            return 0
        if form == Box.TUPLE:
            py.set_tuple_item(result, position, item)
        else:
            result[Object.ITEMS][position] = item
    if form == Box.TUPLE and has_only_numbers and count and result:
        py.untrack(result)  # as Python's collector would, but only after it had searched it
    return result


@native("pppll")
def _call(context: Word, box: Word, row: Word, shares: Word) -> Word:
    values = stack_words(box[Box.COUNT])
    made = 0
    result = 0
    while made < box[Box.COUNT]:
        values[made] = boxed(context, _part(box, made), row, shares)
        if not values[made]:
            break
        made += 1
    if made == box[Box.COUNT]:
        keywords = box[Box.OBJECT]
        positional = made - 1 - (py.tuple_size(keywords) if keywords else 0)
        result = py.vectorcall(values[0], values + WORD, positional, keywords)
    for position in range(made):
        py.decref(values[position])
    return result


@native("pppl")
def _string(context: Word, box: Word, row: Word) -> Word:
    codes = _words_of(context, _part(box, 0), row)[Descriptor.DATA]
    start = codes + _CODE_BYTES * _words_of(context, _part(box, 1), row)[0]
    return py.new_string(_CODE_BYTES, start, _words_of(context, _part(box, 2), row)[0])


@native("ppl")
def _callers_object(context: Word, position: Word) -> Word:
    table = context[Context.TABLE]
    if table[Table.IS_CHECKED]:
        return context[Context.HELD][table[Table.OBJECTS][position]]
    return py.list_item(context[Context.OUTSIDE], position)


@native("pppll")
def boxed(context: Word, box: Word, row: Word, shares: Word) -> Word:
    """A new reference, or 0 with an exception set."""
    form = box[Box.FORM]
    if form == Box.CONSTANT:
        return new_reference(box[Box.OBJECT])
    if form == Box.CALL:
        return _call(context, box, row, shares)
    if form == Box.TUPLE or form == Box.LIST or form == Box.ROWS:
        return _sequence(context, box, row, shares)
    if form == Box.STRING:
        return _string(context, box, row)
    if form == Box.OUTSIDE:
        return new_reference(_callers_object(context, box[Box.COUNT]))
    if form == Box.CAUGHT:
        return new_reference(context[Context.CAUGHT])
    number = _number(context, box, row)
    if number != _NO_NUMBER:
        return number
    slot = _words_of(context, box, row)
    if form == Box.ARRAY or form == Box.REFERENCE:
        return box_handle(context, box, slot, shares)
    if form == Box.EITHER:
        return boxed(context, _part(box, read_byte(slot) & 255), row, shares)
    if form == Box.KEEP:
        slot[0] = boxed(context, _part(box, 0), row, shares)
        return slot[0]
    if form == Box.AGAIN:
        return new_reference(slot[0])
    if form == Box.RAW:
        return py.new_long(slot)
    return py.new_bool(read_byte(slot)) if form == Box.BOOL else py.new_complex(slot[0], slot[1])
