"""Makes random programs from a seed, and compares each compiled with plain Python.

    MALLOC_PERTURB_=165 python tests/program_generator.py --seed 0 --count 100

All values are small whole numbers, so that the order of a sum cannot change it.
"""

import argparse
import collections
import contextlib
import importlib.util
import itertools
import pathlib
import random
import re
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
from oracle import assert_same

import malt
from malt.lowering import llvm_text, parallel

PROLOGUE = """\
import numpy as np

def bump(v, i, x):
    if 0 <= i < len(v):
        v[i] += x
        return v[i:]
    return v

def drain(v, w):
    for i in range(min(len(v), len(w))):
        v[i], w[i] = w[i] + 1, v[i]
        if v[i] > 6:
            return i
    return -1

def program(a, b, m, p, n, k, x):
    c, d, q, i, j, y = a + 1, b, m * 2, 0, 1, 2.0
    if n != 2:
        late = k
    items, rows, state, best = [1.0], [a[:]], {"count": 0, "pair": (n, k)}, None

    def tick(step):
        nonlocal j
        j = (j + step) % 5
        state["count"] += 1
        return j

"""
EPILOGUE = "    return {}\n"
LONGEST = 900
"""Characters in a program's body. Short programs find more faults for the time they take."""

# Each <kind> stands for one of that kind's forms. The first form of each kind ends the recursion.
# `same` is a vector as long as `a`, and $V, $M and $I are one name throughout a statement.
GRAMMAR = {
    "int_name": "i | j | n | k",
    "float_name": "x | y",
    "vector_name": "a | b | c | d",
    "matrix_name": "m | q",
    "small": "0 | 1 | 1 | 2 | 3 | -1 | -2",
    "step": "2 | -1 | -1 | -2 | 3 | (k or 1)",
    "compare": "< | <= | > | >= | == | !=",
    "update": "+= | -= | = | =",
    "int": """<int_name> | <int_name> | <int_name> | $I | $I | <small> | len(<vector>)
        | (<int> + <int>) | (<int> - <int>) | ($I + <small>) | (<int> * <small>) | (<int> * <int>)
        | (<int> // 2) | (<int> % 3) | (<int> // <step>) | (<int> % <step>) | (<int> & 3)
        | (<int> >> 1) | min(<int>, <int>) | max(<int>, <int>) | abs(<int>) | (-<int>)
        | (<int> if <test> else <int>) | <matrix>.shape[1] | len(items) | int(<mask>.sum())
        | drain(<vector>, <vector>) | (<int> or <int>) | (len($V) - <int>) | tick(<int>)
        | (i := <int>) | state["count"] | state["pair"][<int> % 2] | (0 if best is None else best)
        | sum(e for e in range(<int> % 4) if e != $I) | len(range(<int>, <int>, <step>))
        | len($V[<slice>]) | (<int> & <int>) | (<int> % (abs(<int>) + 1)) | int(<test>)""",
    "index": "$I % max(len($V), 1) | <int> % max(len($V), 1) | $I | 0 | -1 | <int>",
    "row": "<int> % max(len($M), 1) | $I | 0 | -1",
    "column": "<int> % max($M.shape[1], 1) | $I | 0 | -1",
    "slice": """<int>: | :<int> | <int>:<int> | 1: | :-1 | 1:-1 | ::<step> | ::-1 | :$I | $I:
        | <int>:<int>:<step> | $I:$I + 2 | :""",
    "float": """<float_name> | <float_name> | 1.0 | float(<int> % 9) | $V[<index>]
        | $M[<row>, <column>]
        | (<float> + <float>) | (<float> - <float>) | (<float> * <float> % 5) | (<vector>.sum() % 7)
        | (<matrix>.sum() % 7) | <vector>.max(initial=0) | (<same> @ <same> % 7) | items[-1]
        | (<float> if <test> else <float>) | max(<float>, <float>) | (sum(items) % 7)""",
    "test": """<int> <compare> <int> | <int> <compare> <int> | <float> <compare> <float>
        | (<test> and <test>) | (<test> or <test>) | (not <test>) | <int> < <int> <= <int>
        | <mask>.any() | (0 <= $I < len($V) and $V[$I] > 0) | <int> % 2
        | (best is None or best < <int>) | <int> in (1, k) | (<int>, i) < (<int>, j)""",
    "mask": "($V > 0) | ($V > 0) | (<same> <compare> <float>) | (<mask> & <mask>) | (~<mask>)",
    "same": """$V | $V | $V[::-1] | (<same> + <same>) | (<same> - <float>) | (<same> * 2)
        | np.where(<mask>, <same>, <float>) | np.arange(len($V), dtype=float) | <same>.copy()
        | np.maximum(<same>, <same>) | np.roll(<same>, <int>) | (np.cumsum(<same>) % 7)
        | <same>[::-1] | <same>[<picks>]""",
    "picks": "np.arange(len($V))[::-1] | np.arange(len($V)) // 2",
    "fancy": "p[:len($V)] % max(len($V), 1) | <picks> | p",
    "vector": """<vector_name> | <vector_name> | <same> | <same> | <vector>[<slice>]
        | <vector_name>[<slice>] | (<vector> + <float>) | $M[<row>] | $M[:, <column>] | $V[<mask>]
        | $V[<fancy>] | (<matrix>.sum(axis=0) % 7) | (<matrix>.sum(axis=1) % 7) | <matrix>.ravel()
        | np.zeros(<int> % 5) | np.ones(3) | (<vector> if <test> else <vector>) | np.array(items)
        | bump(<vector>, <int>, <float>) | np.concatenate((<vector>, <vector>))[:9] | rows[-1]
        | ($V[1:] - $V[:-1]) | (<vector> + <vector>) | ($V[<mask>] * 2) | rows[0]""",
    "like": """$M | $M[::-1] | $M[:, ::-1] | (<like> + <like>) | (<like> - <float>) | <like>.copy()
        | (<like> - $M[:1].sum(axis=0)) | (<like> + $M[:, :1]) | np.where($M > 0, <like>, 1.0)""",
    "matrix": """<matrix_name> | <like> | <matrix>.T | <matrix>[<slice>, <slice>]
        | <matrix>[<slice>]
        | (<vector>[:, None] + <vector>) | np.zeros((<int> % 4, 3)) | ($M @ $M.T % 5)""",
    "assignment": """<int_name> = <int> | <int_name> = (<int>) % 7 - 2 | <int_name> += <small>
        | <float_name> <update> <float> | <vector_name> = <vector> | <vector_name> = <same>
        | $V = <same> | <matrix_name> = <matrix> | $M = <like> | a, b = b, a | c, d = d, c
        | a, c, d = c, d, a | m, q = q, m | i, j = j, i | $V[<index>] <update> <float>
        | $M[<row>, <column>] <update> <float> | $V += <same> | $V[:] = <same> | $M -= <like>
        | $V[<slice>] <update> <float> | $V[1:] <update> <same>[:-1] | $V[:-1] <update> <same>[1:]
        | $V[$I:] <update> <same>[$I:] | $V[:$I] <update> <same>[::-1][:$I] | $V[::-1] = <same>
        | $V[<slice>] <update> <vector> | $V[<mask>] <update> <float> | $V[$V > 0] = <same>[$V > 0]
        | $V[$V > x] <update> <same>[$V > x] + $V[$V > x] | $V[<fancy>] <update> <float>
        | $V[<picks>] <update> <same> | $M[<row>] <update> <like>[<row>] | $M[...] = <like>
        | $M[:, <column>] <update> <like>[:, <column>] | $M[1:] <update> <like>[:-1]
        | $M[:, 1:] <update> <like>[:, :-1] | $M[<slice>, <slice>] <update> <float>
        | $M[<like> > 1] <update> <float> | $M[:$I, :$I] <update> <like>[:$I, :$I].T
        | items.append(<float>) | rows.append(<vector>) | rows[-1][<slice>] += 1
        | bump(<vector>, <int>, <float>) | drain(<vector>, <vector>)
        | best = <int> | best = None | tick(<int>) | late = <int> | <int_name> = late
        | state["pair"] = <int>, state["pair"][0] | state["count"] += <int> % 3 | i += tick(<int>)
        | j += tick(1) | i, $V[i] = <int>, <float> | y = items.pop() | items[<int>] = <float>
        | items = [e + y for e in items if e != x] | assert <test> or <test>
        | np.add(<same>, <same>, out=$V)""",
    "result": """a, c, i, y | c, d, q | i, j, n, k, x, y, best, state | np.array(items), rows[-1], d
        | a, b, c, d, m, q, i, j, x, y | a, b, c, d, m, q, i, j, x, y | <float>, <vector>""",
    "range": """range(<int> % 5) | range(min(<int>, 5)) | range(len($V)) | range(1, len($V) - 1)
        | range(len($V) - 1, -1, -1) | range(max(<int>, -4), min(<int>, 5), 2) | range(3)
        | range(min(<int>, 5), -2, -2) | range(len($M))""",
}
FORMS = {kind: re.split(r"\s+\| ", forms) for kind, forms in GRAMMAR.items()}
ARRAY_KINDS = "<(vector|same|mask|matrix|like|fancy|picks)>"

# Loops without checks or jumps, which are the ones that can go on threads.
PLAIN_LOOPS = [
    ["for e in range(len($V)):", "    $V[e] <update> $V[e] + <float_name>"],
    ["for e in range(1, len($V)):", "    $V[e] <update> $V[e - 1] + 1"],
    ["for e in range(min(len(c), len($V))):", "    $V[e] <update> c[e] + 1"],
    ["for e in range(len($V)):", "    $V[e] <update> $V[len($V) - 1 - e]"],
    ["for e in range(len($M)):", "    $M[e] <update> $M[e, ::-1].sum() % 5"],
    ["for e in range(1, len($M)):", "    $M[e] <update> $M[e - 1] + 1"],
    ["for e in range(len($M)):", "    $M[e, :e] <update> $M[:e, :1].sum() % 5"],
    ["for line in $M:", "    line += <float_name>"],
]

SIZES = [(6, 4, 4), (5, 3, 6), (1, 1, 2), (0, 0, 3), (2, 5, 1), (9, 2, 0)]
"""The length of the vectors, and the shape of the matrix."""
OVERLAPPING = None
EXTREMES = [-(2**63), -(2**62), -1, 0, 2, 2**48 + 1, 2**62, 2**63 - 1]
CALLS = 12


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.loops = 0
        # Few forms in each program make its statements meet more often.
        self.forms = {
            kind: [first, *(form for form in others if self.rng.random() < 0.6)]
            for kind, (first, *others) in FORMS.items()
        }
        self.scalars_only = seed % 7 < 3
        if self.scalars_only:
            for forms in self.forms.values():
                forms[1:] = [form for form in forms[1:] if not re.search(ARRAY_KINDS, form)]

    def program(self):
        body = ""
        while not 0 < len(body) < LONGEST:
            lines = self.block(self.rng.randint(3, 6), depth=0, counters=[], in_loop=False)
            body = "".join(f"    {line}\n" for line in lines)
        return PROLOGUE + body + EPILOGUE.format(*self.fill(["<result>"], []))

    def expand(self, text, depth):
        def choose(match):
            forms = self.forms[match[1]]
            is_leaf = depth > 1 and self.rng.random() < 0.25 * depth and "<" in "".join(forms)
            return self.expand(forms[0] if is_leaf else self.rng.choice(forms), depth + 1)

        return re.sub(r"<([a-z_]+)>", choose, text)

    def fill(self, lines, counters):
        names = {"V": "abcd", "M": "mq", "I": counters or "ijnk"}
        names = {key: self.rng.choice(options) for key, options in names.items()}
        return [re.sub(r"\$(.)", lambda key: names[key[1]], self.expand(x, 0)) for x in lines]

    def block(self, count, depth, counters, in_loop):
        return [line for _ in range(count) for line in self.statement(depth, counters, in_loop)]

    def statement(self, depth, counters, in_loop):
        def suite(counters=counters, in_loop=in_loop):
            lines = self.block(self.rng.randint(1, 3), depth + 1, counters, in_loop)
            return [f"    {line}" for line in lines]

        def otherwise(chance):
            return ["else:", *suite()] if self.rng.random() < chance else []

        roll = self.rng.random() + 0.12 * depth
        if roll < 0.14 + 0.1 * depth and depth < 3:
            return [*self.fill(["if <test>:"], counters), *suite(), *otherwise(0.5)]
        if roll < 0.36 + 0.04 * depth and depth < 3:
            self.loops += 1
            name = f"t{self.loops}"
            headers = [
                [f"for {name} in <range>:"],
                [f"for {name} in <range>:"],
                [f"for {name}, y in enumerate(<vector>[:5]):"],
                [f"{name} = -1", f"while {name} < 3 and <test>:", f"    {name} += 1"],
            ]
            header = self.fill(self.rng.choice(headers), counters)
            return [*header, *suite([*counters, name], True), *otherwise(0.15)]
        roll = self.rng.random()
        if roll < 0.15 and depth:
            jumps = ["break", "break", "continue"] if in_loop else []
            jump = self.rng.choice([*jumps, "return <result>"])
            return self.fill(["if <test>:", f"    {jump}"], counters)
        if roll > 0.9:
            return self.fill(self.rng.choice(PLAIN_LOOPS), counters)
        if (
            roll > 0.8 and not self.scalars_only
        ):  # a temporary that outlives a write to what it was computed from
            lines = ["held = <same> + 1", "<assignment>", "<vector_name> = held * 2"]
            return self.fill(lines, counters)
        return self.fill(["<assignment>"], counters)


def arguments(seed, number, sizes):
    """The arguments of one call. The first has plain indices, as the fast version expects."""
    rng = np.random.default_rng([seed, number])
    length, *shape = sizes or (6, 4, 4)
    a, b, m = (rng.integers(-4, 6, each).astype(float) for each in (length, length, shape))
    if sizes is OVERLAPPING:
        memory = rng.integers(-4, 6, 20).astype(float)
        a, b, m = memory[:6], memory[number % 3 :][:6], memory[4:].reshape(4, 4)
    integers = [range(4), range(-7, 8), range(-2, 6), EXTREMES][number % 4]
    n, k = (integers[each] for each in rng.integers(len(integers), size=2))
    return a, b, m, rng.integers(-1, 4, length), n, k, float(rng.integers(-2, 4))


def load(source, directory):
    path = pathlib.Path(tempfile.mkdtemp(dir=directory)) / "generated.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.program


def _behaviour(function, args):
    """What a call gives or raises, and which results share memory with which arguments."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args)
    except (AssertionError, IndexError, OverflowError, UnboundLocalError, ValueError) as error:
        return type(error).__name__, None, None
    arrays = [each for each in result if isinstance(each, np.ndarray)]
    return (
        None,
        result,
        [bool(np.shares_memory(u, v)) for u in arrays for v in (*args[:3], *arrays)],
    )


def compare(function, seed, dynamic, all_sizes):
    compiled = malt.compile(function, dynamic=dynamic, cache=False)
    for sizes, number in itertools.product(all_sizes, range(CALLS)):
        plain, args = arguments(seed, number, sizes), arguments(seed, number, sizes)
        want, got = _behaviour(function, plain), _behaviour(compiled, args)
        is_extreme = max(map(abs, plain[4:6])) > 2**32
        if is_extreme and "OverflowError" in (got[0], want[0]):
            continue  # malt's integers have 64 bits
        where = f"dynamic={dynamic}, sizes {sizes}, call {number}: "
        assert got[0] == want[0], f"{where}raised {got[0]}, not {want[0]}"
        assert_same(got[1:], want[1:], where + "result")
        assert_same(args, plain, where + "arguments")


@contextlib.contextmanager
def _threads_everywhere():
    with (
        mock.patch.object(parallel, "WORTHWHILE", 1),
        mock.patch.object(llvm_text, "WORTHWHILE", 1),
    ):
        yield


def run(source, seed, directory):
    """Check a program. Gives the `CompileError` if malt refuses it."""
    function = load(source, directory)
    overlapping = [OVERLAPPING] if seed % 4 == 1 else []
    try:
        with _threads_everywhere() if seed % 3 == 0 else contextlib.nullcontext():
            compare(
                function, seed, False, [SIZES[0] if seed % 2 else SIZES[seed // 2 % len(SIZES)]]
            )
            compare(function, seed, True, [*SIZES, *overlapping])
    except malt.CompileError as error:
        return error
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many programs to run")
    options = parser.parse_args()
    tally = collections.Counter()
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(options.seed, options.seed + options.count):
            print(f"seed {seed}", end="\r", flush=True)  # the last word of a process that crashes
            source = Generator(seed).program()
            try:
                problem = run(source, seed, directory)
                outcome = "refused" if problem else "agreed"
            except Exception as error:
                problem, outcome = f"{error!r}\n{source}", "failed"
            tally[outcome] += 1
            if problem:
                print(f"seed {seed} {outcome}: {problem}")
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.items()))
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
