"""Modules run in Icarus Verilog as their functions do in Python."""

import copy
import functools
import math
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from binaries import require

import malt
from malt.tools.cli import main

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(-128, 128, (4, 6)).astype(np.int8)
SQUARE = RNG.integers(-3, 4, (3, 3)).astype(np.int32)
TABLE = RNG.permutation(256).astype(np.uint8)


@pytest.fixture
def build(tmp_path):
    require("xls", "iverilog")

    def built(function, *args, **options):
        lowered = malt.compile(function).lower(*args)
        return lowered.build(tmp_path / "unit.v", emit="verilog", **options)

    return built


def outcome(function, args):
    """The type of its exception or the bits of its results, and then those of its arguments."""
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except Exception as error:
        result = type(error).__name__
    values = map(np.asarray, [*(result if isinstance(result, tuple) else [result]), *args])
    return [(value.dtype, value.shape, str(value.tolist())) for value in values]


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return RNG.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def layer(x):
    return np.clip(WEIGHTS.astype(np.int32) @ x >> 7, 0, 127).astype(np.int8)


def bubble(x):
    for i in range(4):
        for j in range(3 - i):
            if x[j] > x[j + 1]:
                x[j], x[j + 1] = x[j + 1], x[j]


def search(x, wanted):
    total = 0
    for i, v in enumerate(TABLE[x]):
        if v == wanted:
            return i, total
        if v > 240:
            break
        total += int(v)
    return -1, total


def recurrence(x):
    for _ in range(4):
        x = np.maximum(SQUARE @ x, 0) + 1
    return x[::-1]


def either(a, b, flag):
    chosen = a if flag else b
    chosen[1] += 1
    return a * 2 if flag else b


class Overheated(Exception):
    def __init__(self, degrees, unit):
        super().__init__(degrees)


def failing(a, n):
    a[0] = 1
    assert n != 2
    a[n] = 5
    if n == 1:
        raise Overheated(n, "K")
    a[1] = 7


def collatz(n):
    steps = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    for i in range(steps - 3):
        n += i
    return steps, n


def widths(a, b, c):
    return a // b, a % b, a * b, abs(a) >> 1, c * c, c // np.uint64(10), np.bitwise_count(c)


def python_integers(n):
    return n // 7, n % -5, (n * 6364136223846793005 + 1) % 2**61, n < 3


def energy(x):
    total = 0.0
    for v in x:
        total -= v * v
    return total + x[0]


PROGRAMS = {
    layer: [(integers(np.int8, 6),) for _ in range(3)],
    bubble: [(integers(np.int16, 4),) for _ in range(3)],
    search: [(np.uint8(np.argsort(TABLE)[[5, 9, 250, 7]]), n) for n in (5, 9, 7)],
    recurrence: [(integers(np.int32, 3),) for _ in range(2)],
    either: [(integers(np.uint32, 2), integers(np.uint32, 2), flag) for flag in (True, False)],
    failing: [(np.zeros(4, np.uint16), n) for n in (-5, -1, 1, 2, 4)],
    collatz: [(n,) for n in (0, 2, 27)],
    widths: [
        (np.int8(a), np.int8(b), integers(np.uint64)[()])
        for a, b in ((-128, -1), (-7, 2), (7, -2), (5, 0))
    ],
    python_integers: [(n,) for n in (-(2**63), -13, 2**63 - 1)],
    energy: [(np.float32(x),) for x in ([0.1, -2.7], [1e-40, 3e-22], [-0.0, 0], [1e30, 1])],
}
FOLDED = (layer, bubble, search, recurrence, either, energy)


@pytest.mark.parametrize(
    ("function", "unroll"),
    [
        pytest.param(
            function,
            unroll,
            id=f"{function.__name__}-{unroll}",
            marks=[] if function in (search, failing) else [pytest.mark.slow],
        )
        for function in PROGRAMS
        for unroll in ([None, 1] if function in FOLDED else [None])
    ],
)
def test_it_matches_python_to_the_bit(build, function, unroll):
    design = build(function, *PROGRAMS[function][0], unroll=unroll)
    for args in PROGRAMS[function]:
        assert outcome(design.simulate, args) == outcome(function, args)
        assert design.latency is None or design.cycles <= design.latency


@pytest.mark.slow
def test_softmax_and_mean(build):
    def scores(x):
        grown = np.exp(x - x.max())
        return grown / grown.sum(), x.mean()

    x = np.float32([0.3, -4, 2.5])
    shares, mean = build(scores, x, unroll=1).simulate(x)
    np.testing.assert_array_max_ulp(shares, scores(x)[0], 4)
    assert mean == x.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"stages": 3}, {"unroll": 1, "stages": 1}, {"unroll": 12, "stages": 2}], ids=str
)
def test_the_handshake(build, options):
    design = build(layer, "i8[6]", **options)
    inputs = [integers(np.int8, 6) for _ in range(6)]
    calls = list(map(design.ports["arg_x"].encode, inputs))
    want = [[design.ports["result0"].encode(layer(x))] for x in inputs]
    eager = design._simulator.run(calls, patience=1000)
    assert {each.delivered - each.taken for each in eager} == {design.latency}
    assert set(np.diff([each.taken for each in eager])) == {design.interval}
    assert design.stages == options.get("stages", design.stages)
    for outcomes in (eager, design._simulator.run(calls, patience=1000, pace=7)):
        assert [each.outputs for each in outcomes] == want


@pytest.mark.slow
def test_folding_shares_multipliers(build):
    require("yosys")

    def multipliers(unroll):
        design = build(lambda a, b: (a * b).sum(), "i16[8]", "i16[8]", unroll=unroll)
        script = "synth -top unit -noalumacc -run :fine; check -assert; stat"
        printed = subprocess.check_output(["yosys", "-p", script, design.path], text=True)
        return int(re.findall(r"\$mul +(\d+)", printed)[-1])

    assert [multipliers(unroll) for unroll in (None, 2, 1)] == [8, 2, 1]


@pytest.mark.slow
def test_the_pendulum_stays_upright(build, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/pendulum")
    example = runpy.run_path(str(ROOT / "examples/pendulum/fpga.py"))
    del sys.modules["train"]
    weights = example["trained_weights"]()
    design = example["build"](weights, tmp_path / "policy.v", unroll=1)
    state, want = np.float32([0.8, 0]), []
    for _ in range(31):
        want.append(state[0])
        example["plant"](state, example["policy"](weights, state))
    np.testing.assert_allclose(example["balance"](design, 31), want, atol=1e-5)
    assert abs(want[-1]) < 0.05


def doubles(x):
    return math.sqrt(x[0]) + 1


def arctangent(x):
    return np.arctan(x)


def printing(x):
    print(x[0])


def selection(x):
    return np.sort(x[x > 0])[0]


HISTORY = np.zeros(2, np.float32)


def remembering(x):
    HISTORY[:] += x


def rebound(x):
    while x[0] > 1:
        x = x * np.float32(0.5)
    x[1] = 0
    return x


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (doubles, "computes in float64", "math.sqrt"),
        (arctangent, "no hardware for `atan`", "np.arctan"),
        (printing, "cannot print", "print("),
        (selection, "depends on data", "x[x > 0]"),
        (remembering, "changes `HISTORY`", "def remembering"),
        (rebound, "also binds anew", "x[1] = 0"),
    ],
)
def test_refusals_name_the_line(build, tmp_path, function, cause, line):
    with pytest.raises(malt.CompileError, match=cause) as caught:
        build(function, "f32[2]")
    assert line in caught.value.location.text and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_bad_requests(build, monkeypatch):
    def spin(n):
        while n != 1:
            n -= 2
        return n

    with pytest.raises(malt.CompileError, match="`x` cannot be a port"):
        build(energy, "f32[n]")
    with pytest.raises(ValueError, match="`unroll` must be"):
        build(spin, 1, unroll=0)
    with pytest.raises(ValueError, match="takes no `target`"):
        build(spin, 1, target="wasm32-wasi")
    design = build(spin, 1)
    simulate = functools.partial(design.simulate, max_cycles=200)
    with monkeypatch.context() as patch, pytest.raises(malt.BuildError, match="iverilog"):
        patch.setattr(shutil, "which", lambda _: None)
        simulate(1)
    with pytest.raises(TimeoutError, match="200 cycles"):
        simulate(2)
    with pytest.raises(TypeError, match="takes i64, and was given float64"):
        simulate(1.5)
    with pytest.raises(TypeError, match="was given 2 values"):
        simulate(1, 2)
    monkeypatch.setitem(sys.modules, "xls", None)
    with pytest.raises(malt.BuildError, match=r"\[fpga\]"):
        build(spin, 1)


@pytest.mark.slow
def test_the_manual_and_the_command(build, tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/fpga.md").read_text()
    code, shown = re.search(r"```py\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    monkeypatch.chdir(tmp_path)
    Path("fit.py").write_text(code)
    runpy.run_path("fit.py", run_name="__main__")
    assert capsys.readouterr().out == shown
    command = re.search(r"^malt (build .*)", page, re.MULTILINE)[1]
    assert main(command.replace("'", "").split()) == 0
    assert "one call at a time" in capsys.readouterr().out
