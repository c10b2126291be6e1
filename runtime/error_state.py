"""Which floating-point errors the caller has told NumPy to raise. Code is compiled for each set."""

from __future__ import annotations

import ctypes
import functools

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from malt.runtime.native.tables import Errors

_FLAGS = ("divide", "over", "under", "invalid")
_VARIABLE = _multiarray_umath._extobj_contextvar
_last: tuple[object, frozenset[str]] = (None, frozenset())
"""The value that the variable had when it was last asked for, and what that means."""


def raised_flags() -> frozenset[str]:
    global _last
    setting, flags = _last
    if setting is not _VARIABLE.get():
        flags = frozenset(flag for flag, mode in np.geterr().items() if mode == "raise")
        _last = _VARIABLE.get(), flags
    return flags


def as_number(flags: frozenset[str]) -> int:
    return sum(1 << _FLAGS.index(flag) for flag in flags)


def _number_now() -> int:
    return as_number(raised_flags())


@functools.cache
def errors_address() -> int:
    """What the dispatcher needs to find the flags, mostly without running Python."""
    words = (ctypes.c_int64 * Errors.SIZE)()
    words[Errors.VARIABLE], words[Errors.ASK] = id(_VARIABLE), id(_number_now)
    for each in words, _number_now:  # entries may outlive this module
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
    return ctypes.addressof(words)
