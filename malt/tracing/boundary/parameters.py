"""Turns the numbers and arrays that come from outside into parameters of the jaxpr."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import Var
from malt.ir.types import RECORD, Handle, is_handle, scalar
from malt.signature.assumptions import Leaf, LeafName
from malt.signature.binding import Argument
from malt.signature.structure import ArrayStructure, NumberStructure, Structure
from malt.tracing.boundary.lasting import Lasting, joined
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, state, trusted
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    dtype_of,
    is_python,
    maximum,
    python_value,
)
from malt.tracing.values.remote import Reference, Remote
from malt.tracing.values.strings import CODE, Str

_SMALL = 32
_Staged = NumberStructure | ArrayStructure | tuple[Literal["text"]]


class Stager:
    """Gives the stand-in for each of a root's leaves in turn."""

    def __init__(
        self, parameters: Parameters, root: Argument, values: Sequence[Any], captured: bool
    ) -> None:
        self._parameters, self._root, self._captured = parameters, root, captured
        self._pending = collections.deque(values)
        self._reads_settings = False
        self.is_built_in = bool(current().options.standalone) and (captured or root.is_static)
        self.path = root.name.partition("@")[0]
        """The keys and attributes that lead to the next leaf, as a name."""
        self._positions, self._texts = itertools.count(), itertools.count(-1, -1)

    def _next(self, positions: Iterator[int]) -> tuple[LeafName, Any]:
        self._parameters.count += 1
        name = self._root.name, next(positions)
        state(Lasting).paths[name] = self.path
        return name, self._pending.popleft()

    @contextlib.contextmanager
    def inside(self, key: object) -> Iterator[None]:
        outer, self.path = self.path, joined(self.path, key)
        yield
        self.path = outer

    @contextlib.contextmanager
    def reading_settings(self, applies: bool) -> Iterator[None]:
        """A JAX library takes the numbers and strings in its objects for constants.

        So they are compiled in. Only a number that is seen to change, as a count does, is not.
        """
        outer, self._reads_settings = self._reads_settings, self._reads_settings or applies
        yield
        self._reads_settings = outer

    def peek(self) -> object:
        """What the next leaf is in the call that is being compiled."""
        return self._pending[0]

    def __call__(self, structure: _Staged, is_open: bool = False) -> Any:
        """If an array `is_open`, its sizes are run-time values whatever the options say."""
        parameters, root, captured = self._parameters, self._root, self._captured
        is_fixed = root.is_static or (
            self._reads_settings and structure in (("text",), ("number", bool))
        )
        if structure[0] == "text":
            return parameters._text(*self._next(self._texts), captured, is_fixed)
        name, value = self._next(self._positions)
        if structure[0] == "number":
            return parameters._number(
                name, structure, value, captured or self._reads_settings, is_fixed
            )
        if self.is_built_in:
            return _built_in(name, self.path, value)
        return parameters._array(name, structure, value, root.axes, is_open)

    def reference(self, structure: Structure, cls: type, why: tuple[str, str]) -> Remote:
        name, value = self._next(self._positions)
        is_passed = not current().options.standalone
        self._parameters.leaves.append(
            Leaf(name, structure, is_passed, None if is_passed else value)
        )
        if not is_passed:
            return Remote(Reference(None, cls, value, why))
        return Remote(Reference(current().builder.parameter(RECORD), cls, why=why))

    def column(self) -> Array:
        """Its length is never compiled in."""
        name, value = self._next(self._positions)
        shape = (None, *value.shape[1:])
        structure: ArrayStructure = ("array", value.dtype, value.ndim, "C", True)
        self._parameters.leaves.append(Leaf(name, structure, True, None, shape))
        return Array(current().builder.parameter(Handle.dense_of(value.dtype, shape)))


class Parameters:
    def __init__(self) -> None:
        self.leaves: list[Leaf] = []
        self.names: dict[Var, Hashable] = {}
        """What the policy must pin to make each of these variables a constant."""
        self.arrays: list[Array] = []
        self.examples: dict[Var, int] = {}
        """The values that integer arguments and open sizes have in the call being compiled."""
        self.count = 0
        """How many leaves have stand-ins."""
        self.has_strings = False
        self._named_sizes: dict[str, Size] = {}

    def is_data(self, pins: set[Hashable]) -> bool:
        """Whether one of these is a string or a large number, and so is likely to change."""
        return any(
            self.examples.get(var, 0) > _SMALL or is_handle(var)
            for var, name in self.names.items()
            if name in pins
        )

    def _number(
        self, name: LeafName, structure: NumberStructure, value: Any, captured: bool, fixed: bool
    ) -> NumberLike:
        trace = current()
        too_wide = type(value) is int and not -(2**63) <= value < 2**63
        if fixed or (captured and too_wide) or trace.policy.fixes_number(name, value, captured):
            self.leaves.append(Leaf(name, structure, is_passed=False, value=value))
            return value
        self.leaves.append(Leaf(name, structure, is_passed=True))
        var = trace.builder.parameter(scalar(dtype_of(value)))
        self.names[var] = name
        if dtype_of(value) == INT:
            self.examples[var] = int(value)
        return Scalar(var, is_python(value))

    def _text(self, name: LeafName, value: str, captured: bool, fixed: bool) -> str | Str:
        trace = current()
        is_fixed = (
            fixed or trace.options.standalone or trace.policy.fixes_text(name, value, captured)
        )
        self.leaves.append(
            Leaf(name, ("text",), is_passed=not is_fixed, value=value if is_fixed else None)
        )
        if is_fixed:
            return value
        codes = Array(trace.builder.parameter(Handle.dense_of(CODE, [None])))
        self.names[codes.buffer], self.has_strings = name, True
        with trusted():
            return Str(codes, 1, maximum(codes.sizes[0] - 1, 0))

    def _array(
        self,
        name: LeafName,
        structure: ArrayStructure,
        value: np.ndarray,
        axes: dict[int, str] | None,
        is_open: bool,
    ) -> Array:
        trace = current()
        _, dtype, rank, layout, writeable = structure
        layout = "C" if trace.options.standalone else layout
        named = {axis % rank: label for axis, label in (axes or {}).items() if -rank <= axis < rank}

        def is_fixed(axis: int) -> bool:
            if axis in named or is_open:
                return (name, axis) in trace.policy.pinned
            return axes is not None or trace.policy.fixes_axis(name, axis, value.shape)

        shape = tuple(size if is_fixed(axis) else None for axis, size in enumerate(value.shape))
        self.leaves.append(Leaf(name, structure, True, None, shape, tuple(named.items())))
        order = range(rank)[::-1] if layout == "F" else range(rank)
        if layout in ("C", "F"):
            aval = Handle.dense_of(dtype, [shape[axis] for axis in order])
        else:
            aval = Handle(dtype, shape, (*[None] * (rank - 1), 1 if layout == "rows" else None))
        buffer = trace.builder.parameter(aval)
        sizes = [python_value(trace.builder.size(buffer, place)) for place in range(rank)]
        for place, axis in enumerate(order):
            if isinstance(sizes[place], Scalar):
                self.names[sizes[place].atom] = (name, axis)
                self.examples[sizes[place].atom] = value.shape[axis]
            if axis in named:
                agreed = self._named_sizes.setdefault(named[axis], sizes[place])
                message = f"axis {axis} of `{name[0]}` has size {{}}, but `{named[axis]}` is {{}}"
                check(sizes[place] == agreed, ValueError, message, sizes[place], agreed)
                sizes[place] = agreed if shape[axis] is None else sizes[place]
        array = Array(buffer, sizes, writeable).permute(order)
        array.is_alias = True
        self.arrays.append(array)
        return array


def _built_in(name: LeafName, path: str, value: np.ndarray) -> Array:
    """An array that a standalone build holds, with the contents that it has now."""
    if not value.size:
        return nests.constant(value)
    if name in current().policy.written:
        array = state(Lasting).changed_in_place(path, value)
    else:
        stored = np.array(value.T if value.flags.fnc else value, order="C", subok=False)
        aval = Handle.dense_of(stored.dtype, stored.shape)
        (buffer,) = current().builder.emit(p.constant, [], [aval], value=stored)
        array = Array(buffer, writeable=value.flags.writeable)
        state(Lasting).constants[buffer] = name, value
    return array.permute(range(array.ndim)[::-1]) if value.flags.fnc else array
