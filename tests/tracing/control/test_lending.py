"""A function of the user's that a library calls back runs as machine code."""

import heapq
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from oracle import ROUNDING, check, sample
from tiers import sweep

import malt


def test_a_closure_is_machine_code():
    def f(n):
        out = np.empty(n)
        for i in range(n):
            out[i] = scipy.optimize.brentq(lambda e: e - 0.3 * math.sin(e) - 0.1 * i, -1, 10)
        return out

    compiled, files = check(f, (12,), rtol=ROUNDING), []
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    try:
        compiled(12)
    finally:
        sys.setprofile(None)
    assert files.count(__file__) < 3


def test_what_a_callback_changes_is_seen():
    def f(target):
        calls, history = 0, []

        def gap(x):
            nonlocal calls
            calls += 1
            history.append(x)
            return x * x - target

        return scipy.optimize.brentq(gap, 0, 3), calls, history

    check(f, (2.0,))


def test_a_callback_that_raises():
    def f(limit):
        last = None

        def gap(x):
            nonlocal last
            if x > limit:
                last = x
                raise StopIteration
            return x - 5

        try:
            scipy.optimize.brentq(gap, 0, 9)
        except StopIteration:
            return "stopped", last
        return "found", last

    check(f, (2.0,), (20.0,))


def test_a_kept_callback_never_sees_old_variables():
    def f(changes):
        rate = 1.0
        solver = scipy.integrate.RK45(lambda t, y: -rate * y, 0, np.ones(1), 1)
        if changes:
            rate = 2.0
        solver.step()
        return solver.y

    check(f, (False,), static_argnums=0)
    with pytest.raises(malt.CompileError, match="has kept this function"):
        malt.compile(f)(True)


def spring(t, y, stiffness):
    return [y[1], -stiffness * y[0]]


def crossing(t, y, stiffness):
    return y[0]


crossing.terminal = True


def integrates(k):
    found = scipy.integrate.solve_ivp(spring, (0, 9), [1.0, 0.0], args=(k,), events=crossing)
    return sum(found.y[0, i] ** 2 for i in range(len(found.t))), found.t_events[0][0]


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def fits(k):
    times = np.linspace(0, 2, 20)
    best, _ = scipy.optimize.curve_fit(decay, times, k * np.exp(-0.7 * times))
    return decay(times, *best).round(5)


class Solver:
    made = 0

    def __init__(self, target):
        self.target, self.calls, self.roots = target, 0, []
        Solver.made += 1

    def gap(self, x):
        self.calls += 1
        return x * x - self.target

    def run(self):
        self.roots.append(scipy.optimize.brentq(self.gap, 0, 10))


def uses_a_method(k):
    before, solver = Solver.made, Solver(k)
    solver.run()
    return solver, Solver.made - before


def uses_threads(k):
    x = sample(20)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda i: x[i] * k, range(20)))


@sweep("function", [integrates, fits, uses_a_method, uses_threads], quick=[uses_a_method])
def test_programs(function):
    check(function, (2.0,), (3.0,), rtol=ROUNDING)


@pytest.mark.slow
def test_a_loop_that_raises_leaves_variables_for_its_handler():
    def f(text, limit):
        total = 0.0
        values = np.fromstring(text, sep=" ")
        try:
            for i in range(len(values)):
                total += values[i]
                if total > limit:
                    raise ValueError
        except ValueError:
            return -total
        return total

    check(f, ("1 2 3 4 5 6 7", 9.0), ("1 2 3 4 5 6 7", 99.0))


@pytest.mark.slow
def test_a_loop_that_raises_has_assigned_the_callers_variables():
    total = 0.0

    def f(text):
        nonlocal total
        total = 100.0
        values = np.fromstring(text, sep=" ")
        for i in range(len(values)):
            if values[i] > 5:
                total = -1.0
                raise ValueError

    with pytest.raises(ValueError):
        malt.compile(f)("1 2 3 4 5 6 7")
    assert total == -1.0


@pytest.mark.slow
def test_a_comprehension_that_is_compiled_apart_gives_its_list():
    def f(text):
        values = np.fromstring(text, sep=" ")
        doubled = [2 * values[i] for i in range(len(values))]
        heapq.heapify(doubled)
        return doubled

    check(f, ("7 6 5 4 3 2 1",))


def test_only_true_calls_are_reported():
    def gap(x):
        return x * x - 2

    def f(limit):
        return scipy.optimize.brentq(gap, 0, limit)

    compiled = check(f, (3.0,))
    assert [each.line for each in compiled._variants.latest.facts.python_lines] == [
        f.__code__.co_firstlineno + 1
    ]


class Box:
    def __init__(self, value):
        self.value = value


def stores_then_loops(box):
    box.value = {"n": 0}
    for v in json.loads("[1, 2, 3, 4, 5, 6]"):
        box.value["n"] += v
    return box.value["n"]


def stores_then_calls_back(box):
    inner = box.value = Box(0)

    def gap(x):
        inner.value += 1
        return x * x - 2

    scipy.optimize.brentq(gap, 0, 2)
    return box.value.value


def raises_an_object(box):
    own = Box(0)
    try:
        for v in json.loads("[1, 2, 3, 4, 5, 6]"):
            if v * 2 == 10:
                raise ValueError(own)
    except ValueError as error:
        return error.args[0] is own
    return None


@pytest.mark.slow
@pytest.mark.parametrize("function", [stores_then_loops, stores_then_calls_back, raises_an_object])
def test_an_object_is_not_copied_twice(function):
    check(function, lambda: (Box(None),))


@pytest.mark.slow
def test_data_that_a_loop_only_reads_stays_in_machine_code():
    def f(n):
        weights, rows = [1.0 * i for i in range(n)], [np.zeros(2) for _ in range(n)]
        total, scale = 0.0, json.loads("1.5")
        for i in range(n):
            total += scale * weights[i]
            rows[i][1] = total
        return total, sum(weights), rows

    assert sum(check(f, (50,)).stats.python_calls.values()) < 5


@pytest.mark.slow
def test_data_that_a_loop_changes_is_changed():
    def f(n):
        weights, boxes = [1.0 * i for i in range(n)], [Box(0.0) for _ in range(n)]
        scale, best = json.loads("1.5"), None
        for i in range(n):
            weights[i] *= scale
        for i in range(n):
            best = boxes[i] if scale * i < 9 else best
        best.value = 7.0
        return weights, [box.value for box in boxes]

    check(f, (50,))


@pytest.mark.slow
def test_a_loop_that_cannot_be_compiled_for_what_it_has_learned():
    def f(n):
        total = 0.0
        for i in range(n):
            weights, _ = scipy.optimize.nnls(np.eye(2), np.ones(2) * i)
            total += math.hypot(*weights) * weights[0]
        return total

    check(f, (9,), rtol=ROUNDING)


@pytest.mark.slow
def test_new_rows_of_pandas_compile_nothing():
    def f(frame):
        rows, total = list(frame.itertuples()), 0.0
        for row in rows:
            total += row.a * row.b
        return total

    frame = pytest.importorskip("pandas").DataFrame(sample((50, 2)), columns=["a", "b"])
    stats = (compiled := malt.compile(f)).stats
    compiled(frame)
    before = stats.compilations + stats.cache_hits
    assert compiled(frame) == f(frame) and stats.compilations + stats.cache_hits == before
