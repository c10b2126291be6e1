"""Turns the numbers and arrays that come from outside into parameters of the jaxpr."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT, Extent
from malt.ir.jax_api import Var
from malt.ir.types import Handle, scalar
from malt.signature.structure import Structure
from malt.tracing.boundary.messages import check
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current
from malt.tracing.core.policy import LeafName
from malt.tracing.core.scalar import Scalar, Size, dtype_of, is_python, python_value
from malt.tracing.values import objects


@dataclass(frozen=True)
class Leaf:
    """What compiled code assumes of one number or array, beyond its structure."""

    name: LeafName
    structure: Structure
    is_passed: bool
    value: Any = None
    """For a number that is not passed, the value that was compiled in."""
    shape: tuple[Extent, ...] = ()
    labels: tuple[tuple[int, str], ...] = ()
    """The axes that have names."""

    def accepts(self, value: Any) -> bool:
        if not self.is_passed:
            return objects.identical(self.value, value)
        return all(
            want in (None, have) for want, have in zip(self.shape, getattr(value, "shape", ()))
        )


class Parameters:
    def __init__(self) -> None:
        self.leaves: list[Leaf] = []
        self.names: dict[Var, Hashable] = {}
        """What the policy must pin to make each of these variables a constant."""
        self.arrays: list[Array] = []
        self._named_sizes: dict[str, Size] = {}

    def stager(
        self,
        root: str,
        values: Sequence[Any],
        captured: bool,
        fixed: bool = False,
        axes: dict[int, str] | None = None,
    ) -> Callable[[Structure], Any]:
        """A function that gives the stand-in for each of the values in turn."""
        pending = iter(enumerate(values))

        def stage(structure: Structure) -> Any:
            position, value = next(pending)
            if structure[0] == "number":
                return self._number((root, position), structure, value, captured, fixed)
            if current().options.standalone and (captured or fixed):
                return _built_in(value)
            return self._array((root, position), structure, value, axes)

        return stage

    def _number(
        self, name: LeafName, structure: Structure, value: Any, captured: bool, fixed: bool
    ) -> Any:
        trace = current()
        too_wide = type(value) is int and not -(2**63) <= value < 2**63
        if fixed or (captured and too_wide) or trace.policy.fixes_number(name, value, captured):
            self.leaves.append(Leaf(name, structure, is_passed=False, value=value))
            return value
        self.leaves.append(Leaf(name, structure, is_passed=True))
        var = trace.builder.parameter(scalar(dtype_of(value)))
        self.names[var] = name
        if dtype_of(value) == INT:
            trace.examples[var] = int(value)
        return Scalar(var, is_python(value))

    def _array(
        self, name: LeafName, structure: Structure, value: np.ndarray, axes: dict[int, str] | None
    ) -> Array:
        trace = current()
        _, dtype, rank, layout, writeable, *always_open = structure
        layout = "C" if trace.options.standalone else layout
        named = {axis % rank: label for axis, label in (axes or {}).items() if -rank <= axis < rank}

        def is_fixed(axis: int) -> bool:
            if axis in named or always_open:
                return (name, axis) in trace.policy.pinned
            return axes is not None or trace.policy.fixes_axis(name, axis, value.shape)

        shape = tuple(size if is_fixed(axis) else None for axis, size in enumerate(value.shape))
        self.leaves.append(Leaf(name, structure[:5], True, None, shape, tuple(named.items())))
        order = list(range(rank))[:: -1 if layout == "F" else 1]
        if layout in ("C", "F"):
            aval = Handle.dense_of(dtype, [shape[axis] for axis in order])
        else:
            aval = Handle(dtype, shape, (*[None] * (rank - 1), 1 if layout == "rows" else None))
        buffer = trace.builder.parameter(aval)
        sizes = [python_value(trace.builder.size(buffer, place)) for place in range(rank)]
        for place, axis in enumerate(order):
            if isinstance(sizes[place], Scalar):
                self.names[sizes[place].atom] = (name, axis)
                trace.examples[sizes[place].atom] = value.shape[axis]
            if axis in named:
                agreed = self._named_sizes.setdefault(named[axis], sizes[place])
                message = f"axis {axis} of `{name[0]}` has size {{}}, but `{named[axis]}` is {{}}"
                check(sizes[place] == agreed, ValueError, message, sizes[place], agreed)
                sizes[place] = agreed if shape[axis] is None else sizes[place]
        array = Array(buffer, sizes, writeable).permute(order)
        array.is_alias = True
        self.arrays.append(array)
        return array


def _built_in(value: np.ndarray) -> Array:
    """An array that a standalone build holds, with the contents that it has now."""
    if not value.size:
        return nests.constant(value)
    stored = np.array(value.T if np.isfortran(value) else value, order="C", subok=False)
    aval = Handle.dense_of(stored.dtype, stored.shape)
    array = Array(current().builder.emit(p.constant, [], [aval], value=stored)[0])
    return array.permute(range(array.ndim)[::-1]) if np.isfortran(value) else array
