"""Reference-counted buffers, in the subset of `words`. Their memory comes from `host`.

A call keeps a list of its live buffers, so that an error can free them all, and a small pool of
released ones, so that a loop in its steady state allocates nothing.
"""

from __future__ import annotations

from malt.runtime.native import host
from malt.runtime.native.layout import MAX_ARGUMENTS, WORD, Context, Descriptor, Header, Record
from malt.runtime.native.words import Word, native

_POOL_LENGTH = 32
_SMALL = 256
_SLACK = 1 << 20
_PATIENCE = 16
_LARGEST_SLAB = 1 << 16


@native("vp")
def start(context: Word) -> None:
    for field in range(Context.OUTBOX):
        context[field] = 0


@native("ppl")
def _take_pooled(context: Word, size: Word) -> Word:
    """Remove and give the most recently pooled buffer that fits without much waste, or 0."""
    link = context + WORD * Context.POOL
    while link[0]:
        data = link[0]
        if data[Header.CAPACITY] >= size and data[Header.CAPACITY] <= 2 * size + _SMALL:
            link[0] = data[Header.NEXT]
            context[Context.POOLED] -= 1
            context[Context.POOL_BYTES] -= data[Header.CAPACITY]
            return data
        link = data + WORD * Header.NEXT
    return 0


@native("vpl")
def _shrink_pool(context: Word, limit: Word) -> None:
    """Keep the most recently pooled buffers, up to `limit` bytes and half the pool's length."""
    link = context + WORD * Context.POOL
    context[Context.POOLED] = 0
    context[Context.POOL_BYTES] = 0
    while link[0]:
        data = link[0]
        total = context[Context.POOL_BYTES] + data[Header.CAPACITY]
        if total > limit or 2 * context[Context.POOLED] >= _POOL_LENGTH:
            link[0] = data[Header.NEXT]
            host.give_back(context, data[Header.BLOCK])
        else:
            context[Context.POOLED] += 1
            context[Context.POOL_BYTES] = total
            link = data + WORD * Header.NEXT


@native("ppl")
def _new_buffer(context: Word, size: Word) -> Word:
    # Rounding up by an eighth at most lets an array that grows round a loop reuse its buffer.
    step = Header.SIZE
    while step * 16 < size:
        step *= 2
    capacity = (size + step) & -step
    live = context[Context.LIVE_BYTES] + capacity
    if live > context[Context.PEAK_BYTES]:
        context[Context.PEAK_BYTES] = live
    # The pool may not raise the peak, until a loop has shown that it needs buffers of many sizes.
    room = context[Context.PEAK_BYTES] * (1 + (context[Context.EVICTIONS] > _PATIENCE)) - live
    if context[Context.POOL_BYTES] > room + _SLACK:
        context[Context.EVICTIONS] += 1
        _shrink_pool(context, room)
    data = host.recycle(context, capacity)
    if not data:
        block = host.acquire(context, capacity + 2 * Header.SIZE)
        if not block:
            return 0
        data = (block + 2 * Header.SIZE - 1) & -Header.SIZE
        data[Header.BLOCK] = block
        data[Header.CAPACITY] = capacity
    context[Context.ALLOCATIONS] += 1
    return data


@native("vppl")
def adopt(context: Word, data: Word, size: Word) -> None:
    """Put a buffer on the call's list, with one reference."""
    data[Header.REFERENCES] = 1
    data[Header.ROW_WORDS] = 0
    data[Header.BYTES] = size
    data[Header.OBJECT] = 0
    data[Header.PREVIOUS] = 0
    following = context[Context.LIVE]
    data[Header.NEXT] = following
    if following:
        following[Header.PREVIOUS] = data
    context[Context.LIVE] = data
    context[Context.LIVE_BYTES] += data[Header.CAPACITY]


@native("ppl")
def allocate(context: Word, size: Word) -> Word:
    """A buffer with one reference, aligned to 64 bytes, or 0 when memory has run out."""
    data = _take_pooled(context, size)
    if not data:
        data = _new_buffer(context, size)
    if data:
        adopt(context, data, size)
    return data


@native("vpp")
def disown(context: Word, data: Word) -> None:
    """Take a buffer off the call's list."""
    following = data[Header.NEXT]
    previous = data[Header.PREVIOUS]
    if following:
        following[Header.PREVIOUS] = previous
    if previous:
        previous[Header.NEXT] = following
    else:
        context[Context.LIVE] = following
    context[Context.LIVE_BYTES] -= data[Header.CAPACITY]


@native("pppl")
def _enlarged(context: Word, data: Word, capacity: Word) -> Word:
    """The contents of a buffer, if there is one, in a larger one. Frees it on failure."""
    old = data[Header.BLOCK] if data else 0
    shift = data - old
    kept = data[Header.CAPACITY] if data else 0
    block = host.resize(context, old, shift + kept, capacity + 2 * Header.SIZE)
    if not block:
        return 0
    data = (block + 2 * Header.SIZE - 1) & -Header.SIZE
    host.move(data, block + shift, kept if data - block != shift else 0)
    data[Header.BLOCK] = block
    data[Header.CAPACITY] = capacity
    context[Context.ALLOCATIONS] += 1
    return data


@native("pppll")
def grow(context: Word, data: Word, size: Word, spare: Word) -> Word:
    """Make a tape, or 0 for none yet, at least this large. Gives 0 when memory has run out."""
    if data:
        disown(context, data)
    else:
        data = host.take_spare(context, spare)
    if not data or data[Header.CAPACITY] < size:
        data = _enlarged(context, data, 2 * size + _SMALL)
    if data:
        adopt(context, data, size)
        data[Header.ROW_WORDS] = -1 - spare
    return data


@native("vp")
def retain(owner: Word) -> None:
    if owner >= MAX_ARGUMENTS:
        owner[Header.REFERENCES] += 1


@native("ppp")
def _let_go(dead: Word, owner: Word) -> Word:
    """Drop a reference. What has none left joins the list `dead`, which runs through the counts."""
    if owner < MAX_ARGUMENTS:
        return dead
    owner[Header.REFERENCES] -= 1
    if owner[Header.REFERENCES]:
        return dead
    owner[Header.REFERENCES] = dead
    return owner


@native("vpp")
def release(context: Word, owner: Word) -> None:
    """It is a loop, as a chain of objects may be longer than any stack."""
    dead = _let_go(0, owner)
    while dead:
        owner = dead
        dead = owner[Header.REFERENCES]
        shape = owner[Header.ROW_WORDS]
        if shape >= Record.MARK:
            for word in range((shape - Record.MARK) // Record.LONGEST):
                dead = _let_go(dead, owner[word])
            _free_record(context[Context.RECORDS], owner, shape & (Record.LONGEST - 1))
        else:
            row = owner
            end = owner + owner[Header.BYTES]
            while shape > 0 and row < end:
                dead = _let_go(dead, row[Descriptor.OWNER])
                row += WORD * shape
            _free_buffer(context, owner)


@native("vppl")
def _free_record(lists: Word, record: Word, words: Word) -> None:
    record[0] = lists[words]
    lists[words] = record


@native("lpl")
def _more_records(context: Word, words: Word) -> Word:
    """Cut a new buffer into free records. It stays until the call ends, and so do cycles."""
    if not context[Context.RECORDS]:
        context[Context.RECORDS] = allocate(context, WORD * Record.LONGEST)
        if not context[Context.RECORDS]:
            return 0
        for word in range(Record.LONGEST):
            context[Context.RECORDS][word] = 0
    lists = context[Context.RECORDS]
    lists[0] += lists[0] // 4 + _SMALL if lists[0] < _LARGEST_SLAB else 0
    size = WORD * (Record.HEADER_WORDS + words)
    count = lists[0] // size + 1
    slab = allocate(context, count * size)
    for number in range(count if slab else 0):
        _free_record(lists, slab + (count - number) * size - WORD * words, words)
    return slab


@native("ppll")
def new_record(context: Word, words: Word, owners: Word) -> Word:
    """One with a single reference, or 0. There is a list of the free ones of each size."""
    if not context[Context.RECORDS] or not context[Context.RECORDS][words]:
        if not _more_records(context, words):
            return 0
    record = context[Context.RECORDS][words]
    context[Context.RECORDS][words] = record[0]
    record[Header.REFERENCES] = 1
    record[Header.ROW_WORDS] = Record.MARK + owners * Record.LONGEST + words
    return record


@native("vpp")
def drop(context: Word, owner: Word) -> None:
    """Leave an owner to `sharing`, as only a thread with the GIL can give up its object."""
    disown(context, owner)
    owner[Header.NEXT] = context[Context.DROPPED]
    context[Context.DROPPED] = owner


@native("vpp")
def _free_buffer(context: Word, owner: Word) -> None:
    if owner[Header.OBJECT]:
        drop(context, owner)
        return
    disown(context, owner)
    if owner[Header.ROW_WORDS] < 0:
        if not host.leave_spare(context, owner, -1 - owner[Header.ROW_WORDS]):
            host.give_back(context, owner[Header.BLOCK])
        return
    if context[Context.POOLED] == _POOL_LENGTH:
        _shrink_pool(context, context[Context.POOL_BYTES])
    owner[Header.NEXT] = context[Context.POOL]
    context[Context.POOL] = owner
    context[Context.POOLED] += 1
    context[Context.POOL_BYTES] += owner[Header.CAPACITY]


@native("lp")
def is_unique(owner: Word) -> Word:
    return owner >= MAX_ARGUMENTS and owner[Header.REFERENCES] == 1 and not owner[Header.OBJECT]


@native("vpl")
def hold_references(owner: Word, row_words: Word) -> None:
    """Make a new buffer a table of handles, which are released with it."""
    owner[Header.ROW_WORDS] = row_words
    words = owner[Header.BYTES] // WORD  # read once, so that the loop becomes a `memset`
    for word in range(words):
        owner[word] = 0


@native("vpp")
def _retire_all(context: Word, data: Word) -> None:
    while data:
        following = data[Header.NEXT]
        host.retire(context, data)
        data = following


@native("vp")
def finish(context: Word) -> None:
    """Free all that the call still has."""
    _retire_all(context, context[Context.POOL])
    _retire_all(context, context[Context.LIVE])
