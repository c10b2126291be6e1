"""What the allocator asks of the world, in the subset of `words`. Standalone builds replace it."""

from __future__ import annotations

import sys

from malt.runtime.layout import WORD, Context, Header
from malt.runtime.words import Native, Word, atomic_read, compare_and_set, native

# A `size_t` is declared as a pointer, which has its width on every target.
malloc = Native("malloc", "pp")
realloc = Native("realloc", "ppp")
free = Native("free", "vp")
move = Native("memmove", "pppp")
madvise = Native("madvise", "ippi")

_HUGE = 4 << 20
_PAGE = 4096
_MADV_HUGEPAGE = 14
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
