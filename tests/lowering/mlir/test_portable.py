"""Portable MLIR is run by the stock tools, and agrees with plain Python."""

import copy
import math
import re

import jax
import numpy as np
import pytest
import stock_mlir
from binaries import signature
from tiers import sweep

import malt
from malt.tools import cli

STANDARD = {"func", "arith", "math", "complex", "scf", "cf", "memref", "linalg"}
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(3, 4))
STATE = {"calls": 0}


def normal(*shape, dtype=np.float64):
    return RANDOM.normal(size=shape).astype(dtype)


def portable(function, *args):
    return malt.compile(function).lower(*args).mlir_portable


def element_type(value):
    if (dtype := value.dtype).kind == "b":
        return "i8" if value.ndim else "i1"
    if dtype.kind == "c":
        return f"complex<f{4 * dtype.itemsize}>"
    return f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def assert_same(data, expected):
    found = np.frombuffer(data, expected.dtype).reshape(expected.shape)
    if expected.dtype.kind in "fc":
        tolerance = 200 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, expected)


def agrees(text, reference, args):
    """Gives the most buffers that there were at once."""
    assert set(re.findall(r"(?:= |^ +)(\w+)\.\w+", text, re.MULTILINE)) <= STANDARD
    assert not re.search(r"@malt_|malt\.otherwise|llvm\.|unrealized", text)
    outcome, changed = stock_mlir.run(text, *args), copy.deepcopy(args)
    expected = list(map(np.asarray, jax.tree.leaves(reference(*changed))))
    for (element, shape, data), each in zip(outcome.results, expected, strict=True):
        assert (element, shape) == (element_type(each), each.shape)
        assert_same(data, each)
    arrays = [each for each in changed if isinstance(each, np.ndarray)]
    for data, each in zip(outcome.arguments, arrays, strict=True):
        assert_same(data, each)
    assert outcome.leaked == 0
    return outcome.peak


def network(w, b, x):
    hidden = np.maximum(x @ w + b, 0)
    scores = np.exp(hidden - hidden.max(axis=1, keepdims=True))
    return scores / scores.sum(axis=1, keepdims=True), hidden.argmax(axis=1)


def first_above(x, limit):
    if not len(x):
        return -2, x
    for i in range(len(x)):
        if x[i] < -2:
            break
        if x[i] > limit:
            return i, x[:i] * 2
    return -1, x[::-1]


def relax(grid, tolerance):
    sweeps = 0
    while True:
        new = grid.copy()
        new[1:-1] = (grid[2:] + grid[:-2]) / 2
        change = np.abs(new - grid).max()
        grid, sweeps = new, sweeps + 1
        if change < tolerance:
            return grid, sweeps


def swaps(a, b, steps):
    for step in range(steps):
        a, b = b, (a[::-1] + b) / 2 if step % 3 else a
    return a, b, a


def in_place(x, counts, keys):
    x[1:] += x[:-1]
    for key in keys:
        counts[key] += 1


def shifted(row, by=1.5):
    return np.log1p(np.abs(row)) + by


def constants_and_helpers(x):
    return {"a": shifted(TABLE @ x), "b": TABLE, "c": math.lgamma(x[0] ** 2 + 1), "d": x[0] > 0}


def selections(x):
    positive = x > 0
    return x[positive], positive, np.sort(x), np.cumsum(x), (x * 100).astype(np.int16)


def integers(n, words):
    steps = 0
    while n != 1:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps, (words >> 3) * 7 ^ words // 5


def halves(x):
    if len(x) <= 1:
        return x
    return np.concatenate((halves(x[len(x) // 2 :]), halves(x[: len(x) // 2]) + 1))


def trajectory(x, steps):
    states = [x]
    for _ in range(steps):
        states.append(np.sin(states[-1])[::-1] + states[len(states) // 2])
    return np.stack(states)


def spectrum(x, z):
    z.imag[1:] = x[:-1]
    return np.fft.fft(x) * z, z.real + np.abs(z), z.view(np.float64)[::-3]


def solve(a, b):
    return np.linalg.solve(a, b), np.linalg.cholesky(a @ a.T)


def scatter(x, places):
    def count(i, y):
        return y.at[jax.numpy.take(places, i)].add(1.0)

    return jax.lax.fori_loop(0, 3, count, jax.numpy.asarray(x))


def recovers(x, i):
    try:
        return x[i]
    except IndexError:
        return x.sum()


PROGRAMS = {
    network: [(normal(4, 5, dtype="f4"), normal(5, dtype="f4"), normal(3, 4, dtype="f4"))],
    first_above: [
        (np.array(x), 1.0) for x in ([], [0.5, 0.2, 3.0], [0.5, -3.0, 3.0], [0.1, 0.2, 0.3])
    ],
    relax: [(normal(12), 1e-9)],
    swaps: [(normal(4), normal(4), steps) for steps in (0, 200)],
    in_place: [(normal(5), np.zeros(3, np.int32), np.array([0, -1, 2, 1, 0]))],
    constants_and_helpers: [(normal(4),)],
    selections: [(normal(40),)],
    integers: [(27, np.array([1, 200, 255], np.uint8))],
    halves: [(normal(7),)],
    trajectory: [(normal(3), 20)],
    spectrum: [(normal(6), normal(6) + 1j * normal(6))],
    solve: [(normal(3, 3) + 3 * np.eye(3), normal(3))],
    recovers: [(normal(3), 7)],
}


@sweep("function", PROGRAMS, quick=[first_above], ids=lambda function: function.__name__)
def test_programs_with_open_sizes(function):
    calls = PROGRAMS[function]
    text = portable(function, *(signature(x, n) for n, x in enumerate(calls[0])))
    for args in calls:
        peak = agrees(text, function, args)
        assert peak <= 8 or function not in (relax, swaps)  # they take hundreds of trips


def rollout(w, x, steps=5):
    for _ in range(steps):
        x = np.tanh(w @ x)
    return np.sum(x**2)


def rollout_slopes(w, x, steps=5):
    states = [x]
    for _ in range(steps):
        states.append(np.tanh(w @ states[-1]))
    slopes, adjoint = np.zeros_like(w), 2 * states[-1]
    for before, after in zip(states[-2::-1], states[:0:-1]):
        slopes += np.outer(adjoint * (1 - after**2), before)
        adjoint = w.T @ (adjoint * (1 - after**2))
    return slopes


@pytest.mark.slow
@pytest.mark.parametrize("steps", [(), (40,)], ids=["fixed", "open"])
def test_gradient_of_a_loop(steps):
    args = (normal(4, 4), normal(4), *steps)
    text = portable(malt.grad(rollout), "f64[4,4]", "f64[4]", *["i64"] * len(steps))
    agrees(text, rollout_slopes, args)


@pytest.mark.slow
def test_products_convolutions_and_sums_are_structured():
    def model(images, filters, w):
        layout = ("NHWC", "HWIO", "NHWC")
        maps = jax.lax.conv_general_dilated(images, filters, (1, 1), "VALID", None, None, layout)
        return (maps.reshape(-1, 16) @ w).sum(axis=0)

    args = [normal(*shape, dtype="f4") / 4 for shape in [(2, 8, 8, 3), (3, 3, 3, 16), (16, 32)]]
    text = portable(model, *args)
    assert "linalg.conv_2d_" in text and "linalg.matmul" in text and '"reduction"' in text
    assert "scf." not in text and "-> memref<32xf32>" in text
    agrees(text, model, args)


@pytest.mark.slow
def test_updates_of_jax_arrays():
    args = normal(4, dtype="f4"), np.array([1, 3, 1])
    agrees(portable(scatter, *args), scatter, args)


def guarded(x, i, a, b):
    if x[0] < 0:
        raise ValueError("negative")
    return x[i], int(x[1]), a + b, a - b, a * b


@pytest.mark.slow
def test_failures_are_assertions():
    text, x = portable(guarded, "f64[2]", "i64", "i64", "i64"), np.array([1.0, -2.5])
    line = guarded.__code__.co_firstlineno
    agrees(text, guarded, (x, -2, -(2**62), 2))
    for args, message in [
        ((-x, 0, 1, 1), rf"ValueError: negative \(test_portable.py:{line + 2}\)"),
        ((x, 2, 1, 1), rf"IndexError: .* \(test_portable.py:{line + 3}\)"),
        ((x, 0, 2**63 - 1, 1), "OverflowError"),
        ((x, 0, -(2**63), 1), "OverflowError"),
        ((x, 0, 2**62, 2), "OverflowError"),
    ]:
        with pytest.raises(stock_mlir.Aborted, match=message):
            stock_mlir.run(text, *args)


def prints(x):
    print(x)  # refused


def draws(x):
    return x + np.random.rand()  # refused


def nests_lists(x):
    groups = []
    for n in range(len(x)):
        groups.append([x[:k] * 2 for k in range(n)])  # refused
    return groups[int(x[0])][0]


def reinterprets(x):
    return x.view(np.int64)  # refused


def writes_outside(x):
    TABLE[0, 0] = x[0]  # refused


def changes_a_global(x):  # refused
    STATE["calls"] += 1


def has_two_types(x):  # refused
    return x if x[0] > 0 else None


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (prints, "cannot print"),
        (draws, "random numbers"),
        (nests_lists, "nest lists of arrays"),
        (reinterprets, "as another dtype"),
        (writes_outside, "holds as a constant"),
        (changes_a_global, "cannot change globals"),
        (has_two_types, "types of the results depend"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(malt.CompileError, match=cause) as caught:
        portable(function, "f64[n]")
    assert caught.value.location.text.endswith("# refused")


def test_the_command_shows_it(tmp_path, capsys):
    (script := tmp_path / "doubling.py").write_text("def double(n):\n    return 2.0 * n\n")
    cli.main(["show", f"{script}:double", "--stage", "mlir-portable", "--arg", "f64"])
    assert re.search(r"func.func @kernel\(%arg0: f64\) -> f64", capsys.readouterr().out)
