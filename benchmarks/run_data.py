"""Times malt beside CPython and PyPy on `data_kernels.py`, checking each result.

    python benchmarks/run_data.py

PyPy runs each program in a process of its own, and is timed after five calls that warm it up.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys

import data_kernels
import measure
import results

import malt


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budget", type=float, default=0.6, help="seconds for each entry")
    parser.add_argument("--pypy", default="pypy3", help="the command that runs PyPy")
    options = parser.parse_args()
    print(f"On {measure.hardware()}. Times are in ms.\n")
    malt.compile(data_kernels.height)(None)  # which keeps imports out of the first calls below
    measure.header("program", "malt", "CPython", "PyPy", "PyPy / malt", "first call")
    ratios = []
    for title, (plain, size) in data_kernels.PROGRAMS.items():
        compiled = malt.compile(plain, cache=False)
        first, got = measure.once(compiled, [size])
        command = [options.pypy, data_kernels.__file__, title]
        pypys_result, pypy = json.loads(subprocess.check_output(command))
        if not got == pypys_result == plain(size):
            sys.exit(f"{title}: the results differ")
        times = measure.side_by_side({"malt": compiled, "CPython": plain}, [size], options.budget)
        results.keep("data", title, {**times, "PyPy": pypy, "first call of malt": first})
        ratios.append(pypy / times["malt"])
        cells = map(measure.milliseconds, (times["malt"], times["CPython"], pypy))
        measure.row(title, *cells, f"{ratios[-1]:.2f}", measure.milliseconds(first))
    print(f"\nGeometric mean of PyPy's time over malt's: {measure.geometric_mean(ratios):.2f}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
