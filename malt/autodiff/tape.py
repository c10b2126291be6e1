"""What the forward sweep saves for the reverse sweep.

The tape is one stack for each dtype. What is saved outside all loops and branches needs no stack,
and is a plain value.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from malt.autodiff.windows import Reader, Window
from malt.ir.dtypes import INT
from malt.ir.jax_api import JaxprEqn, Var
from malt.ir.types import Atom, is_inexact
from malt.ir.walk import body_of
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Size, maximum, python_value


@dataclass(frozen=True, eq=False)
class Single:
    """A scalar; or, outside all loops, a handle."""

    var: Var

    @property
    def dtype(self) -> np.dtype:
        return self.var.aval.dtype if is_inexact(self.var) else INT

    def shape(self, read: Reader) -> list[Size]:
        return []


@dataclass(frozen=True, eq=False)
class Column:
    """A scalar from each trip of a flat nest. Its place is ready first, so the nest vectorises."""

    var: Var
    loops: tuple[JaxprEqn, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.var.aval.dtype

    def shape(self, read: Reader) -> list[Size]:
        return [maximum(python_value(read(loop.invars[0])), 0) for loop in self.loops]


@dataclass(frozen=True, eq=False)
class Contents:
    """The elements of an array, or of a window on it."""

    var: Var
    sizes: tuple[Atom, ...] = ()
    window: Window | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.var.aval.dtype

    def shape(self, read: Reader) -> list[Size]:
        return (
            self.window.shape(read) if self.window else [python_value(read(n)) for n in self.sizes]
        )

    def source(self, read: Reader) -> Array:
        array = Array(read(self.var))
        return self.window.within(array, read) if self.window else array


Item = Single | Column | Contents


@dataclass(frozen=True)
class StackPart:
    """The buffer of one dtype's stack, or its height."""

    dtype: np.dtype
    is_height: bool


@dataclass
class Tape:
    saved: dict[int, list[Item]] = field(default_factory=lambda: defaultdict(list))
    """By the identity of the equation that they are saved after, in the order of their use."""
    inputs: list[Item | StackPart] = field(default_factory=list)
    """What the reverse sweep is given. The height of a stack follows its buffer."""


def indices(loops: tuple[JaxprEqn, ...], read: Reader) -> list[Size]:
    return [python_value(read(body_of(loop).invars[0])) for loop in loops]
