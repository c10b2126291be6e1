"""Times malt beside Python and Numba on `recursive_kernels.py`, checking each result.

    python benchmarks/run_recursion.py

malt tests indices, integer overflow, the depth of calls and Ctrl-C. Numba tests none of these.
"""

from __future__ import annotations

import argparse
import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any

import measure
import numba
import recursive_kernels
import results

import malt


def with_numba(name: str) -> Callable[..., Any]:
    """Numba needs its decorator on every helper, so it gets a copy of the module."""
    spec = recursive_kernels.__spec__
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    namespace = vars(module)
    for key, value in list(namespace.items()):
        if inspect.isfunction(value):
            namespace[key] = numba.njit(value)
    return namespace[name]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budget", type=float, default=0.6, help="seconds for each entry")
    options = parser.parse_args()
    print(f"On {measure.hardware()}. Times are in ms.\n")
    for warm in malt.compile(recursive_kernels.integrand), with_numba("integrand"):
        warm(1.0)  # which keeps imports out of the first calls below
    measure.header(
        "program", "malt", "Python", "Numba", "Numba / malt", "first call: malt", "Numba"
    )
    ratios = []
    for title, (name, args) in recursive_kernels.PROGRAMS.items():
        plain = getattr(recursive_kernels, name)
        versions = {"malt": malt.compile(plain, cache=False), "Numba": with_numba(name)}
        python, want = measure.once(plain, measure.fresh(args))
        first = {}
        for compiler, function in versions.items():
            first[compiler], got = measure.once(function, measure.fresh(args))
            if fault := measure.difference(got, want):
                sys.exit(f"{title}: {compiler} gives {fault}")
        times = measure.side_by_side(versions, args, options.budget)
        results.keep("recursion", title, {**times, "Python": python, **results.first_calls(first)})
        ratios.append(times["Numba"] / times["malt"])
        cells = map(measure.milliseconds, (times["malt"], python, times["Numba"]))
        measure.row(title, *cells, f"{ratios[-1]:.2f}", *map(measure.milliseconds, first.values()))
    print(f"\nGeometric mean of Numba's time over malt's: {measure.geometric_mean(ratios):.2f}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
