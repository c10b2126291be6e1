"""Measures the memory that is in use."""

import ctypes
import gc
import sys

import numpy as np
import pytest


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]


def in_use():
    """Bytes from glibc's `malloc`, and Python's small objects."""
    if not hasattr(library := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("this needs glibc")
    gc.collect()
    sys._clear_type_cache()  # which keeps names alive
    library.mallinfo2.restype = _MallocInfo
    info = library.mallinfo2()
    return np.array([info.mapped + info.used, sys.getallocatedblocks()])
