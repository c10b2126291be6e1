"""The allocator of a bare-metal build whose sizes are all fixed, in the subset of `words`.

It cuts blocks from a workspace on the stack, and reuses a free block of exactly the size that is
asked for. `lowering/workspace.py` works out how much that can take.
"""

from __future__ import annotations

from malt.runtime.native.layout import Context, Header
from malt.runtime.native.words import Word, native

ALIGNMENT = 16
"""Also the size of a block's header."""
_REFERENCES, _BYTES = Header.REFERENCES, -2


@native("vppl")
def open_arena(context: Word, workspace: Word, size: Word) -> None:
    context[Context.POOL] = workspace
    context[Context.LIVE_BYTES] = 0
    context[Context.POOL_BYTES] = size


@native("ppl")
def allocate(context: Word, size: Word) -> Word:
    size = (size + ALIGNMENT - 1) & -ALIGNMENT
    used = 0
    while used < context[Context.LIVE_BYTES]:
        data = context[Context.POOL] + used + ALIGNMENT
        if not data[_REFERENCES] and data[_BYTES] == size:
            data[_REFERENCES] = 1
            return data
        used += ALIGNMENT + data[_BYTES]
    if used + ALIGNMENT + size > context[Context.POOL_BYTES]:
        return 0
    context[Context.LIVE_BYTES] = used + ALIGNMENT + size
    data = context[Context.POOL] + used + ALIGNMENT
    data[_REFERENCES] = 1
    data[_BYTES] = size
    return data


@native("vp")
def retain(owner: Word) -> None:
    if owner:
        owner[_REFERENCES] += 1


@native("vpp")
def release(context: Word, owner: Word) -> None:
    if owner:
        owner[_REFERENCES] -= 1


@native("lp")
def is_unique(owner: Word) -> Word:
    return owner[_REFERENCES] == 1 if owner else 0


@native("vp")
def finish(context: Word) -> None:
    return
