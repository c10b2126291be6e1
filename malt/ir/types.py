"""The two types of the IR: scalars, and handles of arrays in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.ir.jax_api import AbstractValue, Literal, ShapedArray

Atom = Any
"""A jaxpr `Var` or `Literal`."""

Extent = int | None
"""A size or a stride, or None when it is known only at run time."""

BOOL = np.dtype(bool)
INT = np.dtype(np.int64)
FLOAT = np.dtype(np.float64)
COMPLEX = np.dtype(np.complex128)
DTYPES = frozenset(np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())


@dataclass(frozen=True)
class Handle(AbstractValue):
    """A reference to a buffer, with an offset, sizes and strides counted in elements."""

    dtype: np.dtype
    shape: tuple[Extent, ...]
    strides: tuple[Extent, ...]
    dense: bool = False
    """Whether the elements are in C order without gaps, from the start of the buffer."""

    @staticmethod
    def dense_of(dtype: np.dtype, shape: Sequence[Extent]) -> Handle:
        strides: list[Extent] = []
        stride: Extent = 1
        for size in reversed(shape):
            strides.insert(0, stride)
            stride = stride * size if stride and size else None
        return Handle(dtype, tuple(shape), tuple(strides), dense=True)

    def join(self, other: Handle) -> Handle:
        """The most exact type that both can be cast to."""
        shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape))
        if self.dense and other.dense:
            return Handle.dense_of(self.dtype, shape)
        strides = tuple(a if a == b else None for a, b in zip(self.strides, other.strides))
        return Handle(self.dtype, shape, strides)

    def str_short(self, *args: Any, **kwargs: Any) -> str:
        def listed(extents: tuple[Extent, ...]) -> str:
            return ",".join("?" if extent is None else str(extent) for extent in extents)

        layout = "" if self.dense else f";{listed(self.strides)}"
        return f"&{short_name(self.dtype)}[{listed(self.shape)}{layout}]"


def short_name(dtype: np.dtype) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def part_of(dtype: np.dtype) -> np.dtype:
    """The dtype of a complex number's parts; any other dtype itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


@functools.cache
def scalar(dtype: np.dtype) -> ShapedArray:
    return ShapedArray((), dtype)


def literal(value: Any, dtype: np.dtype = INT) -> Literal:
    return Literal(dtype.type(value), scalar(dtype))


def is_literal(atom: Atom) -> bool:
    return isinstance(atom, Literal)


def is_handle(atom: Atom) -> bool:
    return isinstance(atom.aval, Handle)


def is_inexact(atom: Atom) -> bool:
    return atom.aval.dtype.kind in "fc"


def identity(atom: Atom) -> Any:
    """A hashable key that is equal for equal atoms."""
    return (atom.aval.dtype, atom.val.tobytes()) if isinstance(atom, Literal) else atom
