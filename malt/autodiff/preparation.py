"""Rewrites a jaxpr so that all that its reverse sweep must know is a scalar variable.

Afterwards each loop counts its trips, each active `generate` is a nest of stores, and each handle's
sizes are variables, as is the value that each store overwrites.

A moving handle also has a locator, which travels wherever the handle does. The reverse sweep finds
its shadow by that, and so need not make shadows before it uses them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from malt.autodiff import buffers
from malt.autodiff.activity import Activity
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Literal, Var
from malt.ir.operations import Effect
from malt.ir.types import Atom, Aval, Handle, as_var, handle_type, is_handle, literal, scalar
from malt.ir.walk import body_of, handle_of, location_of, state_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import refuse
from malt.tracing.core.copying import Copier, rebuilt
from malt.tracing.core.scalar import Size, atom_of, python_value, select

_FIELDS = 3


@dataclass(frozen=True)
class Locator:
    number: Atom
    """Of the buffer. Buffers count from 1 in the order in which they are made."""
    length: Atom
    """Of the buffer, in elements."""
    offset: Atom
    strides: tuple[Atom, ...]


@dataclass(frozen=True)
class Prepared:
    jaxpr: Jaxpr
    """Its last output is how many numbers have been given out."""
    sizes: dict[Var, list[Atom]]
    locators: dict[Var, Locator]
    counter: Var


def prepare(jaxpr: Jaxpr, activity: Activity) -> Prepared:
    preparer = _Preparer(activity)
    result = rebuilt(jaxpr, lambda inputs: preparer.start(jaxpr, inputs))
    return Prepared(result, preparer.sizes, preparer.locators, preparer.counter.buffer)


class _Preparer(Copier):
    def __init__(self, activity: Activity) -> None:
        super().__init__(keeps_rules=True)
        self._activity = activity
        self.sizes: dict[Var, list[Atom]] = {}
        self.locators: dict[Var, Locator] = {}
        self._indexes: dict[Var, Var] = {}
        """For a table of moving handles, the array with their locators."""

    def start(self, jaxpr: Jaxpr, inputs: list[Var]) -> list[Atom]:
        self.counter = nests.allocate((), INT)
        self.counter.store((), 1)
        self.bind(jaxpr.invars, inputs)
        for var in filter(self._activity.is_moving, jaxpr.invars):
            self._number(var)
        self.block(jaxpr)
        return [*map(self.read, jaxpr.outvars), self.counter.load().atom]

    def bind(self, variables: Sequence[Var], atoms: Sequence[Atom]) -> None:
        super().bind(variables, atoms)
        for handle in filter(is_handle, atoms[: len(variables)]):
            made, rank = self.builder.definitions.get(handle), len(handle.aval.shape)
            if made is not None and made.primitive.is_fresh:
                self.sizes[handle] = made.invars
            elif made is not None and made.primitive is p.view:
                self.sizes[handle] = made.invars[2 : 2 + rank]
            else:
                self.sizes[handle] = [self.builder.size(handle, axis) for axis in range(rank)]

    def _sizes_of(self, var: Var) -> list[Atom]:
        return self.sizes[self.read_handle(var)]

    def _locator_of(self, var: Var) -> Locator:
        return self.locators[self.read_handle(var)]

    def _array(self, var: Var) -> Array:
        return Array(self.read(var), list(map(python_value, self._sizes_of(var))))

    def _locate(
        self,
        var: Var,
        number: Size | Atom,
        length: Size | Atom | None = None,
        offset: Size | Atom = 0,
    ) -> None:
        array = self._array(var)
        length = math.prod(array.sizes) if length is None else length
        strides = tuple(map(atom_of, array.element_strides()))
        self.locators[array.buffer] = Locator(_atom(number), _atom(length), _atom(offset), strides)

    def _next_number(self) -> Size:
        number = python_value(self.counter.load().atom)
        self.counter.store((), number + 1)
        return number

    def _number(self, var: Var) -> None:
        before, length = (0, None) if handle_type(var).dense else buffers.span(self._array(var))
        self._locate(var, self._next_number(), length, before)

    def equation(self, eqn: JaxprEqn) -> None:
        op, activity = eqn.primitive, self._activity
        if op is p.dim:
            self.names[eqn.outvars[0]] = self._sizes_of(handle_of(eqn))[eqn.params["axis"]]
        elif op.effect is Effect.NESTED:
            self._control(eqn)
        elif op is p.generate and activity.is_active(eqn.outvars[0]):
            self._as_stores(eqn)
        elif op is p.unshare and activity.is_moving(eqn.outvars[0]):
            self._unshare(eqn)
        elif op in (p.stash, p.fetch) and activity.is_active(handle_of(eqn)):
            self._move(eqn)
        elif op is p.store:
            handle, value, *index = map(self.read, eqn.invars)
            (old,) = self.builder.emit(p.load, [handle, *index], [value.aval])
            self.builder.imitate(eqn, [handle, value, *index], old=old)
        else:
            super().equation(eqn)
            for var in filter(is_handle, eqn.outvars):
                self._note(eqn, var)

    def _note(self, eqn: JaxprEqn, var: Var) -> None:
        """Locate a new handle."""
        op, activity = eqn.primitive, self._activity
        if activity.is_table(var) and activity.is_active(var):
            rows = python_value(self._sizes_of(var)[0])
            self._indexes[var] = buffers.zeros([rows, _FIELDS], INT).buffer
        elif not activity.is_moving(var):
            return
        elif op is p.view:
            whole, ratio = self._locator_of(handle_of(eqn)), _ratio(handle_of(eqn), var)
            offset = python_value(whole.offset) * ratio + python_value(self.read(eqn.invars[1]))
            self._locate(var, whole.number, whole.length, offset)
        elif op is p.undefined:
            self._locate(var, 0)
        else:
            self._number(var)

    def _as_stores(self, eqn: JaxprEqn) -> None:
        (var,), body, builder = eqn.outvars, body_of(eqn), self.builder
        locate, builder.locate = builder.locate, lambda: location_of(eqn)
        self.bind([var], builder.emit(p.alloc, list(map(self.read, eqn.invars)), [var.aval]))
        self._note(eqn, var)

        def step(index: tuple[Size, ...]) -> tuple[()]:
            atoms = list(map(atom_of, index))
            builder.emit(p.store, [self.read(var), *self.run(body, atoms), *atoms], first=True)
            return ()

        nests.fold(self._array(var).sizes, (), step, elementwise=True)
        builder.locate = locate

    def _unshare(self, eqn: JaxprEqn) -> None:
        """A buffer that is reused keeps its number, and so its shadow."""
        source, (result,) = handle_of(eqn), eqn.outvars
        before, number = self._array(source).address(), self._locator_of(source).number
        super().equation(eqn)
        is_reused = self._array(result).address() == before
        self._locate(result, select(is_reused, python_value(number), self._next_number()))

    def _move(self, eqn: JaxprEqn) -> None:
        super().equation(eqn)
        item = as_var(eqn.invars[1]) if eqn.primitive is p.stash else eqn.outvars[0]
        if self._activity.is_table(item):
            refuse(
                "a list of lists of arrays cannot be differentiated in reverse mode",
                "stack each inner list into one array",
            )
        index = Array(self._indexes[handle_of(eqn)])
        row = index.pick({0: python_value(self.read(eqn.invars[-1]))})
        if eqn.primitive is p.fetch:
            return self._locate(item, *(row.load(field).atom for field in range(_FIELDS)))
        found = self._locator_of(item)
        for field, atom in enumerate((found.number, found.length, found.offset)):
            row.store([field], python_value(atom))

    # What follows a handle through a branch or round a loop depends on the type that it has there.

    def _companions(self, var: Var) -> list[Aval]:
        if self._activity.is_table(var):
            is_active = self._activity.is_active(var)
            return [Handle.dense_of(INT, [None, _FIELDS])] if is_active else []
        if not self._activity.is_moving(var):
            return []
        return [scalar(INT)] * (1 if handle_type(var).dense else _FIELDS)

    def _sent(self, atoms: Sequence[Atom], like: Sequence[Var]) -> list[Atom]:
        sent: list[Atom] = []
        for atom, var in zip(atoms, like):
            if count := len(self._companions(var)):
                if found := self.locators.get(self.read_handle(atom)):
                    sent += (found.number, found.length, found.offset)[:count]
                else:
                    sent.append(self._indexes[as_var(atom)])
        return sent

    def _receive(self, variables: Sequence[Var], atoms: Sequence[Var]) -> None:
        remaining = iter(atoms)
        for var in variables:
            if fields := [next(remaining) for _ in self._companions(var)]:
                if is_handle(fields[0]):
                    self._indexes[var] = fields[0]
                else:
                    self._locate(var, *fields)

    def _control(self, eqn: JaxprEqn) -> None:
        like, carried = eqn.outvars, state_of(eqn)
        counts_trips = eqn.primitive is p.while_ or eqn.params.get("guarded", False)
        avals = [aval for var in like for aval in self._companions(var)]
        starts = self._sent([each.start for each in carried], like)
        if counts_trips:
            avals.append(scalar(INT))
            starts.append(literal(0))
        trips: list[Var] = []

        def enter(body: Jaxpr, state: list[Var]) -> None:
            trips[:] = state[-1:]
            self._receive([each.parameter for each in carried], state)

        def leave(body: Jaxpr) -> list[Atom]:
            sent = self._sent(body.outvars[len(body.outvars) - len(like) :], like)
            if counts_trips:
                sent.append(atom_of(python_value(trips[0]) + 1))
            return sent

        self._receive(like, self.extended(eqn, starts, avals, enter, leave))


def _atom(value: Size | Atom) -> Atom:
    return value if isinstance(value, Var | Literal) else atom_of(value)


def _ratio(whole: Var, part: Var) -> int:
    return whole.aval.dtype.itemsize // part.aval.dtype.itemsize
