"""Containers are given values whose types depend on the path, or are the user's own."""

import collections
import json
import operator

import numpy as np
from oracle import check
from tiers import sweep


class Table:
    def keys(self):
        return [(1, 2), (3, 4)]

    def __getitem__(self, key):
        return 5


class Agreeable:
    def __eq__(self, other):
        return True

    def __rmul__(self, other):
        return 7


def numbers(n):
    return list(range(n))


def with_itself(make, method):
    def program(n):
        items = make(range(n))
        getattr(items, method)(items if n else [1])
        return sorted(items)

    return program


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
    "list with itself": with_itself(list, "extend"),
    "deque with itself": with_itself(collections.deque, "extend"),
    "set with itself": with_itself(set, "difference_update"),
    "counter of flags": lambda n: collections.Counter({i: i > 0 for i in range(n)}),
    "optional bound": lambda n: ([1, 2, 3][: None if n else 1], np.arange(5)[n or None :]),
    "slice or index": lambda n: numbers(n + 1)[slice(1, None) if n else 0],
    "optional key": lambda n: max(numbers(n + 2), key=None if n else operator.neg),
    "optional length": lambda n: list(collections.deque(numbers(n + 3), None if n else 1)),
    "optional factory": lambda n: collections.defaultdict(None if n else int, grown(n))[1, 2],
    "reflected": lambda n: (grown(n) == Agreeable(), numbers(n) * Agreeable()),
    "keys": lambda n: updated(grown(n), Table()),
    "of a library": lambda n: updated(grown(n), json.loads(f'{{"ab": {n}}}')),
}


@sweep("name", PROGRAMS, quick=["dict", "optional bound", "list with itself"])
def test_as_in_python(name):
    check(PROGRAMS[name], (0,), (2,))
