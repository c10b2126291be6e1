"""Fuses a run of array operations row by row, where `fusion` cannot do so element by element.

    top = x.max(1); e = exp(x - top[:, None]); y = e / e.sum(1)[:, None]

Each of these needs only the same row of the ones before. One loop over the rows then keeps that
row in the cache, and what nothing else uses shrinks to a row.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.operations import Effect
from malt.ir.types import Atom, Handle, identity, is_handle
from malt.ir.walk import body_of, equations, location_of, regions, with_regions
from malt.ir.writing import Code, Names, fixed

_SHORTEST_ROW, _LONGEST_ROW, _LEAST_BYTES, _FEWEST_ROWS = 32, 1 << 15, 1 << 19, 8


def fuse_rows(jaxpr: Jaxpr) -> Jaxpr:
    uses = Counter(_handles_used(jaxpr))

    def fused(jaxpr: Jaxpr) -> Jaxpr:
        eqns: list[JaxprEqn] = []
        run: list[JaxprEqn] = []
        for eqn in jaxpr.eqns:
            made = {each.outvars[0] for each in run}
            if eqn.primitive.effect is Effect.NONE and made.isdisjoint(
                filter(is_handle, eqn.invars)
            ):
                eqns.append(eqn)
            elif run and _is_large(eqn) and _shared_axes([*run, eqn]):
                run.append(eqn)
            else:
                eqns += _joined(run, uses)
                run = [eqn] if _is_large(eqn) else []
                if not run:
                    eqns.append(eqn if eqn.primitive is p.generate else with_regions(eqn, fused))
        return region(jaxpr.invars, eqns + _joined(run, uses), jaxpr.outvars)

    return fused(jaxpr)


def _handles_used(jaxpr: Jaxpr) -> Iterator[Var]:
    yield from filter(is_handle, jaxpr.outvars)
    for eqn in jaxpr.eqns:
        yield from filter(is_handle, eqn.invars)
        for inner in regions(eqn):
            yield from _handles_used(inner)


def _is_large(eqn: JaxprEqn) -> bool:
    """Whether it is a `generate` with enough rows, and nothing but arithmetic and loads inside."""
    if (
        eqn.primitive is not p.generate
        or not eqn.invars
        or fixed(eqn.invars[0]) in range(_FEWEST_ROWS)
    ):
        return False
    return not any(is_handle(var) for each in equations(body_of(eqn)) for var in each.outvars)


def _shared_axes(run: Sequence[JaxprEqn]) -> int:
    """How many leading axes they have in common, along which each reads just its own place."""
    made, count = {eqn.outvars[0] for eqn in run}, min(len(eqn.invars) for eqn in run)
    for eqn in run:
        count = min(count, _agreement(run[0].invars, eqn.invars))
        for each in equations(body := body_of(eqn)):
            if not made.isdisjoint(filter(is_handle, each.invars)):
                is_load = each.primitive is p.load
                count = min(count, _agreement(each.invars[1:], body.invars) if is_load else 0)
    return count


def _agreement(a: Sequence[Atom], b: Sequence[Atom]) -> int:
    differing = (n for n, (x, y) in enumerate(zip(a, b)) if identity(x) != identity(y))
    return next(differing, min(len(a), len(b)))


def _joined(run: list[JaxprEqn], uses: Counter[Var]) -> list[JaxprEqn]:
    if len(run) < 2:
        return run
    axes = min(_shared_axes(run), max(len(eqn.invars) for eqn in run) - 1)
    widths = [[fixed(size) or math.inf for size in eqn.invars[axes:]] for eqn in run]
    width = max(map(math.prod, widths))
    rows = math.prod(fixed(size) or math.inf for size in run[0].invars[:axes])
    if not axes or not _SHORTEST_ROW <= width <= _LONGEST_ROW:
        return run
    if rows * width * run[0].outvars[0].aval.dtype.itemsize < _LEAST_BYTES:
        return run
    within = Counter(_handles_used(region([], run, [])))
    kept = [eqn for eqn in run if uses[eqn.outvars[0]] > within[eqn.outvars[0]]]
    code = Code(location_of(run[-1]))
    code.eqns += [equation(p.alloc, eqn.invars, eqn.outvars, {}, location_of(eqn)) for eqn in kept]
    temporary = {eqn.outvars[0] for eqn in run} - {eqn.outvars[0] for eqn in kept}

    def row(*outer: Atom) -> None:
        names: Names = {}
        for eqn in run:
            with code.located(eqn):
                _one_row(code, eqn, outer, temporary, names)

    code.nest(run[0].invars[:axes], row, independent=True, remark="fused row by row")
    return code.eqns


def _one_row(
    code: Code, eqn: JaxprEqn, outer: Sequence[Atom], temporary: set[Var], names: Names
) -> None:
    (array,), sizes = eqn.outvars, eqn.invars[len(outer) :]

    def narrowed(jaxpr: Jaxpr) -> Jaxpr:
        eqns = [
            equation(
                p.load, [e.invars[0], *e.invars[1 + len(outer) :]], e.outvars, {}, location_of(e)
            )
            if e.primitive is p.load and e.invars[0] in temporary
            else with_regions(e, narrowed)
            for e in jaxpr.eqns
        ]
        return region(jaxpr.invars, eqns, jaxpr.outvars)

    def element(*inner: Atom) -> list[Atom]:
        return code.run(narrowed(body_of(eqn)), [*outer, *inner], names)

    if array not in temporary:
        code.nest(sizes, lambda *i: code.store(array, *element(*i), *outer, *i), elementwise=True)
        return
    aval = Handle.dense_of(array.aval.dtype, array.aval.shape[len(outer) :])
    body = code.region([size.aval for size in sizes], element)
    (names[array],) = code.emit(p.generate, sizes, [aval], body=body)
