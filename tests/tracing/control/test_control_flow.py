"""Statements and expressions whose path depends on run-time values."""

import enum
import itertools
import math

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal

import malt

X = np.array([3.0, -1.0, 4.0, -1.5, 5.0, 9.0, -2.0])
EMPTY = np.zeros(0)


def test_jumps_at_every_depth():
    def f(m, limit):
        total = 0
        for i in range(m.shape[0]):
            j = 0
            while True:
                j += 1
                if j > m.shape[1]:
                    break
                if m[i, j - 1] < 0:
                    if m[i, j - 1] < -5:
                        return -1
                    continue
                for k in range(3):
                    if k == j:
                        break
                    total += k
                else:
                    if total > limit:
                        break
                    continue
                total += 100
            else:
                total = -99
            if total > 3 * limit:
                return total
        return total + 1

    m = np.arange(12).reshape(3, 4) - 2
    check(f, (m, 5), (m, 1000), (m - 5, 50), (m, 205), (m[:0], 1))


def test_return_without_a_value_on_some_paths():
    def f(x, t):
        for v in x:
            if v > t:
                return v

    check(f, (X, 4.5), (X, 100.0), (EMPTY, 0.0))


def test_results_of_different_types():
    def f(x, mode):
        if mode == 0:
            return "empty"
        if mode == 1:
            return x.sum(), "sum"
        if mode == 2:
            return {"first": x[0]}
        return x * 2

    compiled = check(f, *((X, mode) for mode in range(4)))
    assert compiled.stats.compilations + compiled.stats.cache_hits == 1


@pytest.mark.parametrize("step", [1, 2, 5, -1, -3, 0])
def test_range_with_any_step(step):
    def f(start, stop, step):
        total, last = 0, -1
        for last in range(start, stop, step):
            total = total * 3 + last
        return total, last, len(range(start, stop, step)), 4 in range(start, stop, step)

    check(f, (0, 11, step), (11, -4, step), (3, 3, step), raises=() if step else ValueError)


def test_iterators():
    def f(x, y):
        a = b = c = d = 0.0
        for i, (u, v) in enumerate(zip(x, reversed(y)), 2):
            a += i * u * v
        for i in reversed(range(1, len(x), 2)):
            b = 2 * b + x[i]
        for weight, row in zip((1, 2.5, 3), x):
            c += weight * row
        for i, j in itertools.product(range(len(x)), range(2)):
            d += x[i] * j
        for name, value in {"p": 1.0, "q": x.sum()}.items():
            d += len(name) * value
        return a, b, c, d

    for dynamic in (False, True):
        check(f, (X, X[:4] + 1), (X[:1], X), dynamic=dynamic)


def test_strict_zip_checks_lengths():
    def f(x, y):
        return sum(a * b for a, b in zip(x, y, strict=True))

    check(f, (X, X), (X, X[1:]), dynamic=True, raises=ValueError)


def test_break_in_a_loop_over_a_python_sequence():
    def f(t):
        for position, size in enumerate([1, 10, 100]):
            if size > t:
                break
        else:
            position = -1
        return position

    check(f, (0,), (50,), (500,))


def test_long_python_sequences_are_not_unrolled():
    table = [float(n % 7) for n in range(5000)]

    def f(values, scale):
        total = 0.0
        for v in values:
            total += v * scale
        return total + sum(table) + table[len(values) - 1]

    compiled = check(f, (table[:4000], 2.0), (table[:100], 3.0))
    assert len(compiled.lower(table, 1.0).jaxpr.splitlines()) < 200


def test_match():
    def f(code, pair):
        match code:
            case 0 | 1 as small:
                return small + 10
            case n if n < 0:
                return -n
        match pair:
            case (0, y):
                return y
            case (x, y) if x == y:
                return 100
            case [x, *rest]:
                return x + len(rest)

    check(f, (1, (2, 3)), (-4, (2, 3)), (7, (0, 3)), (7, (3, 3)), (7, (5, 3)))


def test_match_on_strings_mappings_and_classes():
    def f(kind, options, x):
        match kind, options, x:
            case "scale", {"by": factor, **others}, float(value):
                return value * factor + len(others)
            case "scale", _, int():
                return -1
            case _:
                return None

    options = {"by": 2.0, "z": 1}
    check(f, ("scale", options, 1.5), ("scale", options, 1), ("other", options, 1.5))


def test_boolean_operators_give_their_operands():
    def f(a, b):
        return a or b, a and b, not a, (a and b) or 7, 0 < a <= b + 1 < 10 != a

    check(f, (0, 3), (2, 3), (2, 0), (9, 20))


def test_chain_evaluates_each_operand_once():
    def f(counter, t):
        def bump():
            counter[0] += 1
            return counter[0]

        return t < bump() < bump() + t < bump()

    check(f, (np.zeros(1), 0.5), (np.zeros(1), 5.0), (np.zeros(1), -3.0))


def test_walrus_inside_short_circuits_and_comprehensions():
    def f(x, t):
        last = 0.0
        if t > 0 and (last := x[0] * t) > 4:
            last += 1
        squares = [(kept := v * v) for v in x if v > t]
        return last, squares, kept

    check(f, (X, 2.0), (X, 1.0), (X, -1.0), (X, 50.0), raises=UnboundLocalError)


def test_comprehensions_and_generator_expressions():
    def f(x, n):
        return (
            [i * j for i in range(n) for j in range(i) if (i + j) % 2],
            sum(v * v for v in x if v > 0),
            max(abs(v) for v in x),
            min(range(len(x)), key=lambda i: x[i]),
            any(v > n for v in x),
            all(v > -n for v in x),
            next((i for i, v in enumerate(x) if v > n), -1),
            {k: x[k] for k in (0, 2)},
            tuple(a + b for a, b in zip((1, 2), x)),
            np.array([math.sqrt(i) for i in range(n)]),
            [[x[i] * j for j in range(2)] for i in range(2)],
        )

    check(f, (X, 5), (X, 0), (X, 1), (X, 20))


def test_any_stops_at_the_first_hit():
    def f(x, n):
        return any(x[i] > 3 for i in range(n))

    check(f, (X, 100), (-abs(X), 100), raises=IndexError)


def test_optional_value():
    def f(x, t):
        best, where = None, None
        for i, v in enumerate(x):
            if v > t and (best is None or v < best):
                best, where = v, i
        if best is not None:
            best = best * 2
        return best, where

    check(f, (X, 3.5), (X, 100.0))


def test_using_none_raises_type_error():
    def f(x, t):
        found = None
        for v in x:
            if v > t:
                found = v
        return found + 1

    check(f, (X, 0.0), (X, 100.0), raises=TypeError)


def test_optional_array():
    def f(x, n):
        previous = None
        for _ in range(n):
            if previous is not None and np.abs(x - previous).max() < 0.1:
                break
            previous, x = x, x / 2
        return x, previous

    check(f, (X, 0), (X, 1), (X, 50))


def test_unbound_names():
    def f(flag, n):
        if flag:
            a = 1
        for i in range(n):
            b = i
        if n > 5:
            del b
        a += 1
        return a + b

    check(f, (True, 2), (False, 2), (True, 0), (True, 7), raises=UnboundLocalError)


def test_accumulators_widen():
    def f(m, x32):
        rows, count, z, small = 0, 0, 0, 0.0
        for row in m:
            rows += row
            count += row[0] > 0
            z = z * 1j + row[1]
        for v in x32:
            small += v
        return rows, count, z, small

    m = np.arange(6.0).reshape(3, 2) - 1
    check(f, (m, X.astype(np.float32)))
    assert malt.compile(f, dynamic=True)(m[:0], X.astype(np.float32))[0] == 0


def test_array_dtype_changes_on_the_first_trip():
    def f(x, n):
        while n > 0:
            x = x / 2
            n -= 1
        return x

    check(f, (np.arange(4), 3), (np.arange(4), 0))


def test_a_large_integer_is_not_squeezed_into_a_narrow_dtype():
    def f(x):
        best = 10**9
        for v in x:
            if v < best:
                best = v
        return best

    assert malt.compile(f, dynamic=True)(np.zeros(0, np.int8)) == 10**9
    check(f, (np.array([5, -3, 7], np.int8),))


def test_function_chosen_at_run_time():
    def f(x, flag):
        g = np.sin if flag else (lambda v: v + 1)
        return g(x)

    check(f, (X, True), (X, False), rtol=ROUNDING)


def test_sequences_indexed_at_run_time():
    def f(i, x):
        names = {0: 1.5, 3: x[0]}
        return (1, 2, 3)[i], [x, -x, 2 * x][i], "abc"[i], names.get(i, -1.0), i in (0, 2), names[i]

    check(f, (0, X), (-1, X), (3, X), (1, X), raises=(IndexError, KeyError))


def test_loop_is_unrolled_when_python_needs_its_index():
    def f(m):
        sums, shapes = {}, ()
        for axis in range(m.ndim):
            sums[axis] = m.sum(axis=axis)
            shapes += (m.shape[axis],)
        k = 0
        while k < 2:
            m = m.sum(axis=0)
            k += 1
        return sums, shapes, m

    check(f, (np.arange(24.0).reshape(2, 3, 4),))


def test_argument_is_specialised_when_python_needs_it():
    def f(m, axis, n):
        return m.sum(axis=axis), (0,) * n

    m = np.arange(6.0).reshape(2, 3)
    check(f, (m, 0, 2), (m, 1, 2), (m, 0, 3))


def test_tuples_compare_lexicographically():
    def f(a, b):
        return (a, b) < (b, 2), (a, b) == (1, 2), max((a, 1), (b, 0)), (a, b) in [(0, 0), (2, 1)]

    check(f, (1, 2), (2, 1), (1, 1), (2, 2))


def test_a_huge_trip_count_gives_the_same_code():
    def counting_to(n):
        def f(x):
            for i in range(n):
                x = 0.5 * x + i
            return x

        return malt.compile(f).lower(1.0).mlir

    assert counting_to(10**12) == counting_to(10**9).replace("1000000000", "1000000000000")


def test_deep_nest_is_traced_few_times():
    def f(n):
        total = 0
        for a in range(n):
            for b in range(n):
                for c in range(n):
                    for d in range(n):
                        for e in range(n):
                            for g in range(n):
                                for h in range(n):
                                    for i in range(n):
                                        total += 0.5 * (a + b + c + d + e + g + h + i) + traces()
        return total

    count = itertools.count()

    def traces():
        return 0

    from malt.library.core import registry

    registry.implements(traces, folds=False)(lambda: 0 * next(count))
    check(f, (2,))
    assert next(count) < 40  # tracing each level twice would be 256


@pytest.mark.slow
def test_rank_that_grows_for_ever_is_refused():
    def f(x, n):
        while x.sum() < n:
            x = x[None] + 1
        return x

    assert "new type after every trip" in str(refusal(f, X, 100))


def test_recursion_on_constants():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    check(lambda x: power(x, 20), (1.1,))


def test_errstate_is_allowed():
    def f(x):
        with np.errstate(divide="ignore"):
            if x[0] > 0:
                return 1 / x
        return x

    check(f, (np.array([1.0, 0.0]),), (-X,))


def test_counting_without_end():
    def f(n, x):
        for i in itertools.count(2):
            if i * i > n:
                break
        return i, [k * v for k, v in zip(itertools.count(1, 2), x)]

    check(f, (10**10, X), (0, X))


class Cell(enum.IntEnum):
    EMPTY = 0
    FULL = 1


def test_integer_enums_are_numbers():
    def f(grid, n):
        grid[grid == Cell.EMPTY] = Cell.FULL
        return grid + Cell.FULL, n == Cell.FULL, grid[Cell.FULL]

    check(f, (np.array([0, 2, 0], np.int8), 1))


def test_memory_order_survives_where_paths_meet():
    def f(m, n):
        for _ in range(n):
            m = m.T
        r = (m.T if n > 2 else m) + 1
        r.ravel()[0] = 100
        return r

    check_both(f, *((np.arange(9.0).reshape(3, 3), n) for n in range(5)))


def test_abs_of_none_raises_only_on_its_path():
    check(
        lambda x: abs(None if x[0] > 0 else x[0]), (np.ones(1),), (-np.ones(1),), raises=TypeError
    )


def test_a_closure_reads_a_variable_that_one_path_assigns():
    def f(x, which):
        def shifted():
            return [z + 1 for _ in range(2)], [-z for z in range(2)]

        ignored = lambda: (z, 0)[1]
        if x > 5:
            z = x
        return shifted() if which else ignored()

    check(f, (6, True), (6, False), (1, True), (1, False), raises=NameError)


def test_nested_definitions_keep_their_qualified_names():
    def f(n):
        for _ in range(n):

            class Inner:
                def method(self):
                    pass

            names = Inner.__qualname__, Inner.method.__qualname__, (lambda: 0).__qualname__
        return names

    assert malt.to_graph(f)(1) == f(1)


def test_a_math_function_has_no_place_for_its_result():
    check(lambda x: math.sin(x, x), (1.0,), raises=TypeError)
    check(lambda x: math.pow(x), (1.0,), raises=TypeError)
