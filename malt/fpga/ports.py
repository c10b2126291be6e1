"""The ports of a module, and the bits that values are on them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from malt.fpga.arithmetic import bits_of, width_of
from malt.fpga.bits import join
from malt.ir.dtypes import BOOL, short_name

Direction = Literal["input", "output"]


@dataclass(frozen=True)
class Port:
    """An array is one port, in C order from the lowest bits."""

    name: str
    direction: Direction
    width: int = 1
    dtype: np.dtype = BOOL
    shape: tuple[int, ...] | None = None
    """None for a number."""

    @staticmethod
    def of(
        name: str,
        direction: Direction,
        dtype: np.dtype,
        shape: tuple[int, ...] | None,
    ) -> Port:
        return Port(
            identifier(name), direction, width_of(dtype) * math.prod(shape or ()), dtype, shape
        )

    @property
    def signature(self) -> str:
        sizes = "" if self.shape is None else f"[{','.join(map(str, self.shape))}]"
        return short_name(self.dtype) + sizes

    def encode(self, value: object) -> int:
        """A Python number takes the port's dtype, as in NumPy. Nothing else is narrowed."""
        array = np.asarray(value)
        given = array.dtype
        if isinstance(value, int | float) and not isinstance(value, np.generic):
            given = np.result_type(value, self.dtype)
        if not np.can_cast(given, self.dtype) or array.shape != (self.shape or ()):
            found = f"{array.dtype} of shape {array.shape}"
            raise TypeError(f"`{self.name}` takes {self.signature}, and was given {found}")
        return join(*reversed(bits_of(np.array(value, self.dtype)))).known or 0

    def decode(self, bits: int) -> np.ndarray | np.generic:
        each = width_of(self.dtype)
        words = [bits >> start & (1 << each) - 1 for start in range(0, self.width, each)]
        array = np.array(words, f"u{self.dtype.itemsize}").view(self.dtype)
        return array[0] if self.shape is None else array.reshape(self.shape)


HANDSHAKE = (
    Port("clk", "input"),
    Port("rst", "input"),
    Port("in_valid", "input"),
    Port("in_ready", "output"),
    Port("out_valid", "output"),
    Port("out_ready", "input"),
)


@dataclass(frozen=True)
class Ports:
    arguments: list[Port]
    results: list[Port]
    changed: dict[int, Port]
    """The new contents of arguments, by their positions."""
    error: Port | None

    @property
    def outputs(self) -> list[Port]:
        return [*self.results, *self.changed.values(), *filter(None, [self.error])]

    @property
    def all(self) -> list[Port]:
        return [*HANDSHAKE, *self.arguments, *self.outputs]


def identifier(name: str) -> str:
    """Verilog's names are ASCII."""
    return re.sub(r"\W", lambda m: f"u{ord(m[0]):04x}" if m[0].isalpha() else "_", name, flags=re.A)
