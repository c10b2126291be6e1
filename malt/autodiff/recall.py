"""Gives the reverse sweep the values of the forward one: computed again, or else from the tape.

Nothing is saved until it is asked for here, so the tape holds only what the sweep needs. A value
is obtained in the reverse of the region that defines it, however deep the use is.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from malt.autodiff import buffers
from malt.autodiff.survey import Survey
from malt.autodiff.tape import Column, Contents, Item, Single, StackPart, Tape, indices
from malt.autodiff.windows import Window, windows_of
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.costs import is_costly
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Effect
from malt.ir.types import Atom, Aval, Handle, as_var, is_handle, is_literal, scalar
from malt.ir.walk import handle_of, index_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array, dense_strides, extent
from malt.tracing.core.context import current
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.scalar import Scalar, Size, cast, python_value

_LONGEST = 60
"""No more equations than this are repeated for one value."""


@dataclass(eq=False)
class Nest:
    """A flat nest that is being reversed. What it needs is saved once, by the region around it."""

    owner: Frame
    windows: dict[Var, Window]
    arrays: dict[Window | Var, Array] = field(default_factory=dict)


@dataclass(eq=False)
class Frame:
    """The reverse of one region."""

    block: Block
    nest: Nest | None = None
    loops: tuple[JaxprEqn, ...] = ()
    """Those of the nest that are around this region."""
    eqn: JaxprEqn | None = None
    """The equation that is being reversed."""
    values: dict[Var, Atom] = field(default_factory=dict)
    shadows: dict[Var, Var] = field(default_factory=dict)


class Recall:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._builder = survey, current().builder
        self.tape, self.top = Tape(), Frame(self._builder.block)
        self.frame = self.top
        self._frames = {id(survey.jaxpr): self.top}
        self.worth_undoing: set[Var] = set()
        self._copies: dict[Var, Array] = {}
        self._stacks: dict[np.dtype, tuple[Array, Array]] = {}

    @contextlib.contextmanager
    def inside(self, jaxpr: Jaxpr, loop: JaxprEqn | None = None) -> Iterator[Frame]:
        """Reverse a region into the current block. `loop` is given if the region is its body."""
        outer = self.frame
        loops = (*outer.loops, loop) if loop and outer.nest else outer.loops
        self.frame = self._frames[id(jaxpr)] = Frame(self._builder.block, outer.nest, loops)
        yield self.frame
        self.frame = outer

    @contextlib.contextmanager
    def nest(self, loop: JaxprEqn) -> Iterator[None]:
        """Reverse a loop, as a flat nest if it is the start of one."""
        outer = self.frame
        if outer.nest is None and self._survey.is_flat(loop):
            self.frame = Frame(outer.block, Nest(outer, windows_of(loop, self._survey)))
        yield
        self.frame = outer

    def frame_of(self, var: Var) -> Frame:
        return self._frames[id(self._survey.home[var])]

    def read(self, atom: Atom) -> Atom:
        """A scalar's value, or a stable handle."""
        if is_literal(atom):
            return atom
        frame = self.frame_of(atom)
        if atom not in frame.values:
            with self._builder.at(frame.block):
                frame.values[atom] = self._obtain(atom, frame)
        return frame.values[atom]

    def contents(self, handle: Var, sizes: list[Atom], eqn: JaxprEqn) -> Array:
        """An array as it was just after an equation of the current region."""
        if self._survey.is_stable(handle, eqn):
            return Array(self.read(handle))
        return self._take(Contents(handle, tuple(sizes)), self.frame)

    def _obtain(self, var: Var, frame: Frame) -> Atom:
        if is_handle(var) and self._ingredients(var, frame) is not None:
            return self._repeat(var)
        if frame is self.top:
            return self._given(Single(var), var.aval)
        if self._is_cheap(var, frame):
            return self._repeat(var)
        if frame.nest is None:
            return cast(self._take(Single(var), frame).load(), var.aval.dtype).atom
        nest, window = frame.nest, frame.nest.windows.get(var)
        if (key := window or var) not in nest.arrays:
            owner, column = nest.owner, Column(var, frame.loops)
            nest.arrays[key] = self._window(window, owner) if window else self._take(column, owner)
        index = indices(frame.loops, self.read)
        if window:
            index = [index[loop] + shift for loop, shift in zip(window.moving, window.offsets(var))]
        return nest.arrays[key].load(*index).atom

    def _window(self, window: Window, owner: Frame) -> Array:
        if window.handle in self._survey.undone:
            with self._builder.at(owner.block):
                return window.within(self._copy(window.handle), self.read)
        if self._survey.is_worth_undoing(window.handle, window.loops[-1]):
            self.worth_undoing.add(window.handle)
        return self._take(Contents(window.handle, window=window), owner)

    def undo(self, store: JaxprEqn) -> None:
        handle = handle_of(store)
        if handle in self._survey.undone and "old" in store.params:
            place = [python_value(self.read(atom)) for atom in index_of(store)]
            self._copy(handle).store(place, Scalar(self.read(store.params["old"])))

    def _copy(self, handle: Var) -> Array:
        if handle not in self._copies:
            with self._builder.at(self.top.block):
                self._copies[handle] = Array(buffers.copy_if_defined(as_var(self.read(handle))))
        return self._copies[handle]

    def _source(self, var: Var) -> JaxprEqn | None:
        """A load or a store through which the value is still in memory, or else what defines it."""
        survey = self._survey
        eqn, store = survey.definition.get(var), survey.kept_by.get(var)
        if store and not is_differentiating() and survey.is_stable(handle_of(store), store, True):
            return store
        return eqn

    def _ingredients(self, var: Var, frame: Frame) -> list[Atom] | None:
        """What computing a value again takes, unless that is impossible or slow."""
        if (eqn := self._source(var)) is None:
            return None
        op = eqn.primitive
        if op is p.store or (op is p.load and self._survey.is_stable(handle_of(eqn), eqn)):
            return [handle_of(eqn), *index_of(eqn)]
        if op is p.graft:  # what it computes has no derivative, and so may not go on the tape
            return None if is_differentiating() else eqn.invars[:1]
        is_slow = is_costly(eqn) and not (frame.nest and eqn.params.get("inline"))
        is_pure = op.effect is Effect.NONE and op not in (p.dim, p.stride, p.address)
        return eqn.invars if op is p.constant or (is_pure and not is_slow) else None

    def _is_cheap(self, var: Var, frame: Frame) -> bool:
        """Whether computing a value again saves no more on the tape than the value would."""
        pending: list[Atom] = [var]
        seen: set[Var] = set()
        costs: dict[Window | Var, float] = {}
        while pending:
            each = pending.pop()
            if is_literal(each) or each in seen or each in frame.values:
                continue
            if self._survey.home[each] is not self._survey.home[var]:
                continue
            seen.add(each)
            if (ingredients := self._ingredients(each, frame)) is not None:
                pending += ingredients
            elif each is var:
                return False
            elif frame.nest and (window := frame.nest.windows.get(each)):
                is_free = window in frame.nest.arrays or len(window.moving) < len(frame.loops)
                costs[window] = 0 if is_free else 0.5
            elif not frame.nest or each not in frame.nest.arrays:
                costs[each] = 1
        return len(seen) <= _LONGEST and sum(costs.values()) <= 1

    def _repeat(self, var: Var) -> Atom:
        eqn = self._source(var)
        assert eqn is not None
        inputs = list(map(self.read, self._ingredients(var, self.frame_of(var)) or ()))
        if eqn.primitive is p.store:
            return self._builder.emit(p.load, inputs, [var.aval])[0]
        if eqn.primitive is p.graft:
            return inputs[0]
        return self._builder.imitate(eqn, inputs)[0]

    def _given(self, source: Item | StackPart, aval: Aval) -> Var:
        self.tape.inputs.append(source)
        with self._builder.at(self.top.block):
            return self._builder.parameter(aval)

    def _take(self, item: Item, frame: Frame) -> Array:
        """Have an item saved after the equation that a frame is reversing, and take it back."""
        with self._builder.at(frame.block):
            shape = item.shape(self.read)
            self.tape.saved[id(frame.eqn)].append(item)
            if frame is self.top:
                aval = Handle.dense_of(item.dtype, list(map(extent, shape)))
                return Array(self._given(item, aval), shape)
            stack, height = self._stack(item.dtype)
            start = python_value(height.load().atom) - math.prod(shape)
            height.store((), start)
            return place(stack, start, shape)

    def _stack(self, dtype: np.dtype) -> tuple[Array, Array]:
        if dtype not in self._stacks:
            with self._builder.at(self.top.block):
                stack = Array(
                    self._given(StackPart(dtype, is_height=False), Handle.dense_of(dtype, [None]))
                )
                height = nests.allocate((), INT)
                height.store((), Scalar(self._given(StackPart(dtype, is_height=True), scalar(INT))))
            self._stacks[dtype] = stack, height
        return self._stacks[dtype]


def place(stack: Array, start: Size, shape: list[Size]) -> Array:
    """The array of this shape that starts at a position of a stack."""
    strides = dense_strides(shape)
    if len(shape) > 1:
        return stack.narrow(0, start, 0).restride(shape, strides)
    return stack.narrow(0, start, shape[0]) if shape else stack.pick({0: start})
