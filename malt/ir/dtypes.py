"""The dtypes that the IR can hold. This module does not import JAX."""

from __future__ import annotations

import re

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


BY_NAME = {short_name(dtype): dtype for dtype in DTYPES}
SIGNATURE = re.compile(r"\s*([iufc]\d+|bool)\s*(?:\[(.*)\])?\s*")


def parse_signature(text: str) -> tuple[np.dtype, list[int | str] | None]:
    """Of "f64[n,3]", say. A number has None for its sizes."""
    name, axes = found.groups() if (found := SIGNATURE.fullmatch(text)) else (None, None)
    sizes = [size.strip() for size in axes.split(",")] if axes and axes.strip() else []
    if name not in BY_NAME or not all(size.isdecimal() or size.isidentifier() for size in sizes):
        raise ValueError(
            f"`{text}` is not a signature: write one of {', '.join(sorted(BY_NAME))}, "
            "and for an array its sizes or their names, as in f64[n,3]"
        )
    shape: list[int | str] = [int(size) if size.isdecimal() else size for size in sizes]
    return BY_NAME[name], None if axes is None else shape


def part_of(dtype: np.dtype) -> np.dtype:
    """The dtype of a complex number's parts; any other dtype itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
