"""Stands for a `np.random.Generator` or a `RandomState`, by the C state that NumPy keeps for it."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.tracing.core import registry
from malt.tracing.core.array import Array
from malt.tracing.core.context import fail, refuse
from malt.tracing.core.staged import Staged

CLASSES = (np.random.Generator, np.random.RandomState)

BITGEN_WORDS = 5
"""The size of NumPy's `bitgen_t`: the address of the state, then four function pointers."""
HAS_SPARE, SPARE, LEGACY_WORDS = 6, 7, 8
"""In a `RandomState` it is followed by its own address, and the second of a pair of normals."""


class RandomSource(Staged):
    __slots__ = ("position", "python_type", "words")

    def __init__(self, python_type: type, words: Array, position: int | None = None) -> None:
        self.python_type = python_type
        self.words = words
        """Starts with a `bitgen_t`, which is what NumPy's C functions take."""
        self.position = position
        """Where it is among the caller's objects, unless compiled code made it."""

    @property
    def description(self) -> str:
        return self.python_type.__name__

    @property
    def is_legacy(self) -> bool:
        return self.python_type is np.random.RandomState

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    def kind_in(self, scope: Any) -> Any:
        return registry.HOOKS["random_kind"](self, scope)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self.python_type, name):
            fail(AttributeError, f"'{self.description}' object has no attribute '{name}'")
        entry, label = (
            registry.lookup(getattr(self.python_type, name)),
            f"{self.description}.{name}",
        )
        if entry is None:
            refuse(f"`{label}` is not supported")
        return lambda *args, **kwargs: registry.HOOKS["invoke"](entry, label, (self, *args), kwargs)


def words_at(address: int, count: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_int64 * count).from_address(address)), np.int64)


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def bitgen_of(bit_generator: np.random.BitGenerator) -> np.ndarray:
    return words_at(_capsule_pointer(bit_generator.capsule, b"BitGenerator"), BITGEN_WORDS)


def words_of(source: Any) -> np.ndarray:
    """A view of the memory that `RandomSource.words` names. It lasts as long as the source."""
    if type(source) is np.random.Generator:
        return bitgen_of(source.bit_generator)
    return words_at(id(source) + legacy_offset(), LEGACY_WORDS)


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
