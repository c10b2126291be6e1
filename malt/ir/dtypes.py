"""The dtypes that the IR can hold. This module does not import JAX."""

from __future__ import annotations

import numpy as np

Extent = int | None
"""A size or a stride, or None when it is known only at run time."""


BOOL = np.dtype(bool)
INT = np.dtype(np.int64)
FLOAT = np.dtype(np.float64)
COMPLEX = np.dtype(np.complex128)
DTYPES = frozenset(np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())


def short_name(dtype: np.dtype) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def part_of(dtype: np.dtype) -> np.dtype:
    """The dtype of a complex number's parts; any other dtype itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
