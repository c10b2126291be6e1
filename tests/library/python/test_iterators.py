"""Generators, `zip` and `itertools` give Python's items at Python's moments, in real loops."""

import collections
import itertools as it
import operator

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal, sample
from tiers import sweep

import malt

X, Y = sample(7), sample(5, seed=1)


def positive(x):
    for v in x:
        if v > 0:
            yield v


def twice_then_stop(x):
    yield x[0]
    yield from x[1:3]
    if len(x) < 5:
        return
    yield x[4] * 2


SOURCES = {
    "generator": lambda x, n: positive(x),
    "several yields": lambda x, n: twice_then_stop(x),
    "zip with a count": lambda x, n: (v + i for i, v in zip(it.count(n), x)),
    "zip ending in a count": lambda x, n: (v + i for v, i in zip(positive(x), it.count(n, 2))),
    "zip of maps": lambda x, n: (a - b for a, b in zip(map(abs, x), (2 * v for v in x[n:]))),
    "zip with a filter": lambda x, n: (i * v for i, v in zip(range(n), filter(None, x))),
    "zip with a list": lambda x, n: map(operator.mul, positive(x), [1.0, 2.0, 3.0]),
    "zip with a repeat": lambda x, n: map(operator.mul, x, it.repeat(n)),
    "accumulate": lambda x, n: it.accumulate(x),
    "accumulate from": lambda x, n: it.accumulate(x, max, initial=x[0]),
    "pairwise": lambda x, n: (a - b for a, b in it.pairwise(x)),
    "chain": lambda x, n: it.chain(x[:n], x),
    "flattened": lambda x, n: it.chain.from_iterable(x[i:] for i in range(n)),
    "islice": lambda x, n: it.islice(x, n),
    "islice with a step": lambda x, n: it.islice(positive(x), 1, n + 2, 2),
    "takewhile": lambda x, n: it.takewhile(lambda v: v < n, x),
    "repeat": lambda x, n: it.repeat(x[1], n),
    "product": lambda x, n: (a * i for a, i in it.product(x, range(n))),
    "combinations": lambda x, n: (a - b * c for a, b, c in it.combinations(x, 3)),
    "with replacement": lambda x, n: (a - b for a, b in it.combinations_with_replacement(x, 2)),
    "permutations": lambda x, n: (x[i] - x[j] for i, j in it.permutations(range(n), 2)),
}


@sweep("name", SOURCES, quick=list(SOURCES)[::3])
def test_a_loop_that_changes_what_its_iterator_reads(name):
    source = SOURCES[name]

    def f(x, n, limit):
        seen = []
        for v in source(x, n):
            seen.append(v)
            x[len(seen) % len(x)] += 0.5 * v
            if len(seen) == limit:
                break
        return np.array(seen)

    calls = [(x, n, limit) for x in (X, Y[:3]) for n in (0, 1, 3) for limit in (2, 99)]
    assert check(f, *calls, dynamic=True, cache=False).stats.compilations == 1


@pytest.mark.slow
def test_pythons_own_iterators_read_an_array_as_they_go():
    def f(x):
        rest = iter(x)
        first = next(rest)
        for i, (a, b) in enumerate(it.zip_longest(rest, (v * 2 for v in x), fillvalue=0.0)):
            x[(i + 2) % len(x)] += a * b + first
        for sign, v in zip(it.cycle([1, -1]), x):
            x[-1] += sign * v

    check_both(f, (X,))


LOOPS = {
    "enumerate": lambda items, x: (v for _, v in enumerate(items)),
    "zip": lambda items, x: (v for v, _ in zip(items, range(60))),
    "plain zip": lambda items, x: (v for v, _ in zip(items, "abcde")),
    "led zip": lambda items, x: (v for _, v in zip(positive(abs(x)), items)),
    "reversed": lambda items, x: reversed(items),
    "iter": lambda items, x: it.islice(iter(items), 5),
    "chain": lambda items, x: it.chain(items, [0.0]),
}
CHANGES = {
    "constant": lambda items, v, k: items.__setitem__(2, 7.0),
    "value": lambda items, v, k: items.__setitem__(-2, v + 0.5 * k),
    "anywhere": lambda items, v, k: items.__setitem__(k, v + 5),
    "append": lambda items, v, k: len(items) % 10 != 5 and items.append(v + k),
    "pop": lambda items, v, k: items.pop(),
}


# These lose their place if the list's length changes. Python's own `zip` keeps it in a short list.
FIXED_LENGTH = {("zip", 4), ("zip", 34), ("led zip", 4), ("led zip", 34), ("plain zip", 34)}


@pytest.mark.parametrize("length", [4, 34])
@sweep("name", LOOPS, quick=["enumerate", "zip"])
def test_a_list_that_its_loop_changes(name, length):
    loop = LOOPS[name]
    for kind, change in CHANGES.items():

        def f(x, k, change=change):
            items, total = [*map(float, (*range(length),))], 0.0
            for v in loop(items, x):
                total = 0.5 * total + v
                change(items, v, k[0])
            return total, items

        args = X.copy(), np.array([1])
        if kind in ("append", "pop") and (name, length) in FIXED_LENGTH:
            assert "changes the length of a list" in refusal(f, *args).cause
        else:
            check(f, args)


def test_a_loop_may_shorten_its_list_from_the_end_or_just_before_it_stops():
    def f(x):
        items = [v for v in x if v < 9]
        for i, v in zip(range(99), items):
            if v > 0:
                del items[i]
                break
        return [items.pop() + v for v in reversed(items)]

    check_both(f, (X,))


def test_zip_draws_no_number_that_python_would_not():
    def f(rng, n):
        pairs = zip(range(n), (rng.random() for _ in range(9)), (rng.normal() for _ in range(4)))
        return sum(i * a * b for i, a, b in pairs), rng.random()

    check(f, *(lambda n=n: (np.random.default_rng(0), n) for n in (0, 2, 4, 7)))


@pytest.mark.slow
def test_generator_functions():
    class Grid:
        def __init__(self, cells):
            self.cells = cells

        def neighbours(self, i, j):
            for di, dj in (0, 1), (1, 0), (0, -1), (-1, 0):
                if 0 <= i + di < len(self.cells) and 0 <= j + dj < len(self.cells[0]):
                    yield i + di, j + dj

    def f(cells, n):
        def fibonacci(a=0, b=1):
            while True:
                yield a
                a, b = b, a + b

        def batches(size):
            for start in range(0, len(cells), size):
                print("batch", start)
                yield cells[start : start + size]

        grid = Grid(cells)
        for i, j in np.ndindex(cells.shape):
            cells[i, j] = max(cells[p] for p in grid.neighbours(i, j)) / 2
        first = next(v for v in fibonacci() if v > n)
        return first, list(it.islice(fibonacci(2, 1), n)), [b.sum() for b in batches(n)]

    check_both(f, (sample((5, 3)), 2), (sample((5, 3)), 30), rtol=ROUNDING)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: positive(x), "generator"),
        (lambda x: collections.deque(x).rotate(int(x[0])), "run time"),
    ],
)
def test_what_cannot_be_done_in_order_is_refused(function, cause):
    assert cause in refusal(function, X).cause


@pytest.mark.parametrize(
    "function",
    [
        lambda x: list(zip(positive(x), positive(-x))),
        lambda x: [*it.zip_longest(v for v in x if v > 0)],
        lambda x: (next(g := positive(x)), next(g)),
        lambda x: (x[0] in (r := iter([1, 2])), list(r)),
    ],
)
def test_iterators_that_no_single_loop_takes(function):
    check(function, (X,))


class Positive:
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        yield from positive(self.x)


class Doubled:
    def __init__(self, x):
        self.x = x

    def __getitem__(self, i):
        return 2 * self.x[i]


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n == 0:
            raise StopIteration
        self.n -= 1
        return self.n


def test_objects_that_can_be_looped_over():
    def f(x):
        a, b = Doubled(x[:2])
        return sum(Positive(x)), list(Doubled(x)), a - b, list(Countdown(3))

    check_both(f, (X,), (Y,))
    check(lambda x: sum(Countdown(x[0])), (np.array([3]),))
    assert refusal(lambda x: tuple(Positive(x)), X).location.filename == __file__


def test_the_value_of_a_yield():
    def echo(x):
        x = yield x

    check(lambda x: list(echo(x)), (X,))


def test_an_argument_can_be_a_deques_length():
    def f(x, n):
        recent = collections.deque(x[:3], maxlen=n)
        recent.append(x[-1])
        return list(recent)

    check(f, (X, 2), (X, 5), (X, -1), raises=ValueError)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda d: min(sum(d[p[i - 1], p[i]] for i in range(7)) for p in it.permutations(range(7))),
        lambda d: sum(d[i, j] for i, j in it.combinations(range(len(d)), 2)),
        lambda d: max(np.dot(bits, d[0, :9]) for bits in it.product([0, 1], repeat=9)),
        lambda d: sum(
            sum(sum(d[i, j] * k for k in range(30)) for j in range(30)) for i in range(30)
        ),
    ],
)
def test_many_combinations_are_loops(function):
    d = sample((60, 60))
    assert len(check(function, (d,), rtol=ROUNDING).lower(d).jaxpr.splitlines()) < 2500


@pytest.mark.slow
def test_long_strings_are_looped_over():
    def distance(s, t):
        row = list(range(len(t) + 1))
        for i, a in enumerate(s, 1):
            last, row = row, [i]
            for j, b in enumerate(t, 1):
                row.append(min(last[j] + 1, row[-1] + 1, last[j - 1] + (a != b)))
        return row[-1]

    def statistics(s, t):
        codes = np.array([ord(c) for c in s])
        before = sum(s[i] < t[i] for i in range(len(s)))
        pairs = sum({"A": "T", "C": "G"}.get(a) == b for a, b in zip(s, reversed(t)))
        scores = {(a, b): ord(a) - ord(b) for a in "ACGTN" for b in "ACGTN"}
        pairs += sum(scores[a, b] for a, b in zip(s, t))
        before += sum(float(digit) for digit in "314159" * 9)
        return codes, before, pairs, sum(c in "GC" for c in t), collections.Counter(c for c in s)

    s, t = "GATTACA" * 40, "CATNGGT" * 50
    for f in distance, statistics:
        assert len(check(f, (s, t)).lower(s, t).jaxpr.splitlines()) < 2500


@pytest.mark.slow
def test_items_of_a_long_sequence_can_still_be_python_values():
    def f(x):
        text = ""
        for c in "the quick brown fox jumps over the lazy dog":
            text += c.upper()
        for axis in [0, 1] * 20:
            x = x - x.mean(axis=axis, keepdims=True) / 2
        return text, x

    check(f, (sample((2, 3)),), rtol=ROUNDING)


def test_converted_code_calls_a_generator_as_it_is():
    import jax

    def rows(m):
        yield from m

    graph = malt.to_graph(lambda m: sum(row[0] for row in rows(m)))
    assert graph(np.eye(2)) == jax.jit(graph)(np.eye(2)) == 1


@pytest.mark.slow
def test_iterators_over_a_sequence_that_depends_on_the_path():
    def f(n, x):
        rows = [[float(i + j) for j in range(3)] for i in range(5)]
        ragged, total = [(1, 2), x, range(4)], 0
        for k in range(n):
            a, b, c = rows[k % 5], rows[(k + 2) % 5], ragged[k % 3]
            rows[k % 5] = [p if p > q else p + q for p, q in zip(a, b)]
            for i, v in enumerate(reversed(c)):
                total += i * v
            total += sum(it.chain(a, c)) + sum(map(max, a, c))
            total += sum(p * q for p, q in it.combinations(c, 2))
        return rows, total

    check(f, (7, np.arange(5.0)), (0, np.arange(5.0)))


@pytest.mark.slow
def test_groupby():
    def runs(x):
        return [(key, len(list(group))) for key, group in it.groupby(x)]

    def heads(x):
        found, earlier = [], iter(())
        for key, group in it.groupby(x, key=lambda v: v > 1):
            found.append((key, next(group), next(earlier, -1.0)))
            earlier = group  # noqa: B031
        return found

    def keys(x):
        return [key for key, _ in it.groupby(sorted(x.tolist()), abs)]

    calls = (np.array([1.0, 1.0, 2.0, 3.0, 3.0, 1.0]),), (np.zeros(0),), (np.ones(1),)
    check(runs, *calls, (np.array([np.nan, 1.0, np.nan]),), nopython=True, dynamic=True)
    check(heads, *calls, nopython=True, dynamic=True)
    check(keys, *calls, nopython=True, dynamic=True)


@pytest.mark.slow
def test_a_generator_is_transposed():
    def f(n):
        numbers, squares = zip(*((i, 1.0 * i * i) for i in range(n)))
        return sum(numbers), np.array(squares)

    check(f, (5,), (3000,), nopython=True)
