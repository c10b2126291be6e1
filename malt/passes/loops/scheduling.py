"""Chooses the order of a nest's trips, for the caches and for vectors.

It looks at the two or three innermost loops of a nest, and does the first that is legal and pays:

- A product of tiles: two independent loops around a sum are jammed, and the sums stay in registers.
- An interchange, so that the innermost loop walks along memory.
- A jam of the loop around one that jumps through memory, or that waits for its own last trip.
"""

from __future__ import annotations

from collections.abc import Callable

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.costs import cost_of, is_costly, most_work, weight
from malt.ir.dependence import Loop, Step, is_plain, may_change
from malt.ir.jax_api import Jaxpr, JaxprEqn, equation, region
from malt.ir.operations import Effect
from malt.ir.types import Atom, is_inexact, literal
from malt.ir.walk import FreeVariables, body_of, handle_of, location_of, rewritten_where_hot
from malt.ir.writing import Code, Names, fixed
from malt.passes.loops.jamming import accumulators, in_registers, is_fused, is_straight, jammed

_LINE = 64
"""Bytes in a line of the cache, and in two of the vectors of most processors."""
_ROWS = 4
"""So many sums at once hide the time of an addition, and fit in the registers."""
_PANEL = 4
"""Lines, of each row of the operand that a tile reads by columns, that stay in the cache."""
_FEWEST_TRIPS, _LEAST_WORK, _PANELS = 8, 4000, 8
_LONGEST_BODY, _LONGEST_TILED, _LONGEST_NEST, _LONGEST_TAIL = 24, 12, 80, 25
"""In operations. Each is copied up to 64 times."""


def schedule(jaxpr: Jaxpr, arguments_overlap: bool) -> Jaxpr:
    aliasing = Aliasing(jaxpr, arguments_overlap)

    def rewrite(eqn: JaxprEqn) -> list[JaxprEqn] | None:
        if not _may_pay(eqn):
            return None
        loop = Loop(eqn, aliasing)
        if not eqn.outvars and is_plain(eqn):
            found = _tiled(loop) or _interchanged(loop) or _side_by_side(loop)
            if found or loop.is_independent:
                return found
        return _heads_side_by_side(loop)

    return rewritten_where_hot(jaxpr, rewrite)


def _may_pay(eqn: JaxprEqn) -> bool:
    if eqn.primitive is not p.for_ or eqn.params.get("guarded") or "quiet" in eqn.params:
        return False
    if not any(each.primitive is p.for_ and is_plain(each) for each in body_of(eqn).eqns):
        return False
    return most_work(region([], [eqn], [])) >= _LEAST_WORK


def _is_long(loop: Loop, trips: int = 0) -> bool:
    count = fixed(loop.count)
    return count is None or count >= (trips or _FEWEST_TRIPS)


def _inner_loops(loop: Loop) -> list[Loop]:
    return [Loop(eqn, loop.aliasing) for eqn in loop.body.eqns if eqn.primitive is p.for_]


def _only_inner(loop: Loop) -> Loop | None:
    """The loop that is its whole body, but for arithmetic and loads that could be repeated."""
    *prelude, last = loop.body.eqns or [loop.eqn]
    if last is loop.eqn or last.primitive is not p.for_ or last.outvars:
        return None
    if fixed(last.invars[0]) is None and last.invars[0] in loop.defined:
        return None
    for eqn in prelude:
        is_steady = eqn.primitive is p.load and not loop.writes_to(handle_of(eqn))
        if not is_steady and (eqn.primitive.effect is not Effect.NONE or is_costly(eqn)):
            return None
    return Loop(last, loop.aliasing)


def _swapped(outer: Loop, inner: Loop) -> JaxprEqn:
    code = Code()

    def trip(inner_index: Atom, outer_index: Atom) -> None:
        names: Names = {outer.index: outer_index}
        code.copy(outer.body.eqns[:-1], names)
        code.run(inner.body, [inner_index], names)

    def across(index: Atom) -> None:
        with code.located(outer.eqn):
            code.loop(outer.count, lambda other: trip(index, other), **_flags(outer))

    with code.located(inner.eqn):
        code.loop(inner.count, across, **_flags(inner), remark="interchanged")
    return code.eqns[0]


def _flags(loop: Loop) -> dict[str, object]:
    """Those that hold in any order."""
    return {name: True for name in ("quiet", "outlined") if name in loop.eqn.params}


def _jumps(loop: Loop, innermost: Loop, outer: Loop) -> int:
    """How many of the innermost loop's accesses would jump, if this one were innermost."""
    accesses = {outer.access(e) for e in innermost.inside if e.primitive in (p.load, p.store)}
    return sum(loop.step(each) is Step.FAR for each in accesses)


def _interchanged(outer: Loop) -> list[JaxprEqn] | None:
    inner = _only_inner(outer)
    if inner is None or not _is_long(outer) or not _is_long(inner):
        return None
    if any(eqn.primitive.is_loop for eqn in inner.inside):
        return None
    if _jumps(outer, inner, outer) >= _jumps(inner, inner, outer):
        return None
    if not outer.may_swap_with(inner.eqn):
        return None
    swapped = _swapped(outer, inner)
    now_inner = Loop(body_of(swapped).eqns[-1], outer.aliasing)
    if inner.is_independent and not now_inner.is_independent:  # it would wait for itself
        return _side_by_side(Loop(swapped, outer.aliasing))
    return [swapped]


def _kernels(loop: Loop, longest: int) -> list[Loop]:
    """Its inner loops, if all of them are short bodies that its trips can go through together."""
    inner = _inner_loops(loop)
    if sum(eqn.primitive.is_loop for eqn in loop.inside) != len(inner):
        return []
    if sum(map(cost_of, loop.inside)) > _LONGEST_NEST or not loop.is_independent:
        return []
    for each in inner:
        is_short = sum(map(cost_of, each.inside)) <= longest and not any(
            map(is_costly, each.inside)
        )
        if not (is_short and is_straight(each.eqn) and is_fused(each.eqn, loop.moving)):
            return []
    return inner if any(map(_is_long, inner)) else []


def _steps(loop: Loop, kernel: Loop) -> set[tuple[Step, Step]]:
    """For each access of the kernel, its step in the loop and in the kernel."""
    accesses = (loop.access(e) for e in kernel.inside if e.primitive in (p.load, p.store))
    return {(loop.step(each), kernel.step(each)) for each in accesses}


def _waits(kernel: Loop) -> bool:
    """Whether each trip needs a float from the one before, in an order that LLVM must keep."""
    if "reduction" in kernel.eqn.params or "elementwise" in kernel.eqn.params:
        return False
    return any(map(is_inexact, [*kernel.eqn.outvars, *kernel.carriers()]))


def _per_line(kernel: Loop) -> int:
    """How many of its elements are in a line of the cache, or 16 if they are narrower than that."""
    return _LINE // max([4, *(each.handle.aval.dtype.itemsize for each in kernel.accesses)])


def _with_body(loop: Loop, rewrite: Callable[[JaxprEqn], list[JaxprEqn]]) -> Loop:
    eqns = [new for eqn in loop.body.eqns for new in rewrite(eqn)]
    params = {**loop.eqn.params, "body": region(loop.body.invars, eqns, [])}
    return Loop(equation(p.for_, [loop.count], [], params, location_of(loop.eqn)), loop.aliasing)


def _lanes(loop: Loop) -> int:
    kernels = _inner_loops(loop)
    is_along = all(across is not Step.FAR for each in kernels for across, _ in _steps(loop, each))
    return min(map(_per_line, kernels)) // 2 if is_along else 0


def _jammed(loop: Loop, width: int, remark: str) -> list[JaxprEqn]:
    def promoted(eqn: JaxprEqn) -> list[JaxprEqn]:
        return in_registers(Loop(eqn, loop.aliasing)) if is_straight(eqn) else [eqn]

    return jammed(_with_body(loop, promoted), width, remark, _lanes(loop))


def _width(loop: Loop) -> int:
    """How many of its trips should run side by side, or 0."""
    kernels = _kernels(loop, _LONGEST_BODY)
    steps = set().union(*(_steps(loop, each) for each in kernels))
    if (Step.ADJACENT, Step.FAR) in steps:
        width = min(map(_per_line, kernels))
        width *= 2 if _lanes(loop) and _is_long(loop, 4 * width) else 1
    else:
        width = _ROWS if any(map(_waits, kernels)) else 0
    return width if _is_long(loop, width) else 0


def _side_by_side(loop: Loop) -> list[JaxprEqn] | None:
    width = _width(loop)
    return _jammed(loop, width, f"{width} trips side by side") if width else None


def _heads_side_by_side(loop: Loop) -> list[JaxprEqn] | None:
    """For a loop that first computes, as for a distance, and only then checks or keeps that."""
    eqns = loop.body.eqns
    length = 1 + max(n for n, eqn in enumerate(eqns) if eqn.primitive is p.for_)
    head, tail = region([loop.index], eqns[:length], []), region([], eqns[length:], [])
    if not all(map(is_plain, head.eqns)) or weight(tail.eqns) > _LONGEST_TAIL:
        return None
    if not FreeVariables().of_region(head).keys().isdisjoint(loop.body.invars):
        return None
    alone = Loop(equation(p.for_, [loop.count], [], {"body": head}, None), loop.aliasing)
    if may_change(eqns, [each.handle for each in alone.accesses], loop.aliasing):
        return None
    width = min(_width(alone), 2 * _ROWS)
    return (
        jammed(loop, width, f"{width} trips side by side", _lanes(alone), length) if width else None
    )


def _with_sum_inside(loop: Loop) -> Loop:
    """For `for k: for j: c[j] += ...`, the nest with `k` inside."""
    inner = _only_inner(loop)
    if inner is None or loop.is_independent or not is_straight(inner.eqn):
        return loop
    if not loop.may_swap_with(inner.eqn):
        return loop
    return Loop(_swapped(loop, inner), loop.aliasing)


def _tiled(rows: Loop) -> list[JaxprEqn] | None:
    written = _only_inner(rows)
    if written is None or not _is_long(rows) or not rows.is_independent:
        return None
    columns = _with_sum_inside(written)
    kernels = _kernels(columns, _LONGEST_TILED)
    if len(kernels) != 1 or not is_fused((kernel := kernels[0]).eqn, rows.moving):
        return None
    if fixed(columns.count) is None and columns.count in rows.defined:
        return None
    if len(accumulators(kernel)) + sum(map(is_inexact, kernel.eqn.outvars)) > 1:
        return None
    nest = _with_body(rows, lambda eqn: [columns.eqn if eqn is written.eqn else eqn])
    steps = _steps(columns, kernel)
    is_reused = any(
        across is Step.NONE and down is not Step.NONE for across, down in _steps(nest, kernel)
    )
    if not is_reused or not kernel.eqn.outvars and not accumulators(kernel):
        return None
    if all(across is not Step.FAR for across, _ in steps):
        width = _per_line(kernel)
    elif _waits(kernel):
        width = 2
    else:
        return None
    return _in_panels(nest, columns, width) if _is_long(columns, width) else None


def _in_panels(rows: Loop, columns: Loop, width: int) -> list[JaxprEqn]:
    """All the rows go through a few of the columns, before the next few."""
    code, aliasing = Code(location_of(columns.eqn)), rows.aliasing
    remark = f"in tiles of {_ROWS} by {width}"

    def panel(first: Atom, length: Atom) -> None:
        def narrowed(eqn: JaxprEqn) -> list[JaxprEqn]:
            if eqn is not columns.eqn:
                return [eqn]
            inner = Code(location_of(eqn))
            inner.loop(length, lambda n: inner.run(columns.body, [inner.add(n, first)]))
            return _jammed(Loop(inner.eqns[0], aliasing), width, remark)

        code.eqns += jammed(_with_body(rows, narrowed), _ROWS, remark)

    size = _PANEL * max(width, _LINE // 8)
    if _is_long(columns, _PANELS * size):
        code.in_blocks(columns.eqn, size, panel)
    else:
        panel(literal(0), columns.count)
    return code.eqns
