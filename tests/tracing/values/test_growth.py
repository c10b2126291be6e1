"""Lists and tuples whose lengths depend on the trips of a loop, or on the depth of a recursion."""

from collections import OrderedDict

import numpy as np
from oracle import check, refusal, sample
from tiers import sweep


def in_front(keys):
    path = []
    for key in keys:
        path = [key] + path
    return path, path * 2, path < [0]


def longer_tuple(keys):
    seen = ()
    for key in keys:
        seen += (key,)
    return seen, seen[1:], seen == (), 3 in seen


def tuples_as_keys(keys):
    counts = {(): 9}
    for key in keys:
        state = tuple(k for k in keys[:4] if k > key)
        counts[state] = counts.get(state, 0) + 1
    return counts, sorted(counts)


def quicksort(items):
    if not items:
        return []
    pivot, *rest = items
    smaller = quicksort([v for v in rest if v < pivot])
    return [*smaller, pivot, *quicksort([v for v in rest if v >= pivot])]


def choices(keys, prefix=()):
    if len(prefix) == min(len(keys), 4):
        return [prefix]
    return choices(keys, (*prefix, 0)) + choices(keys, prefix + (keys[len(prefix)],))


def sets(keys):
    a, b = {int(k) for k in keys}, {int(k) // 2 for k in keys}
    c = a.copy()
    c ^= b
    c -= {0, 1}
    relations = a <= a | b, a == b, a.isdisjoint(c), a > a & b, a != set(keys)
    return a & b, a | b, {1, 2, 3} - a, c, a.intersection(range(3), b), relations


def dicts(keys):
    first = {int(k): n for n, k in enumerate(keys)}
    second = first | {0: -1}
    return second.popitem(), first == second, first != first.copy(), second


def recently_used(keys):
    cache = OrderedDict()
    for key in keys:
        if key in cache:
            cache.move_to_end(key)
        elif len(cache) == 5:
            cache.popitem(last=False)
        cache[key] = len(cache)
    return cache, dict.fromkeys(keys, 0)


def repeated_rows(keys):
    rows = [[0] * 2] * (len(keys) + 1)
    rows[0][1] = 5
    rows[-1].append(7)
    return rows


@sweep(
    "function",
    [
        *(in_front, longer_tuple, tuples_as_keys, lambda keys: quicksort(list(keys)), choices),
        *(sets, dicts, recently_used, repeated_rows),
    ],
    quick=[in_front, longer_tuple, dicts],
)
def test_programs(function):
    check(function, *((sample(n, np.int64),) for n in (40, 0, 2)), dynamic=True)


def one_list_by_two_names(x):
    current = best = []
    for v in x:
        current = current + [v]
        best = current if v > 0 else best
    current.append(0)
    return best, best is current


def permutations(items):
    if len(items) <= 1:
        return [items]
    others = (items[:i] + items[i + 1 :] for i in range(len(items)))
    return [[first, *rest] for first, other in zip(items, others) for rest in permutations(other)]


def matched(x):
    match tuple(v for v in x if v > 0):
        case (a, b):
            return (a,) * b * 2


def views(x):
    a, b = {v: 1 for v in x}, {v + 2: 1 for v in x}  # noqa: C420
    return (
        a.keys() & b.keys(),
        a.keys() == b.keys(),
        set(x).intersection(x * 1.0),
        set(x) == frozenset([3]),
    )


@sweep(
    "function",
    [one_list_by_two_names, lambda x: permutations(list(x)), matched, views],
    quick=[matched],
)
def test_corners(function):
    check(function, (np.array([5, -1, 3]),), (np.array([1, 2, 4, -2]),), dynamic=True)


def test_a_tuple_of_run_time_length_is_not_taken_for_a_list_of_indices():
    assert refusal(lambda x: np.eye(9)[tuple(v for v in x if v > 0)], np.array([1, 2])).location
