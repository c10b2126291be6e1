"""Functions that call themselves, and large ones that are compiled once."""

import functools
import math
import sys
import threading
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal, sample

import malt


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))


def test_numbers():
    check(fib, (0,), (15,), (np.int32(9),), (6.5,))
    check(is_even, (0,), (7,), (10,))
    check(ackermann, (2, 3))


def quicksort(a, low, high):
    if low >= high:
        return
    pivot, i = a[high], low
    for j in range(low, high):
        if a[j] < pivot:
            a[i], a[j] = a[j], a[i]
            i += 1
    a[i], a[high] = a[high], a[i]
    quicksort(a, low, i - 1)
    quicksort(a, i + 1, high)


def merged(a):
    if len(a) <= 1:
        return a.copy(), 0
    (left, m), (right, n) = merged(a[: len(a) // 2]), merged(a[len(a) // 2 :])
    return np.sort(np.concatenate([left, right])), m + n + 1


def halves_in_place(a, b):
    if len(a) > 1:
        half = len(a) // 2
        a[:half] += b[half : 2 * half] * 2
        halves_in_place(a[:half], a[half:][::-1][:half])
        halves_in_place(a[half:], a[half:])


@pytest.mark.slow
def test_arrays():
    check_both(quicksort, (sample(50), 0, 49))
    check(merged, (sample(13),), (sample(0),), dynamic=True)
    check(halves_in_place, (sample(16), sample(16, seed=1)), dynamic=True)


def list_sort(items):
    if len(items) <= 1:
        return items
    pivot = items[0]
    smaller = list_sort([x for x in items[1:] if x < pivot])
    return smaller + [pivot] + list_sort([x for x in items[1:] if x >= pivot])


def subsets(x, i, chosen, found):
    if i == len(x):
        found.append(sum(chosen))
        return
    subsets(x, i + 1, chosen, found)
    chosen.append(x[i])
    subsets(x, i + 1, chosen, found)
    chosen.pop()


def all_sums(x, start):
    found = []
    subsets(x, start, [], found)
    return found


def queens(n, columns):
    if len(columns) == n:
        return 1
    total = 0
    for c in range(n):
        if all(c != d and abs(c - d) != len(columns) - r for r, d in enumerate(columns)):
            total += queens(n, columns + [c])
    return total


def paths(n):
    def walk(path):
        if len(path) == n:
            found.append(path)
        else:
            for step in range(2):
                walk([*path, step])

    found = []
    walk([])
    return found


@pytest.mark.slow
def test_lists():
    check(lambda x: list_sort(list(x)), (sample(40),), dynamic=True)
    check(all_sums, (np.arange(1.0, 5), 0))
    check(lambda n: queens(n, []), (6,), (1,))
    check(paths, (3,))


def memoised(n):
    memo = {}

    def ways(k):
        if k < 2:
            return 1
        if k not in memo:
            memo[k] = ways(k - 1) + ways(k - 2)
        return memo[k]

    return ways(n), len(memo)


@functools.cache
def lattice(a, b):
    return 1 if a == 0 or b == 0 else lattice(a - 1, b) + lattice(a, b - 1)


@functools.lru_cache(None, typed=True)
def last(n, value):
    return value if n < 1 else last(n - 1, value)


@pytest.mark.slow
def test_memoised():
    check(memoised, (80,))
    check(lambda n: lattice(n, n), (30,))
    check(lambda n: (last(n, 1), last(n, 1.0)), (9,))


@dataclass
class Tree:
    left: np.ndarray
    right: np.ndarray
    visits: int = 0

    def height(self, node):
        self.visits += 1
        if node < 0:
            return 0
        return 1 + max(self.height(self.left[node]), self.height(self.right[node]))

    def in_order(self, node):
        if node >= 0:
            yield from self.in_order(self.left[node])
            yield node
            for each in self.in_order(self.right[node]):  # noqa: UP028
                yield each


def tree():
    return Tree(np.array([1, 3, -1, -1, -1]), np.array([2, 4, -1, -1, -1]))


def test_methods():
    check(lambda t, root: t.height(root), lambda: (tree(), 0))
    check(lambda t, root: list(t.in_order(root)), lambda: (tree(), 0))


def simpson(f, a, b, whole, tolerance, depth=40):
    middle = (a + b) / 2
    left, right = (f(a) + f(middle)) * (b - a) / 4, (f(middle) + f(b)) * (b - a) / 4
    if depth == 0 or abs(left + right - whole) < tolerance:
        return left + right
    halves = simpson(f, a, middle, left, tolerance / 2, depth - 1)
    return halves + simpson(f, middle, b, right, tolerance / 2, depth - 1)


def area(k):
    return simpson(lambda x: math.exp(k * x), 0.0, 1.0, 0.0, 1e-7)


def smoothed(x, levels):
    if levels == 0:
        return x
    for _ in range(2):
        x[1:] += 0.5 * np.sin(x[:-1])
        x = smoothed(x * 0.5, levels - 1) + x
    return x


def loss(x, levels):
    return np.sum(smoothed(x.copy(), levels) ** 2)


@pytest.mark.slow
def test_gradients():
    check(area, (1.5,), rtol=1e-14)
    assert malt.compile(malt.grad(area))(1.0) == pytest.approx(1, 1e-6)
    assert malt.compile(malt.grad(malt.grad(area)))(1.0) == pytest.approx(math.e - 2, 1e-6)
    x, step = sample(4), 1e-6 * np.eye(4)
    want = [(loss(x + each, 3) - loss(x - each, 3)) / 2e-6 for each in step]
    np.testing.assert_allclose(malt.compile(malt.grad(loss))(x, 3), want, 1e-6)


def count_down(n):
    return 0 if n == 0 else 1 + count_down(n - 1)


def survives(n):
    try:
        return count_down(n)
    except RecursionError:
        return -1


def test_too_deep():
    check(count_down, (500,), (-1,), raises=RecursionError)
    check(survives, (500,), (10**9,))


def test_as_deep_as_pythons_limit_on_a_small_stack():
    compiled, results, limit = malt.compile(count_down), [], sys.getrecursionlimit()
    compiled(1)
    sys.setrecursionlimit(3_000_000)
    threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=lambda: results.append(compiled(2_000_000)))
        thread.start()
        thread.join()
    finally:
        threading.stack_size(0)
        sys.setrecursionlimit(limit)
    assert results == [2_000_000]


class Found(Exception):
    pass


def search(x, low, high, seen):
    seen[0] += 1
    try:
        if high - low == 1 and x[low] > 0:
            raise Found(low)
        if high - low > 1:
            search(x, low, (low + high) // 2, seen)
            search(x, (low + high) // 2, high, seen)
    finally:
        seen[1] += 1


def first_positive(x, count, seen):
    try:
        search(x, 0, count, seen)
    except Found as found:
        return found.args[0]


@pytest.mark.slow
def test_exceptions_leave_a_recursion():
    calls = [(np.arange(9.0) - k, n, [0, 0]) for k, n in [(4, 9), (20, 9), (20, 12)]]
    check(first_positive, *calls, raises=IndexError)


def descend(x, n):
    if n == 0:
        return x[len(x)]
    return descend(x, n - 1)


def test_traceback_has_every_caller():
    with pytest.raises(IndexError) as caught:
        malt.compile(lambda x, n: descend(x, n))(np.ones(2), 3)
    frames = traceback.extract_tb(caught.value.__traceback__)[1:]
    assert [each.name for each in frames] == ["<lambda>", *["descend"] * 4]
    assert [each.line for each in frames[-2:]] == ["return descend(x, n - 1)", "return x[len(x)]"]


def nested_tuple(n):
    return () if n == 0 else (n, nested_tuple(n - 1))


def test_a_type_that_grows_is_refused():
    assert "new type in each recursive call" in str(
        refusal(lambda x: nested_tuple(x[0]), np.ones(1, int))
    )


@pytest.mark.slow
def test_constants():
    assert "call" not in str(check(lambda: fib(12), ()).lower().jaxpr)
    assert "call" in str(check(lambda: fib(25), ()).lower().jaxpr)
    check(lambda: nested_tuple(5), ())


def on_threads(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = fib(int(x[i]) + 4) + 1 // int(x[i] - 3)
    return out


def test_calls_on_threads():
    x = np.full(5000, 6)
    compiled = check(on_threads, (x,), (np.append(x[1:], 3),), raises=ZeroDivisionError)
    assert "threaded" in compiled.lower(x).report


def relax(u, v, weight):
    for _ in range(2):
        u[1:-1] = weight * (v[2:] + v[:-2]) + (1 - weight) * v[1:-1]
        for i in range(1, len(u)):
            if u[i] > u[i - 1]:
                u[i] -= 0.25 * u[i - 1]
        v[1:] = np.maximum(u[:-1], 0.5 * v[1:])
    return u[::2], np.cumsum(v)


def many_uses(a, b, k):
    total = 0.0
    for weight in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8):
        for u, v in (a, b), (b, a), (a, a):
            view, sums = relax(u, v, weight)
            doubled = a * 2
            view[0] = 1.0
            total += sums[k] + doubled[0]
    return total


@pytest.mark.slow
def test_a_large_helper_is_compiled_once():
    calls = [(sample(9), sample(9, seed=1), k) for k in (2, 20)]
    check_both(many_uses, *calls, raises=IndexError, rtol=ROUNDING)
    assert malt.compile(many_uses).lower(*calls[0]).mlir.count("func.func private @function") == 1


class Counter:
    def __init__(self):
        self.total, self.history = 0, []

    def add(self, x, scale):
        for v in x:
            for w in x:
                if v > w:
                    self.total += scale * v
        self.history.append(self.total)
        return self


def many_objects(x):
    counters = [Counter() for _ in range(4)]
    for scale in (1, 2, 3, 4, 5):
        for counter in counters:
            assert counter.add(x, scale) is counter
        counters[0].add(x, 7)
    return [(each.total, each.history) for each in counters]


@pytest.mark.slow
def test_a_shared_method_changes_the_object_that_it_is_given():
    assert "call" in str(check(many_objects, (sample(5),)).lower(sample(5)).jaxpr)


def leaf(x):
    return x * 1.001 + 1


def test_helpers_do_not_multiply():
    def first(x):
        for _ in (0,) * 25:
            x = leaf(leaf(x))
        return x

    def second(x):
        for _ in (0,) * 25:
            x = first(first(x))
        return x

    def third(x):
        for _ in (0,) * 25:
            x = second(second(x))
        return x

    check(third, (1.0,), max_work=5)


def test_only_a_function_whose_arrays_never_overlap_is_told_so():
    def overlapping(a, b, n):
        halves_in_place(a[:n], b)

    def alone(a, b, n):
        quicksort(a, 0, n)

    for function, is_disjoint in (overlapping, False), (alone, True):
        passes = malt.compile(function).lower("f64[n]", "f64[n]", "i64").passes
        assert ("disjoint=False" not in passes) == is_disjoint


def running(v, n):
    return np.cumsum(v if n == 0 else running(v, n - 1)[::-1])


def test_a_small_array_that_a_function_gives_is_not_on_its_stack():
    compiled = check(running, (np.arange(4.0), 5))
    assert "alloca" not in compiled.lower(np.arange(4.0), 5).mlir
