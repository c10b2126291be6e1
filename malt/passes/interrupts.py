"""Puts a `poll` in every loop that may run for long, so that Ctrl-C can stop it. Runs last.

A counted loop with a short body is left free to vectorise: either it walks an array, and so ends
soon, or it is cut into stretches with a poll between them. A `quiet` loop has its polls already.
"""

from __future__ import annotations

import math

from malt.ir import primitives as p
from malt.ir.costs import most_work
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.operations import Op
from malt.ir.types import Atom, is_literal, literal, scalar
from malt.ir.walk import (
    body_of,
    equations,
    is_array_operation,
    location_of,
    region_names,
    with_regions,
)

_LONG_LOOP, _LONG_TRIP = 10**7, 1000
_STRETCH_BITS = 14
_LINEAR = (p.add, p.sub, p.mul)
_OPEN_ENDED = (p.parallel, p.extern, p.unshare, p.call, p.contract, p.reduce)
"""With loops, the operations that can take any time."""


def with_polls(jaxpr: Jaxpr) -> Jaxpr:
    eqns: list[JaxprEqn] = []
    for eqn in jaxpr.eqns:
        op = eqn.primitive
        if op is p.generate or op is p.fill or not region_names(eqn) or "quiet" in eqn.params:
            eqns.append(eqn)
        elif op is p.for_:
            eqns += _counted(eqn)
        elif op is p.while_:
            params = {"body": with_polls(eqn.params["body"]), "polls": True}
            eqns.append(
                equation(op, eqn.invars, eqn.outvars, eqn.params | params, location_of(eqn))
            )
        else:
            eqns.append(eqn := with_regions(eqn, with_polls))
            # A part that is told to stop just returns, and leaves its work undone.
            if op is p.parallel and any(map(_polls, equations(eqn.params["body"]))):
                eqns.append(_poll())
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _poll() -> JaxprEqn:
    return equation(p.poll, [], [], {}, None)


def _polls(eqn: JaxprEqn) -> bool:
    return eqn.primitive is p.poll or "polls" in eqn.params


def _polling(body: Jaxpr) -> Jaxpr:
    return region(body.invars, [_poll(), *with_polls(body).eqns], body.outvars)


def _counted(loop: JaxprEqn) -> list[JaxprEqn]:
    if not needs_polls(loop.invars[0], body_of(loop)):
        return [loop]
    if _has_long_trips(body_of(loop)):
        return [with_regions(loop, _polling)]
    return [loop] if is_array_operation(loop) else _in_stretches(loop)


def needs_polls(count: Atom, body: Jaxpr) -> bool:
    """Whether a counted loop may run for long."""
    if (most_work(body) * max(int(count.val), 1) if is_literal(count) else math.inf) < _LONG_LOOP:
        return False
    return _has_long_trips(body) or not _walks_an_array(body)


def _has_long_trips(body: Jaxpr) -> bool:
    inside = (eqn.primitive for eqn in equations(body))
    return most_work(body) > _LONG_TRIP and any(op.is_loop or op in _OPEN_ENDED for op in inside)


def _walks_an_array(body: Jaxpr) -> bool:
    moving = {body.invars[0]}
    for eqn in body.eqns:
        index = eqn.invars[2:] if eqn.primitive is p.store else eqn.invars
        if any(not is_literal(atom) and atom in moving for atom in index):
            if eqn.primitive in (p.load, p.store):
                return True
            if eqn.primitive in (*_LINEAR, p.select):  # which wraps a negative index
                moving.update(eqn.outvars)
    return False


def _in_stretches(loop: JaxprEqn) -> list[JaxprEqn]:
    body, location = loop.params["body"], location_of(loop)
    before: list[JaxprEqn] = []
    within: list[JaxprEqn] = []

    def add(eqns: list[JaxprEqn], op: Op, a: Atom, b: Atom | int) -> Var:
        inputs = [a, literal(b) if isinstance(b, int) else b]
        eqns.append(equation(op, inputs, [result := Var(scalar(INT))], {}, location))
        return result

    count = add(before, p.max_, loop.invars[0], 0)
    last = add(before, p.shift_right, add(before, p.sub, count, 1), _STRETCH_BITS)
    stretches = add(before, p.add, last, 1)
    number, offset = Var(scalar(INT)), Var(scalar(INT))
    start = add(within, p.shift_left, number, _STRETCH_BITS)
    length = add(within, p.min_, add(within, p.sub, count, start), 1 << _STRETCH_BITS)
    state, results = ([Var(var.aval) for var in loop.outvars] for _ in range(2))
    shift = equation(p.add, [start, offset], body.invars[:1], {"exact": True}, None)
    shifted = region([offset, *body.invars[1:]], [shift, *body.eqns], body.outvars)
    inner = equation(p.for_, [length, *state], results, {**loop.params, "body": shifted}, location)
    outer = {**loop.params, "body": region([number, *state], [_poll(), *within, inner], results)}
    return [*before, equation(p.for_, [stretches, *loop.invars[1:]], loop.outvars, outer, location)]
