"""Containers take items from others, whose types may depend on the path or be the user's own."""

import collections
import json

import pytest
from oracle import check


class Table:
    def keys(self):
        return [(1, 2), (3, 4)]

    def __getitem__(self, key):
        return 5


def grown(n):
    return {(i, i + 1): i + 2 for i in range(n + 1)}


def either(n):
    return grown(n) if n else {(0, 1): 2}


def updated(container, other):
    container.update(other)
    return container


PROGRAMS = {
    "dict": lambda n: (dict(either(n)), updated(grown(n), either(n))),
    "counter": lambda n: updated(collections.Counter(grown(n)), either(n)),
    "set": lambda n: sorted(updated(set(range(n)), set(range(n, 4)) if n else {7})),
    "subset": lambda n: set(range(n)).issubset(set(range(1, n + 1)) if n else {7}),
    "keys": lambda n: updated(grown(n), Table()),
    "of a library": lambda n: updated(grown(n), json.loads(f'{{"ab": {n}}}')),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_python(name):
    check(PROGRAMS[name], (0,), (2,))
