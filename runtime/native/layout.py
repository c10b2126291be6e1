"""The memory layouts that compiled code, the native runtime and Python agree on.

Every field is one 64-bit word. A handle is an MLIR memref descriptor: owner, data, offset, sizes
and strides. Its owner is the start of a buffer's data, the number of an argument, or 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

WORD = 8

ENTRY = "malt_entry"
"""`int malt_entry(context, arguments)` gives the number of its last message, or a status below."""
HOST_RAISED = -1
OUT_OF_MEMORY = -2
FINISHED = -3
"""The status of a part of a loop that has not raised."""
PART_OUTBOX = 32
"""How many words the message of a part's error may have."""

SHARE = "malt_share"
"""Is given the state of a generator that others may draw from during a poll. It is called again
after each poll, so that LLVM keeps none of that state in a register across one."""

MAX_ARGUMENTS = 65536
"""An owner below this is not a buffer."""


SHELF, TAPES = 4, 16
"""The slots of what the process keeps for later calls: large arrays, then a tape for each dtype."""
SPARES = SHELF + TAPES


class Context:
    """The state of one call."""

    LIVE, POOL, POOLED, LIVE_BYTES, POOL_BYTES, PEAK_BYTES, ALLOCATIONS, EVICTIONS = range(8)
    TABLE, HELD, THREADS, SPARES, WATCH, OUTSIDE, LOCKS = range(8, 15)
    DEEPEST, FLOOR, TRAIL, CAUGHT, RECORDS, SHARED, DROPPED, FAILED = range(15, 23)
    OUTBOX = 23
    """Where the values of a message start."""


class Header:
    """Precedes a buffer's data; the fields are counted back from there."""

    NEXT, PREVIOUS, CAPACITY, BLOCK, BYTES, OBJECT, ROW_WORDS, REFERENCES = range(-8, 0)
    SIZE = 64
    # `OBJECT` is for `sharing`.
    # `ROW_WORDS` is positive for a table of handles. For a tape it is -1 less its spare's number.


class Record:
    """An object on the heap. Its first words are owners, which are released with it.

    Its header is the last two words of a buffer's, with `MARK + owners * LONGEST + words` for rows.
    """

    HEADER_WORDS, LONGEST, MARK = 2, 256, 1 << 32


class Descriptor:
    OWNER, DATA, OFFSET, SIZES = range(4)


@dataclass(frozen=True)
class Boxed:
    """How one value of a message becomes a Python object."""

    form: str
    """"python" or "scalar" for a number, "array", "reference", or "raw" for a handle's address."""
    dtype: np.dtype
    rank: int
    writeable: bool = True


def scalar_words(dtype: np.dtype) -> int:
    return -(-dtype.itemsize // WORD)


def descriptor_words(rank: int) -> int:
    return Descriptor.SIZES + 2 * rank
