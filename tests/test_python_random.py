"""Python's `random` gives the same draws in compiled code, and goes on from them."""

import random

from oracle import check

import malt


def test_draws_after_a_seed():
    def f(n):
        random.seed(n)
        items = [random.randint(-3, n) for _ in range(n)]
        random.shuffle(items)
        picked = random.choice(items), random.randrange(9, 0, -2), random.randrange(1)
        return items, picked, random.uniform(1, 2), random.expovariate(2.0)

    check(f, (700,), (4,), (0,))


def test_state_is_shared_with_python():
    draw = malt.compile(lambda: random.random())
    random.seed(5)
    want = [random.random() for _ in range(3)]
    random.seed(5)
    assert [draw(), random.random(), draw()] == want
