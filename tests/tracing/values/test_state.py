"""State in containers, objects and closures."""

import collections
import copy
import dataclasses
import functools
import math
import typing
from typing import NamedTuple

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal

import malt

X = np.array([3.0, -1.0, 4.0, -1.5, 5.0])


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    speed: float = 0.0
    trail: list = dataclasses.field(default_factory=list)

    @property
    def is_fast(self):
        return 0 < abs(self.speed) > 2

    def step(self, dt):
        self.speed += dt if not self.is_fast else -dt
        self.position += self.speed * dt
        self.trail.append(self.speed)


@dataclasses.dataclass(frozen=True)
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __abs__(self):
        return math.sqrt(self.x**2 + self.y**2)


class Pair(typing.NamedTuple):
    low: float
    high: float

    def width(self):
        return max(self.high - self.low, 0.0)


class Base:
    SCALE = 2.0

    def __init__(self, value):
        self.__value = value

    def get(self):
        return self.__value * self.SCALE


class Derived(Base):
    def __init__(self, value):
        super().__init__(value + 1)

    def get(self):
        return -super().get() if self.SCALE > 1 else 0.0

    @classmethod
    def of(cls, value):
        return cls(cls.twice(value))

    @staticmethod
    def twice(value):
        return 2 * value


def test_a_returned_argument_is_the_callers_array():
    def f(a, flag):
        return (a if flag else a + 1), a[1::2]

    a = np.arange(6.0)
    whole, odd = malt.compile(f)(a, True)
    odd[:] = -1
    assert whole is a and a.tolist() == [0, -1, 2, -1, 4, -1]


def test_results_share_memory_as_in_numpy():
    def f(n):
        a = np.zeros(n)
        return a, a, a[::-1]

    a, same, backwards = malt.compile(f)(3)
    a[0] = 5
    assert same is a and backwards[2] == 5


def test_each_call_makes_new_arrays():
    compiled = malt.compile(lambda: (np.array([1.0, 2.0]), np.zeros(2), [1, 2]))
    for result in compiled():
        result[0] = 9
    assert [list(result) for result in compiled()] == [[1, 2], [0, 0], [1, 2]]


def test_methods_change_the_object_that_was_passed():
    def f(particle, n):
        for _ in range(n):
            particle.step(0.75)
        return particle.speed

    check(f, (Particle(X.copy()), 6), (Particle(X.copy(), 1.0, [0.5]), 0))


def test_changes_before_an_exception_remain():
    def f(state, x):
        for v in x:
            state["count"] += 1
            state["last"] = x * v
            if v < -1.2:
                raise ValueError("too low")

    check(
        f, ({"count": 0, "last": None}, X), ({"count": 0, "last": None}, abs(X)), raises=ValueError
    )


def test_objects_made_in_a_loop():
    def f(x):
        total, span = Vector(0.0, 0.0), Pair(0.0, 0.0)
        for v in x:
            total = total + Vector(v, 1.0)
            span = span._replace(high=max(span.high, abs(total)))
        return total, span, span.width()

    check_both(f, (X,))


def test_inheritance_and_private_names():
    check(lambda v: (Derived.of(v).get(), isinstance(Derived(v), Base)), (1.5,))


def test_compiled_method():
    class Model:
        def __init__(self):
            self.weights, self.calls = X.copy(), 0

        @malt.compile
        def predict(self, x):
            self.calls += 1
            return self.weights @ x

    model = Model()
    assert model.predict(X) == pytest.approx(X @ X)
    model.weights = 2 * X
    assert model.predict(X) == pytest.approx(2 * X @ X)
    assert model.calls == 2
    assert malt.compile(Derived(1.0).get)() == -4.0


def test_which_object_a_name_refers_to_depends_on_the_path():
    def f(flag):
        a, b = {"n": 1}, {"n": 2}
        chosen = a if flag else b
        chosen["n"] += 10
        return a, b

    check(f, (True,), (False,))


def test_nested_containers_in_and_out():
    def f(tree):
        tree["list"][1] += 1
        return {
            "sum": tree["pair"].low + tree["list"][0].sum(),
            "all": (tree["list"], None, "text"),
        }

    check(f, ({"pair": Pair(1.0, 2.0), "list": [X, 4]},))


@pytest.mark.slow
def test_lists_grow_and_shrink():
    def f(n):
        stack, seen = [(n, 0.5)], []
        alias = seen
        while stack:
            k, weight = stack.pop()
            alias.append(weight)
            if k > 0:
                stack.extend([(k - 1, weight / 2), (k - 2, weight / 3)])
        seen[0] = -1
        seen.insert(1, 7.0)
        return seen, seen[::-2], len(seen), sorted(seen), 7.0 in seen, seen.pop(0), seen + [1.0]

    check(f, (5,), (0,))


def test_list_that_grows_while_it_is_looped_over():
    def f(n):
        queue = [1]
        for v in queue:
            if v < n:
                queue.append(2 * v)
                queue.append(2 * v + 1)
        return queue

    check(f, (9,), (0,))


def test_list_of_arrays_holds_references():
    def f(x, n):
        history = []
        for i in range(n):
            history.append(x if i == 1 else x[: i % 3].copy())
            x += 1
        return history, np.concatenate(history)

    check(f, (X, 20), (X, 0), raises=ValueError)


def test_list_of_rows_becomes_a_matrix():
    def f(x, n):
        rows = [x]
        while len(rows) < n:
            rows.append(rows[-1] / 2)
        return np.array(rows), np.stack(rows, axis=1)

    check(f, (X, 40), (X, 0))


def test_list_of_run_time_length():
    def f(n):
        sieve = [True] * n
        for i in range(2, n):
            for j in range(2 * i, n, i):
                sieve[j] = False
        return [i for i in range(2, n) if sieve[i]]

    assert check(f, (30,), (0,), (100,), cache=False).stats.compilations == 1


@pytest.mark.slow
def test_table_of_lists():
    def f(a, b):
        table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(len(a)):
            for j in range(len(b)):
                if a[i] == b[j]:
                    table[i + 1][j + 1] = table[i][j] + 1
                else:
                    table[i + 1][j + 1] = max(table[i][j + 1], table[i + 1][j])
        return table[-1][-1], table

    check_both(f, (np.array([1, 2, 3, 2, 1]), np.array([2, 1, 3, 1])))


def test_list_of_objects():
    def f(particles, n):
        for _ in range(n):
            for i in range(len(particles)):
                particles[i].speed += i
        return [each.speed for each in particles]

    check(f, ([Particle(X.copy()), Particle(-X, 2.0)], 3))


def test_pop_from_an_empty_list():
    def f(n):
        items = [1, 2]
        for _ in range(n):
            items.pop()
        return items

    check(f, (1,), (3,), raises=IndexError)


def test_closures_and_callables_as_arguments():
    def apply_twice(g, x):
        return g(g(x))

    def adder(k):
        return lambda x: x + k if k > 0 else x

    compiled = check(apply_twice, (adder(1.0), X), (adder(-2.0), X), cache=False)
    assert compiled.stats.compilations == 1
    calls = [(np.sin, X), (functools.partial(np.multiply, 2), X), (Derived.twice, 1)]
    check(apply_twice, *calls, rtol=ROUNDING)


def test_default_and_keyword_arguments():
    def helper(a, *rest, scale=2.0, **more):
        return scale * (a + sum(rest)) + sum(more.values())

    def f(x, y=3, *, z=0.5):
        return helper(x, y, z, k=y) + helper(*[x, x], **{"scale": z})

    compiled = malt.compile(f, cache=False)
    for args, kwargs in [
        ((1.0,), {}),
        ((1.0, 4), {}),
        ((), {"z": 2.0, "x": 5.0}),
        ((2.0,), {"y": 1}),
    ] * 2:
        assert compiled(*args, **kwargs) == f(*args, **kwargs)
    assert compiled.stats.compilations == 1
    with pytest.raises(TypeError, match="missing"):
        compiled()


def test_decorated_helper():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args):
            return 2 * function(*args)

        return wrapper

    @doubled
    @functools.cache
    @malt.compile
    def relu(v):
        return v if v > 0 else 0.0

    check(lambda v: relu(v) + 1, (2.0,), (-2.0,))


def test_copies_are_separate():
    def f(state):
        shallow, deep = copy.copy(state), copy.deepcopy(state)
        state["a"][0] = 9
        state["n"] = 5
        return shallow, deep, collections.OrderedDict(state)

    check(f, ({"a": X, "n": 1},))


def test_callers_dict_that_gains_keys_at_run_time():
    def f(x, counts):
        for v in x:
            counts[v] = 1
        return counts

    check(f, (X, {}))


def test_iterator_advanced_in_a_run_time_loop():
    def f(n):
        numbers, total = iter([1, 2, 3]), 0
        for _ in range(n):
            total += next(numbers)
        return total

    check(f, (2,), (4,), raises=StopIteration)


def test_attributes_that_only_some_paths_set():
    class Tally:
        count = 0
        step = np.ones(2)

        def __init__(self, x):
            self.x = x

        @functools.cached_property
        def total(self):
            return self.x.sum()

    def f(x, limit):
        tally, seen = Tally(x), 0.0
        for v in x:
            if v > limit:
                tally.count += 1
                tally.step = tally.step * v
                tally.last = v
                seen += tally.total
            x[0] += 1
        return tally.count, tally.step, getattr(tally, "last", -1.0), seen, tally.total

    def unset(x, limit):
        tally = Tally(x)
        if x[0] > limit:
            tally.last = 1
        return tally.last + 1

    calls = [(np.arange(5.0), limit) for limit in (-1, 2, 9)]
    check(f, *calls)
    check(unset, *calls, raises=AttributeError)


def test_hiding_a_method_on_some_paths_is_refused():
    class Model:
        def rate(self):
            return 1

    def f(x):
        model = Model()
        if x[0] > 0:
            model.rate = lambda: 2
        return model.rate()

    assert "first set in a branch" in refusal(f, np.ones(1)).cause


def test_cached_helpers():
    @functools.cache
    def paths(a, b):
        return 1 if 0 in (a, b) else paths(a - 1, b) + paths(a, b - 1)

    @functools.lru_cache
    def noise(i):
        return np.random.rand()

    check(lambda x: x * paths(20, 20), (2.0,))
    assert "is cached" in refusal(lambda x: x + noise(0) - noise(0), 2.0).cause


class Settings(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self

    def __missing__(self, key):
        return np.random.rand()


class Point(NamedTuple):
    x: float
    y: float = 1.0

    @property
    def size(self):
        return self.x if self.x > self.y else np.random.rand()

    def __add__(self, other):
        return self.__class__(self.x + other.x, self.y * other.y)


def test_methods_of_subclasses_of_containers_are_compiled():
    def f(settings, p, seed):
        np.random.seed(seed)
        own = Settings(rate=p.x)
        for _ in range(seed):
            p = (p + Point(settings.rate))._replace(y=p.size)
        return p, type(p) is Point, p.x.__class__ is float, own.rate + own["a"] + settings["b"]

    check(f, *(lambda n=n: (Settings(rate=0.75), Point(0.5), n) for n in (0, 1, 4)))


def test_a_container_that_is_more_than_its_items_is_refused():
    class Doubling(dict):
        def __setitem__(self, key, value):
            super().__setitem__(key, 2 * value)

    class Counted(list):
        def __init__(self):
            self.uses = 0

    for cls, name in (Doubling, "__setitem__"), (Counted, "uses"):
        assert f"its own `{name}`" in refusal(lambda: len(cls())).cause
        assert f"its own `{name}`" in refusal(len, cls()).cause


def test_ranges_are_compared():
    check(lambda a, b: (range(a, 3) == range(2, 3, b), range(a) != range(b)), (2, 2), (0, 5))
