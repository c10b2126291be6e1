"""Groups the loads of a loop nest into windows: boxes of an array that the nest sweeps over.

The five loads of a stencil share one window. The tape takes it once instead of five values for
each element, and the reverse sweep gathers into it instead of scattering.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from malt.autodiff.survey import Survey
from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn, Var
from malt.ir.linear import Form, Linear
from malt.ir.types import Atom
from malt.ir.walk import body_of, handle_of, index_of
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Size, maximum, python_value, select

_WIDEST = 8
Reader = Callable[[Atom], Atom]


def evaluate(form: Form, read: Reader) -> Size:
    return sum((python_value(read(var)) * k for var, k in form.terms.items()), form.constant)


@dataclass(eq=False)
class Window:
    handle: Var
    loops: tuple[JaxprEqn, ...]
    """Those around the loads, from the outside in."""
    axes: tuple[tuple[int | None, Form], ...]
    """For each axis of the array: the loop that moves along it, and the rest of the index."""
    shifts: dict[Var, tuple[int, ...]] = field(default_factory=dict)
    """For each loaded value, the constant part of its index."""

    @property
    def moving(self) -> list[int]:
        """The loops that move along an axis, in the order of the axes."""
        return [loop for loop, _ in self.axes if loop is not None]

    def _bounds(self) -> list[tuple[int, int]]:
        return [(min(axis), max(axis)) for axis in zip(*self.shifts.values())]

    def takes(self, shift: tuple[int, ...]) -> bool:
        return all(
            max(high, new) - min(low, new) <= (0 if loop is None else _WIDEST)
            for (loop, _), (low, high), new in zip(self.axes, self._bounds(), shift)
        )

    def offsets(self, loaded: Var) -> list[int]:
        """How far into the window a load is, on the first trip."""
        triples = zip(self.axes, self._bounds(), self.shifts[loaded])
        return [own - low for (loop, _), (low, _), own in triples if loop is not None]

    def shape(self, read: Reader) -> list[Size]:
        """The window is empty unless every loop makes a trip."""
        counts = [maximum(python_value(read(loop.invars[0])), 0) for loop in self.loops]
        pairs = zip(self.axes, self._bounds())
        sizes = [counts[loop] + high - low for (loop, _), (low, high) in pairs if loop is not None]
        for count in counts:
            sizes[0] = select(count > 0, sizes[0], 0)
        return sizes

    def within(self, array: Array, read: Reader) -> Array:
        """The window's part of its array, or of that array's shadow."""
        sources = [
            (evaluate(rest + low, read), None if loop is None else self.moving.index(loop), 1)
            for (loop, rest), (low, _) in zip(self.axes, self._bounds())
        ]
        return array.remap(self.shape(read), sources)


def windows_of(nest: JaxprEqn, survey: Survey) -> dict[Var, Window]:
    """The window of each load that has one. The nest is flat, and does not write to a window."""
    found: dict[Var, Window] = {}
    for load, loops in _loads((nest,)):
        handle = handle_of(load)
        if not survey.is_outside(handle, nest) or survey.is_written_in(handle, nest):
            continue
        forms = [survey.form(atom) for atom in index_of(load)]
        axes = tuple(_axis(form - form.constant, loops) for form in forms)
        own = Window(handle, loops, axes)
        is_box = own.moving and len(set(own.moving)) == len(own.moving)
        if is_box and all(survey.is_steady(rest, nest) for _, rest in axes):
            shift = tuple(form.constant for form in forms)
            alike = (
                other
                for other in found.values()
                if other.handle is handle and other.loops[-1] is loops[-1] and other.axes == axes
            )
            window = next((other for other in alike if other.takes(shift)), own)
            window.shifts[load.outvars[0]] = shift
            found[load.outvars[0]] = window
    return found


def _axis(form: Form, loops: tuple[JaxprEqn, ...]) -> tuple[int | None, Form]:
    for number, loop in enumerate(loops):
        if form.terms.get(index := body_of(loop).invars[0]) == 1:
            return number, form - Linear.of(index)
    return None, form


def _loads(loops: tuple[JaxprEqn, ...]) -> Iterator[tuple[JaxprEqn, tuple[JaxprEqn, ...]]]:
    """The loads that happen on every trip, with the loops around them."""
    for eqn in body_of(loops[-1]).eqns:
        if eqn.primitive is p.load:
            yield eqn, loops
        elif eqn.primitive is p.for_:
            yield from _loads((*loops, eqn))
