"""Functions as people really have them: in odd files, in notebooks, or with no source."""

import ast
import importlib.util
import itertools
import linecache

import numpy as np
import pytest
from oracle import ROUNDING, check, refusal

import malt

PROGRAM = """\
import numpy as np

def f(größe, n):
    '''Sum, with a "docstring"
that is not indented.'''
    Σ = 0.0  # naïve
    for i in range(n):
        if größe[i] > 1 and \\
                i:
            Σ += größe[i]
    return Σ
"""
X = np.arange(5.0)
_numbers = itertools.count()


@pytest.fixture
def load(tmp_path):
    def load(data, name="módulo de usuario.py"):
        path = tmp_path / name
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        spec = importlib.util.spec_from_file_location(f"user_module_{next(_numbers)}", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.mark.parametrize(
    "data",
    [
        PROGRAM,
        PROGRAM.replace("    ", "\t"),
        PROGRAM.replace("\n", "\r\n"),
        PROGRAM.replace("\n", "\r"),
        "\ufeff" + PROGRAM.rstrip(),
        "\f\n# \x0c \u2028\n" + PROGRAM,
        ("# -*- coding: latin-1 -*-\n" + PROGRAM.replace("Σ", "é")).encode("latin-1"),
        "from __future__ import annotations\n"
        + PROGRAM.replace("n):", "n: Missing) -> Nothing:", 1),
    ],
    ids=["plain", "tabs", "crlf", "cr", "bom", "form-feed", "latin-1", "annotations"],
)
def test_files_as_editors_save_them(load, data):
    check(load(data).f, (X, 5), (X, 6), raises=IndexError)


def test_a_path_with_quotes(load):
    check(load(PROGRAM, 'a "quoted" \\ name {0}.py').f, (X, 5), (X, 6), raises=IndexError)


def test_indented_and_decorated_definitions(load):
    module = load(
        "import functools\n"
        "def keep(**_): return lambda f: f\n"
        "if True:\n"
        "    class A:\n"
        "        @staticmethod\n"
        "        @keep(\n"
        "            a=lambda: 1)\n"
        "        def f(x): return 1 if x > 0 else -1\n"
        "g, h = (lambda x: x + 1), (lambda x: (lambda y: y * 2)(x) - 1)\n"
        "def f(x): return 1\n"
        "first = f\n"
        "def f(x): return 2\n"
    )
    for function in (module.A.f, module.g, module.h, module.first, module.f):
        check(function, (3.0,))


def test_names_that_the_rewriter_also_uses(load):
    module = load(
        "ag = 10\n"
        "def f(result, if_body):\n"
        "    returned = broke = item = 1\n"
        "    for for_body in range(result):\n"
        "        if for_body > if_body: return ag + returned + broke + item\n"
        "    return -1\n"
    )
    check(module.f, (5, 2), (1, 2))


def test_notebook_cell():
    # IPython keeps a cell's text in linecache, and compiles its statements one at a time.
    name, text = (
        "/tmp/ipykernel_1/123.py",
        "import math\ndef f(x):\n    while x > 1:\n        x = math.sqrt(x) - 0.1\n    return x\n",
    )
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    namespace = {"__name__": "__main__"}
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)
    check(namespace["f"], (50.0,))


def test_no_source():
    namespace = {}
    exec(
        "import numpy as np\ndef f(x):\n    x[0] = 2\n    return np.sin(x) + np.ones(5)", namespace
    )
    error = refusal(namespace["f"], X)
    assert "source code of `f` is not available" in error.cause and "autograph=False" in error.hint
    check(namespace["f"], (X,), autograph=False, rtol=ROUNDING)


@pytest.mark.parametrize(
    "edit",
    [
        ("> 1", "> 2"),
        ("Σ +=", "Σ -="),
        ("def f", "def g"),
        ("return Σ", "return ("),
        ("            Σ +=", "            pass\n        Σ +="),
    ],
)
def test_file_edited_since_it_was_imported(load, tmp_path, edit):
    module = load(PROGRAM, "edited.py")
    (tmp_path / "edited.py").write_text(PROGRAM.replace(*edit), encoding="utf-8")
    assert "file has changed" in refusal(module.f, X, 5).cause


def test_edit_elsewhere_in_the_file_is_harmless(load, tmp_path):
    module = load(PROGRAM, "moved.py")
    (tmp_path / "moved.py").write_text("# a new first line\n" + PROGRAM, encoding="utf-8")
    check(module.f, (X, 5))


def test_rewritten_source_is_readable_python():
    def f(x, limit):
        total = 0
        while total < limit:
            if x[0] > 0 and limit:
                x[1:] += 1
            total += np.sum(x)
        return total

    assert (
        malt.to_code(f)
        == malt.to_code(malt.compile(f))
        == (
            "def f(x, limit):\n"
            "    total = 0\n"
            "\n"
            "    def while_body():\n"
            "        nonlocal total\n"
            "\n"
            "        def if_body():\n"
            "            nonlocal x\n"
            "            x = ag.set_item(x, ag.key[1:], ag.iadd(x[1:], 1))\n"
            "        ag.if_stmt(ag.and_(x[0] > 0, lambda: limit), if_body)\n"
            "        total += ag.call(np.sum, x)\n"
            "    ag.while_stmt(lambda: ag.lt(total, limit), while_body)\n"
            "    return total\n"
        )
    )
