"""Iterators and generators as run-time values."""

import contextlib
import itertools

import numpy as np
import pytest
from oracle import check, check_both, refusal, sample
from tiers import sweep


def rising(x):
    best = -np.inf
    for v in x:
        if v > best:
            best = v
            yield v
    return len(x)


def naturals(n=0):
    while True:
        n += 1
        yield n


def merge(a, b):
    left, right, out = iter(a), rising(b), []
    u, v = next(left, None), next(right, None)
    while u is not None and v is not None:
        if u < v:
            out.append(u)
            u = next(left, None)
        else:
            out.append(v)
            v = next(right, None)
    return out + list(left), sum(right)


def zipped(a, b):
    return [u * v + n for u, v, n in zip(rising(a), rising(b), naturals())]


def take(items, count):
    total = 0
    for _ in range(count):
        total += next(items)
    return total


def passed_on(a, b):
    items = rising(a)
    return take(items, 1), take(items, min(2, len(a) - 38)), take(naturals(), len(b))


def chosen(a, b):
    items = rising(a) if a[0] > b[0] else (v * 2 for v in b)
    first = next(items)
    return first, [v for v in items]  # noqa: C416


def resumed_after_break(a, b):
    items, groups = enumerate(a), []
    for limit in b:
        for i, v in items:
            if v > limit:
                groups.append(i)
                break
    return groups


def in_pairs(a, b):
    items = iter(a)
    return [u - v for u, v in zip(items, items)]


def delegating(x, y):
    count = yield from rising(x)
    yield float(count)
    yield from y


def delegated(a, b):
    return list(delegating(a, b))


def mean_so_far():
    total, count, mean = 0.0, 0, None
    while True:
        try:
            total += yield mean
            count += 1
            mean = total / count
        except OverflowError:
            total, count = 0.0, 0


def relayed():
    yield from mean_so_far()


def sent(a, b):
    means = relayed()
    next(means)
    out = [means.send(v) for v in a]
    means.throw(OverflowError)
    out.append(means.send(b[0]))
    means.close()
    return out, next(means, "closed")


def returned(a, b):
    items = rising(a)
    try:
        while True:
            next(items)
    except StopIteration as stop:
        return stop.value


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n <= 0:
            raise StopIteration
        self.n -= 1
        return self.n


def own_iterator(a, b):
    items = Countdown(int(abs(a[0]) * 40))
    return next(items, -1), [n * v for n, v in zip(items, b)], sum(items)


def made_in_a_loop(a, b):
    total = 0.0
    for v in a:
        items = rising(b * v)
        total += next(items) * next(items, 1.0)
    return total


@sweep(
    "function",
    [
        *(merge, zipped, passed_on, chosen, resumed_after_break, in_pairs, delegated, sent),
        *(returned, own_iterator, made_in_a_loop),
    ],
    quick=[merge, zipped, delegated],
)
def test_programs(function):
    a, b = np.sort(sample(40)), sample(35, seed=3)
    check(function, (a, b), (b, a), dynamic=True)


MAKERS = {
    "zip": lambda x: zip(x, x[1:], "abcdef"),
    "zip_longest": lambda x: itertools.zip_longest(x[:2], x[1:4], fillvalue=0.5),
    "enumerate": lambda x: enumerate(x, 3),
    "map": lambda x: map(max, x, x[::-1]),
    "filter": lambda x: filter(lambda v: v > 0, x),
    "reversed": lambda x: reversed(x),
    "dict": lambda x: iter({"a": x[0], "b": 2.0}.items()),
    "list": lambda x: iter([x[0], 1, None]),
    "range": lambda x: iter(range(len(x), 0, -2)),
    "nested": lambda x: (u * v for u in x if u > 0 for v in x[:2]),
    "chain": lambda x: itertools.chain(x[:2], [1.0], x),
    "count": lambda x: itertools.count(x[0], 0.5),
    "cycle": lambda x: itertools.cycle(x[:3]),
    "repeat": lambda x: itertools.repeat(x[0], 3),
    "islice": lambda x: itertools.islice(x, 1, 6, 2),
    "accumulate": lambda x: itertools.accumulate(x),
    "pairwise": lambda x: itertools.pairwise(x),
    "takewhile": lambda x: itertools.takewhile(lambda v: v < 0.5, x),
    "dropwhile": lambda x: itertools.dropwhile(lambda v: v < 0.5, x),
    "compress": lambda x: itertools.compress(x, x > 0),
    "combinations": lambda x: itertools.combinations(x, 2),
}


def advanced(make, x, count):
    items = make(x)
    return [next(items, None) for _ in range(count)]


@sweep("name", MAKERS, quick=list(MAKERS)[::3])
def test_next_in_a_loop(name):
    check(advanced, (MAKERS[name], sample(7), 9), dynamic=True)


def firsts(rows):
    for row in rows:
        yield next(v for v in row if v > 0)


def started_wrongly(x):
    return mean_so_far().send(x[0])


@pytest.mark.slow
def test_errors():
    check_both(lambda x: take(rising(x), 9), (sample(3),), raises=StopIteration)
    check(lambda x: list(firsts(x)), (np.eye(2),), (-np.eye(2),), raises=RuntimeError)
    check(started_wrongly, (sample(1),), raises=TypeError)


def guarded(x, log):
    try:
        for v in x:
            yield 1 // int(v)
    finally:
        log[0] += 1


def until_negative(x, log):
    for v in guarded(x, log):
        if v < 0:
            break
    return log[0]


def test_a_loop_closes_its_generator():
    calls = [(np.array(x), np.zeros(1)) for x in ([1, 1, 1], [1, -1, 1], [1, 0, 1])]
    check(until_negative, *calls, raises=ZeroDivisionError)
    assert "unfinished" in str(refusal(lambda x: next(guarded(x, x)), np.ones(2)))


def span_of(k, n):
    span = range(k, n) if k >= 0 else range(n, 0, k)
    return [i * i for i in span], len(span), 3 in span


def test_a_range_is_a_value():
    check(span_of, (1, 5), (-2, 7))


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap", [enumerate, lambda g: map(abs, g), lambda g: zip(g, "ab"), lambda g: (v for v in g)]
)
def test_a_wrapped_generator_is_closed_too(wrap):
    def f(x, log):
        for _ in wrap(guarded(x, log)):
            if x[0] > 0:
                break
        return log[0]

    check(f, (np.ones(4), np.zeros(1)), (-np.ones(4), np.zeros(1)))


@pytest.mark.slow
def test_a_generator_that_a_variable_holds_is_not_closed():
    def f(x):
        for _ in (items := guarded(x, x)):
            break
        return list(items)

    assert "unfinished" in refusal(f, np.ones(3)).cause


def goes_on_after_an_error(n):
    items, found = filter(lambda v: 1 // (v - 1) != 5, range(n)), []
    while True:
        try:
            found.append(next(items))
        except ZeroDivisionError:
            pass
        except StopIteration:
            return found


def unpacks_too_many(n):
    items = iter(range(n))
    with contextlib.suppress(ValueError):
        _, _ = items
    return list(items)


def ended_by_its_function(n):
    items, others = iter(range(n)), iter(range(n))
    return list(iter(lambda: next(items), 99)), [v for v in map(lambda _: next(others), range(9))]  # noqa: C416, C417


@contextlib.contextmanager
def idle():
    yield


def stopped_in_each_way(n):
    def below(items):
        while take(items, 1) < 9:
            yield 1

    def in_with(items):
        with idle():
            take(items, 9)

    found = []
    for use in (
        lambda items: list(below(items)),
        lambda items: sum(next(items) for _ in range(9)),
        lambda items: [next(items) for _ in range(9) for _ in range(2)],
        in_with,
    ):
        try:
            use(iter(range(n)))
        except (StopIteration, RuntimeError) as error:
            found.append(type(error))
    return found


def exhausted_before_it_grows(n):
    table = {k: k for k in range(n)}
    keys = iter(table)
    total = next(keys) + sum(keys)
    table[99] = 1
    return total, next(keys, -1)


@pytest.mark.parametrize(
    "function",
    [
        *(goes_on_after_an_error, unpacks_too_many, ended_by_its_function, stopped_in_each_way),
        exhausted_before_it_grows,
    ],
)
def test_errors_inside_iterators(function):
    check(function, (5,), (2,))


@pytest.mark.slow
def test_what_is_sent_does_not_reach_an_iterator_that_is_delegated_to_later():
    def f(x):
        items = delegating(x, range(2))
        for _ in range(int(x[0])):
            next(items)
        return items.send(1)

    check(f, (np.array([2.0]),), (np.array([3.0]),), raises=AttributeError)
