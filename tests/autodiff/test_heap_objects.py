"""Derivatives through objects and containers that have to live on the heap."""

from dataclasses import dataclass

import numpy as np
import pytest
from derivative_oracle import check_derivatives
from oracle import sample
from tiers import sweep

import malt


@dataclass
class Body:
    place: float
    speed: float


class Node:
    def __init__(self, value, rest=None):
        self.value, self.rest = value, rest


def chain(x):
    head = None
    for v in x:
        head = Node(v * v, head)
    total = 0.0
    while head is not None:
        total = np.sin(total) + head.value
        head = head.rest
    return total


def swarm(x):
    bodies = [Body(x * v, np.zeros_like(x)) for v in x]
    leader = bodies[int(x[0] > 0)]
    for _ in range(len(x)):
        for body in bodies:
            body.speed = body.speed + 0.1 * np.tanh(leader.place - body.place)
            body.place += body.speed
    return sum((body.place**2).sum() for body in bodies)


class Tree:
    def __init__(self, x, low, high):
        self.value, self.left, self.right = x[low], None, None
        if high - low > 1:
            self.left, self.right = (
                Tree(x, low, (low + high) // 2),
                Tree(x, (low + high) // 2, high),
            )

    def folded(self):
        if self.left is None:
            return self.value
        return np.sin(self.left.folded()) * self.right.folded() + self.value


def tree(x):
    return Tree(x, 0, len(x)).folded()


def buckets(x):
    table = {}
    for v in x:
        table.setdefault(int(abs(v) * 2), []).append(v * v)
    return sum(np.sin(sum(row)) for row in table.values())


@sweep("function", [chain, swarm, tree, buckets], quick=[chain])
def test_derivatives_pass_through(function):
    check_derivatives(function, (sample(40) + 0.01,), rtol=1e-4, dynamic=True)


@pytest.mark.slow
def test_second_derivatives():
    def steepness(x):
        return (malt.grad(chain)(x) ** 2).sum()

    x, compiled = sample(5), malt.compile(steepness, dynamic=True)
    slopes = [(compiled(x + step) - compiled(x - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(malt.grad(compiled)(x), slopes, rtol=1e-5)


def test_what_an_earlier_derivative_stored_is_a_constant():
    def twice(x):
        head = None
        for v in x:
            head = Node(v, head)

        def step(k):
            head.value = head.value * k + head.rest.value
            return head.value

        return [malt.grad(step)(k) for k in x]

    x = np.arange(1.0, 5.0)
    assert malt.compile(twice, dynamic=True)(x) == [4.0, 7.0, 17.0, 54.0]
