"""Passes a count of references beside each handle that travels, as a plain `memref` has no header.

A handle travels when a branch, a loop or a table passes it on. Each of those then passes a
cell too, after its other values:

    y = if c: (x,)        -->        y, y_cell = if c: (x, x_cell)

A cell starts at 1. What needs no freeing, such as an argument, has a constant cell that holds 0. A
buffer that never travels has no cell. A table also has two shelves, which go wherever it goes: one
for the buffers of its items, and one for their cells.

The result breaks the type rules, and is only for the emitter.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.types import Atom, Handle, is_handle, literal
from malt.ir.walk import (
    Carried,
    body_of,
    equations,
    handle_of,
    joins,
    location_of,
    regions,
    state_of,
    with_regions,
    with_state,
)
from malt.ir.writing import Code
from malt.passes.portable.tables import item_of, tables_of

CELL = Handle.dense_of(INT, ())


def _travelling(program: Jaxpr) -> set[Var]:
    """The handles that travel, with those that they are views of."""
    eqns = list(equations(program))
    found = {value for eqn in eqns for value, _ in joins(eqn) if is_handle(value)}
    found.update(item_of(eqn) for eqn in eqns if eqn.primitive is p.stash)
    for eqn in reversed(eqns):
        if eqn.primitive is p.view and eqn.outvars[0] in found:
            found.add(handle_of(eqn))
    return found


def _shelf(dtype: np.dtype) -> Var:
    """A vector of buffers. A structured dtype stands for a buffer of its one field's dtype."""
    return Var(Handle.dense_of(np.dtype([("buffer", dtype)]), [None]))


@dataclass(frozen=True)
class Counted:
    program: Jaxpr
    cells: dict[Var, Var]
    """For each handle that may have to be freed by its count."""
    shelves: dict[Var, list[Var]]


def with_counts(program: Jaxpr) -> Counted:
    counting = _Counting(program)
    return Counted(counting.program(program), counting.cells, counting.shelves)


class _Counting:
    def __init__(self, program: Jaxpr) -> None:
        self._travels = _travelling(program)
        self.cells: dict[Var, Var] = {}
        self.shelves = {
            table: [_shelf(dtype), _shelf(INT)] for table, dtype in tables_of(program).items()
        }
        self._unowned = Var(CELL)

    def program(self, body: Jaxpr) -> Jaxpr:
        zero = equation(p.constant, [], [self._unowned], {"value": np.zeros((), INT)}, None)
        eqns = [*([zero] if self._travels or self.shelves else []), *self._equations(body)]
        return region(body.invars, eqns, body.outvars)

    def _new(self, variables: Sequence[Var]) -> list[Var]:
        self.cells.update({var: Var(CELL) for var in variables if is_handle(var)})
        return self._of(variables)

    def _of(self, atoms: Sequence[Atom]) -> list[Var]:
        """What travels beside these."""
        return [
            var
            for handle in filter(is_handle, atoms)
            for var in (self.cells.get(handle, self._unowned), *self.shelves.get(handle, ()))
        ]

    def _equations(self, jaxpr: Jaxpr) -> list[JaxprEqn]:
        code = Code()
        for eqn in jaxpr.eqns:
            op, code.location = eqn.primitive, location_of(eqn)
            if op is p.view and handle_of(eqn) in self.cells:
                self.cells[eqn.outvars[0]] = self.cells[handle_of(eqn)]
            elif (op.is_fresh or op is p.contract) and eqn.outvars[0] in self._travels:
                self.cells[eqn.outvars[0]] = cell = code.allocate(INT)
                code.store(cell, literal(1))
            if op in (p.alloc, p.undefined):
                for shelf in self.shelves.get(eqn.outvars[0], ()):
                    code.emit(op, eqn.invars[:1])
                    code.name_results([shelf])
            code.eqns.append(self._passing_cells(eqn))
        return code.eqns

    def _passing_cells(self, eqn: JaxprEqn) -> JaxprEqn:
        op, params = eqn.primitive, dict(eqn.params)
        if op.state is not None:
            return self._loop(eqn)
        if op is p.if_:
            for name, arm in zip(op.regions, regions(eqn)):
                eqns = self._equations(arm)
                params[name] = region([], eqns, [*arm.outvars, *self._of(arm.outvars)])
        elif op not in (p.stash, p.fetch):
            return with_regions(eqn, lambda r: region(r.invars, self._equations(r), r.outvars))
        inputs = self._of([item_of(eqn)]) if op is p.stash else []
        outputs = [*eqn.outvars, *self._new(eqn.outvars)]
        return equation(op, [*eqn.invars, *inputs], outputs, params, location_of(eqn))

    def _loop(self, loop: JaxprEqn) -> JaxprEqn:
        state = state_of(loop)
        parameters = self._new([each.parameter for each in state])
        eqns = self._equations(body_of(loop))
        starts = self._of([each.start for each in state])
        updates = self._of([each.update for each in state])
        cells = map(Carried, starts, parameters, updates, self._new(loop.outvars))
        return with_state(loop, [*state, *cells], eqns)
