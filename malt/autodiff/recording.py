"""The forward sweep of reverse mode: emits a prepared jaxpr, and saves what the tape lists."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from malt.autodiff.recall import place
from malt.autodiff.tape import Column, Contents, Item, Single, StackPart, Tape, indices
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation
from malt.ir.types import Atom, Handle, is_literal, literal, scalar
from malt.ir.walk import location_of, regions, trip_counts
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current
from malt.tracing.core.copying import Copier
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.scalar import Scalar, Size, atom_of, python_value


def record(jaxpr: Jaxpr, inputs: Sequence[Atom], tape: Tape) -> tuple[list[Atom], list[Atom]]:
    """The jaxpr's outputs, and the inputs of its reverse sweep."""
    recorder = _Recorder(jaxpr, tape)
    outputs = recorder.run(jaxpr, inputs)
    return outputs, list(map(recorder.given, tape.inputs))


class _Recorder(Copier):
    def __init__(self, jaxpr: Jaxpr, tape: Tape) -> None:
        super().__init__()
        self._top, self._saved = jaxpr, tape.saved
        self._places: dict[Item, Array] = {}
        self._columns: dict[Var, Column] = {}
        self._used: dict[int, list[np.dtype]] = {}
        self._stacks: dict[np.dtype, list[Atom]] = {}
        """For each dtype, its buffer and its height."""
        self._fixed: set[np.dtype] = set()
        """The dtypes whose stacks have all their room from the start."""
        for dtype in dict.fromkeys(x.dtype for x in tape.inputs if isinstance(x, StackPart)):
            if current().options.is_bare and (height := self._most_saved(jaxpr, dtype)) < math.inf:
                self._fixed.add(dtype)
                empty = [nests.allocate([int(height)], dtype).buffer]
            else:
                empty = self.builder.emit(p.undefined, [], [Handle.dense_of(dtype, [None])])
            self._stacks[dtype] = [*empty, literal(0)]

    def _most_saved(self, jaxpr: Jaxpr, dtype: np.dtype) -> float:
        """How high a stack can grow in a region."""
        total = 0.0
        for eqn in jaxpr.eqns:
            items = self._saved.get(id(eqn), []) if jaxpr is not self._top else []
            total += sum(_most_elements(item) for item in items if item.dtype == dtype)
            if dtype in self._stacks_in(eqn):
                trips = math.inf if eqn.primitive is p.while_ else _product(trip_counts(eqn))
                total += trips and trips * max(self._most_saved(x, dtype) for x in regions(eqn))
        return total

    def given(self, source: Item | StackPart) -> Atom:
        if isinstance(source, StackPart):
            buffer, height = self._stacks[source.dtype]
            return height if source.is_height else buffer
        return self.read(source.var) if isinstance(source, Single) else self._places[source].buffer

    def _stacks_in(self, eqn: JaxprEqn) -> list[np.dtype]:
        if id(eqn) not in self._used:
            inside = [each for inner in regions(eqn) for each in inner.eqns]
            own = [item.dtype for each in inside for item in self._saved.get(id(each), ())]
            deeper = [dtype for each in inside for dtype in self._stacks_in(each)]
            self._used[id(eqn)] = list(dict.fromkeys(own + deeper))
        return self._used[id(eqn)]

    def block(self, jaxpr: Jaxpr) -> None:
        """Scalars wait as long as they can, so that one test of the stack's room serves many."""
        waiting: list[Item] = []
        self._fill_columns(jaxpr.invars)
        for eqn in jaxpr.eqns:
            items = self._saved.get(id(eqn), [])[::-1]
            if self._stacks_in(eqn):
                self._save(waiting, jaxpr)
            waiting += items
            if columns := [item for item in items if isinstance(item, Column)]:
                self._reserve(waiting, jaxpr)
                self._columns.update((column.var, column) for column in columns)
            self.equation(eqn)
            self._fill_columns(eqn.outvars)
            if not all(isinstance(item, Single) for item in items):
                self._save(waiting, jaxpr, is_reserved=bool(columns))
        self._save(waiting, jaxpr)

    def equation(self, eqn: JaxprEqn) -> None:
        if eqn.primitive is p.store:  # without the marks that preparation gave it
            return super().equation(equation(p.store, eqn.invars, [], {}, location_of(eqn)))
        if not (dtypes := self._stacks_in(eqn)):
            return super().equation(eqn)

        def state(*_: Jaxpr) -> list[Atom]:
            return [atom for dtype in dtypes for atom in self._stacks[dtype]]

        def resume(atoms: Sequence[Atom]) -> None:
            self._stacks.update((d, list(atoms[2 * n : 2 * n + 2])) for n, d in enumerate(dtypes))

        before = state()
        avals = [a for dtype in dtypes for a in (Handle.dense_of(dtype, [None]), scalar(INT))]
        outer = self.builder.locate
        self.builder.locate = lambda: location_of(eqn) or outer()  # whose trips the stacks hold
        resume(self.extended(eqn, before, avals, lambda _, atoms: resume(atoms or before), state))
        self.builder.locate = outer

    def _fill_columns(self, variables: Sequence[Var]) -> None:
        for var in variables:
            if column := self._columns.get(var):
                self._places[column].store(indices(column.loops, self.read), Scalar(self.read(var)))

    def _save(self, items: list[Item], jaxpr: Jaxpr, is_reserved: bool = False) -> None:
        if not is_reserved:
            self._reserve(items, jaxpr)
        for item in items:
            if isinstance(item, Single):
                self._places[item].store((), Scalar(self.read(item.var)))
            elif isinstance(item, Contents):
                nests.fill(self._places[item], item.source(self.read).load)
        items.clear()

    def _reserve(self, items: list[Item], jaxpr: Jaxpr) -> None:
        shapes = {item: item.shape(self.read) for item in items}
        if jaxpr is self._top:
            self._places.update((i, nests.allocate(shape, i.dtype)) for i, shape in shapes.items())
            return
        for dtype in dict.fromkeys(item.dtype for item in items):
            own = [item for item in items if item.dtype == dtype]
            buffer, height = self._stacks[dtype]
            start = python_value(height)
            end = start + sum(math.prod(shapes[item]) for item in own)
            stack = Array(buffer) if dtype in self._fixed else _with_room(Array(buffer), start, end)
            self._stacks[dtype] = [stack.buffer, atom_of(end)]
            for item in own:
                self._places[item] = place(stack, start, shapes[item])
                start = start + math.prod(shapes[item])


def _product(counts: Sequence[Atom]) -> float:
    return math.prod(max(int(n.val), 0) if is_literal(n) else math.inf for n in counts)


def _most_elements(item: Item) -> float:
    if isinstance(item, Column):
        return _product([loop.invars[0] for loop in item.loops])
    return math.prod(math.inf if size is None else size for size in item.var.aval.shape)


def _with_room(stack: Array, height: Size, needed: Size) -> Array:
    def grown() -> list[Var]:
        if not is_differentiating():
            inputs = [stack.buffer, atom_of(needed)]
            return current().builder.emit(p.grow, inputs, [stack.buffer.aval])
        larger = nests.allocate([2 * needed], stack.dtype)  # a copy, which has a derivative
        nests.fill(larger.narrow(0, 0, height), stack.load)
        return [larger.buffer]

    (buffer,) = nests.raw_if(needed <= stack.sizes[0], lambda: [stack.buffer], grown, likely=True)
    return Array(buffer)
