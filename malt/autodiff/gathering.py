"""The adjoint of a stencil, as a stencil.

Scattering to `u[i - 1]`, `u[i]` and `u[i + 1]` on each trip neither vectorises nor threads.
Gathering into each element what its neighbours' trips owe it does both.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

from malt.autodiff.linearity import plus
from malt.autodiff.survey import Survey
from malt.autodiff.windows import Window, windows_of
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.dtypes import INT
from malt.ir.jax_api import JaxprEqn, Var
from malt.ir.types import is_literal, scalar
from malt.ir.walk import body_of, regions
from malt.tracing.core.array import Array
from malt.tracing.core.context import current
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    atom_of,
    cast,
    maximum,
    minimum,
    python_value,
    select,
)

_SHORTEST = 16


def stencils_of(loop: JaxprEqn, survey: Survey) -> list[Window]:
    """The windows worth gathering into, if this flat loop is a perfect nest of unordered trips."""
    depth, inner = 0, [loop]
    while len(inner) == 1 and inner[0].primitive is p.for_:
        last, depth = inner[0], depth + 1
        if not survey.is_unordered(last):
            return []
        inner = [eqn for eqn in body_of(last).eqns if survey.is_relevant(eqn)]
    count, stores = last.invars[0], [eqn for eqn in inner if eqn.primitive is p.store]
    if any(map(regions, inner)) or any(store is not inner[-1] for store in stores):
        return []
    if is_literal(count) and count.val < _SHORTEST:
        return []
    return [
        window
        for window in dict.fromkeys(windows_of(loop, survey).values())
        if window.loops[-1] is last
        and window.moving == list(range(depth))
        and len({shift for var, shift in window.shifts.items() if survey.activity.is_active(var)})
        > 1
    ]


def gather(
    target: Array,
    counts: Sequence[Size],
    offsets: dict[Var, list[int]],
    owed: Callable[[Var, list[Size]], Scalar],
) -> None:
    """Add to each element of a window `owed(load, trip)` for each load and trip that read it."""
    widths = [max(axis) for axis in zip(*offsets.values())]

    flags = {"elementwise": True, "outlined": True}

    def add(index: list[Size], term: Callable[[Var, list[Size]], Scalar]) -> None:
        terms = (term(var, [i - k for i, k in zip(index, shift)]) for var, shift in offsets.items())
        total = functools.reduce(functools.partial(plus, reorder=True), terms)
        target.store(index, plus(target.load(*index), total, reorder=True))

    def at_edge(var: Var, trip: list[Size]) -> Scalar:
        nearest = [minimum(maximum(i, 0), count - 1) for i, count in zip(trip, counts)]
        is_inside = _all(i == j for i, j in zip(trip, nearest))
        change = owed(var, nearest)
        return select(is_inside, change, cast(0, change.dtype))

    def rows(outer: list[Size]) -> None:
        if len(outer) < target.ndim - 1:
            return _repeat(target.sizes[len(outer)], lambda i: rows([*outer, i]), **flags)
        is_inner = _all((i >= k) & (i < count) for i, k, count in zip(outer, widths, counts))
        first = widths[-1]
        length = select(is_inner, maximum(counts[-1] - first, 0), 0)
        _repeat(length, lambda j: add([*outer, j + first], owed), **flags)
        edges = target.sizes[-1] - length
        _repeat(edges, lambda j: add([*outer, select(j < first, j, j + length)], at_edge))

    rows([])


def _all(conditions: Iterable[Condition]) -> Condition:
    return functools.reduce(operator.and_, conditions, True)


def _repeat(count: Size, trip: Callable[[Size], None], **params: bool) -> None:
    """A loop that assumes nothing of its count: values from outside it are obtained meanwhile."""
    builder = current().builder
    with builder.inside(Block()) as block:
        trip(python_value(builder.parameter(scalar(INT))))
    builder.emit(p.for_, [atom_of(count)], body=block.finish([]), **params)
