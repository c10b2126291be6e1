"""Times SciPy's `quad` on C function pointers, and on the plain function, checking each result.

python benchmarks/run_pointer.py
"""

from __future__ import annotations

import functools
import math
import sys

import measure
import numba
import results
from scipy import LowLevelCallable, integrate

import malt


def ripple(x: float) -> float:
    return math.exp(-2 * x) * math.cos(300 * x)


def series(x: float) -> float:
    total = 0.0
    for k in range(1, 31):
        total += math.cos(k * x) / k**2
    return total


INTEGRANDS = {"one line": ripple, "a series of 30 terms": series}


def main() -> int:
    print(f"On {measure.hardware()}. Times are in µs for one point.\n")
    measure.header("integrand", "malt", "Numba", "Python")
    for title, plain in INTEGRANDS.items():
        versions = {
            "malt": LowLevelCallable(malt.compile(plain).as_ctypes("f64")),
            "Numba": LowLevelCallable(numba.cfunc("f8(f8)")(plain).ctypes),
            "Python": plain,
        }
        calls = {
            name: functools.partial(integrate.quad, each, limit=1000)
            for name, each in versions.items()
        }
        if difference := measure.difference(calls["malt"](0, 5), calls["Python"](0, 5)):
            sys.exit(f"{title}: {difference}")
        points = calls["Python"](0, 5, full_output=True)[2]["neval"]
        times = {name: x / points for name, x in measure.side_by_side(calls, [0, 5], 0.6).items()}
        results.keep("pointer", title, times)
        measure.row(title, *(f"{1e6 * each:.3g}" for each in times.values()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
