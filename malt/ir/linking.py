"""Makes one program of a jaxpr and the functions that it calls.

As they are traced, functions use the program's outermost variables, and take parameters that they
may not need. Afterwards each takes just what it uses, and its `Callee` says what a call may do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.callee import Callee
from malt.ir.costs import typical_work
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.types import is_handle
from malt.ir.walk import FreeVariables, body_of, equations, has_answer, location_of, with_regions
from malt.runtime.native.layout import PART_OUTBOX

Bodies = Mapping[Callee, Jaxpr]


def calls_in(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    return (eqn for eqn in equations(jaxpr) if eqn.primitive is p.call)


def callees_from(jaxpr: Jaxpr, bodies: Bodies) -> list[Callee]:
    """The functions that a region may call, directly or not. Callers tend to come first."""
    found: dict[Callee, None] = {}
    pending = [jaxpr]
    while pending:
        for callee in (eqn.params["callee"] for eqn in calls_in(pending.pop(0))):
            if callee not in found:
                found[callee] = None
                pending.append(bodies[callee])
    return list(found)


def functions_of(program: Jaxpr) -> list[JaxprEqn]:
    return [eqn for eqn in program.eqns if eqn.primitive is p.function]


def bodies_of(program: Jaxpr) -> list[Jaxpr]:
    """Its own, and those of its functions."""
    return [program, *map(body_of, functions_of(program))]


def every_equation(program: Jaxpr) -> Iterator[JaxprEqn]:
    """With those of its functions."""
    for jaxpr in bodies_of(program):
        yield from equations(jaxpr)


def with_functions(program: Jaxpr, rewrite: Callable[[JaxprEqn], Mapping[str, object]]) -> Jaxpr:
    """The program, with the parameters that `rewrite` gives for each of its functions."""
    eqns = [
        equation(p.function, [], [], {**eqn.params, **rewrite(eqn)}, None)
        if eqn.primitive is p.function
        else eqn
        for eqn in program.eqns
    ]
    return region(program.invars, eqns, program.outvars)


def link(main: Jaxpr, bodies: Bodies) -> Jaxpr:
    if not bodies:
        return main
    callees = callees_from(main, bodies)[::-1]
    inputs: dict[Callee, dict[Var, None]] = {callee: {} for callee in callees}

    def passing_inputs(jaxpr: Jaxpr) -> Jaxpr:
        eqns = [
            with_inputs(eqn) if eqn.primitive is p.call else with_regions(eqn, passing_inputs)
            for eqn in jaxpr.eqns
        ]
        return region(jaxpr.invars, eqns, jaxpr.outvars)

    def with_inputs(call: JaxprEqn) -> JaxprEqn:
        callee = call.params["callee"]
        given = dict(zip(bodies[callee].invars, call.invars))
        operands = [given.get(var, var) for var in inputs[callee]]
        return equation(p.call, operands, call.outvars, call.params, location_of(call))

    closed: dict[Callee, Jaxpr] = {}
    count = -1
    while count != (count := sum(map(len, inputs.values()))):
        for callee in callees:
            body = passing_inputs(bodies[callee])
            inputs[callee].update(FreeVariables().of_region(region([], body.eqns, body.outvars)))
            closed[callee] = region(list(inputs[callee]), body.eqns, body.outvars)
    _summarise(closed)
    functions = [
        equation(p.function, [], [], {"callee": callee, "body": body}, None)
        for callee, body in closed.items()
    ]
    return region(main.invars, [*functions, *passing_inputs(main).eqns], main.outvars)


def _summarise(bodies: Bodies) -> None:
    for callee, body in bodies.items():
        reached = callees_from(body, bodies)
        inside = [eqn for each in {callee, *reached} for eqn in equations(bodies[each])]
        callee.parameters = [var.aval for var in body.invars]
        callee.origins = [frozenset() for _ in callee.results]
        callee.is_recursive = callee in reached
        callee.has_tables = any(
            eqn.primitive in (p.stash, p.fetch) or has_answer(eqn) for eqn in inside
        )
        callee.is_reentrant = all(map(_is_reentrant, inside))
        callee.work = typical_work(body)
    while any([_widen(callee, body) for callee, body in bodies.items()]):  # noqa: C419
        continue


def _is_reentrant(eqn: JaxprEqn) -> bool:
    if eqn.primitive is p.exit_:
        return 2 * len(eqn.invars[1:]) <= PART_OUTBOX and not any(map(is_handle, eqn.invars))
    if eqn.primitive is p.poll:
        return not eqn.outvars
    return (
        eqn.params.get("reentrant")
        or eqn.primitive not in (p.extern, p.send)
        and not _calls_out(eqn)
    )


def _calls_out(eqn: JaxprEqn) -> bool:
    return eqn.primitive is p.contract and not all(map(_is_reentrant, equations(body_of(eqn))))


def _widen(callee: Callee, body: Jaxpr) -> bool:
    """Add what follows from the summaries so far. Gives whether there was anything."""
    aliasing, before = Aliasing(body, arguments_overlap=True), (callee.writes, callee.origins)
    positions = {var: position for position, var in enumerate(body.invars)}
    callee.writes = tuple(sorted(positions[var] for var in aliasing.written_arguments()))
    found = [set(aliasing.origins([atom])) if is_handle(atom) else set() for atom in body.outvars]
    own = [origins - positions.keys() for origins in found]
    callee.origins = [
        frozenset(positions[var] for var in origins & positions.keys())
        | {-1 - min(m, n) for m, other in enumerate(own) if other & own[n]}
        for n, origins in enumerate(found)
    ]
    return before != (callee.writes, callee.origins)
