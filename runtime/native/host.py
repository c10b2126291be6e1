"""What the allocator asks of the world, in the subset of `words`. Standalone builds replace it."""

from __future__ import annotations

import sys

from malt.runtime.native.layout import SHELF, WORD, Context, Header
from malt.runtime.native.words import Native, Word, atomic_read, compare_and_set, native

# A `size_t` is declared as a pointer, which has its width on every target.
malloc = Native("malloc", "pp")
realloc = Native("realloc", "ppp")
free = Native("free", "vp")
move = Native("memmove", "pppp")
fill = Native("memset", "ppip")
differ = Native("memcmp", "ippp")
madvise = Native("madvise", "ippi")

_HUGE = 4 << 20
_PAGE, _HUGE_PAGE = 4096, 2 << 20
_MADV_FREE, _MADV_HUGEPAGE = 8, 14
_IS_LINUX = sys.platform == "linux"
_LARGEST_SPARE = 512 << 20


@native("vpl")
def use_huge_pages(block: Word, size: Word) -> None:
    """For the whole block, as the kernel could not move a part of it again. For Linux alone."""
    if block and size >= _HUGE:
        madvise(block & -_PAGE, size + (block & (_PAGE - 1)), _MADV_HUGEPAGE)


@native("ppl")
def acquire(context: Word, size: Word) -> Word:
    block = malloc(size)
    if _IS_LINUX:
        use_huge_pages(block, size)
    return block


@native("pppll")
def resize(context: Word, old: Word, kept: Word, size: Word) -> Word:
    """A larger block with the first `kept` bytes of one, if there is one. That is freed anyhow."""
    block = realloc(old, size)
    if not block:
        free(old)
    elif _IS_LINUX:
        use_huge_pages(block, size)
    return block


@native("vpp")
def give_back(context: Word, block: Word) -> None:
    free(block)


@native("ppl")
def take_spare(context: Word, slot: Word) -> Word:
    """The tape that an earlier call has left, whose pages need not be mapped again; or 0."""
    place = context[Context.SPARES] + WORD * slot
    data = atomic_read(place)
    return data if compare_and_set(place, data, 0) else 0


@native("lppl")
def leave_spare(context: Word, data: Word, slot: Word) -> Word:
    """Gives whether the tape was kept."""
    if data[Header.CAPACITY] > _LARGEST_SPARE:
        return 0
    return compare_and_set(context[Context.SPARES] + WORD * slot, 0, data)


@native("vpp")
def shelve(spares: Word, data: Word) -> None:
    """Free a buffer, or keep a large one: mapping fresh pages can cost more than filling them.

    The kernel may take back the pages of one that is kept, but for its header's.
    """
    size = data[Header.CAPACITY]
    if _IS_LINUX and size >= _HUGE and size <= _LARGEST_SPARE:
        start = (data + _HUGE_PAGE) & -_HUGE_PAGE
        madvise(start, (data + size - start) & -_HUGE_PAGE, _MADV_FREE)
        for slot in range(SHELF):
            if compare_and_set(spares + WORD * slot, 0, data):
                return
    free(data[Header.BLOCK])


@native("vpp")
def retire(context: Word, data: Word) -> None:
    """Give up a buffer at the end of a call."""
    shelve(context[Context.SPARES], data)


@native("vp")
def clear_shelf(spares: Word) -> None:
    for slot in range(SHELF):
        data = atomic_read(spares + WORD * slot)
        if data and compare_and_set(spares + WORD * slot, data, 0):
            free(data[Header.BLOCK])


@native("ppl")
def recycle(context: Word, capacity: Word) -> Word:
    """A kept buffer of just this capacity. Or else 0, and none is left to add to the peak."""
    if capacity < _HUGE:
        return 0
    for slot in range(SHELF):
        data = take_spare(context, slot)
        if data and data[Header.CAPACITY] == capacity:
            return data
        if data and not leave_spare(context, data, slot):
            free(data[Header.BLOCK])
    clear_shelf(context[Context.SPARES])
    return 0
