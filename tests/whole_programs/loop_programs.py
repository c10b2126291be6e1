"""Generates deep nests of loops with linear indices, and compares their bits with plain Python.

    PYTHONPATH=tests/support python tests/whole_programs/loop_programs.py --count 2000

The passes are told that every loop is worth their work, so that small arrays serve. The numbers in
the arrays are whole for products, so that any order of their sums gives the same.
"""

import argparse
import collections
import contextlib
import random
import runpy
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from oracle import assert_same, outcome

import malt
from malt.ir.linking import every_equation
from malt.passes import parallel
from malt.passes.loops import fission, rows, scheduling
from malt.passes.products import batching, pairing

EAGER = {
    scheduling: {"_LEAST_WORK": 0, "_FEWEST_TRIPS": 2, "_PANEL": 1, "_PANELS": 2},
    fission: {"WORTHWHILE": 0, "_BLOCK": 7, "_LEAST_HEAVY": 0, "_RATIO": 0.2},
    rows: {"_SHORTEST_ROW": 1, "_LEAST_BYTES": 0},
    batching: {"_BLOCK": 5},
    pairing: {"_FEWEST_ROWS": 9, "_FEWEST_COLUMNS": 2, "_FEWEST_ELEMENTS": 0},
    parallel: {"WORTHWHILE": 2000},
}
SIDE = 27
HEADER = "def program(a, b, c, x, y, n, k0):\n    t = np.zeros(a.shape)\n    s = 0.0\n    m = 0\n"


@contextlib.contextmanager
def eager_passes():
    with contextlib.ExitStack() as stack:
        for module, settings in EAGER.items():
            stack.enter_context(mock.patch.multiple(module, **settings))
        stack.enter_context(mock.patch("malt.library.numpy.linalg.products._SMALL_MATRIX", 40))
        yield


class Writer:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.is_tame = self.chance.random() < 0.5
        """Whether most indices are plain, and written arrays are seldom read."""

    def pick(self, *choices):
        return self.chance.choice(choices)

    def index(self, names):
        i, j = self.pick(*names), self.pick(*names)
        if self.chance.random() < (0.95 if self.is_tame else 0.5):
            return i
        moved = [f"{i} + 1", f"{i} - 1", f"{i} + 2"] * 3
        return self.pick(*moved, f"22 - {i}", f"{i} // 2", f"{i} + k0", f"{i} - {j}", "3", "k0")

    def element(self, names, arrays):
        array = self.pick(*arrays)
        if array in "xy":
            strided = f"{self.index(names)} * {self.pick('n', 'k0', SIDE, 2)} + {self.index(names)}"
            return f"{array}[{self.pick(self.index(names), self.index(names), strided)}]"
        first, second = self.chance.sample(names, 2) if len(names) > 1 else names * 2
        return f"{array}[{self.index([first])}, {self.index([second])}]"

    def formula(self, names):
        a, b = (self.element(names, "aabbx" if self.is_tame else "abctxy") for _ in range(2))
        return self.pick(f"{a} * {b}", f"{a} * {b}", f"0.3 * {a} - {b}", a, f"abs({a} - {b})")

    def store(self, names, value, among=None):
        target = self.element(among or names, "cccty" if self.is_tame else "acty")
        return f"{target} {self.pick('=', '+=', '+=')} {value}"

    def statement(self, names):
        value = self.formula(names)
        among = self.chance.sample(names, min(len(names), 2))
        usual = [[self.store(names, value, among)]] * 8
        return self.pick(
            *usual,
            [f"s += {value}"],
            [f"if {value} > 0.1:", "    m += 1"],
            [f"if {value} > 0:", "    " + self.store(names, "0.5")],
            [f"y[int(abs({value})) % 5] += {self.formula(names)}"],
        )

    def bounds(self, names):
        plain = ["1, 23", "21", "1, n", "1, len(a) - 3", "22, 0, -1", "1, 23, 2"] * 3
        return self.pick(*plain, *(each for i in names for each in (i, f"{i} + 1, 23")))

    def loop(self, names, depth):
        inner = [*names, "ijkl"[len(names)]]
        header = f"for {inner[-1]} in range({self.bounds(names)}):"
        if depth == 1 and names and self.chance.random() < 0.35:
            step = self.pick("u += {}", "u = 0.5 * u + {}", "u -= {}").format(self.formula(inner))
            start = f"u = {self.pick('np.float64(0)', self.element(names, 'ac'))}"
            ends = "s += u", "s = max(s, u)", "x[int(9 * u)] = math.sqrt(u + 4)"
            return [start, header, "    " + step, self.pick(*ends, *[self.store(names, "u")] * 3)]
        body = self.loop(inner, depth - 1) if depth > 1 else self.statement(inner)
        if self.chance.random() < 0.2:
            extra = self.statement(inner)
            body = self.pick(extra + body, body + extra)
        return [header, *("    " + line for line in body)]

    def triple(self):
        """A product of matrices, or something close to one."""
        order = self.pick("ijk", "ijk", "ikj", "jik", "kij")
        first, second, target = (
            self.pick(*"aaaac"),
            self.pick(*"bbbbc"),
            f"c[{self.index('i')}, {self.index('j')}]",
        )
        left = f"{first}[{self.index('i')}, {self.index('k')}]"
        right = self.pick("{}[{}, {}]", "{0}[{2}, {1}]").format(
            second, self.index("k"), self.index("j")
        )
        lines = [
            f"{'    ' * n}for {i} in range({self.bounds(order[:n])}):" for n, i in enumerate(order)
        ]
        if order[2] != "k" or self.chance.random() < 0.5:
            return [*lines, f"            {target} += {left} * {right}"]
        total = ["        u = np.float64(0)", lines[2], f"            u += {left} * {right}"]
        return [*lines[:2], *total, f"        {target} = u"]

    def products(self):
        part = self.pick("", ":i + 1", "i:", "i + 1:", ":i", "i:i + 3", "2:")
        vector = self.pick("b[i]", "b[:, i]", "(b[i] + 1)", "x[i:i + len(a)]", "c[i - 1]", "a[i]")
        product = self.pick(f"a[{part or ':'}] @ {vector}", f"{vector} @ a[:, {part or ':'}]")
        target = self.pick("c", "c", "t", "b", "a")
        return self.pick(
            *[
                [
                    f"for i in range({self.pick('21', 'n')}):",
                    f"    {target}[i, {part or ':'}] = ({product}) % 7",
                ]
            ]
            * 4,
            ["c[0] = (a @ b[0]) @ a"],
            [f"{target}[0] = a @ b[1]", f"c[1] = {self.pick('b[2]', 'c[0]', 'b[0]')} @ a"],
            [f"{target}[0], c[1] = b[1] @ a, a @ b[:, 2]"],
            [
                "top = a.max(1)",
                "e = (a - top[:, None]) // 2",
                f"t = e * e.sum(1)[:, None] + {self.pick('e', 'e.T', 'top', 'e[:, ::-1]')}",
            ],
        )

    def source(self):
        self.is_whole = self.chance.random() < 0.2
        nests = [self.triple(), *(self.loop([], depth) for depth in (1, 2, 2, 3))]
        lines = self.products() if self.is_whole else self.pick(nests[0], *nests)
        body = "".join(f"    {line}\n" for line in lines)
        return f"import math\nimport numpy as np\n{HEADER}{body}    return t, s, m\n"


def arguments(writer, n, k0, overlaps):
    rng = np.random.default_rng(0)
    shapes = [(SIDE, SIDE)] * 3 + [(SIDE * SIDE,)] * 2
    a, b, c, x, y = (rng.normal(size=shape) for shape in shapes)
    if writer.is_whole:
        a, b, c, x, y = (np.rint(3 * each) + 20 for each in (a, b, c, x, y))
    return a, b, a if overlaps else c, x, y, n, k0


def try_one(seed, folder):
    """Raises if it differs. Gives what the passes have done."""
    writer = Writer(seed)
    (path := Path(folder, f"loops_{seed}.py")).write_text(source := writer.source())
    program = runpy.run_path(str(path))["program"]
    options = writer.pick({}, {}, {"dynamic": True}, {"passes": ["cse"]})
    options["parallel"] = writer.pick(True, False)
    compiled = malt.compile(program, cache=False, **options)
    calls = [(23, 1, False), (0, 0, False), (10, -3, False), (SIDE + 2, 4, False)]
    with eager_passes():
        for call in [*calls, *writer.pick([], [], [], [(20, 2, True)])]:
            mine, theirs = arguments(writer, *call), arguments(writer, *call)
            (error, got), (wanted, want) = outcome(compiled, *mine), outcome(program, *theirs)
            where = f"seed {seed}, {options}, {call}\n{source}"
            assert_same((type(error), got, mine), (type(wanted), want, theirs), where)
        final = compiled.lower(*arguments(writer, *calls[0]))._pipeline.jaxpr
    return {eqn.params["remark"] for eqn in every_equation(final) if "remark" in eqn.params}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--count", type=int, default=200, help="how many programs to run")
    options, tally = parser.parse_args(), collections.Counter()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seed, options.seed + options.count):
            try:
                tally.update(["agreed", *try_one(seed, folder)])
            except AssertionError as error:
                tally["wrong"] += 1
                print(str(error)[:1000], flush=True)
    print(", ".join(f"{count} {name}" for name, count in tally.items()))
    return bool(tally["wrong"])


if __name__ == "__main__":
    sys.exit(main())
