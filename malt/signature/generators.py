"""The C state that NumPy keeps for a `Generator` or a `RandomState`, and its lock."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from malt.errors import CompileError

CLASSES = (np.random.Generator, np.random.RandomState)


BITGEN_WORDS = 5
"""The size of NumPy's `bitgen_t`: the address of the state, then four function pointers."""


HAS_SPARE, SPARE, LEGACY_WORDS = 6, 7, 8
"""In a `RandomState` it is followed by its own address, and the second of a pair of normals."""

TWISTER_BYTES = 4 * 625


def words_at(address: int, count: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_int64 * count).from_address(address)), np.int64)


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def bitgen_of(bit_generator: np.random.BitGenerator) -> np.ndarray:
    return words_at(_capsule_pointer(bit_generator.capsule, b"BitGenerator"), BITGEN_WORDS)


def words_of(source: np.random.Generator | np.random.RandomState) -> np.ndarray:
    """A view of the memory that `RandomSource.words` names. It lasts as long as the source."""
    if isinstance(source, np.random.Generator):
        return bitgen_of(source.bit_generator)
    return words_at(id(source) + legacy_offset(), LEGACY_WORDS)


def portable_words(bit_generator: np.random.PCG64) -> np.ndarray:
    """A copy of its state, as a standalone build keeps it.

    That is the state proper and the increment, each with its high word first, and then the unused
    half of the last draw, or -1.
    """
    whole = bit_generator.state
    numbers = (whole["state"]["state"], whole["state"]["inc"])
    spare = whole["uinteger"] if whole["has_uint32"] else 2**64 - 1
    words = [word for number in numbers for word in divmod(number, 2**64)]
    return np.array([*words, spare], np.uint64).view(np.int64)


def why_not_portable(generator: np.random.Generator, earlier: Iterable[object]) -> str | None:
    """What it is, if a standalone build cannot hold a copy of it."""
    bits = generator.bit_generator
    if type(bits) is not np.random.PCG64:
        return f"in a standalone build, a `Generator` of `{type(bits).__name__}`"
    if any(type(each) is np.random.Generator and each.bit_generator is bits for each in earlier):
        return "in a standalone build, a second `Generator` of one `PCG64`"
    return None


@functools.cache
def legacy_offset() -> int:
    """Finds the words in a `RandomState`, whose layout is not public, by what they must hold."""
    probe = np.random.RandomState(0)
    probe.standard_normal()
    *_, spare = probe.get_state()
    words = words_at(id(probe), type(probe).__basicsize__ // 8)
    for start in range(len(words) - LEGACY_WORDS + 1):
        own, has_spare, bits = words[start + BITGEN_WORDS : start + LEGACY_WORDS]
        if (own, has_spare, bits.view(np.float64)) == (id(probe) + 8 * start, 1, spare):
            return 8 * start
    raise CompileError(
        "`RandomState` is not supported with this version of NumPy", "use np.random.default_rng"
    )


_LOCKS = weakref.WeakSet[Any]()
"""Those that compiled code has used."""


def _free_locks() -> None:
    """A forked child has none of the threads whose calls held them."""
    for lock in list(_LOCKS):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_locks)


def locks_of(objects: Iterable[object]) -> tuple[Callable[[], object], ...]:
    """`acquire` and then `release` of the lock of each generator among the objects.

    They come in one order in every thread, so that two calls cannot wait for each other.
    """
    locks = {}
    for each in objects:
        if type(each) is np.random.Generator:
            locks[id(each.bit_generator.lock)] = each.bit_generator.lock
        elif type(each) is np.random.RandomState:
            locks[id(each._bit_generator.lock)] = each._bit_generator.lock
    _LOCKS.update(locks.values())
    return tuple(m for _, lock in sorted(locks.items()) for m in (lock.acquire, lock.release))


def words_keeping(source: np.random.Generator | np.random.RandomState) -> np.ndarray:
    """Like `words_of`, and they keep the source alive."""
    words = words_of(source)
    words.base.obj.source = source  # type: ignore[union-attr]
    return words


def owner_of(words: Any) -> object:
    return words.base.obj.source
