"""Holds what differs from process to process. Code takes it as an input, and so can be cached."""

from __future__ import annotations

import ctypes
import functools
import random
from collections.abc import Callable

import numpy as np

from malt.errors import CompileError

TWISTER_WORDS = 624
GENERATOR: random.Random = random.random.__self__  # type: ignore[attr-defined]


class Holder(dict[str, np.ndarray]):
    """It is stored as the call that has made it."""

    def __init__(self, maker: Callable[..., Holder], *args: object, **arrays: np.ndarray) -> None:
        super().__init__(arrays)
        self._call = maker, args

    def __reduce__(self) -> tuple[Callable[..., Holder], tuple[object, ...]]:
        return self._call


class _Ufunc(ctypes.Structure):
    """The start of NumPy's `PyUFuncObject`."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
    )


@functools.cache
def loop(ufunc: np.ufunc, number: int) -> Holder:
    """The addresses of one of its loops, and of that one's data."""
    fields = _Ufunc.from_address(id(ufunc))
    addresses = [fields.functions[number], fields.data[number] if fields.data else 0]
    return Holder(loop, ufunc, number, loop=np.array(addresses))


def words_of(generator: random.Random) -> np.ndarray:
    """The position of its next word, and then its words."""
    address = id(generator) + object.__basicsize__
    memory = (ctypes.c_uint32 * (TWISTER_WORDS + 1)).from_address(address)
    memory.generator = generator  # type: ignore[attr-defined]
    return np.frombuffer(memoryview(memory), np.uint32)


@functools.cache
def random_state() -> Holder:
    """That of the functions of `random`."""
    *words, position = GENERATOR.getstate()[1]
    if words_of(GENERATOR).tolist() != [position, *words]:  # the layout is not public
        raise CompileError("`random` is not supported with this version of Python", "use np.random")
    return Holder(random_state, state=words_of(GENERATOR))
