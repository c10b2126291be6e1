"""Dicts, sets, deques, heaps and inner lists whose contents are decided at run time."""

import bisect
import heapq
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from oracle import check, refusal, sample

import malt

KEYS = [(np.random.default_rng(n).integers(-40, 40, n),) for n in (300, 1, 0)]


def run(function, raises=()):
    return check(function, *KEYS, dynamic=True, raises=raises)


@pytest.mark.slow
def test_dict_keeps_its_order_through_removals():
    def f(keys):
        table = {}
        for n, key in enumerate(keys):
            if key in table and n % 3:
                del table[key]
            else:
                table[key] = table.get(key, 0) + n
        return table, len(table), [k + v for k, v in table.items()], table.pop(7.0, None)

    run(f)


def test_missing_key_raises():
    run(lambda keys: {key: -key for key in keys}[99], raises=KeyError)


@pytest.mark.slow
def test_dict_that_grows_in_a_loop_over_it_raises():
    def f(keys):
        table = {key: -key for key in keys}
        for key in table:
            table[key + 1000] = 1

    run(f, raises=RuntimeError)


@pytest.mark.slow
def test_counter_and_default_dict():
    def f(keys):
        pairs = defaultdict(float)
        for key in keys:
            pairs[key % 3, key % 2] += 0.5
        return pairs, Counter(keys).most_common(3)

    run(f)


def test_key_chosen_between_strings():
    def f(keys):
        tally = {"odd": 0, "even": 0}
        for key in keys:
            tally["odd" if key % 2 else "even"] += 1
        return tally

    run(f)


@pytest.mark.slow
def test_set():
    def f(keys):
        seen = {0}
        for key in keys:
            seen.discard(-key)
            seen.add(key)
        return seen, sorted(seen), 3 in seen, max(seen)

    run(f)


@pytest.mark.slow
def test_a_set_that_has_only_grown_has_pythons_order():
    def f(keys, given):
        seen = set()
        for key in keys:
            seen.add((str(key), key / 2))
        given.discard(16)
        return list(set(keys)), [pair for pair in seen], list(given)  # noqa: C416

    check(f, *(lambda keys=keys: (keys, set(range(0, 800, 16))) for (keys,) in KEYS))


def test_order_of_a_set_is_refused():
    assert "order of this set" in str(refusal(lambda keys: list(set(keys) - {1}), *KEYS[0]))
    with pytest.raises(malt.CompileError, match="tie"):
        malt.compile(lambda keys: min(set(keys), key=lambda k: k % 2))(*KEYS[0])


@pytest.mark.slow
def test_deque():
    def f(keys):
        window, total = deque(maxlen=5), 0
        for key in keys:
            window.append(key) if key > -30 else window.appendleft(key)
            total += window[0] + sum(window)
        return total, window.popleft(), np.array(window, float), window

    run(f, raises=IndexError)


def test_heap_has_the_same_layout():
    def f(keys):
        heap = [(key % 7, key) for key in keys]
        heapq.heapify(heap)
        heapq.heappush(heap, (3, 3))
        return heapq.heappushpop(heap, (2, 2)), heapq.heappop(heap), heap

    run(f)


def test_searching_and_splicing_lists():
    def f(keys):
        items = []
        for key in keys:
            bisect.insort(items, key)
        items.remove(keys[0])
        items[2:5] = [1, 2]
        del items[-2:]
        return items, items.count(2), bisect.bisect_left(items, 9), items.index(1)

    run(f, raises=(IndexError, ValueError))


def test_inner_list_grows_through_every_reference():
    def f(keys):
        groups = [[] for _ in range(len(keys) + 1)]
        first = groups[0]
        groups[-1] = first
        for key in keys:
            groups[key % len(groups)].append(key / 2)
        return [sum(group) for group in groups], len(first)

    run(f)


@pytest.mark.slow
def test_default_dict_of_lists():
    def f(keys):
        groups = defaultdict(list)
        for n, key in enumerate(keys):
            groups[key].append(n)
        return {key: max(members) for key, members in groups.items()}

    run(f)


@pytest.mark.slow
def test_inner_list_reached_through_a_branch_still_grows():
    def f(keys):
        rows = [[0] for _ in keys] + [[1]]
        row = rows[0] if len(keys) > 1 else rows[-1]
        row.append(5)
        groups = {}
        for key in keys:
            groups.setdefault(key % 3, []).append(key)
        return [len(row) for row in rows], [len(group) for group in groups.values()]

    run(f)


def test_named_entries_keep_their_types():
    def f(keys):
        found = {}
        if keys[0]:
            found["count"], found["mean"] = 3, 2.5
        return found

    check(f, (np.ones(1),), (np.zeros(1),))


def test_tuples_in_variables_are_compared():
    class Backwards(NamedTuple):
        value: int

        def __lt__(self, other):
            return self.value > other.value

    def f(keys):
        a, b = (keys[0], 1), (keys[-1], 2)
        return a == b, a < b, Backwards(keys[0]) < Backwards(keys[-1])

    run(f, raises=IndexError)


def test_unpacking_a_run_time_length():
    def f(keys):
        low, high = np.unique(keys > 0)
        return low, high

    run(f, raises=ValueError)


def test_array_of_a_list_that_may_be_empty():
    run(lambda keys: np.stack([np.array([np.ones(2) * key for key in keys[:2]] + [np.ones(2)])]))


def test_numpy_functions_of_a_list_of_integers():
    def f(keys):
        kept = [key for key in keys if key]
        return np.max(kept), np.sum(kept), np.mean(kept), np.sort(kept)

    compiled = check(f, KEYS[0], dynamic=True)
    with pytest.raises(malt.CompileError, match="empty list"):
        compiled(*KEYS[-1])


def test_columns_of_a_list_of_tuples():
    def f(keys):
        halves, whole = zip(*[(key / 2, key) for key in keys])
        return halves, whole[-1], np.argmax(whole), len(halves)

    check(f, *KEYS[:2], dynamic=True)


def test_loop_traced_before_with_floats_keeps_integers():
    def doubled(items):
        return [2 * item for item in items]

    def total(items):
        result = 0
        for item in items:
            result += item
        return result

    run(lambda keys: (doubled((keys / 2).tolist()), doubled(list(keys))))
    check(lambda keys: (total(keys / 2), total(keys)), KEYS[0])


def test_a_lists_slice_with_a_step_is_assigned():
    def sieve(n):
        is_prime = [True] * n
        for i in range(2, n):
            if is_prime[i]:
                is_prime[i * i :: i] = [False] * len(is_prime[i * i :: i])
        return is_prime

    def assign(n, step):
        items = list(range(n))
        items[1::step] = items[:2]
        return items

    check(sieve, (0,), (50,))
    check(assign, *((n, step) for n in (1, 4, 5) for step in (-1, 0, 1, 2)), raises=ValueError)


@pytest.mark.slow
def test_a_default_list_is_looped_over_before_it_has_items():
    def depths(edges):
        neighbours = defaultdict(list)
        for u, v in edges:
            neighbours[u].append(v)
        seen, queue = {0: 0}, deque([0])
        while queue:
            for v in neighbours[u := queue.popleft()]:
                if v not in seen:
                    seen[v] = seen[u] + 1
                    queue.append(v)
        return seen

    check(depths, (np.random.default_rng(0).integers(0, 20, (50, 2)),))


@pytest.mark.slow
def test_methods_that_were_looked_up_before_the_list_grew():
    def f(x):
        items, counts = [1.0, 2.0], {}
        add, pop, insert, index, get = (
            items.append,
            items.pop,
            items.insert,
            items.index,
            counts.get,
        )
        for v in x:
            if v > 0:
                add(v / 2)
                list.append(items, 7.0)
            counts[v] = get(v, 0) + 1
        insert(0, 5.0)
        return (
            pop(),
            index(2.0),
            items,
            list.__contains__([1], 1),
            list.__getitem__(items, 1),
            dict.get(counts, x[0] if len(x) else 0),
        )

    check(f, *KEYS, raises=ValueError)


@pytest.mark.slow
def test_a_list_is_changed_in_place():
    def f(x, n):
        items = alias = [x[0], x[1]]
        items *= 2
        items.insert(x[2], x[3])
        other = shared = [1.0]
        other *= n
        return alias, shared, heapq.nsmallest(n, items), heapq.nlargest(2, x, key=abs)

    check(f, (KEYS[0][0], 3), (KEYS[0][0][5:], 0))


@pytest.mark.slow
def test_dataclasses_and_dicts_are_compared():
    @dataclass(order=True)
    class Event:
        time: float
        label: int = field(default=0, compare=False)

    def f(x):
        queue = []
        for n, v in enumerate(x):
            heapq.heappush(queue, Event(v, n))
        first, second = heapq.heappop(queue), heapq.heappop(queue)
        first, second = sorted([second, first])
        same = {"a": first.time, "b": 1} == {"b": 1, "a": second.time}
        return (
            first.label,
            first == second,
            first != second,
            first >= second,
            same,
            tuple(x[:2]) == tuple(x[1:3]),
        )

    check(f, KEYS[0], (np.array([3, 1, 2]),))


def test_a_list_that_meets_an_array_is_one():
    def f(x):
        fixed = alias = [1.0, 2.0]
        fixed += x[:2]
        grown = other = [v for v in x if v == v]
        grown *= x
        shifted = [1, 2]
        shifted += x[0]
        return (
            fixed,
            alias,
            grown,
            other,
            shifted,
            [1, 2] * x[:2],
            [1, 2] + np.int8(3),
            x * other,
            other + x,
        )

    check(f, KEYS[0])


@pytest.mark.slow
def test_containers_in_memory_are_zipped():
    def f(x):
        table, recent, plain = {}, deque(maxlen=5), {"a": 1, "b": 2}
        for v in x:
            table[v % 7] = v
            table.pop(v % 5, None)
            recent.append(v)
        total = 0
        for key, value, v in zip(table, table.values(), recent):
            table[max(table)] += key * v
            total += value
        for v, value in zip(x, plain.values()):
            plain["b"] += v
            total += value
        return total, table, np.sum(deque([total, 2]))

    check(f, *KEYS)


def test_sorting_a_nan_is_refused():
    x = np.array([2.0, np.nan, 1.0])
    assert "NaN" in refusal(lambda x: sorted((v, 1) for v in x), x).cause


def test_a_loop_keeps_its_place_in_a_dict_that_has_lost_a_key():
    def f(x):
        table = {"a": 1, "b": 2, "c": 3, "d": 4}
        del table["a"]
        for key, value in table.items():
            if x[value] > 0:
                table[key] = 2 * value
        return table

    check(f, (np.arange(5),))


@pytest.mark.slow
def test_rows_of_a_fixed_table_are_replaced_and_swapped_at_run_time():
    def f(n):
        rows = [[float(i + j) for j in range(3)] for i in range(4)]
        first = rows[0]
        for k in range(n):
            rows[k % 4], rows[0] = rows[0], rows[k % 4]
            rows[0][1] += 1
            if k > 3:
                rows[(k + 1) % 4] = [v + 1 for v in rows[k % 4]]
        return rows, first[1], [rows[i][0] for i in np.arange(n) % 4]

    check(f, (7,), (3,), (0,))


@pytest.mark.slow
def test_inner_lists_that_have_grown_are_returned():
    def f(edges, n):
        neighbours, groups = [[] for _ in range(n)], defaultdict(list)
        for a, b in edges:
            neighbours[a].append(b)
            groups[int(b) % 3].append((a, 0.5 * b))
        print(neighbours)
        return neighbours, groups

    edges = abs(sample((20, 2), int))
    check(f, (edges, 12), (edges[:0], 2), (edges[:0], 0), dynamic=True)


@pytest.mark.slow
def test_lists_of_any_length_are_ordered():
    def f(x, n):
        a, b = x[:n].tolist(), x[2:].tolist()
        paths = [(0, [0])]
        while len(paths[0][1]) < n:
            cost, path = heapq.heappop(paths)
            for step in (2, 1):
                heapq.heappush(paths, (cost + 1, [*path, step]))
        return a < b, a <= b, a > b, a >= b, a == b, a != b, sorted([b, a, [1]]), paths[0]

    vectors = [1, 2, 1, 2], [1, 2, 1, 3, 0], [5, 2, 1, 2], [1, 1]
    check(f, *[(np.array(x), n) for x in vectors for n in (0, 2, 3)], dynamic=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_sorting_numbers_keeps_the_order_of_zeros(reverse):
    def f(x):
        values = [v for v in x.tolist() if v != 7]
        ordered = sorted(values, reverse=reverse)
        ordered.append(values[0])
        return ordered, values

    check(f, (np.array([0.0, 2.0, -0.0, -1.0, 7.0, 0.0, -0.0, -0.0] * 5),), (np.array([3, 7, -1]),))
