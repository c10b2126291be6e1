"""Finds the tables that `stash` and `fetch` use, through the branches and loops that pass them."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import as_var, is_handle
from malt.ir.walk import equations, handle_of, joins


def item_of(access: JaxprEqn) -> Var:
    return as_var(access.invars[1]) if access.primitive is p.stash else access.outvars[0]


def tables_of(program: Jaxpr) -> dict[Var, np.dtype]:
    """Each handle of a table, with the dtype of one of the arrays in that."""
    neighbours: dict[Var, list[Var]] = defaultdict(list)
    pending = []
    for eqn in equations(program):
        if eqn.primitive in (p.stash, p.fetch):
            pending.append((handle_of(eqn), item_of(eqn).aval.dtype))
        for value, var in joins(eqn):
            if is_handle(value):
                neighbours[value].append(var)
                neighbours[var].append(value)
    found: dict[Var, np.dtype] = {}
    while pending:
        table, dtype = pending.pop()
        if table not in found:
            found[table] = dtype
            pending += [(other, dtype) for other in neighbours[table]]
    return found
