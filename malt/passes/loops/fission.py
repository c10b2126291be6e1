"""Splits a loop into a heavy part whose trips are independent, and a light one that keeps order.

    for i: total += f(x[i])     ->      for i: terms[i] = f(x[i])
                                        for i: total += terms[i]

The first can then run on threads, and the sum or the scatter has the same bits as before. It goes
block by block, so that the terms stay in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.costs import most_work, typical_work
from malt.ir.dependence import Loop
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.operations import Effect
from malt.ir.types import Atom, identity, is_handle, is_literal, literal
from malt.ir.walk import (
    FreeVariables,
    body_of,
    equations,
    handle_of,
    location_of,
    regions,
    rewritten_where_hot,
    state_of,
)
from malt.ir.writing import Code, Names, fixed, renamed
from malt.passes.parallel import WORTHWHILE

_BLOCK = 8192
_LEAST_HEAVY, _RATIO, _MOST_TERMS = 24, 6, 6


def split_loops(jaxpr: Jaxpr, arguments_overlap: bool) -> Jaxpr:
    aliasing = Aliasing(jaxpr, arguments_overlap)

    def rewrite(eqn: JaxprEqn) -> list[JaxprEqn] | None:
        return _split(Loop(_with_counts_apart(eqn), aliasing)) if _may_split(eqn) else None

    return rewritten_where_hot(jaxpr, rewrite, deepest=1)


def _may_split(eqn: JaxprEqn) -> bool:
    if eqn.primitive is not p.for_ or len(eqn.params) > 1 or any(map(is_handle, eqn.outvars)):
        return False
    if fixed(eqn.invars[0]) in range(8) or most_work(region([], [eqn], [])) < WORTHWHILE:
        return False
    return all(map(_is_understood, equations(body_of(eqn))))


def _is_understood(eqn: JaxprEqn) -> bool:
    if eqn.primitive is p.call:
        callee = eqn.params["callee"]
        return callee.is_reentrant and not callee.has_tables and not callee.writes
    if eqn.primitive is p.exit_:
        return not any(map(is_handle, eqn.invars))
    if eqn.primitive in (p.fetch, p.unshare, p.grow, p.record, p.contract):
        return False
    return eqn.primitive is p.store or eqn.primitive.effect is not Effect.WRITE


def _inside(eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    return list(equations(region([], eqns, [])))


def _split(loop: Loop) -> list[JaxprEqn] | None:
    free, aliasing = FreeVariables(), loop.aliasing
    own = {eqn.outvars[0] for eqn in loop.inside if eqn.primitive.allocates}
    loop = Loop(loop.eqn, aliasing, lambda handle: not own.issuperset(aliasing.origins([handle])))
    carriers, late = loop.carriers(), set(loop.body.invars[1:])
    heavy, light = list[JaxprEqn](), list[JaxprEqn]()
    for eqn in loop.body.eqns:
        used = free.of(eqn)
        touches = any(aliasing.may_alias(a, b) for a in filter(is_handle, used) for b in carriers)
        (light if touches or not late.isdisjoint(used) else heavy).append(eqn)
        late.update(eqn.outvars if light[-1:] == [eqn] else ())
    needed = free.of_region(region([], light, loop.body.outvars))
    terms = [var for eqn in heavy for var in eqn.outvars if var in needed]
    if not light or len(terms) > _MOST_TERMS or any(map(is_handle, terms)):
        return None
    heavy_work, light_work = (typical_work(region([], each, [])) for each in (heavy, light))
    if heavy_work < max(_LEAST_HEAVY, _RATIO * light_work) or not _are_apart(
        heavy, light, aliasing
    ):
        return None
    return _in_two(loop, heavy, light, terms)


def _are_apart(heavy: list[JaxprEqn], light: list[JaxprEqn], aliasing: Aliasing) -> bool:
    """Whether nothing could tell that the light part lags, not even an error."""
    first, second = _inside(heavy), _inside(light)
    if any(eqn.primitive in (p.exit_, p.call, p.while_) for eqn in second):
        return False
    lagging = [handle_of(eqn) for eqn in second if eqn.primitive is p.store]
    if any(eqn.primitive in (p.exit_, p.call) for eqn in first):
        if not all(map(aliasing.is_private, lagging)):
            return False
    early = [handle_of(eqn) for eqn in first if eqn.primitive is p.store]
    for targets, others in (early, second), (lagging, first):
        used = {atom for eqn in others for atom in eqn.invars if is_handle(atom)}
        if any(aliasing.may_alias(a, b) for a in targets for b in used):
            return False
    return True


def _in_two(
    loop: Loop, heavy: list[JaxprEqn], light: list[JaxprEqn], terms: list[Var]
) -> list[JaxprEqn]:
    code = Code(location_of(loop.eqn))
    room = code.min(code.max(loop.count, 0), _BLOCK)
    columns = [code.allocate(var.aval.dtype, room) for var in terms]

    def block(first: Atom, length: Atom, *state: Atom) -> list[Var]:
        def compute(n: Atom) -> None:
            code.copy(heavy, names := {loop.index: code.add(n, first)})
            for column, term in zip(columns, renamed(terms, names)):
                code.store(column, term, n)

        def apply(n: Atom, *state: Atom) -> list[Atom]:
            names: Names = dict(zip(loop.body.invars, [code.add(n, first), *state]))
            names.update((term, code.load(column, n)) for term, column in zip(terms, columns))
            code.copy(light, names)
            return renamed(loop.body.outvars, names)

        code.loop(length, compute)
        return code.loop_like(loop.eqn, length, apply, state)

    remark = "split from the part that keeps its order"
    code.in_blocks(loop.eqn, _BLOCK, block, loop.eqn.invars[1:], remark=remark)
    code.name_results(loop.eqn.outvars)
    return code.eqns


def _with_counts_apart(loop: JaxprEqn) -> JaxprEqn:
    """The loop, with inner loops that count from 0 instead of from its running total."""
    body, code = body_of(loop), Code(location_of(loop))
    for eqn in body.eqns:
        counts = [
            each
            for each in (state_of(eqn) if eqn.primitive is p.for_ else ())
            if each.start in body.invars[1:]
            and each.result.aval.dtype.kind in "iu"
            and _only_adds(body_of(eqn), each.parameter, each.update)
        ]
        if not counts:
            code.eqns.append(eqn)
            continue
        parts = {each.result: Var(each.result.aval) for each in counts}
        starts = [
            literal(0, each.result.aval.dtype) if each.result in parts else each.start
            for each in state_of(eqn)
        ]
        results = [parts.get(var, var) for var in eqn.outvars]
        code.eqns.append(
            equation(p.for_, [eqn.invars[0], *starts], results, eqn.params, location_of(eqn))
        )
        for each in counts:
            code.apply(p.add, each.start, parts[each.result])
            code.name_results([each.result])
    params = {**loop.params, "body": region(body.invars, code.eqns, body.outvars)}
    return equation(p.for_, loop.invars, loop.outvars, params, location_of(loop))


def _only_adds(jaxpr: Jaxpr, total: Var, output: Atom) -> bool:
    """Whether a region gives this output as the total plus terms, and does not look at either."""
    free = FreeVariables()
    passed = [total]
    for eqn in jaxpr.eqns:
        if free.of(eqn).keys().isdisjoint(passed):
            continue
        following = _next_total(eqn, passed[-1])
        if following is None or not free.of(eqn).keys().isdisjoint(passed[:-1]):
            return False
        passed.append(following)
    leaving = [atom for atom in jaxpr.outvars if not is_literal(atom) and atom in passed]
    return output is passed[-1] and len(leaving) == 1


def _next_total(eqn: JaxprEqn, total: Var) -> Var | None:
    uses = [n for n, atom in enumerate(eqn.invars) if identity(atom) is total]
    if eqn.primitive is p.add:
        return eqn.outvars[0] if len(uses) == 1 else None
    if eqn.primitive is p.if_:
        for number, result in enumerate(eqn.outvars):
            if all(_only_adds(arm, total, arm.outvars[number]) for arm in regions(eqn)):
                return result
    if eqn.primitive is p.for_ and len(uses) == 1 and uses[0] > 0:
        carried = state_of(eqn)[uses[0] - 1]
        is_hidden = total not in FreeVariables().of_region(body_of(eqn))
        if is_hidden and _only_adds(body_of(eqn), carried.parameter, carried.update):
            return carried.result
    return None
