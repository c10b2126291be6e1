"""Large containers and graphs of objects that the caller passes in."""

import collections
import enum
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from oracle import ROUNDING, check, refusal, sample
from tiers import sweep

import malt


def versions(compiled):
    return 1 + len(compiled.stats.reasons)


def relax(grid):
    for i in range(1, len(grid)):
        for j in range(len(grid[i])):
            grid[i][j] = 0.5 * (grid[i - 1][j] + grid[i][j])
    grid[0].append(1)
    grid.append(grid[0][:3])
    return grid[-2][0]


class Edge(NamedTuple):
    ends: tuple
    weight: float


def heaviest(edges):
    edges.sort(key=lambda edge: edge.weight)
    return edges.pop(), sum(i * j for (i, j), _ in edges)


def tally(table):
    for word, (count, tags) in list(table.items()):
        table[word] = count + len(tags), tags
        if count % 7 == 0:
            del table[word]
    table["new"] = 0, ()
    return "w3" in table


def scale(rows):
    for row in rows:
        row *= 2
    return rows[3], rows[0][1:]


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def describe(items):
    return [repr(x) if isinstance(x, str) else x is Colour.RED or x is None or x for x in items]


def known(seen):
    seen -= {3, 6}
    seen.add(-1)
    return sum(k in seen for k in range(99))


def rotate(queue):
    queue.append(queue.popleft() + queue[0])
    return len(queue)


PROGRAMS = {
    relax: lambda n: [[float(i * j) for j in range(n)] for i in range(n)],
    heaviest: lambda n: [Edge((i, i * 7 % 5), 1 / (i + 1)) for i in range(n)],
    tally: lambda n: {f"w{i}": (i, tuple(range(i % 6))) for i in range(n)},
    scale: lambda n: [np.arange(i + 2.0) for i in range(n)],
    describe: lambda n: [1, 2.5, "a", None, Colour.RED, np.float32(1), (1, 2)] * n,
    known: lambda n: set(range(0, 3 * n, 3)),
    rotate: lambda n: collections.deque(map(str, range(n)), 90),
}


@sweep("function", PROGRAMS, quick=[relax, rotate])
def test_one_compilation_serves_any_size(function):
    calls = [lambda n=n: (PROGRAMS[function](n),) for n in (40, 77)]
    assert versions(check(function, *calls)) == 1


@dataclass(eq=False)
class Town:
    name: str
    roads: list = field(default_factory=list, repr=False)
    distance: float | None = None

    @property
    def is_reached(self):
        return self.distance is not None


def explore(towns, start):
    start.distance, waiting = 0, collections.deque([start])
    while waiting:
        town = waiting.popleft()
        for other, length in town.roads:
            if not other.is_reached:
                other.distance, other.previous = town.distance + length, town
                waiting.append(other)
    towns.append(Town("new", [(start, 1.0)]))
    return town, towns.index(start)


def country(count):
    towns = [Town(f"t{n}") for n in range(count)]
    for n, town in enumerate(towns):
        town.roads += [(towns[(n + 1) % count], 0.5), (towns[n * 3 % count], 2.0)]
    return towns


@sweep("is_start_first", [False, True], quick=[False])
def test_a_graph_keeps_its_identities(is_start_first):
    compiled = malt.compile(
        (lambda start, towns: explore(towns, start)) if is_start_first else explore
    )
    for count, start in (50, 7), (3000, 11):
        towns, plain = country(count), country(count)
        last, place = compiled(*(towns[start], towns)[:: 1 if is_start_first else -1])
        want, _ = explore(plain, plain[start])
        assert last is towns[plain.index(want)] and place == start
        assert [t.distance for t in towns] == [t.distance for t in plain]
        assert towns[start + 1].previous is towns[start] and not hasattr(towns[start], "previous")
        assert towns[-1].roads == [(towns[start], 1.0)] and type(towns[-1]) is Town
    assert versions(compiled) <= 1 + is_start_first


class Model:
    def __init__(self, count):
        self.rate, self.steps = 0.5, 0
        self.agents = [Agent(self, np.full(2, float(n))) for n in range(count)]

    def step(self):
        for agent in self.agents:
            agent.move()


class Agent:
    def __init__(self, model, position):
        self.model, self.position = model, position

    def move(self):
        self.position += self.model.rate
        self.model.steps += 1


def test_objects_in_columns_refer_to_one_that_is_copied():
    model = Model(60)
    position = model.agents[5].position
    malt.compile(Model.step)(model)
    assert model.steps == 60 and model.agents[5].position is position and position[0] == 5.5


def test_an_array_in_a_list_may_be_an_argument_too():
    def f(rows, x):
        for row in rows:
            x[1:] += row[:-1]
        return x[-1]

    check(f, lambda: (rows := [np.ones(4) for _ in range(40)], rows[9]))


HISTORY = []


@pytest.mark.slow
def test_a_list_that_grows_between_calls():
    @malt.compile
    def step(log, t):
        log.append((t, 1.0))
        HISTORY.append((t,))

    log = []
    for t in range(50):
        step(log, t)
    assert log == [(t, 1.0) for t in range(50)] and len(HISTORY) == 50 and versions(step) <= 3


def test_an_error_leaves_the_changes_before_it():
    def f(grid, k):
        grid[0][0] = 5
        return grid[k][0]

    check(f, lambda: ([[n] for n in range(40)], 99), raises=IndexError)


@pytest.mark.parametrize("item", [0.0, (0.0,)])
def test_another_threads_writes_survive(item):
    def f(items):
        items[0] = items[1] = items[5]
        malt.debug.callback(meanwhile)

    def meanwhile():
        thread = threading.Thread(target=given.__setitem__, args=(2, "other"))
        thread.start()
        thread.join()

    given = [item] * 5 + [1.0 if item == 0 else (1.0,)] * 35
    malt.compile(f)(given)
    assert given[:4] == [given[5], given[5], "other", item]


@pytest.mark.slow
def test_code_that_needs_copies_still_gets_them():
    def loss(layers):
        return sum(np.sum(w * w) for w in layers)

    layers = [sample(2, seed=n) for n in range(34)]
    np.testing.assert_allclose(malt.grad(loss)(layers), 2 * np.array(layers))
    check(
        lambda names: [getattr(np, n)(2.0) for n in names], (["exp", "sqrt"] * 17,), rtol=ROUNDING
    )


@pytest.mark.slow
def test_a_long_chain():
    head = None
    for n in range(5000):
        head = Town(str(n), head)
    assert malt.compile(lambda town: town.roads.roads.name)(head) == "4997"
    for _ in range(5000):
        head = SimpleNamespace(next=head)

    def length(node):
        return 0 if node is None else 1 + length(node.next)

    assert refusal(length, head).location.filename == __file__


def tally(counts, x):
    for v in x:
        key = "large" if v > 2 else str(v)
        counts[key] = counts.get(key, 0) + 1


def keep_large(found, x):
    for v in x:
        if v > 2:
            (found.add if isinstance(found, set) else found.append)(int(v))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "container"),
    [(tally, {"1": 5}), (keep_large, set()), (keep_large, collections.deque([1], 3))],
)
def test_a_short_container_of_the_callers_grows_at_run_time(function, container):
    check(function, (container, np.arange(40) % 7), dynamic=True)


@pytest.mark.slow
def test_a_table_of_the_callers_remembers_a_recursion():
    known = {}

    def fibonacci(n):
        if n not in known:
            known[n] = n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        return known[n]

    compiled = malt.compile(fibonacci)
    assert compiled(80) == 23416728348467685
    assert list(known) == [1, 0, *range(2, 81)]
    known[80] = -1
    assert compiled(81) == known[79] - 1
