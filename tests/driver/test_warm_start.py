"""A second run of a script starts from the disk, and only if nothing that matters has changed."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_same, outcome
from tiers import sweep

import malt
from malt.driver import compiler

PROGRAM = """
import dataclasses, enum, functools, logging, random, sys
import numpy as np
import malt
from helpers import smoothed

TABLE, SETTINGS = np.arange(4.0), {"rate": 0.5, "names": ["a", "b"]}
log = logging.getLogger("program")

class Side(enum.Enum):
    LEFT, RIGHT = 1, 2

@dataclasses.dataclass
class Node:
    value: float
    after: "Node | None" = None

def scaled(factor):
    return lambda x: x * factor

def in_another_file(x):
    return smoothed(x) + TABLE * SETTINGS["rate"], np.fft.rfft(x)

def linked(n, side):
    head = None
    for i in range(n):
        head = Node(i * side.value * 0.5, head)
    return head

def counted(words):
    found = {}
    for word in words:
        found[word] = found.get(word, 0) + 1
    return found

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def drawn(n):
    random.seed(1), np.random.seed(2)
    return random.random() + np.random.rand(n) + np.random.default_rng(3).normal() + fibonacci(n)

def with_the_interpreter(x):
    log.info("starting with %s", x)
    rough = np.apply_along_axis(lambda row: row.sum() * 2, 0, x)
    return sum(float(np.round(rough)) * i for i in range(10))

def failing(x, i):
    try:
        return [1, 2][i]
    except IndexError as error:
        return str(error), x[i - 3]

x = np.linspace(0, 1, 4)
for function, *args in [
    (in_another_file, x), (scaled(3), x), (linked, 3, Side.RIGHT), (counted, list("abca") * 20),
    (drawn, 5), (with_the_interpreter, x), (failing, x, 5), (malt.grad(lambda x: np.sin(x) @ x), x),
]:
    print(malt.compile(function)(*args))
print([name for name in ("jax", "mlir") if name in sys.modules])
"""
HELPERS = """
import numpy as np

def smoothed(x):
    return np.exp(x) / x.sum()
"""


def python(folder, *words, **variables):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", **variables}
    return subprocess.check_output([sys.executable, *words], cwd=folder, env=environment, text=True)


def test_a_second_run_needs_no_compiler(tmp_path):
    outputs = []
    for comments in "", "# a note\n" * 3:
        (tmp_path / "program.py").write_text(PROGRAM)
        (tmp_path / "helpers.py").write_text(comments + HELPERS)
        outputs.append(python(tmp_path, "program.py", MALT_EXPLAIN="1").splitlines())
    assert outputs[1] == [*outputs[0][:-1], "[]"]


@pytest.mark.slow
def test_a_package_brings_its_own_cache(tmp_path):
    (package := tmp_path / "shapes").mkdir()
    source = "import malt\n@malt.compile\ndef area(r):\n    return 3 * r * r\n"
    (package / "__init__.py").write_text(source)
    call = "import sys, shapes; print(shapes.area(2.0), 'jax' in sys.modules)"
    assert python(tmp_path, "-c", call, MALT_CACHE_DIR="shapes/__malt__") == "12.0 True\n"
    (moved := tmp_path / "elsewhere").mkdir()
    package.rename(moved / "shapes")
    assert python(moved, "-c", call, MALT_CACHE_DIR=os.devnull) == "12.0 False\n"


IMPORTS = "import abc, enum, functools, numbers, typing, uuid\nimport numpy as np\nimport jax\n"
EDITS = {
    "constant": "def f(x): return x + <1|2>",
    "type of a constant": "def f(x): return 3 // <2|2.0>",
    "global": "K = <1|2>\ndef f(x): return x + K",
    "default": "def g(k=<1|2>): return k\ndef f(x): return g() + x",
    "helper": "def g(x): return x <+|-> 1\ndef f(x): return g(x)",
    "import": "from math import <sin|cos> as g\ndef f(x): return g(x)",
    "shadowed builtin": "<pass|abs = round>\ndef f(x): return abs(-x)",
    "closure": "def make(k): return lambda x: x * k\nf = make(<2|3>)",
    "array": "T = np.arange(<2|3>)\ndef f(x): return T * len(T)",
    "method": "class A:\n def m(self): return <1|2>\ndef f(x): return A().m()",
    "base": "class A: k = 1\nclass B: k = 2\nclass C(<A|B>): pass\ndef f(x): return C().k",
    "alias": "a = [1]\nb = <a|[1]>\ndef f(x): return a is b",
    "enum": "class E(enum.Enum): A = <1|2>\ndef f(x): return E.A.value",
    "operator of an enum": """K = <1|2>
class E(enum.Enum):
    A = 1
    def factor(self): return K
    def __mul__(self, other): return other * self.factor()
def f(x): return E.A * 3""",
    "class that JAX reads": """class C: K = <1.0|2.0>
g = jax.grad(lambda v: v * v * C.K)
def f(x): return float(g(x))""",
    "foreign key": "D = {uuid.UUID(int=<1|2>): 0}\ndef f(x): return [k.int for k in D]",
    "defaults read": "def g(k=<1|2>): pass\ndef f(x): return g.__defaults__[0]",
    "docstring read": "class A: '<one|two>'\na = A()\ndef f(x): return a.__doc__",
    "attribute of a cache": "g = functools.cache(abs)\ng.k = <1|2>\ndef f(x): return g.k",
    "bound": "T = typing.TypeVar('T', bound=<int|float>)\ndef f(x): return T.__bound__(x)",
    "registration": """class A(abc.ABC): pass
<pass|A.register(float)>
def f(x): return isinstance(x, A)""",
}


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """Lists the names of the functions that are traced, with a cache that starts empty."""
    malt.compile(lambda: 0)()
    monkeypatch.setenv("MALT_CACHE_DIR", str(tmp_path / "cache"))
    found = []

    def trace(function, *args, original=compiler.trace):
        found.append(function.name)
        return original(function, *args)

    monkeypatch.setattr(compiler, "trace", trace)
    return found


def run_anew(path, source, *args):
    """All the objects are new, as in another process."""
    path.write_text(IMPORTS + source + "\n")
    function = runpy.run_path(str(path))["f"]
    assert_same(outcome(malt.compile(function), *args), outcome(function, *args))


@sweep("name", EDITS, quick=["global", "method", "operator of an enum", "registration"])
def test_an_edit_is_seen(name, tmp_path, traces):
    for side in 1, 2, 1:
        run_anew(tmp_path / "edited.py", re.sub(r"<(.*?)\|(.*?)>", rf"\{side}", EDITS[name]), 1.5)
    assert len(traces) == (3 if name.endswith("read") else 2)


def test_lines_of_a_file_that_was_edited_while_it_ran(tmp_path, traces):
    source = "def f(x):\n    y = x + 1\n    z = 1 // x\n    return y + z\n"
    (path := tmp_path / "moved.py").write_text(source)
    first = runpy.run_path(str(path))["f"]
    path.write_text("# a note\n" + source)
    for function in first, runpy.run_path(str(path))["f"]:
        with pytest.raises(ZeroDivisionError) as raised:
            malt.compile(function)(0)
        assert raised.traceback[-1].lineno + 1 == 4


def test_a_number_that_keeps_changing_becomes_an_input(tmp_path, traces):
    for seed in range(5):
        run_anew(tmp_path / "seeded.py", f"SEED = {seed}\ndef f(x): return x + SEED", 1)
    assert len(traces) == 3


def test_an_import_in_the_function_is_tried_again(tmp_path, monkeypatch, traces):
    def f():
        try:
            import an_optional_module
        except ImportError:
            return 0
        return an_optional_module.K

    compiled = malt.compile(f)
    assert compiled() == 0
    (tmp_path / "an_optional_module.py").write_text("K = 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert [malt.compile(f)(), compiled()] == [7, 7]


def test_a_stored_version_takes_arguments_that_overlap(traces):
    def add(x, y):
        x += y[::-1]

    for shares in False, True, True:
        x = np.arange(3.0)
        malt.compile(add)(x, x if shares else x.copy())
        assert x.tolist() == [2.0] * 3
    assert traces == ["add"] * 2


def test_what_cannot_be_stored_is_explained(monkeypatch, capsys, traces):
    names = {"ab", "cd"}
    monkeypatch.setenv("MALT_EXPLAIN", "1")
    for _ in range(2):
        assert malt.compile(lambda: [*names])() == [*names]
    assert len(traces) == 2
    assert "every run will trace `<lambda>`: the order of a set at" in capsys.readouterr().err
