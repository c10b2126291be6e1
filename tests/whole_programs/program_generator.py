"""A Hypothesis strategy for whole programs. `fuzz.py` compares them with plain Python.

All values are small whole numbers, so that the order of a sum cannot change it.
"""

import re
from dataclasses import dataclass

from hypothesis import assume
from hypothesis import strategies as st

HELPERS = {
    "bump": """\
def bump(v, i, x):
    if 0 <= i < len(v):
        v[i] += x
        return v[i:]
    return v
""",
    "drain": """\
def drain(v, w):
    for i in range(min(len(v), len(w))):
        v[i], w[i] = w[i] + 1, v[i]
        if v[i] > 6:
            return i
    return -1
""",
    "halves": """\
def halves(v, depth):
    if len(v) < 2 or depth <= 0:
        return v[0] if depth == 1 else 0
    v[0] += 1
    return (halves(v[: len(v) // 2], depth - 1) - halves(v[len(v) // 2 :], depth - 1)) % 7
""",
    "ping": """\
def ping(n, log):
    log.append(float(n))
    return (0, n) if n <= 0 else pong(n - 1, log)

def pong(n, log):
    if n == 3:
        raise Odd(n)
    first, second = ping(n - 1, log)
    return second + 1, first
""",
    "rising": """\
def rising(v):
    last = -9
    for e in v:
        if e > last:
            last = (yield e) or e
    yield from range(len(v) % 3)
""",
    "Odd": """\
class Odd(ValueError):
    def __init__(self, code):
        super().__init__(code)
        self.code = code
""",
}
# How each variable starts, if the program names it. Later entries may use earlier ones.
VARIABLES = {
    "c": "c = a + 1",
    "d": "d = b",
    "q": "q = m * 2",
    "i": "i = 0",
    "j": "j = 1",
    "y": "y = 2.0",
    "z": "z = 0",
    "w": "w = 0.5",
    "source": "source = rising(b)",
    "fold": """\
def fold(e):
    nonlocal y
    if e > 0:
        y = (y + fold(e - 1)) % 5
    return e""",
    "late": "if n != 2:\n    late = k",
    "items": "items = [1.0]",
    "rows": "rows = [a[:]]",
    "state": 'state = {"count": 0, "pair": (n, k)}',
    "best": "best = None",
    "tick": """\
def tick(step):
    nonlocal j
    j = (j + step) % 5
    state["count"] += 1
    return j""",
}
PARAMETERS = "a, b, m, p, u, f, n, k, x"
"""Two vectors and a matrix of floats; indices; two vectors of other dtypes; three numbers."""
LONGEST = 600
"""Characters in a program's body. Short programs find more faults for the time they take."""

# Each <kind> stands for one of that kind's forms. The first form of each kind ends the recursion.
# `same` is a vector as long as `a`, and $V, $M and $I are one name throughout a statement.
GRAMMAR = {
    "int_name": "i | j | n | k",
    "float_name": "x | y",
    "number_name": "z | w",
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
        | sum(e for e in range(<int_name> % 4) if e != $I) | len(range(<int>, <int>, <step>))
        | int(u[<int> % max(len(u), 1)]) | int(np.count_nonzero(<mixed>))
        | len($V[<slice>]) | (<int> & <int>) | (<int> % (abs(<int>) + 1)) | int(<test>)
        | fold(<int> % 4) | ping(<int> % 6, items)[1] | (<int> // <int_name>)""",
    "number": """<number_name> | <number_name> | <small> | 0.25 | True | x | (n % 100) | $V[<index>]
        | u[0] | f[-1] | np.float32(3) | (<number> + <number>) | (<number> * <small>)
        | (<number> / 2) | (<number> // <number_name>) | (<number> if <test> else <number>)
        | max(<number>, <number>) | abs(<number>) | (<number> or <number>) | (-<number_name>)
        | halves($V, <int> % 4) | next(source) | next(source, <number>) | source.send(<small>)
        | sum(rising($V)) | [z, w, 1][<int> % 3] | (<number> <compare> <number>)""",
    "caught": """IndexError | ValueError | (ZeroDivisionError, StopIteration) | LookupError
        | (AssertionError, UnboundLocalError) | Exception""",
    "index": "$I % max(len($V), 1) | <int> % max(len($V), 1) | $I | 0 | -1 | <int>",
    "row": "<int> % max(len($M), 1) | $I | 0 | -1",
    "column": "<int> % max($M.shape[1], 1) | $I | 0 | -1",
    "slice": """<int>: | :<int> | <int>:<int> | 1: | :-1 | 1:-1 | ::<step> | ::-1 | :$I | $I:
        | <int>:<int>:<step> | $I:$I + 2 | :""",
    "float": """<float_name> | <float_name> | 1.0 | float(<int> % 9) | $V[<index>]
        | $M[<row>, <column>]
        | (<float> + <float>) | (<float> - <float>) | (<float> * <float> % 5) | (<vector>.sum() % 7)
        | (<matrix>.sum() % 7) | <vector>.max(initial=0) | (<same> @ <same> % 7) | items[-1]
        | (<float> if <test> else <float>) | max(<float>, <float>) | (sum(items, 0.0) % 7)""",
    "test": """<int> <compare> <int> | <int> <compare> <int> | <float> <compare> <float>
        | (<test> and <test>) | (<test> or <test>) | (not <test>) | <int> < <int> <= <int>
        | <mask>.any() | (0 <= $I < len($V) and $V[$I] > 0) | <int> % 2
        | (best is None or best < <int>) | <int> in (1, k) | (<int>, i) < (<int>, j)
        | <number> <compare> <number> | isinstance(<number_name>, float)""",
    "mask": "($V > 0) | ($V > 0) | (<same> <compare> <float>) | (<mask> & <mask>) | (~<mask>)",
    "same": """$V | $V | $V[::-1] | (<same> + <same>) | (<same> - <float>) | (<same> * 2)
        | np.where(<mask>, <same>, <float>) | np.arange(len($V), dtype=float) | <same>.copy()
        | np.maximum(<same>, <same>) | np.roll(<same>, <int>) | (np.cumsum(<same>) % 7)
        | <same>[::-1] | <same>[<picks>] | ($V + (<mixed>[:1].sum() % 5))""",
    "mixed": """u | f | p | (<mixed> + <mixed>) | (<mixed> * <small>) | (u * 100) | (u + <int>)
        | (<mixed> // <step>) | (<mixed> % 3) | np.maximum(<mixed>, <mixed>) | (<mixed> > <small>)
        | <mixed>[::-1] | np.where(u > 1, <mixed>, <small>) | u.astype(np.int16) | (f - 0.5)
        | (u >> 1) | (u / 2) | abs(<mixed>) | np.cumsum(u) | (<mixed> * np.float32(2))""",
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
        | np.add(<same>, <same>, out=$V) | u += <mixed> | f[:] = <mixed> | u[1:] <update> u[:-1]
        | f[<mixed> > 0] <update> 1 | u[<int>] = <int> | u[::-1] = u * 3""",
    "mixing": """<number_name> = <number> | <number_name> += <number> | z, w = w, z
        | $V[<index>] <update> <number> | items.append(<number>) | source = rising(<vector>)""",
    "result": """a, c, i, y | c, d, q | i, j, n, k, x, y, best, state | np.array(items), rows[-1], d
        | a, b, c, d, m, q, i, j, x, y | a, b, c, d, m, q, i, j, x, y | <float>, <vector>
        | <mixed>, c, j | z, w, i | z, w, <number>, items""",
    "alias": """$V if <test> else $V.copy() | $V[::-1] if <test> else $V | bump($V, 0, x)
        | [$V, $V + 1][<int> % 2] | (a, b)[<int> % 2]""",
    "crossing": """$V[::-1] <update> other | other[1:] <update> <same>[:-1] | other[::-1] = <same>
        | $V[1:] <update> other[:-1] * 2 | $V[:] = np.roll(other, 1) + <same>""",
    "loss": """(a * a).sum() + (c * c).sum() + x * y | (d * d).sum() + np.sin(q).sum() + y
        | (<vector> ** 2).sum() + <float> | np.sin(<matrix>).sum() + np.cos(<same>).sum()""",
    "range": """range(<int> % 5) | range(min(<int>, 5)) | range(len($V)) | range(1, len($V) - 1)
        | range(len($V) - 1, -1, -1) | range(max(<int>, -4), min(<int>, 5), 2) | range(3)
        | range(min(<int>, 5), -2, -2) | range(len($M))""",
}
FORMS = {kind: re.split(r"\s+\| ", forms) for kind, forms in GRAMMAR.items()}
ARRAY_KINDS = "<(vector|same|mask|matrix|like|fancy|picks|mixed)>"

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


@dataclass(frozen=True)
class Case:
    """A program, and how to compile and call it."""

    source: str
    is_loss: bool
    """If so it gives one number, and its gradient is what is compared."""
    dynamic: bool
    threads: bool
    overlapping: bool
    data: int
    """The seed of its arguments."""

    def __repr__(self):
        settings = {name: value for name, value in vars(self).items() if name != "source"}
        return f"{settings}\n{self.source}"


@st.composite
def cases(draw):
    writer = _Writer(draw)
    return Case(
        writer.program(),
        writer.result == "<loss>",
        dynamic=draw(st.booleans()),
        threads=writer.chance(0.3),
        overlapping=writer.chance(0.15),
        data=draw(st.integers(0, 255)),
    )


class _Writer:
    """The first of any choice is the simplest, which is what Hypothesis shrinks towards."""

    def __init__(self, draw):
        self._draw, self._loops = draw, 0
        self.result = "<loss>" if self.chance(0.08) else "<result>"
        self._scalars_only = self.chance(0.3)
        # Few names in each program make its statements meet more often.
        self._vectors = self.pick(["ac", "ab", "abcd", "bd"])

    def pick(self, options):
        return options[self._draw(st.integers(0, len(options) - 1))]

    def chance(self, probability):
        return self.pick(range(50)) >= 50 * (1 - probability)

    def program(self):
        lines = []
        for _ in range(self.pick(range(2, 6))):
            if sum(map(len, lines)) < LONGEST / 2:
                lines += self.statement(depth=0, counters=[], in_loop=False)
        body = "\n".join([*lines, *self.fill([f"return {self.result}"], [])])
        assume(len(body) < LONGEST)
        for name, start in reversed(VARIABLES.items()):
            body = f"{start}\n{body}" if re.search(rf"\b{name}\b", body) else body
        helpers = []
        for name, text in HELPERS.items():
            helpers += [text] * (name in "".join([body, *helpers]))
        function = f"def program({PARAMETERS}):\n    " + body.replace("\n", "\n    ")
        return "\n".join(["import numpy as np\n", *helpers, function, ""])

    def expand(self, text, depth):
        def choose(match):
            first, *others = FORMS[match[1]]
            if self._scalars_only:
                others = [form for form in others if not re.search(ARRAY_KINDS, form)]
            is_leaf = depth > 1 and "<" in "".join(others) and not self.chance(1 - 0.27 * depth)
            return self.expand(first if is_leaf else self.pick([first, *others]), depth + 1)

        return re.sub(r"<([a-z_]+)>", choose, text)

    def fill(self, lines, counters):
        names = {"V": self._vectors, "M": "mq", "I": counters or "ijnk"}
        names = {key: self.pick(options) for key, options in names.items()}
        return [re.sub(r"\$(.)", lambda key: names[key[1]], self.expand(x, 0)) for x in lines]

    def statement(self, depth, counters, in_loop):
        def suite(counters=counters, in_loop=in_loop):
            inner = (self.statement(depth + 1, counters, in_loop) for _ in range(self.pick([1, 2])))
            return [f"    {line}" for lines in inner for line in lines]

        def otherwise(probability):
            return ["else:", *suite()] if self.chance(probability) else []

        if depth < 3 and self.chance(0.14):
            return [*self.fill(["if <test>:"], counters), *suite(), *otherwise(0.5)]
        if depth < 3 and self.chance(0.28 - 0.04 * depth):
            self._loops += 1
            name = f"t{self._loops}"
            headers = [
                [f"for {name} in <range>:"],
                [f"for {name} in <range>:"],
                [f"for {name}, y in enumerate(<vector>[:5]):"],
                [f"for {name}, (z, w) in enumerate(zip(rising($V), source)):"],
                [f"{name} = -1", f"while {name} < 3 and <test>:", f"    {name} += 1"],
            ]
            header = self.fill(self.pick(headers), counters)
            return [*header, *suite([*counters, name], True), *otherwise(0.15)]
        if depth < 3 and self.chance(0.12):
            handlers = [["except <caught>:"], ["except Odd as error:", "    j = error.code % 5"]]
            lines = ["try:", *suite()]
            if is_handled := self.chance(0.8):
                lines += [*self.fill(self.pick(handlers), counters), *suite(), *otherwise(0.2)]
            return [*lines, "finally:", *suite()] if not is_handled or self.chance(0.2) else lines
        if self.chance(0.2):
            return self.fill(["<mixing>"], counters)
        if depth and self.chance(0.2):
            jumps = ["raise Odd(<int>)", *(["break", "break", "continue"] if in_loop else [])]
            return self.fill(
                ["if <test>:", f"    {self.pick([*jumps, f'return {self.result}'])}"], counters
            )
        if self.chance(0.1):
            return self.fill(self.pick(PLAIN_LOOPS), counters)
        if not self._scalars_only and self.chance(0.12):
            # A temporary that outlives a write to what it was computed from.
            lines = ["held = <same> + 1", "<assignment>", "<vector_name> = held * 2"]
            return self.fill(lines, counters)
        if not self._scalars_only and self.chance(0.15):
            # Two names of which only run time knows whether they share memory.
            return self.fill(["other = <alias>", "<crossing>"], counters)
        return self.fill(["<assignment>"], counters)
