"""Memory that both compiled code and Python refer to, in the subset of `words`.

An owner's `OBJECT` is a Python object to which the call holds one reference. A buffer that has been
handed out belongs to that object, an array, which frees it through NumPy's allocator hooks. An
owner without a buffer only holds its object. All of these functions need the GIL.
"""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native import host, memory
from malt.runtime.native.cpython import Object
from malt.runtime.native.layout import MAX_ARGUMENTS, WORD, Context, Header
from malt.runtime.native.words import Word, native


@native("pp")
def new_reference(value: Word) -> Word:
    py.incref(value)
    return value


@native("ppp")
def object_of(context: Word, owner: Word) -> Word:
    """A borrowed reference, or 0."""
    return context[Context.HELD][owner - 1] if owner < MAX_ARGUMENTS else owner[Header.OBJECT]


@native("ppp")
def hold(context: Word, value: Word) -> Word:
    """A new owner that keeps an object alive, or 0."""
    block = host.malloc(Header.SIZE)
    if not block:
        return 0
    owner = block + Header.SIZE
    owner[Header.BLOCK] = block
    owner[Header.CAPACITY] = 0
    memory.adopt(context, owner, 0)
    owner[Header.OBJECT] = new_reference(value)
    context[Context.SHARED] += 1
    return owner


@native("vpppp")
def give_buffer(context: Word, array: Word, owner: Word, allocator: Word) -> None:
    """Make a buffer the own data of a new array."""
    array[Object.FLAGS] |= py.OWNS_DATA
    array[Object.ALLOCATOR] = new_reference(allocator)
    owner[Header.OBJECT] = new_reference(array)
    context[Context.SHARED] += 1


@native("vp")
def give_up_dropped(context: Word) -> None:
    """Give up the objects of the owners that compiled code has released."""
    while context[Context.DROPPED]:
        owner = context[Context.DROPPED]
        context[Context.DROPPED] = owner[Header.NEXT]
        context[Context.SHARED] -= 1
        value = owner[Header.OBJECT]
        if not owner[Header.CAPACITY]:
            host.free(owner[Header.BLOCK])
        py.decref(value)


@native("vp")
def give_up_all(context: Word) -> None:
    give_up_dropped(context)
    owner = context[Context.LIVE]
    while owner and context[Context.SHARED]:
        following = owner[Header.NEXT]
        if owner[Header.OBJECT]:
            memory.drop(context, owner)
            give_up_dropped(context)
        owner = following


# NumPy's `PyDataMemAllocator`. Its context is the table of spares.


@native("pppl")
def array_realloc(spares: Word, data: Word, size: Word) -> Word:
    block = host.malloc(size + 2 * Header.SIZE + WORD)
    if not block:
        return 0
    new = (block + 2 * Header.SIZE - 1) & -Header.SIZE
    new[Header.BLOCK] = block
    new[Header.CAPACITY] = size + WORD
    if data:
        host.move(new, data, size if size < data[Header.CAPACITY] else data[Header.CAPACITY])
        host.free(data[Header.BLOCK])
    return new


@native("ppl")
def array_malloc(spares: Word, size: Word) -> Word:
    return array_realloc(spares, 0, size)


@native("ppll")
def array_calloc(spares: Word, count: Word, size: Word) -> Word:
    data = array_realloc(spares, 0, count * size)
    for word in range(count * size // WORD + 1 if data else 0):
        data[word] = 0
    return data


@native("vppl")
def array_free(spares: Word, data: Word, size: Word) -> None:
    if data:
        host.shelve(spares, data)
