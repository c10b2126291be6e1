"""Machine code takes structured arguments apart, and builds results."""

import collections
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import check

import malt

Pair = collections.namedtuple("Pair", "left right")


@dataclass
class Body:
    mass: float
    place: np.ndarray


class Slotted:
    __slots__ = ("count", "unset")

    def __init__(self):
        self.count = 0


def python_calls(function, *args):
    """How many Python functions a repeated call runs."""
    function(*args), function(*args)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return events.count("call")


def step(body, counter, settings):
    body.mass *= settings["growth"]
    counter.count += 1
    return body, {"pair": Pair(body.place * 2, [counter.count, None])}


def shifted(source, target):
    target[1:] = source[:-1]


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (step, lambda: (Body(1.0, np.ones(2)), Slotted(), {"growth": 2.0, "name": "a"})),
        (lambda pair: pair.left + pair.right[0], lambda: (Pair(1.0, (np.ones(2),)),)),
        (lambda n: [(i, i / 2 if i % 2 else None, "ab"[i % 2]) for i in range(n)], lambda: (50,)),
        (lambda f: f(2.0), lambda: ((lambda k: lambda x: k * x)(3.0),)),
        (shifted, lambda: [np.arange(4.0)] * 2),
    ],
)
def test_no_python_runs(function, make):
    compiled = malt.compile(function)
    assert repr(compiled(*make())) == repr(function(*make()))
    assert python_calls(compiled, *make()) == 0


def test_an_entry_takes_only_what_it_was_made_for():
    def f(first, second):
        first["a"] += 1
        return second["a"], list(second)

    def same():
        return [{"a": 1, "b": 2}] * 2

    calls = [({"a": 1, "b": 2}, {"a": 1, "b": 2}), same, ({"a": 1, "b": 2}, {"b": 2, "a": 1.5})]
    check(f, *calls, *calls, ({"a": 1, "b": 2}, {"a": 1, "b": 2, "c": 3}))


def test_calls_leave_counts_of_references_as_they_were():
    compiled, args = malt.compile(step), (Body(1.0, np.ones(2)), Slotted(), {"growth": 1.0})
    compiled(*args)
    held = (*args, args[0].place, args[2]["growth"])
    before = list(map(sys.getrefcount, held))
    for _ in range(50):
        compiled(*args)
    assert list(map(sys.getrefcount, held)) == before


def test_a_result_owns_its_data():
    whole, part, again = malt.compile(lambda x: (y := 2 * x, y[1:], y))(np.ones(3))
    assert whole.flags.owndata and part.base is whole and again is whole
    del part, again
    whole.flags.writeable = False
    whole.flags.writeable = True
    whole.resize(2000, refcheck=False)
    assert whole[:4].tolist() == [2, 2, 2, 0]
