"""Arrays in a circuit: a wire or a register for each element, and a multiplexer for each index."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from malt.errors import Location
from malt.fpga.bits import TRUE, Bits, choose, constant, select, signed
from malt.fpga.circuit import Circuit, Register


def index(value: int) -> Bits:
    return constant(value, 64)


@dataclass(eq=False)
class Buffer:
    cells: Sequence[Register | Bits]
    """Bits, if it is never written."""
    guard: Bits = TRUE
    """When the code that made it runs."""
    last_store: int = -1
    """The step of it."""
    copied_by: Location | None = None
    """A loop that carries a copy in place of this buffer, so that neither may change again."""
    stands_for: set[Buffer] = field(default_factory=set)
    """The buffers that it is such a copy of."""


@dataclass(frozen=True)
class View:
    """A handle."""

    buffers: tuple[tuple[Bits, Buffer], ...]
    """Those that it may name, each with the condition under which it does."""
    offset: Bits
    sizes: tuple[Bits, ...]
    strides: tuple[Bits, ...]

    @staticmethod
    def of(buffer: Buffer, shape: Sequence[int]) -> View:
        strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        sizes = tuple(map(index, shape))
        return View(((TRUE, buffer),), index(0), sizes, tuple(map(index, strides)))

    def unless(self, condition: Bits, other: View) -> View:
        """The other handle where the condition holds."""
        if other is self or not other.buffers or not self.buffers:
            return self if self.buffers else other
        chances = {buffer: when & ~condition for when, buffer in self.buffers}
        for when, buffer in other.buffers:
            chances[buffer] = when & condition | chances.get(buffer, 0)
        buffers = [(when if len(chances) > 1 else TRUE, each) for each, when in chances.items()]
        return View(
            tuple(buffers),
            select(condition, other.offset, self.offset),
            tuple(select(condition, a, b) for a, b in zip(other.sizes, self.sizes)),
            tuple(select(condition, a, b) for a, b in zip(other.strides, self.strides)),
        )


_Axis = tuple[Bits, int, int]
"""An index that only run time knows, with its size and its stride."""


def _axes(view: View, position: Sequence[Bits], length: int) -> tuple[int, list[_Axis]]:
    """An address as a known start, and the choices that run time makes from there."""
    layout = [view.offset, *view.sizes, *view.strides]
    if any(each.known is None for each in layout):
        address = sum((at * stride for at, stride in zip(position, view.strides)), view.offset)
        return (0, [(address, length, 1)]) if address.known is None else (address.known, [])
    start, *extents = (signed(each.known or 0, 64) for each in layout)
    axes = []
    for at, size, stride in zip(position, extents, extents[len(position) :]):
        if at.known is not None:
            start += signed(at.known, 64) * stride
        elif stride:
            axes.append((at, size, stride))
    return start, axes


def load(circuit: Circuit, view: View, position: Sequence[Bits], width: int) -> Bits:
    """An index may be out of bounds in code that does not run, and then gives anything."""

    def element(buffer: Buffer, start: int, axes: list[_Axis]) -> Bits:
        if axes:
            (at, size, stride), *rest = axes
            options = [element(buffer, start + n * stride, rest) for n in range(size)]
            return choose(at, options) if options else constant(0, width)
        cell = buffer.cells[start] if 0 <= start < len(buffer.cells) else constant(0, width)
        return circuit.read(cell) if isinstance(cell, Register) else cell

    found = None
    for when, buffer in view.buffers:
        value = element(buffer, *_axes(view, position, len(buffer.cells)))
        found = value if found is None else select(when, value, found)
    return constant(0, width) if found is None else found


def store(
    circuit: Circuit, view: View, buffer: Buffer, position: Sequence[Bits], value: Bits, when: Bits
) -> None:
    def places(start: int, axes: list[_Axis], is_chosen: Bits) -> Iterator[tuple[int, Bits]]:
        if not axes:
            yield start, is_chosen
            return
        (at, size, stride), *rest = axes
        at = at.resized(max(1, (size - 1).bit_length()))
        for n in range(size):
            yield from places(start + n * stride, rest, is_chosen & at.equals(n))

    buffer.last_store = circuit.step
    for address, is_chosen in places(*_axes(view, position, len(buffer.cells)), when):
        if 0 <= address < len(buffer.cells):
            cell = buffer.cells[address]
            assert isinstance(cell, Register)
            condition = TRUE if circuit.is_blank(cell) else is_chosen
            circuit.write(cell, select(condition, value, circuit.read(cell)))
