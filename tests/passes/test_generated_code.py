"""The shape of the code: what is fused, what is checked, and what is allocated."""

import gc
import platform
import re
import resource

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import ROUNDING, assert_same, check, check_both, sample, summable

import malt

M = sample((40, 40))
V = sample(1000)


def buffers(function, *args, **options):
    return plain_mlir(malt.compile(function, **options), *args).count("memref.alloc")


def plain_mlir(compiled, *args):
    """What is lowered when the user has no passes."""
    return compiled.lower(*args)._pipeline.mlir().text()


def test_a_chain_is_one_loop_and_one_buffer():
    def f(a, b):
        return np.sqrt(np.abs(a[1:] * 2 + b[:-1])) - a[:0:-1]

    lowered = check_both(f, (V, V + 1)).lower("f64[99]", "f64[99]")
    assert lowered.mlir.count("linalg.generic") == lowered.mlir.count("memref.alloc") == 1
    assert "x double>" in lowered.llvm_ir


def test_a_formula_is_fused_into_its_reduction():
    def f(a, b):
        return np.sum((a - b) ** 2), (a * b > 0).any()

    assert buffers(f, V, V) == 0
    assert "vector.reduce" in check(f, (V, -V), rtol=ROUNDING).lower(V, V).llvm_ir


@pytest.mark.slow
def test_updating_elements_rows_and_stencils_copies_nothing():
    def f(a, b, steps):
        for _ in range(steps):
            b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
            a, b = b, a
        for i in range(len(a)):
            a[i, 0] += 1
            a[:, -1] = a[:, -2]
            for k in range(i):
                a[i] -= 0.01 * a[i, k] * a[k]

    assert buffers(f, M, M.copy(), 3) == 0
    check(f, (M, -M, 3), lambda: (*[M.copy()] * 2, 3))


@pytest.mark.parametrize(
    "statement",
    [
        lambda a: a.__setitem__(np.s_[1:], a[:-1] * 2),
        lambda a: a.__setitem__(np.s_[:], a[::-1] + 1),
        lambda a: a.__iadd__(a.T),
        lambda a: a.__isub__(a[0]),
        lambda a: a.__imul__(a[:, :1]),
        lambda a: a[0].__iadd__(a[:, 1]),
        lambda a: a.__setitem__(np.s_[:], a @ a[0]),
    ],
)
def test_overlapping_assignment_reads_the_old_values(statement):
    check_both(statement, (summable((5, 5)),))


def test_a_formula_is_not_moved_past_a_write():
    def f(a, b, flag):
        first, second, third = a * 2, a + 1, b - 1
        a[3] = 100
        if flag:
            b[...] = 0
        total = 0.0
        for i in range(len(a)):
            total += second[i]
            a[(i + 1) % len(a)] = i
        return first + 1, total, third.sum()

    check(f, (V[:9], V[9:18], True), lambda: (*[V[:9].copy()] * 2, False), rtol=ROUNDING)


def test_loops_over_an_arrays_own_range_have_no_checks():
    def f(m):
        count = 0
        for i in range(1, m.shape[0] - 1):
            for j in reversed(range(m.shape[1])):
                if j > 0 and m[i + 1, j] > m[i - 1, j - 1]:
                    count += 1
        return count

    jaxpr = check_both(f, (M,)).lower(M).jaxpr
    assert "IndexError" not in jaxpr and "OverflowError" not in jaxpr


def test_loops_over_blocks_have_no_checks():
    def f(x):
        total = 0.0
        for i in range(len(x) // 2):
            total += x[2 * i] * x[2 * i + 1]
        for i in range(len(x) // 3):
            total += x[3 * i + 2] + x[3 * i : 3 * i + 3].max()
        return total

    jaxpr = check(f, *[(V[:n],) for n in range(8)], dynamic=True).lower("f64[n]").jaxpr
    assert "IndexError" not in jaxpr and "ValueError" not in jaxpr


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_an_index_past_the_last_block_is_still_checked(size, extra):
    def f(x):
        total = x[size * (len(x) // size) - len(x) - size - extra]
        for i in range((len(x) + 1) // size):
            total += x[size * i + size - 1 + extra]
        return total + x[size * (len(x) // size) + extra]

    check(f, *[(V[:n],) for n in range(10)], dynamic=True, raises=IndexError)


def test_the_next_trip_does_not_wait_for_the_test_of_a_break():
    def least_factor(n):
        d = 2
        while d * d <= n:
            if n % d == 0:
                break
            d += 1
        return d

    code = check(least_factor, (91,), (97,), (4,), (1,)).lower(91).llvm_ir
    assert re.search(r"(%\w+) = phi i64 \[ 2, .*\n(.*\n)*?.* = add [a-z ]*i64 \1, 1\n", code)


def test_data_picks_a_value_without_a_branch_but_an_address_with_one():
    def distance(a, b):
        row = np.arange(len(b) + 1)
        for i in range(len(a)):
            corner, row[0] = row[0], i + 1
            for j in range(len(b)):
                best = min(row[j + 1] + 1, row[j] + 1, corner + (a[i] != b[j]))
                corner, row[j + 1] = row[j + 1], best
        return row[-1]

    def search(table, x):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if table[middle] < x else (low, middle)
        return low

    is_x86 = platform.machine() == "x86_64"
    words = V[:200] > 0, V[:200] < 1
    for f, args, is_kept in (distance, words, is_x86), (search, (np.sort(V), 0.5), False):
        assert ("!unpredictable" in check(f, args).lower(*args).llvm_ir) == is_kept


def test_triangular_solve_compiles_once_and_allocates_nothing():
    def solve(lower, b):
        for i in range(len(b)):
            b[i] = (b[i] - lower[i, :i] @ b[:i]) / lower[i, i]

    calls = [(sample((n, n)) + 9 * np.eye(n), sample(n)) for n in range(50)]
    compiled = check(solve, *calls, dynamic=True, cache=False, rtol=ROUNDING)
    assert (compiled.stats.compilations, compiled.stats.allocations) == (1, 0)


def test_a_loop_in_its_steady_state_reuses_its_buffers():
    def f(x, steps):
        for i in range(steps):
            shifted = np.concatenate((x[1:], x[:1]))
            x = x if i % 3 == 0 else 0.5 * (x + shifted)
        return x

    compiled, counts = malt.compile(f), []
    for steps in (10, 10_000):
        assert_same(compiled(V, steps), f(V, steps))
        counts.append(compiled.stats.allocations)
    assert counts[0] == counts[1] <= 3


def test_jax_updates_in_a_loop_are_in_place():
    def f(x):
        for i in range(1, len(x)):
            if i % 2:
                x = x.at[i].add(x[i - 1])
            else:
                x[i] = 0.0
        return x

    compiled = malt.compile(lambda v: f(jnp.asarray(v)))
    assert compiled(np.ones(5)).tolist() == [1, 2, 0, 1, 0]
    compiled(V)
    assert compiled.stats.allocations <= 2


def test_float32_sum_is_accurate():
    x = np.full(5 * 10**7, 0.1, np.float32)
    assert malt.compile(np.sum)(x) == pytest.approx(x.sum(dtype=np.float64), rel=1e-6)


@pytest.mark.slow
def test_nothing_leaks():
    @malt.compile
    def f(x, n):
        kept = []
        for i in range(4):
            kept.append(x * i)
        return kept[n] + 1, kept[0]

    def run():
        for n in range(750):
            f(x, n % 4)
            with pytest.raises(IndexError):
                f(x, 4 + n % 4)
        gc.collect()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    x = np.ones(50_000)  # a leak of one buffer a call would be 600 MB
    before = run()
    assert run() - before < 100_000


def test_results_outlive_their_function():
    result = malt.compile(lambda n: np.arange(n)[::2])(7)
    gc.collect()
    assert result.tolist() == [0, 2, 4, 6]


@pytest.mark.slow
def test_selections_by_one_mask_are_never_gathered():
    def f(a, b):
        a[a > 0] = np.sqrt(a[a > 0]) + b[a > 0]
        keep = b < 1
        return (a[keep] * b[keep]).mean(), a[keep].max()

    assert (
        "while"
        not in check_both(f, (M, M.T), (M, M * 0 + 2), raises=ValueError, rtol=ROUNDING)
        .lower(M, M)
        .mlir
    )
    assert buffers(f, M, M) <= 1


@pytest.mark.slow
def test_a_selection_keeps_its_values_when_its_source_or_mask_changes():
    def f(a, flag):
        mask = a > 0
        first = a[mask]
        a *= 2
        second, same = a[mask], a[a > 0]
        if flag:
            second[0] = 5
        third = a[mask]
        mask[:] = mask[::-1]
        a[mask] = third + 1
        return first.sum(), (second + same).sum(), third.sum()

    check_both(f, (V[:9], True), (V[:9], False), rtol=ROUNDING)


def test_math_in_an_independent_loop_is_vectorised():
    def f(x):
        for i in range(len(x)):
            x[i] = np.exp(-x[i] * x[i])

    assert "x double> @malt_exp_" in check(f, (V,), rtol=ROUNDING).lower(V).llvm_ir


def test_only_the_arm_that_is_taken_can_overflow():
    def f(n):
        return n // 2 if n % 2 == 0 else 3 * n + 1

    compiled = check(f, (7,), (2**62,), (-8,))
    assert "arith.select" in compiled.lower(1).mlir
    with pytest.raises(OverflowError):
        compiled(2**63 - 1)


def test_run_time_bounds_are_tested_once_before_the_loops():
    def f(a, b, n):
        for i in range(1, n):
            a[i] = 2 * b[i - 1] + b[i]

    compiled = check(
        f,
        (V, -V, 1000),
        (V, -V, 1001),
        (V[:5], V, 9),
        (V, V, -3),
        dynamic=True,
        cache=False,
        parallel=False,
        raises=IndexError,
    )
    first, general = plain_mlir(compiled, V, V, 1000).split("scf.for")[1:]
    assert compiled.stats.compilations == 1
    assert "malt_exit" not in first.partition("memref.store")[0]
    assert "malt_exit" in general.partition("memref.store")[0]


def test_strided_loops_use_no_gather_or_scatter_instructions():
    def f(a, order):
        a[:, 0] += a[:, 1] * a[order, 2]

    a, order = np.arange(64.0 * 50).reshape(64, 50), np.arange(64)[::-1].copy()
    assembly = check(f, (a, order)).lower(a, order).asm
    assert not re.search(r"\bvp?(gather|scatter)", assembly)


def test_unused_array_whose_elements_take_a_loop():
    def powers(a):
        np.gcd(a, a + 2)
        return (2 ** a[a > 0]).sum()

    check_both(powers, (np.array([4, 0, -2, 3]),))
