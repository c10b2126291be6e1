"""Walks over nested jaxprs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.types import Atom, as_var


def region_names(eqn: JaxprEqn) -> tuple[str, ...]:
    return eqn.primitive.regions


def regions(eqn: JaxprEqn) -> list[Jaxpr]:
    return [eqn.params[name] for name in region_names(eqn)]


def with_regions(eqn: JaxprEqn, rewrite: Callable[[Jaxpr], Jaxpr]) -> JaxprEqn:
    """The equation with each of its regions rewritten."""
    inner = {name: rewrite(eqn.params[name]) for name in region_names(eqn)}
    if not inner:
        return eqn
    return equation(
        eqn.primitive, eqn.invars, eqn.outvars, {**eqn.params, **inner}, location_of(eqn)
    )


def rewritten_where_hot(
    jaxpr: Jaxpr, rewrite: Callable[[JaxprEqn], list[JaxprEqn] | None], deepest: float = math.inf
) -> Jaxpr:
    """Offer each equation, outermost first, and go into those for which `rewrite` gives None.

    This is for passes that make code longer. They leave out the general version that follows a
    speculative one, the unlikely arms of branches, the bodies of `generate`, and whatever is in
    more loops than `deepest`.
    """
    eqns: list[JaxprEqn] = []
    for position, eqn in enumerate(jaxpr.eqns):
        depth = deepest - eqn.primitive.is_loop
        if (found := rewrite(eqn)) is not None:
            eqns += found
        elif eqn.primitive is p.generate or depth < 0:
            eqns.append(eqn)
        else:
            cold = eqn.params["otherwise"] if eqn.params.get("likely") else None
            eqns.append(
                with_regions(
                    eqn, lambda r: r if r is cold else rewritten_where_hot(r, rewrite, depth)
                )
            )
        if eqn.params.get("speculative"):
            eqns += jaxpr.eqns[position + 1 :]
            break
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation at any depth, in program order."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in regions(eqn):
            yield from equations(inner)


def location_of(eqn: JaxprEqn) -> Location | None:
    return eqn.source_info.location


def body_of(eqn: JaxprEqn) -> Jaxpr:
    return eqn.params["body"]


def handle_of(access: JaxprEqn) -> Var:
    """The handle that an operation on memory takes first."""
    return as_var(access.invars[0])


def index_of(access: JaxprEqn) -> list[Atom]:
    """Of a `load` or a `store`."""
    return access.invars[2 if access.primitive is p.store else 1 :]


def written_by(eqn: JaxprEqn) -> list[Var]:
    """The handles that an equation writes through, without those of its regions."""
    declared = eqn.params["callee"] if eqn.primitive is p.call else eqn.primitive
    positions = eqn.params.get("writes", declared.writes)
    return [as_var(eqn.invars[position]) for position in positions]


def has_answer(eqn: JaxprEqn) -> bool:
    """Whether it is a `send` that shares its arrays with the host."""
    return eqn.primitive is p.send and len(eqn.outvars) > 1


def trip_counts(eqn: JaxprEqn) -> list[Atom]:
    """The lengths of the counted loops that an equation is."""
    counts = eqn.primitive.counts
    return [] if counts is None else eqn.invars[counts]


def is_array_operation(loop: JaxprEqn) -> bool:
    """Whether the library made this loop to walk an array."""
    is_marked = "elementwise" in loop.params or "reduction" in loop.params
    return is_marked or loop.primitive is p.generate


class Carried(NamedTuple):
    """A value that goes round a loop."""

    start: Atom
    parameter: Var
    update: Atom
    result: Var


def state_of(eqn: JaxprEqn) -> list[Carried]:
    """What an equation carries, if it is a loop."""
    if (before := eqn.primitive.state) is None:
        return []
    body = body_of(eqn)
    starts, parameters = eqn.invars[before.operands :], body.invars[before.inputs :]
    return list(map(Carried, starts, parameters, body.outvars[before.outputs :], eqn.outvars))


def with_state(loop: JaxprEqn, state: list[Carried], eqns: list[JaxprEqn]) -> JaxprEqn:
    """A loop like this one, which carries that state through those equations."""
    before, old = loop.primitive.state, body_of(loop)
    assert before is not None
    body = region(
        [*old.invars[: before.inputs], *(each.parameter for each in state)],
        eqns,
        [*old.outvars[: before.outputs], *(each.update for each in state)],
    )
    operands = [*loop.invars[: before.operands], *(each.start for each in state)]
    results = [each.result for each in state]
    params = {**loop.params, "body": body}
    return equation(loop.primitive, operands, results, params, location_of(loop))


def joins(eqn: JaxprEqn) -> Iterator[tuple[Atom, Var]]:
    """Each value that a branch or a loop passes on, with a variable that it becomes."""
    if eqn.primitive is p.if_:
        for arm in regions(eqn):
            yield from zip(arm.outvars, eqn.outvars)
    for start, parameter, update, result in state_of(eqn):
        yield from itertools.product((start, update), (parameter, result))


class FreeVariables:
    """The variables that each equation uses, inside its regions too, computed once."""

    def __init__(self) -> None:
        self._of_region: dict[int, tuple[Jaxpr, dict[Var, None]]] = {}

    def of(self, eqn: JaxprEqn) -> dict[Var, None]:
        used = dict.fromkeys(atom for atom in eqn.invars if isinstance(atom, Var))
        for inner in regions(eqn):
            used.update(self.of_region(inner))
        return used

    def of_region(self, jaxpr: Jaxpr) -> dict[Var, None]:
        if id(jaxpr) not in self._of_region:
            used = dict.fromkeys(atom for atom in jaxpr.outvars if isinstance(atom, Var))
            for eqn in reversed(jaxpr.eqns):
                used.update(self.of(eqn))
                for var in eqn.outvars:
                    used.pop(var, None)
            for var in jaxpr.invars:
                used.pop(var, None)
            self._of_region[id(jaxpr)] = (jaxpr, used)
        return self._of_region[id(jaxpr)][1]


def keep_quiet(eqns: Sequence[JaxprEqn]) -> None:
    """Keep out of these loops the polls that would end the call at once."""
    for eqn in equations(region([], eqns, [])):
        if "quiet" in eqn.primitive.parameters:
            eqn.params["quiet"] = True
