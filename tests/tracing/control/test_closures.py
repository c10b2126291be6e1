"""Closures, and classes that are defined in a function."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from oracle import check, refusal

SCALE = 2.0


def late(x):
    k = "outer"
    powers = [lambda v: v**k for k in range(1, 4)]
    early = [lambda v, k=k: v**k for k in range(1, 4)]
    pairs = {i: lambda: (i, j) for i in range(2) if i >= 0 for j in range(3)}
    lazy = [(v * k for v in (x, 1.0)) for k in (1, 2)]
    return k, [f(x) for f in powers + early], pairs[0](), [sum(each) for each in lazy]


def test_comprehensions_bind_late():
    check(late, (2.0,))


def with_classes(x, weight):
    made = 0

    @dataclass
    class Point:
        x: float
        y: float = SCALE

        def __post_init__(self):
            nonlocal made
            made += 1

        def __add__(self, other):
            return Point(self.x + weight * other.x, self.y)

        @property
        def size(self):
            return self.x if self.x > 0 else -self.x

    class Far(Point):
        @property
        def size(self):
            return super().size * SCALE

    class Pair(NamedTuple):
        first: float
        second: float

    class Stop(Exception):
        pass

    class Sign(enum.Enum):
        UP = 1

    total = Point(0.0)
    try:
        for v in x:
            total = total + Far(v)
            if total.size > 5:
                raise Stop
    except Stop:
        made += 100
    return Pair(total.size, Far(1.0).size).second, total.x, made, Sign.UP.value


def test_classes():
    check(with_classes, (np.arange(3.0), 0.5), (np.arange(3.0), 4.0))


def gives_an_instance(x):
    class Box:
        def get(self):
            return x

    return Box()


def counts_in_the_class(x):
    class Box:
        count = 0

    for _ in x:
        Box.count += 1
    return Box.count


def test_refusals():
    assert "cannot leave" in str(refusal(gives_an_instance, 1.0))
    assert "Box.count" in str(refusal(counts_in_the_class, np.ones(3)))


def scaler(factor):
    calls = 0

    def scale(v, offset=factor / 2):
        nonlocal calls
        calls += 1
        return v * factor + offset + calls

    return scale


def test_a_closure_leaves_the_branch_or_the_trip_that_made_it():
    def f(x):
        scale = scaler(x[0] + 1) if x[0] > 0 else scaler(x[1] * 2)
        total = 0.0
        for v in x:
            total += scale(v)
            if v > 1:
                scale = scaler(total)
        return total, scale(1.0)

    check(f, (np.array([1.0, 2.0, 0.5, 3.0]),), (np.array([-1.0, 0.5, 0.0, 0.0]),))
