"""Finds the arrays from outside that a build writes to, and checks that a struct can hold them."""

from __future__ import annotations

import itertools
from collections import Counter

import numpy as np

from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Var
from malt.ir.walk import equations, location_of, written_by
from malt.tracing.boundary.lasting import Lasting
from malt.tracing.control.attempts import Traced
from malt.tracing.core.policy import Policy


def learn(traced: Traced, policy: Policy) -> bool:
    """Gives whether the policy has changed, so that the function must be traced again."""
    if policy.stores_state:
        return False
    lasting, aliasing = traced.lasting, Aliasing(traced.jaxpr, arguments_overlap=False)
    written = {
        origin: location_of(eqn)
        for eqn in equations(traced.jaxpr)
        for origin in aliasing.origins(written_by(eqn))
    }
    changed = {id(value) for var, (_, value) in lasting.constants.items() if var in written}
    changed |= {id(each.source) for each in lasting.fields if not each.is_assigned}
    if found := {name for name, value in lasting.constants.values() if id(value) in changed}:
        policy.written |= found
        return True
    defined = {var for eqn in equations(traced.jaxpr) for var in eqn.outvars}
    moves = [
        (target.place.buffer, origin)
        for target, var in lasting.moves
        if var in defined or var in traced.jaxpr.invars
        for origin in aliasing.origins([var])
    ]
    constants = {eqn.outvars[0] for eqn in equations(traced.jaxpr) if eqn.primitive is p.constant}
    shared = _shared(lasting, set(moves), constants | set(traced.jaxpr.invars))
    for each in lasting.fields:
        if each.place.buffer in shared and each.place.buffer in written:
            raise _shared_error(each.name, written[each.place.buffer])
    policy.stores_state = True
    return bool(policy.lasting)


def _shared(lasting: Lasting, moves: set[tuple[Var, Var]], outside: set[Var]) -> set[Var]:
    """The fields that in Python may be the same array as something else when a call starts."""
    places = {each.place.buffer: each.source for each in lasting.fields}
    holders = Counter(origin for _, origin in moves)
    holders.update(places.keys() - {target for target, _ in moves})
    found = {
        target
        for target, origin in moves
        if holders[origin] > 1 or (origin in outside and origin not in places)
    }
    found |= {origin for _, origin in moves if holders[origin] > 1 and origin in places}
    firsts = [x for x in places.values() if isinstance(x, np.ndarray)]
    # A slot's first value is among the constants too, as it is built before it is replaced.
    constants = Counter(id(value) for _, value in lasting.constants.values())
    constants.subtract(id(each.source) for each in lasting.fields if each.is_assigned)
    arrays = {id(value): value for _, value in lasting.constants.values()}
    others = [arrays[key] for key in constants.elements()]
    for place, first in places.items():
        if isinstance(first, np.ndarray):
            rivals = itertools.chain(firsts, others)
            found |= {place} if sum(np.shares_memory(first, x) for x in rivals) > 1 else set()
    while more := {target for target, origin in moves if origin in found} - found:
        found |= more
    return found


def _shared_error(name: str, location: Location | None) -> CompileError:
    return CompileError(
        f"this writes to `{name}`, which may share its memory with another array between calls",
        "keep a copy there, since the state of a build holds each of its arrays apart",
        location,
    )
