"""The two types of the IR: scalars, and handles of arrays in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeGuard

import numpy as np

from malt.ir.dtypes import INT, Extent, short_name
from malt.ir.jax_api import AbstractValue, Literal, ShapedArray, Var

if TYPE_CHECKING:
    from typing_extensions import TypeIs

Atom = Var | Literal
"""An operand: a variable, or a scalar that is known."""


class Aval(Protocol):
    """The type of an atom: a `Handle`, or what `scalar` gives."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def shape(self) -> tuple[Extent, ...]: ...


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

    def holds(self, other: Handle) -> bool:
        """Whether a handle of the other type can be cast to this one."""
        if (self.dtype, len(self.shape)) != (other.dtype, len(other.shape)):
            return False
        if self.dense and not other.dense:
            return False
        pairs = list(zip(self.shape, other.shape))
        if not self.dense:
            pairs += zip(self.strides, other.strides)
        return all(own in (None, given) for own, given in pairs)

    def str_short(self, *args: object, **kwargs: object) -> str:
        def listed(extents: tuple[Extent, ...]) -> str:
            return ",".join("?" if extent is None else str(extent) for extent in extents)

        layout = "" if self.dense else f";{listed(self.strides)}"
        return f"&{short_name(self.dtype)}[{listed(self.shape)}{layout}]"


@functools.cache
def scalar(dtype: np.dtype) -> Aval:
    return ShapedArray((), dtype)


def literal(value: object, dtype: np.dtype = INT) -> Literal:
    return Literal(dtype.type(value), scalar(dtype))


def is_literal(atom: Atom) -> TypeIs[Literal]:
    return isinstance(atom, Literal)


def is_handle(atom: Atom) -> TypeGuard[Var]:
    return isinstance(atom.aval, Handle)


def as_var(atom: Atom) -> Var:
    """An atom that cannot be a literal, as a handle cannot."""
    assert isinstance(atom, Var), atom
    return atom


def handle_type(handle: Atom) -> Handle:
    assert isinstance(handle.aval, Handle), handle
    return handle.aval


def is_inexact(atom: Atom) -> bool:
    return atom.aval.dtype.kind in "fc"


def identity(atom: Atom) -> Hashable:
    """A hashable key that is equal for equal atoms."""
    return (atom.aval.dtype, atom.val.tobytes()) if isinstance(atom, Literal) else atom


def fixed_bytes(aval: Aval) -> int | None:
    """How many bytes the elements take, if every size is known."""
    sizes = [size for size in aval.shape if size is not None]
    return math.prod(sizes) * aval.dtype.itemsize if len(sizes) == len(aval.shape) else None


RECORD = Handle.dense_of(INT, ())
"""The type of an object on the heap."""
