"""`f(**row)` for the dicts of a long list, and loops that are too heavy to unroll."""

import math
from dataclasses import dataclass, field

import pytest
from oracle import check

import malt


@dataclass
class Stop:
    x: float
    y: float
    demand: int = 7
    tags: list = field(default_factory=list)


def scaled(x, y, *, demand=3):
    return (x + y) * demand


def rows(last):
    return [dict(y=1.0 * n, x=2.0, **({"demand": n} if n % 2 else {})) for n in range(40)] + [last]


@pytest.mark.slow
def test_each_parameter_finds_its_key():
    def f(orders):
        return [(Stop(**order), scaled(**order)) for order in orders]

    lasts = {"x": 1.0, "y": 2.0}, {"x": 1.0}, {"x": 1.0, "y": 2.0, "z": 3.0}
    check(f, *((rows(last),) for last in lasts), raises=TypeError, nopython=True)


@pytest.mark.slow
def test_a_heavy_loop_over_a_short_list_is_not_unrolled():
    def f(scale):
        stops = [Stop(scale * n, scale / (n + 1)) for n in range(30)]
        return [[round(math.hypot(a.x - b.x, a.y - b.y)) for b in stops] for a in stops]

    check(f, (3.0,))
    assert str(malt.compile(f).lower(3.0).jaxpr).count("hypot") <= 60
