"""Computes `A @ x` and `y @ A` in one sweep, as a large matrix takes longer to read than to use.

The second may be `(A @ x) @ A`. Slabs of rows have sums of their own, so they can run on threads,
and the result does not depend on how many there are.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.dependence import may_change, may_exit
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, region
from malt.ir.operations import Effect
from malt.ir.types import Atom, as_var, handle_type, is_literal, literal
from malt.ir.walk import FreeVariables, location_of, with_regions
from malt.ir.writing import Code, fixed, renamed

_SLABS, _ROWS = 8, 4
_FEWEST_ROWS, _FEWEST_COLUMNS, _FEWEST_ELEMENTS = 128, 64, 1 << 18
_FARTHEST = 60
"""Equations between the two."""


def pair_products(jaxpr: Jaxpr, aliasing: Aliasing) -> Jaxpr:
    eqns = list(jaxpr.eqns)
    position = 0
    while position < len(eqns):
        if _is_candidate(eqns[position]):
            eqns[position:] = _paired(eqns[position], eqns[position + 1 :], aliasing)
        position += 1
    old = set(map(id, jaxpr.eqns))  # `aliasing` knows nothing of what is new
    inside = functools.partial(pair_products, aliasing=aliasing)
    eqns = [with_regions(eqn, inside) if id(eqn) in old else eqn for eqn in eqns]
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _is_candidate(eqn: JaxprEqn) -> bool:
    if eqn.primitive is not p.contract or eqn.params["kind"] not in ("matvec", "vecmat"):
        return False
    matrix = handle_type(_operands(eqn)[0])
    rows, columns = (math.inf if size is None else size for size in matrix.shape)
    is_large = rows >= _FEWEST_ROWS and columns >= _FEWEST_COLUMNS
    return is_large and rows * columns >= _FEWEST_ELEMENTS and matrix.dtype.kind == "f"


def _operands(product: JaxprEqn) -> tuple[Var, Var]:
    """The matrix, whose rows are contiguous, and the vector."""
    a, b = map(as_var, product.invars[:2])
    return (a, b) if product.params["kind"] == "matvec" else (b, a)


def _paired(first: JaxprEqn, later: list[JaxprEqn], aliasing: Aliasing) -> list[JaxprEqn]:
    matrix = _operands(first)[0]
    for position, second in enumerate(later[:_FARTHEST]):
        is_other = _is_candidate(second) and second.params["kind"] != first.params["kind"]
        if is_other and _operands(second)[0] is matrix:
            between = later[:position]
            needed = _needed(first, between, second, aliasing)
            if needed is not None:
                rest = [eqn for eqn in between if not any(eqn is each for each in needed)]
                return [*needed, *_both(first, second), *rest, *later[position + 1 :]]
    return [first, *later]


def _needed(
    first: JaxprEqn, between: list[JaxprEqn], second: JaxprEqn, aliasing: Aliasing
) -> list[JaxprEqn] | None:
    """What must come with the second, if it can move up to the first."""
    if may_exit(between) or may_change(between, _operands(second), aliasing):
        return None
    wanted, needed = set(FreeVariables().of(second)), list[JaxprEqn]()
    is_chained = first.params["kind"] == "matvec" and _operands(second)[1] is first.outvars[0]
    wanted.difference_update(first.outvars if is_chained else ())
    for eqn in reversed(between):
        if not wanted.isdisjoint(eqn.outvars):
            if eqn.primitive.effect is not Effect.NONE:
                return None
            needed.insert(0, eqn)
            wanted.update(atom for atom in eqn.invars if not is_literal(atom))
    return None if first.outvars[0] in wanted else needed


def _both(first: JaxprEqn, second: JaxprEqn) -> list[JaxprEqn]:
    code, results = Code(location_of(second)), [*first.outvars, *second.outvars]
    rows, columns = (code.size(_operands(first)[0], axis) for axis in (0, 1))

    def together() -> list[Var]:
        is_in_order = first.params["kind"] == "matvec"
        found = _sweep(code, *((first, second) if is_in_order else (second, first)))
        return found if is_in_order else found[::-1]

    def apart() -> list[Atom]:
        code.copy([first, second], names := dict[Var, Atom]())
        return renamed(results, names)

    if fixed(rows) is not None and fixed(columns) is not None:
        sweep = code.region((), together)
        code.defines = dict(zip(sweep.outvars, results))
        code.run(sweep, ())
        return code.eqns
    is_large = code.test(p.le, _FEWEST_ELEMENTS, code.apply(p.mul, rows, columns))
    for least, size in (_FEWEST_ROWS, rows), (_FEWEST_COLUMNS, columns):
        is_large = code.test(p.and_, is_large, code.test(p.le, least, size))
    code.branch(is_large, together, apart, [var.aval for var in results])
    code.name_results(results)
    return code.eqns


def _sweep(code: Code, by_rows: JaxprEqn, by_columns: JaxprEqn) -> list[Var]:
    (matrix, x), (_, y) = _operands(by_rows), _operands(by_columns)
    rows, columns, dtype = by_rows.invars[2], by_columns.invars[2], matrix.aval.dtype
    dots, zero = code.allocate(dtype, rows), literal(0, dtype)
    sums = code.allocate(dtype, _SLABS, columns)

    def plus_product(total: Atom, a: Atom, b: Atom) -> Atom:
        return code.apply(p.add, total, code.apply(p.mul, a, b, reorder=True), reorder=True)

    def group(slab: Atom, first: Atom, height: int) -> None:
        places = [code.add(first, n) for n in range(height)]

        def dot(j: Atom, *totals: Atom) -> list[Atom]:
            factor = code.load(x, j)
            return [
                plus_product(t, code.load(matrix, i, j), factor) for t, i in zip(totals, places)
            ]

        def add(j: Atom, factors: Sequence[Atom]) -> None:
            total: Atom = code.load(sums, slab, j)
            for i, factor in zip(places, factors):
                total = plus_product(total, code.load(matrix, i, j), factor)
            code.store(sums, total, slab, j)

        def both(j: Atom, *totals: Atom) -> list[Atom]:
            add(j, factors)
            return dot(j, *totals)

        if y is by_rows.outvars[0]:
            totals = code.loop(columns, dot, [zero] * height, reduction=True)
            code.loop(columns, lambda j: add(j, totals), elementwise=True)
        else:
            factors = [code.load(y, i) for i in places]
            totals = code.loop(columns, both, [zero] * height, reduction=True)
        for i, total in zip(places, totals):
            code.store(dots, total, i)

    def slab(number: Atom) -> None:
        start = code.div(code.mul(rows, number), _SLABS)
        length = code.sub(code.div(code.mul(rows, code.add(number, 1)), _SLABS), start)
        groups = code.div(code.min(length, rows), _ROWS)
        done = code.mul(groups, _ROWS)
        code.loop(columns, lambda j: code.store(sums, zero, number, j), elementwise=True)
        code.loop(groups, lambda n: group(number, code.add(start, code.mul(n, _ROWS)), _ROWS))
        code.loop(
            code.sub(length, done), lambda n: group(number, code.add(code.add(start, done), n), 1)
        )

    def gather(j: Atom) -> None:
        total: Atom = zero
        for number in range(_SLABS):
            total = code.apply(p.add, total, code.load(sums, number, j))
        code.store(result, total, j)

    code.loop(_SLABS, slab, independent=True, remark="two products in one sweep of the matrix")
    result = code.allocate(dtype, columns)
    code.loop(columns, gather, elementwise=True)
    return [dots, result]
