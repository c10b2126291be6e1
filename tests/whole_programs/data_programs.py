"""Generates programs of objects, nested containers, aliases and strings, and compares with Python.

    MALLOC_PERTURB_=165 PYTHONPATH=tests/support python tests/whole_programs/data_programs.py

A template has a hole `{kind}` for any expression of a kind, and `{KIND}` for a variable of it.
"""

import argparse
import collections
import faulthandler
import gc
import random
import runpy
import string
import sys
import tempfile
import warnings
from pathlib import Path

from leaks import in_use
from oracle import outcome

import malt

PRELUDE = """\
import collections
import copy


class Node:
    def __init__(self, value, link=None):
        self.value, self.link, self.items = value, link, []

    def weight(self):
        return self.value


class Heavy(Node):
    def weight(self):
        return 2 * self.value + len(self.items)


def program(n, text, given, node):
"""
VARIABLES = {
    "int": {"n": None, "k": "3"},
    "str": {"text": None, "word": "'ab'"},
    "list": {"given": None, "own": "[n, 1]"},
    "grid": {"rows": "[[0], [n]]"},
    "dict": {"table": "{1: n}"},
    "index": {"index": "collections.defaultdict(list)"},
    "set": {"seen": "{2}"},
    "node": {"node": None, "other": "Node(n)"},
    "nodes": {"nodes": "[Heavy(1)]"},
}
EXPRESSIONS = {
    "int": """0 | 2 | -1 | ({int} + {int}) | ({int} % 3) | len({list}) | len({str}) | {list}[{int}]
        | sum({list}) | {dict}.get({int}, 7) | {dict}[{int}] | {node}.value | {node}.weight()
        | {str}.find('b') | len({set}) | {list}.count({int}) | len({index}[{str}])""",
    "str": """'' | 'é' | 'ba' | ({str} + {str}) | {str}[{int}:] | {str}[::-1] | str({int})
        | {str}.upper() | '-'.join({str}) | {str}.replace('a', 'xy') | {str}[{int}]""",
    "list": """[] | [{int}, {int}] | {list}[1:] | ({list} + {list}) | sorted({list}) | {node}.items
        | {grid}[{int}]
        | [v + 1 for v in {list}] | list({dict}) | sorted({set}) | {index}[{str}]""",
    "grid": "[{list}, {list}] | copy.deepcopy({grid}) | [[v] for v in {list}]",
    "dict": "{{{int}: {int}}} | dict({dict}) | {{v: 1 for v in {list}}}",
    "index": "",
    "set": "set({list}) | ({set} & {set})",
    "node": """Node({int}) | Heavy({int}, {node}) | {nodes}[{int}] | ({node}.link or {node})
        | copy.copy({node})""",
    "nodes": "[{node}, {node}] | {nodes}[::-1]",
    "test": """{int} < {int} | {int} in {list} | {int} in {set} | {str} < {str} | {node} is {node}
        | {list} == {list} | {node}.link is None | {str} in {str} | {list} is {list} | {list}""",
}
STATEMENTS = """{INT} = {int} | {STR} = {str} | {LIST} = {list} | {NODE} = {node} | {GRID} = {grid}
    | {DICT} = {dict} | {SET} = {set} | {NODES} = {nodes} | {list}.append({int}) | {list}.reverse()
    | {INT} = {list}.pop() | {list}[{int}] = {int} | {GRID}.append({list}) | {DICT}[{int}] = {int}
    | {DICT}.pop({int}, None) | {SET}.add({int}) | {SET}.discard({int}) | {node}.value += {int}
    | {node}.link = {node} | {node}.items = {list} | {NODES}.append({node}) | {STR} += {str}
    | {LIST}.insert({int}, {int}) | {LIST}.sort()"""
BLOCKS = "if {test}: | for k in range({INT} % 4): | for k in list({list})[:3]: | try:"
CALLS = [(0, "", []), (1, "ab", [2, 0]), (2, "bä𝄞a", [1, 1, 0]), (5, "abba", [0, 3, 1, 2])]


def _choices(templates):
    return [each.strip() for each in templates.split("|") if each.strip()]


class _Writer(string.Formatter):
    def __init__(self, seed):
        self.chance, self.depth = random.Random(seed), 0

    def get_value(self, kind, args, kwargs):
        names, templates = (
            list(VARIABLES.get(kind.lower(), ())),
            _choices(EXPRESSIONS[kind.lower()]),
        )
        if names and (kind.isupper() or not templates or self.chance.random() < 0.4 * self.depth):
            return self.chance.choice(names)
        return self.filled(self.chance.choice(templates))

    def filled(self, template):
        self.depth += 1
        text = self.format(template)
        self.depth -= 1
        return text

    def block(self, count, level=1):
        lines = []
        for _ in range(count):
            if level == 3 or self.chance.random() < 0.7:
                lines.append(self.filled(self.chance.choice(_choices(STATEMENTS))))
                continue
            lines.append(header := self.filled(self.chance.choice(_choices(BLOCKS))))
            lines += [f"    {line}" for line in self.block(self.chance.randint(1, 2), level + 1)]
            lines += ["except LookupError:", "    k = -1"] if header == "try:" else []
        return lines


def source_of(seed):
    body = _Writer(seed).block(4)
    starts = {name: start for each in VARIABLES.values() for name, start in each.items()}
    used = [name for name in starts if name in "".join(body).replace("Node", "")] or ["n"]
    lines = [f"{name} = {starts[name]}" for name in used if starts[name]]
    lines += [*body, f"return {', '.join(used)},"]
    return PRELUDE + "".join(f"    {line}\n" for line in lines)


def picture(value, seen):
    """It is equal for two graphs of the same shape, in which the same things are shared."""
    if isinstance(value, tuple):
        return tuple(picture(each, seen) for each in value)
    if not isinstance(value, list | dict | set) and not hasattr(value, "link"):
        return type(value).__name__, value
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value
    parts = sorted(value) if isinstance(value, set) else value
    parts = parts if isinstance(parts, list) else getattr(value, "__dict__", value).items()
    return type(value).__name__, [picture(each, seen) for each in parts]


def try_one(seed, folder):
    """Gives the verdict."""
    (path := Path(folder, f"program_{seed}.py")).write_text(source_of(seed), "utf-8")
    names = runpy.run_path(str(path))
    compiled = malt.compile(names["program"], cache=False)

    def run(function, n, text, given):
        args = n, text, list(given), names["Node"](4, names["Heavy"](1))
        error, result = outcome(function, *args)
        if isinstance(error, malt.CompileError):
            raise error
        return picture((type(error).__name__, result, args), {})

    for call in CALLS:
        try:
            if run(compiled, *call) != run(names["program"], *call):
                return "wrong"
        except malt.CompileError as error:
            return f"refused ({error.cause})"
    return "leaked" if leaks(lambda: [run(compiled, *call) for call in CALLS]) else "agreed"


def leaks(run):
    """A table of the process may double in one batch. A leak shows in each."""
    gc.freeze()  # so that each collection is quick
    try:
        before = in_use()
        for repeats in 5, 20, 80:
            for _ in range(repeats):
                run()
            if ((after := in_use()) - before < [32 * repeats, repeats]).all():
                return False
            before = after
        return True
    finally:
        gc.unfreeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--count", type=int, default=100, help="how many programs to run")
    options, verdicts = parser.parse_args(), collections.Counter()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seed, options.seed + options.count):
            verdict = try_one(seed, folder)
            verdicts[verdict.split()[0]] += 1
            if seed % 100 == 99:
                print(dict(verdicts), flush=True)
            if verdict != "agreed":
                print(
                    f"seed {seed}: {verdict}\n{source_of(seed).removeprefix(PRELUDE)}", flush=True
                )
    print(", ".join(f"{count} {name}" for name, count in verdicts.items()))
    return bool(verdicts["wrong"] + verdicts["leaked"])


if __name__ == "__main__":
    sys.exit(main())
