"""A call passes just the values that the code has parameters for, in their order."""

import collections
import typing

import jax
import numpy as np
import pytest
from oracle import check, refusal

import malt
from malt.tracing.boundary.outside import Outside


class Filter:
    TAPS = np.array([0.25, 0.5, 0.25])

    def apply(self, buffer, gain):
        buffer[:] = self.TAPS * gain
        return buffer[1]


class Tables(Filter):
    SCALES: typing.ClassVar = [2.0, np.arange(3.0)]
    NAMED: typing.ClassVar = {"offset": 7, "rows": [np.ones(2)]}


class Point(collections.namedtuple("Point", "x y")):
    AXES = np.array([10.0, 20.0])


class Node:
    def __init__(self, weights):
        self.weights = weights


Node.ROOT = Node(np.array([5.0, 6.0, 7.0]))
Node.EVERY = [Node.ROOT, Point(1.0, 2.0)]


def test_a_store_reaches_its_argument_and_not_the_array_of_a_class():
    check(Filter.apply, lambda: (Filter(), np.zeros(3), 2.0), lambda: (Filter(), np.zeros(3), 3.0))
    assert Filter.TAPS.tolist() == [0.25, 0.5, 0.25]


def test_lists_and_dicts_of_a_class_shift_nothing():
    def f(tables, items, x, n):
        items.append(tables.NAMED["offset"] + n)
        return x * tables.SCALES[1] + tables.SCALES[0], tables.NAMED["rows"][0]

    check(f, *(lambda n=n: (Tables(), [1], np.arange(3.0) + n, n) for n in range(2)))


def test_a_class_that_is_met_in_the_middle_of_an_argument():
    def f(pair, x):
        point, y = pair
        y[0] = point.AXES[1] * point.y
        return x + point.x

    check(f, lambda: ((Point(1.0, 2.0), np.zeros(2)), np.arange(2.0)))
    assert Point.AXES.tolist() == [10.0, 20.0]


def test_a_class_as_an_argument_that_holds_its_own_instances():
    def f(cls, node, x):
        x += cls.ROOT.weights * node.weights + cls.EVERY[1].AXES[0]
        return node is cls.ROOT

    check(f, lambda: (Node, Node(np.ones(3)), np.zeros(3)), lambda: (Node, Node.ROOT, np.ones(3)))


def test_inputs_in_another_order_are_caught(monkeypatch):
    def one_by_one(self, given, original=Outside.arguments):
        return [value for each in given for value in original(self, [each])]

    monkeypatch.setattr(Outside, "arguments", one_by_one)
    with pytest.raises(AssertionError, match="order"):
        malt.compile(Filter.apply, cache=False)(Filter(), np.zeros(3), 1.0)


def test_a_global_that_changes_during_the_trace_is_refused():
    seen = [np.ones(2)]

    @jax.jit
    def noting(x):
        seen.append(np.ones(2))
        return x

    assert "changed while" in refusal(lambda x: seen[0] + noting(x), np.ones(2)).cause
