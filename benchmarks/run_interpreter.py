"""Times loops that call other libraries, compiled and as plain Python, checking each result.

python benchmarks/run_interpreter.py
"""

from __future__ import annotations

import argparse
import logging
import math
import sys
import warnings
import zlib
from typing import Any

import measure
import numpy as np
import results
import scipy.interpolate
import scipy.optimize
import scipy.sparse
import scipy.special

import malt

LOG = logging.getLogger(__name__)
SPLINE = scipy.interpolate.CubicSpline(np.linspace(0, 1, 50), np.sin(np.linspace(0, 9, 50)))
MATRIX = scipy.sparse.csr_array(scipy.sparse.diags([0.25, 0.5, 0.25], [-1, 0, 1], (100, 100)))


def cheap_call(trips: int) -> int:
    total = 0
    for i in range(trips):
        total += zlib.crc32(b"malt", i)
    return total


def silent_logger(trips: int) -> float:
    total = 0.0
    for i in range(trips):
        total += math.sqrt(i)
        LOG.debug("trip %d has %f", i, total)
    return total


def callback(trips: int) -> float:
    total = 0.0
    for i in range(trips):
        mean = i / trips
        total += scipy.optimize.brentq(lambda e: e - 0.3 * math.sin(e) - mean, -1, 2)
    return total


def ufunc(trips: int) -> float:
    total = 0.0
    for i in range(trips):
        total += scipy.special.j0(i / trips)
    return total


def spline(trips: int) -> float:
    total = 0.0
    for i in range(trips):
        total += float(SPLINE(i / trips))
    return total


def sparse(trips: int) -> np.ndarray:
    x = np.ones(100)
    for _ in range(trips):
        x = MATRIX @ x
    return x


LOOPS: dict[str, tuple[Any, int]] = {
    "a cheap C function, in the interpreter": (cheap_call, 100_000),
    "a logger that is off": (silent_logger, 100_000),
    "`brentq` on a closure": (callback, 2_000),
    "`scipy.special.j0`, through its C loop": (ufunc, 100_000),
    "a cubic spline at one point": (spline, 10_000),
    "a CSR product of 100 rows": (sparse, 10_000),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budget", type=float, default=0.6, help="seconds for each entry")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "this line has called into the interpreter")
    print(f"On {measure.hardware()}. Times are in µs for one trip.\n")
    measure.header("each trip calls", "malt", "Python", "Python / malt")
    for title, (plain, trips) in LOOPS.items():
        compiled = malt.compile(plain, cache=False)
        if difference := measure.difference(compiled(trips), plain(trips)):
            sys.exit(f"{title}: {difference}")
        times = measure.side_by_side({"malt": compiled, "Python": plain}, [trips], options.budget)
        results.keep("interpreter", title, {name: x / trips for name, x in times.items()})
        cells = (f"{1e6 * each / trips:.3g}" for each in times.values())
        measure.row(title, *cells, f"{times['Python'] / times['malt']:.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
