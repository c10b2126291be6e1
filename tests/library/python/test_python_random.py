"""Python's `random` gives the same draws in compiled code, and goes on from them."""

import random

import numpy as np
import pytest
from oracle import assert_same, check

import malt


@pytest.mark.slow
def test_draws_after_a_seed():
    def f(n):
        random.seed(n)
        items = [random.randint(-3, n) for _ in range(n)]
        random.shuffle(items)
        picked = random.choice(items), random.randrange(9, 0, -2), random.randrange(1)
        return items, picked, random.uniform(1, 2), random.expovariate(2.0)

    check(f, (700,), (4,), (0,), raises=IndexError)


def test_state_is_shared_with_python():
    draw = malt.compile(lambda: random.random())
    random.seed(5)
    want = [random.random() for _ in range(3)]
    random.seed(5)
    assert [draw(), random.random(), draw()] == want


@pytest.mark.slow
def test_normals_keep_their_spare_between_calls():
    def walk(n):
        total = 0.0
        for _ in range(n):
            total += random.gauss(1, 2) + random.normalvariate() + random.lognormvariate(0, 1)
        return total

    def history(function):
        random.seed(3)
        return [(function(n), random.gauss(), function(n)) for n in (3, 2, 0, 1, 4)]

    assert_same(history(malt.compile(walk)), history(walk))


def test_seed_drops_the_spare_normal():
    def f(n):
        random.seed(n)
        first = random.gauss()
        random.seed(n)
        return first - random.gauss()

    assert malt.compile(f)(1) == 0


@pytest.mark.slow
def test_samples_and_choices():
    def f(n, k, weights):
        random.seed(n)
        i, j = random.sample(range(n), 2)
        items = [float(each) for each in range(n)]
        taken = random.sample(items, k), random.choices(items, k=k)
        return i, j, taken, random.choices([3, 4, 5], weights, k=k), random.choices(weights)[0]

    sizes = [(5, 5), (21, 3), (22, 5), (85, 6), (86, 6), (900, 400), (5000, 22), (3, 0), (3, 4)]
    calls = [(n, k, [0.5, 0.0, 2.0]) for n, k in sizes]
    check(
        f,
        *calls,
        (4, 2, [0.0, 0.0, 0.0]),
        (4, 2, [1.0, 2.0]),
        (4, 2, np.arange(3)),
        raises=ValueError,
    )
    check(lambda x: random.sample(x, 1), (np.ones(3),), raises=TypeError)


@pytest.mark.slow
def test_a_generator_of_its_own():
    def f(given, seed):
        own, items = random.Random(seed), list(range(10))
        own.shuffle(items)
        drawn = [given.random() + own.uniform(0, 1) for _ in range(50)]
        return items, drawn, own.gauss(0, 1), own.randint(0, 2**40), given.betavariate(1, 2)

    check(f, lambda: (random.Random(1), 2))
