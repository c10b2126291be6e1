"""Programs at and beyond the stated limits, compiled under a cap on memory and processor time."""

import string
import subprocess
import sys

import numpy as np
import pytest
from oracle import check, check_both
from tiers import sweep

CAPPED = """
import resource, runpy, sys, malt
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
limit = sys.getrecursionlimit()
for path in sys.argv[1:]:
    try:
        print(malt.compile(runpy.run_path(path)["f"])(1.0))
    except malt.CompileError as error:
        print(error.location.filename == path, error.cause)
    except RecursionError:
        print("RecursionError")
assert sys.getrecursionlimit() == limit
"""


def chain(count):
    return "if x < 0: y = 0\n" + "".join(f"elif x < {n}: y = {n}\n" for n in range(count))


TOO_DEEP = "True the program is nested too deeply"
DEEP = {
    chain(500) + "else: y = 0\nreturn y": "2",
    chain(700) + "return y": TOO_DEEP,
    "".join(f"if x < {n}: return {n}\n" for n in range(3000)): TOO_DEEP,
}
LONG = {
    "g = lambda k: 1 if k < 2 else g(k - 1) + g(k - 2)\nreturn g(30)": "1346269",
    f"g = lambda k, v: v{' + 1.5' * 80} if k == 0 else g(k - 1, g(k - 1, v))\n"
    "return g(20, x)": "125829121.0",
    "t = [0] * 10**7\nt[int(x)] = 5\nreturn sum(t)": "5",
}
SMALL = {
    "return x" + " + x" * 900: "901.0",
    "g = lambda k: x if k == 0 else g(k - 1) + 1\nreturn g(900)": "901.0",
    "g = lambda k: g(k - 1) + 1\nreturn g(0)": "RecursionError",
    "for i in range(10**9):\n x += (1, 'a')[:i].count(1)": "True this loop has to be unrolled, and "
    "has more than 2000 trips",
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@sweep("programs", [SMALL, DEEP, LONG], quick=[SMALL], ids=["small", "deep", "long"])
def test_limits(programs, tmp_path):
    paths = [tmp_path / f"program{n}.py" for n in range(len(programs))]
    for path, body in zip(paths, programs):
        path.write_text("def f(x):\n " + body.replace("\n", "\n "))
    lines = subprocess.check_output([sys.executable, "-c", CAPPED, *paths], text=True).splitlines()
    assert lines == list(programs.values())


def many_formulas(x, k):
    y = x.copy()
    for letters in string.ascii_lowercase, string.ascii_uppercase:  # short enough to be unrolled
        for name in letters:
            y = y[::-1] * 0.5 + x * ord(name)
            x[1:] += y[:-1] % 3
            y[k] = 0
    return y


@pytest.mark.slow
def test_a_function_that_is_cut_into_parts(tmp_path, c_compiler):
    calls = (np.arange(9.0), 2), (np.arange(9.0), 9)
    compiled = check(many_formulas, *calls, parallel=False, raises=IndexError)
    assert "_serial" in compiled.lower(*calls[0]).mlir
    np.save(tmp_path / "x.npy", calls[0][0])
    compiled.lower("f64[9]", "i64").build(tmp_path / "many")
    subprocess.run([tmp_path / "many", "x.npy", "2", "--out", "out"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out/result0.npy"), many_formulas(*calls[0]))


def test_a_long_repeated_list():
    def sieve(x):
        flags = [True] * 5000
        for i in x:
            flags[i] = False
        return flags[:4], len(flags), sum(flags)

    check_both(sieve, (np.array([1, 4999]),), (np.array([5000]),), raises=IndexError)
