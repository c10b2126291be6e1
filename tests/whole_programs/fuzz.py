"""Compares generated programs, compiled, with plain Python.

    MALLOC_PERTURB_=165 PYTHONPATH=tests/support python tests/whole_programs/fuzz.py --count 2000

Each batch runs in a process of its own, so that a crash is counted and its program shown. The exit
status is 1 if a program went wrong or crashed, or if 2% or more were refused.
"""

import argparse
import collections
import contextlib
import importlib.util
import itertools
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import hypothesis
import numpy as np
from oracle import EITHER_ZERO, assert_same
from program_generator import cases

import malt
from malt.ir import aliasing
from malt.ir.facts import Facts
from malt.lowering.llvm import launches
from malt.passes import fusion, parallel

SIZES = [(6, 4, 4), (5, 3, 6), (1, 1, 2), (0, 0, 3), (2, 5, 1), (9, 2, 0)]
"""The length of the vectors, and the shape of the matrix."""
OVERLAPPING = None
EXTREMES = [-(2**63), -(2**62), -1, 0, 2, 2**48 + 1, 2**62, 2**63 - 1]
INTEGERS, FLOATS = [np.int8, np.uint8, np.int32, np.uint16, np.bool_], [np.float32, np.int64]
CALLS = 12
BATCH = 250
MOST_REFUSED = 0.02
ERRORS = (
    AssertionError,
    AttributeError,
    IndexError,
    OverflowError,
    StopIteration,
    TypeError,
    UnboundLocalError,
    ValueError,
    ZeroDivisionError,
)
FAULTS = {
    "fusion": (fusion._Analysis, "_spares", lambda *_: True),
    "aliasing": (aliasing.Aliasing, "may_alias", lambda _, a, b: a is b),
    "checks": (Facts, "holds", lambda self, form, holds=Facts.holds: holds(self, form + 1)),
}
"""Mistakes to plant in the compiler, to show that the programs would find them."""


def arguments(seed, number, sizes):
    """The arguments of one call. The first has plain indices, as the fast version expects."""
    rng = np.random.default_rng([seed, number])
    length, *shape = sizes or (6, 4, 4)
    a, b, m = (rng.integers(-4, 6, each).astype(float) for each in (length, length, shape))
    if sizes is OVERLAPPING:
        memory = rng.integers(-4, 6, 20).astype(float)
        a, b, m = memory[:6], memory[number % 3 :][:6], memory[4:].reshape(4, 4)
    u, f = (rng.integers(-4, 6, length).astype(t[seed % len(t)]) for t in (INTEGERS, FLOATS))
    integers = [range(4), range(-7, 8), range(-2, 6), EXTREMES][number % 4]
    n, k = (integers[each] for each in rng.integers(len(integers), size=2))
    return a, b, m, rng.integers(-1, 4, length), u, f, n, k, float(rng.integers(-2, 4))


def load(source, directory):
    path = Path(tempfile.mkdtemp(dir=directory)) / "generated.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.program


def _outcome(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return None, function(*args)
    except ERRORS as error:
        return next(kind.__name__ for kind in ERRORS if isinstance(error, kind)), None


def _sharing(result, args):
    """Which results share memory with which arguments, and with each other."""
    arrays = [each for each in result or () if isinstance(each, np.ndarray)]
    return [bool(np.shares_memory(u, v)) for u in arrays for v in (*args[:3], *arrays)]


def _compare_calls(function, case, all_sizes):
    """Gives the number of calls that returned."""
    compiled, returned = malt.compile(function, dynamic=case.dynamic, cache=False), 0
    for sizes, number in itertools.product(all_sizes, range(CALLS)):
        plain, args = arguments(case.data, number, sizes), arguments(case.data, number, sizes)
        (expected, want), (raised, got) = _outcome(function, plain), _outcome(compiled, args)
        if max(map(abs, plain[6:8])) > 2**32 and "OverflowError" in (raised, expected):
            continue  # malt's integers have 64 bits
        where = f"sizes {sizes}, call {number}: "
        assert raised == expected, f"{where}raised {raised}, not {expected}"
        assert_same(got, want, where + "result", EITHER_ZERO)
        assert _sharing(got, args) == _sharing(want, plain), where + "other arrays share memory"
        assert_same(args, plain, where + "arguments", EITHER_ZERO)
        returned += not expected
    return returned


def _compare_gradients(function, case, all_sizes):
    """With finite differences along a random direction, away from whole numbers and from jumps."""
    places, step, returned = (0, 1, 2, 8), 1e-6, 0
    gradient = malt.compile(malt.grad(function, places), dynamic=case.dynamic, cache=False)
    for sizes, number in itertools.product(all_sizes, range(3)):
        rng, whole = np.random.default_rng(number), arguments(case.data, number, sizes)
        offset, direction = ([rng.random(np.shape(whole[n])) for n in places] for _ in range(2))

        def moved(distance):
            args = list(arguments(case.data, number, sizes))
            for n, start, along in zip(places, offset, direction):
                args[n] = args[n] + start + distance * along
            return *args[:-1], float(args[-1])

        errors, values = zip(*(_outcome(function, moved(d)) for d in (0, -step, step)))
        raised, slopes = _outcome(gradient, moved(0))
        if len(set(errors)) > 1:
            continue
        where = f"sizes {sizes}, call {number}: "
        assert raised == errors[0], f"{where}raised {raised}, not {errors[0]}"
        if not raised:
            left, right = (values[0] - values[1]) / step, (values[2] - values[0]) / step
            slope = sum(np.sum(each * along) for each, along in zip(slopes, direction))
            tolerance = 1e-3 * (1 + min(abs(left), abs(right))) + 1e-8 * abs(values[0])
            # On a chaotic program the two may agree by chance, but not with a shorter step too.
            near = _outcome(function, moved(step / 8))[1] or values[0]
            others = left, right, 8 * (near - values[0]) / step
            is_smooth = max(others) - min(others) < tolerance
            assert not is_smooth or abs(slope - left) < 2 * tolerance, f"{where}{slope} != {left}"
            returned += 1
    return returned


def run(case, directory):
    """Raises if the case goes wrong. Says what became of it otherwise."""
    function = load(case.source, directory)
    sizes = SIZES if case.dynamic else [SIZES[max(case.data % 10 - 4, 0)]]
    with contextlib.ExitStack() as patches:
        for module in (parallel, launches) if case.threads else ():
            patches.enter_context(mock.patch.object(module, "WORTHWHILE", 1))
        try:
            if case.is_loss:
                returned = _compare_gradients(function, case, sizes)
            elif case.overlapping:
                returned = _compare_calls(function, case, [OVERLAPPING, *sizes * case.dynamic])
            else:
                returned = _compare_calls(function, case, sizes)
        except malt.CompileError as error:
            print(f"refused: {error}", flush=True)
            return "refused"
    return "agreed" if returned else "always raised"


def run_batch(seed, count, directory, shrinks=False):
    """Counts the outcomes of distinct programs. It ends at the first that goes wrong."""
    outcomes, failures = {}, []
    phases = [hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrinks]

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=phases,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases())
    def attempt(case):
        hypothesis.assume(failures or case.source not in outcomes)
        Path(directory, "last").write_text(repr(case))
        try:
            outcome = run(case, directory)
        except Exception as error:
            failures.append(f"wrong: {error!r}\n{case!r}")
            raise
        if not failures:
            outcomes[case.source] = outcome

    try:
        attempt()
    except Exception:
        if not failures:
            raise
        print(failures[-1], flush=True)
    return collections.Counter([*outcomes.values(), *["wrong"] * bool(failures)])


def _in_process(seed, count, options):
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, __file__, f"--seed={seed}", f"--count={count}"]
        command += [f"--batch={directory}", *[f"--plant={options.plant}"] * bool(options.plant)]
        if not subprocess.run([*command, *["--shrink"] * options.shrink]).returncode:
            return json.loads(Path(directory, "tally").read_text())
        print(f"crashed: {Path(directory, 'last').read_text()}", flush=True)
        return {"crashed": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first batch")
    parser.add_argument("--count", type=int, default=1000, help="how many programs to run")
    parser.add_argument("--plant", choices=FAULTS, help="plant a fault, and stop when it is found")
    parser.add_argument("--shrink", action="store_true", help="minimise a program that goes wrong")
    parser.add_argument("--batch", metavar="FOLDER", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.batch:
        with mock.patch.object(*FAULTS[options.plant]) if options.plant else contextlib.ExitStack():
            tally = run_batch(options.seed, options.count, options.batch, options.shrink)
        Path(options.batch, "tally").write_text(json.dumps(tally))
        return 0
    tally, seeds = collections.Counter(), itertools.count(options.seed)
    while tally.total() < options.count:
        seed = next(seeds)
        tally.update(_in_process(seed, min(BATCH, options.count - tally.total()), options))
        print(f"seed {seed}:", ", ".join(f"{n} {what}" for what, n in tally.items()), flush=True)
        if options.plant and tally["wrong"] + tally["crashed"]:
            break
    return int(
        tally["wrong"] + tally["crashed"] + (tally["refused"] >= MOST_REFUSED * tally.total()) > 0
    )


if __name__ == "__main__":
    sys.exit(main())
