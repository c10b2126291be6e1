"""The records that the dispatcher follows, as word offsets. `entry` and `forms` write them."""

from __future__ import annotations


class Table:
    """All that an entry needs."""

    CODE, POSITIONAL, KEYWORDS, FALLBACK, DELIVER, MESSAGES = range(6)
    INPUT_COUNT, INPUTS, GUARD_COUNT, GUARDS, PAIR_COUNT, PAIRS, OBJECT_COUNT, OBJECTS = range(
        6, 14
    )
    FRAME_WORDS, OUTBOX_WORDS, RELEASES_GIL, IS_CHECKED, HAS_PARTS = range(14, 19)
    TALLY, THREADS, SPARES, ALLOCATOR, WATCH, ERRORS, RAISED_FLAGS = range(19, 26)
    SOURCE_COUNT, SOURCES, SIZE = range(26, 29)
    """What a call into the interpreter must not change, as guards that expect a class."""


class Profiled:
    """An entry's holder, the same entry in a frame, and a call that tells which to use."""

    HOLDER, IN_FRAME, ASK, ARGUMENTS, COUNT, ANSWER, SIZE = range(7)


class Input:
    """One value that comes from Python: how it is found, what it must be, and where it goes."""

    ACCESS, PARENT, HOLDER, KEY, KIND, EXPECTED, SLOT, COUNT = range(8)
    SHAPE, ITEM_BYTES, FLAG_MASK, FLAGS, LAYOUT, SIZE = range(8, 14)

    ARGUMENT, FIXED, TUPLE_ITEM, LIST_ITEM, NEXT_ENTRY, LOOKUP, ATTRIBUTE, CALLED = range(8)
    """The accesses. The last six look into `HOLDER`, or else into the input `PARENT`."""
    SAME, EQUAL, BITS, SEEN, CONTAINER, INTEGER, BOOLEAN, VALUE, ARRAY, REFERENCE, TEXT = range(11)
    ANY, TRANSPOSED, ROWS = range(3)


class Guard:
    HOLDER, NAME, EXPECTED, IS_ITEM, SIZE = range(5)


class Errors:
    """NumPy's variable for its error state, what gives that as a number, and the last of both."""

    VARIABLE, ASK, SETTING, FLAGS, SIZE = range(5)


class Message:
    BOX, IS_DELIVERED, ANSWER_COUNT, ANSWERS, ANSWER_WORDS = range(5)
    COUNTER, WATCHES, NOTICES, HOOK, SIZE = range(5, 10)

    GAVE, RAISED, STALE, IS_HOT = range(4)
    """What the hook is told: one of the first results, an exception, a name, or a count."""
    OFTEN = 1_000_000


class Box:
    """How one Python object is made."""

    FORM, SLOT, ROW_BYTES, OBJECT, COUNT, PARTS, ITEM_BYTES, FLAGS, SIZE = range(9)

    BOOL, INT, FLOAT, COMPLEX, SCALAR, ARRAY, RAW, REFERENCE = range(8)
    CONSTANT, OUTSIDE, CAUGHT, TUPLE, LIST, ROWS, CALL, EITHER, STRING, KEEP, AGAIN = range(8, 19)
