"""Strings whose characters are run-time values."""

import enum
from collections import Counter, defaultdict

import numpy as np
import pytest
from oracle import check, refusal
from tiers import sweep

import malt

TEXTS = [
    "The quick brown fox,  jumps over\tthe lazy dog. " * 2,
    "",
    "a",
    " \u2003Straße é\U0001f600 ǅ ٣,x\r\nend\n ",
    "aaaa",
    "ABC12",
    "-17",
]
EXPRESSIONS = {
    "slices": lambda s: (s[1:], s[:-2], s[::-1], s[1:9:3], len(s), bool(s), s[len(s) // 2 :][:1]),
    "operators": lambda s: (s + "x" + s, s * 2, 0 * s, s == "a", s != s[:], s < "aab", "a" >= s),
    "search": lambda s: (s.find("o"), s.rfind("aa"), s.find("", 3), s.count("aa"), s.count("")),
    "membership": lambda s: ("a" in s, s in "banana", s[:1] in ("a", "T"), s.find("a", -3, -1)),
    "affixes": lambda s: (s.startswith(("a", "Th")), s.endswith("a", 0, 2), s.removesuffix("aa")),
    "split": lambda s: (s.split(), s.split(",", 1), s.split(None, 2), s.split("aa")),
    "lines": lambda s: (s.splitlines(), s.splitlines(True), s.partition(","), s.rpartition("aa")),
    "strip": lambda s: (s.strip(), s.lstrip("aT"), s.rstrip(". ")),
    "replace": lambda s: (s.replace("a", "bb", 3), s.replace("", "-"), s.replace("o", "")),
    "join": lambda s: ("-".join(s), s[:2].join(["x", s, "y"]), "".join(sorted(s)), max(s + "0")),
    "cases": lambda s: (s.upper(), [c.lower() for c in s], s.title()[:3], s.center(9, "*") + s),
    "classes": lambda s: (s.isupper(), s.isalnum(), [(c.isdigit(), c.isspace()) for c in s]),
    "codes": lambda s: ([ord(c) for c in s], "".join(chr(ord(c) + 1) for c in reversed(s))),
    "tables": lambda s: (Counter(s), len(set(s.split())), [{"a": 1, "T": 2}.get(c) for c in s]),
    "formats": lambda s: f"{s}|{len(s):04d}|{s!r}|{len(s) / 3:.2f}|{-len(s):>5x}"[::-1],
}


@sweep("name", EXPRESSIONS, quick=list(EXPRESSIONS)[::3])
def test_expressions(name):
    function = EXPRESSIONS[name]
    compiled = check(lambda s, n: function(s[:n]), *((s.ljust(40), len(s)) for s in TEXTS))
    assert compiled.stats.compilations + compiled.stats.cache_hits == 1


def test_errors():
    def f(s, n):
        return s[n], s.index("b"), int(s[:n])

    text = "12b".ljust(40)
    check(f, (text, 2), (text, 40), (text, 3), (" " * 40, 1), raises=(IndexError, ValueError))


@pytest.mark.slow
def test_numbers():
    def f(n):
        digits = str(n)
        spelled = bin(n)[::-1], hex(n)[1:], format(n, "010b")[2:]
        return int(digits), float(digits + ".5"), int(f"{n:x}", 16), int(f" {n} "), spelled

    check(f, (0,), (90417,), (-(2**63),), (2**63 - 1,))


def test_a_string_that_grows_takes_linear_time_and_leaves_its_past_alone():
    def f(n):
        text, past = "", []
        for k in range(n):
            if k < 4:
                past.append(text + "!")
            text += "ab"[k % 2] if k % 3 else str(k % 10)
        return text[-9:], past

    compiled = check(f, (0,), (7,), (300_000,))
    compiled(300_000)
    assert compiled.stats.allocations < 100


@pytest.mark.slow
def test_words_as_keys():
    def f(sequence, k):
        places = defaultdict(list)
        for i in range(len(sequence) - k + 1):
            places[sequence[i : i + k]].append(i)
        return places, "AC" in places

    check(f, ("".join(np.random.default_rng(0).choice(list("ACGT"), 99)), 2))


def brackets(n, opened=0, closed=0, prefix=""):
    if closed == n:
        return [prefix]
    found = brackets(n, opened + 1, closed, prefix + "(") if opened < n else []
    return found + (brackets(n, opened, closed + 1, prefix + ")") if closed < opened else [])


def test_a_string_that_a_recursion_builds():
    check(lambda x: brackets(x[0]), (np.array([3]),))


class Point:
    def __init__(self, x):
        self.x = x

    def __str__(self):
        return f"<{self.x}>"


def test_the_users_own_text():
    check(lambda n: [len(str(Point(k))) for k in range(n)], (12,))


def test_a_string_is_a_setting_until_it_has_had_many_values():
    compiled = check(lambda word: word[::-1] + word, *((str(n),) for n in range(20)))
    assert len(compiled.stats.reasons) == 4


def test_a_string_that_python_needs_stays_a_constant():
    names = "sum", "min", "max", "prod", "ndim", "size"
    check(lambda x, name: getattr(np, name)(x), *((np.ones(2), name) for name in names))


def test_identity_is_refused():
    assert "identity" in refusal(lambda x: str(x[0])[:1] is str(x[1])[:1], np.ones(2, int)).cause


def test_printing(capsys):
    malt.compile(lambda s: print(s[:3], f"{s[3]}!"))("abcd" * 10)
    assert capsys.readouterr().out == "abc d!\n"


class Kind(enum.StrEnum):
    FIVE = "5"


def test_a_member_of_a_string_enum():
    def f(x):
        s = str(x[0])
        return (
            s == Kind.FIVE,
            {Kind.FIVE: 1}.get(s),
            s + Kind.FIVE,
            s.startswith(tuple(map(str, x[x > 4]))),
        )

    check(f, (np.array([5, 3]),), (np.array([3, 7]),))


def test_a_format_fails_where_it_stands():
    def f(x):
        try:
            return f"{None if x > 3 else x:.2f}"
        except TypeError:
            return "none"

    check(f, (1.0,), (5.0,))


@pytest.mark.slow
def test_long_tables_of_words_and_tuples():
    words = tuple(a + b for a in "aé🙂defghij" for b in ("", "x", "yy", "z", "w", "vv", "u"))
    rows = tuple((n, (0.5 * n, words[n % 3])) for n in range(40))

    def f(n):
        pool = list(words)
        return words[n], rows[n // 2], pool.pop(n), pool[n - 1], [w for w in words if len(w) > 2]

    check(f, (3,), (17,), (69,), (70,), raises=IndexError)
