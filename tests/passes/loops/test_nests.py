"""Nests of loops are reshaped where that is legal, and keep their bits."""

import math

import numpy as np
import pytest
from ir_text import after, assert_becomes, assert_stays, parse
from oracle import check, sample
from tiers import sweep

from malt.ir.aliasing import Aliasing
from malt.ir.dependence import Loop
from malt.ir.printing import show
from malt.ir.walk import body_of
from malt.passes.sequence import CHECKS, SCHEDULE


def shifted(rows, columns):
    """`a[j + 1, i + 1] = a[j + 1 + rows, i + 1 + columns]`, with `j` innermost."""
    return f"""a:&f64[999,999].
    for[body={{ i:i64.
        for[body={{ j:i64.
            r:i64 = add[exact=True] j {1 + rows}
            c:i64 = add[exact=True] i {1 + columns}
            v:f64 = load a r c
            p:i64 = add[exact=True] j 1
            q:i64 = add[exact=True] i 1
            store a v p q
          in () }}] 900
      in () }}] 900"""


@pytest.mark.parametrize("rows", [-1, 0, 1])
@pytest.mark.parametrize("columns", [-1, 0, 1])
def test_distances(rows, columns):
    program = parse(shifted(rows, columns))
    outer = Loop(program.eqns[0], Aliasing(program, arguments_overlap=False))
    assert outer.is_independent == (columns == 0)
    assert outer.may_swap_with(body_of(outer.eqn).eqns[0]) == (rows * columns >= 0)


def test_a_nest_is_not_swapped_against_a_dependence():
    assert_stays(SCHEDULE, shifted(1, -1), may_grow=True)
    assert "interchanged" in show(after(SCHEDULE, shifted(-1, 0), may_grow=True))


COPY = """a:&f64[500,500] b:&f64[500,500].
    for[{} body={{ i:i64. for[body={{ j:i64. v:f64 = load a {}
        store b v {}
      in () }}] {} in () }}] {}"""


def test_the_innermost_loop_walks_along_memory():
    before = COPY.format("", "j i", "j i", 300, 400)
    swapped = COPY.format("remark=interchanged", "i j", "i j", 400, 300)
    assert_becomes(SCHEDULE, before, swapped, may_grow=True)
    assert_stays(SCHEDULE, before, may_grow=True, arguments_overlap=True)


def test_a_check_that_is_not_monotonic_stays():
    text = """n:i64 k:i64.
    for[body={ i:i64. is_it:bool = eq i k
        exit[message=ValueError] is_it
      in () }] n"""
    assert_stays(CHECKS, text, may_grow=True)
    assert "checks hoisted" in show(after(CHECKS, text.replace("eq", "lt"), may_grow=True))


def product(a, b):
    c = np.zeros((len(a), b.shape[1]), a.dtype)
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]
    return c


def smoothed(a, b):
    for i in range(len(a)):
        for t in range(1, a.shape[1]):
            a[i, t] += 0.9 * a[i, t - 1]


def column_norms(a, b):
    norms = np.empty(b.shape[1])
    for j in range(b.shape[1]):
        total = 0.0
        for k in range(len(b)):
            total += b[k, j] * b[k, j]
        norms[j] = math.sqrt(total)
    return norms


def weighted_counts(a, b):
    counts, total = np.zeros(4), 0.0
    for i in range(len(a)):
        best = 0.0
        for v in a[i]:
            best = 0.5 * best + v
        counts[int(abs(best)) % 4] += best
        total += best
    return counts, total


def normalised(a, b):
    shifted = a - a.min(axis=1)[:, None]
    return shifted / shifted.max(axis=1)[:, None]


CASES = {
    product: ("in tiles of 4 by 8", (11, 9), (9, 261)),
    smoothed: ("4 trips side by side", (103, 70), (1, 1)),
    column_norms: ("trips side by side", (1, 1), (90, 85)),
    weighted_counts: ("split from the part that keeps its order", (8300, 9), (1, 1)),
    normalised: ("fused row by row", (700, 100), (1, 1)),
}


@sweep("function", CASES, quick=[product, weighted_counts])
def test_a_reshaped_nest_keeps_its_bits(function):
    remark, *shapes = CASES[function]
    args = tuple(map(sample, shapes))
    assert remark in check(function, args).lower(*args).report


def test_hoisted_checks_fail_in_the_same_trip():
    def scatter(x, start, stride, count):
        for j in range(count):
            x[start + j * stride] += j

    x, huge = np.zeros(50), 2**62
    calls = (
        (x, 1, 3, 17),
        (x, 1, 3, 18),
        (x, 20, -3, 20),
        (x, 20, -3, 30),
        (x, 0, huge, 5),
        (x, 99, 1, 0),
    )
    assert "checks hoisted" in check(scatter, *calls, raises=IndexError).lower(*calls[0]).report
