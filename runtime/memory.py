"""Reference-counted buffers, in the subset of `words`. Needs only `malloc` and `free`.

A call keeps a list of its live buffers, so that an error can free them all, and a small pool of
released ones, so that a loop in its steady state allocates nothing.
"""

from __future__ import annotations

import sys

from malt.runtime.layout import MAX_ARGUMENTS, WORD, Context, Descriptor, Header
from malt.runtime.words import Native, Word, native

malloc = Native("malloc", "pl")
free = Native("free", "vp")
madvise = Native("madvise", "ipli")

_POOL_LENGTH = 32
_SMALL = 256
_SLACK = 1 << 20
_PATIENCE = 16
_HUGE = 4 << 20
_PAGE = 4096
_MADV_HUGEPAGE = 14 if sys.platform == "linux" else 0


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
            free(data[Header.BLOCK])
        else:
            context[Context.POOLED] += 1
            context[Context.POOL_BYTES] = total
            link = data + WORD * Header.NEXT


@native("ppl")
def _new_buffer(context: Word, size: Word) -> Word:
    # Rounding up by an eighth at most lets an array that grows round a loop reuse its buffer.
    step = _SMALL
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
    block = malloc(capacity + 2 * Header.SIZE)
    if not block:
        return 0
    if _MADV_HUGEPAGE and size >= _HUGE:
        madvise((block + _PAGE) & -_PAGE, size - _PAGE, _MADV_HUGEPAGE)
    data = (block + 2 * Header.SIZE - 1) & -Header.SIZE
    data[Header.BLOCK] = block
    data[Header.CAPACITY] = capacity
    context[Context.ALLOCATIONS] += 1
    return data


@native("ppl")
def allocate(context: Word, size: Word) -> Word:
    """A buffer with one reference, aligned to 64 bytes, or 0 when memory has run out."""
    data = _take_pooled(context, size)
    if not data:
        data = _new_buffer(context, size)
        if not data:
            return 0
    data[Header.REFERENCES] = 1
    data[Header.ROW_WORDS] = 0
    data[Header.BYTES] = size
    data[Header.CAPSULE] = 0
    data[Header.PREVIOUS] = 0
    following = context[Context.LIVE]
    data[Header.NEXT] = following
    if following:
        following[Header.PREVIOUS] = data
    context[Context.LIVE] = data
    context[Context.LIVE_BYTES] += data[Header.CAPACITY]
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


@native("vp")
def retain(owner: Word) -> None:
    if owner >= MAX_ARGUMENTS:
        owner[Header.REFERENCES] += 1


@native("vpp")
def release(context: Word, owner: Word) -> None:
    if owner < MAX_ARGUMENTS:
        return
    owner[Header.REFERENCES] -= 1
    if owner[Header.REFERENCES]:
        return
    row = owner
    while owner[Header.ROW_WORDS] and row < owner + owner[Header.BYTES]:
        release(context, row[Descriptor.OWNER])
        row += WORD * owner[Header.ROW_WORDS]
    disown(context, owner)
    if context[Context.POOLED] == _POOL_LENGTH:
        _shrink_pool(context, context[Context.POOL_BYTES])
    owner[Header.NEXT] = context[Context.POOL]
    context[Context.POOL] = owner
    context[Context.POOLED] += 1
    context[Context.POOL_BYTES] += owner[Header.CAPACITY]


@native("lp")
def is_unique(owner: Word) -> Word:
    return owner[Header.REFERENCES] == 1 if owner >= MAX_ARGUMENTS else 0


@native("vpl")
def hold_references(owner: Word, row_words: Word) -> None:
    """Make a new buffer a table of handles, which are released with it."""
    owner[Header.ROW_WORDS] = row_words
    for word in range(owner[Header.BYTES] // WORD):
        owner[word] = 0


@native("vp")
def finish(context: Word) -> None:
    """Free all that the call still has."""
    _shrink_pool(context, 0)
    data = context[Context.LIVE]
    while data:
        block = data[Header.BLOCK]
        data = data[Header.NEXT]
        free(block)
