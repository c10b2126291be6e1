"""Times malt beside NumPy, Numba, `jax.jit` and Pythran on `kernels.py`, checking each result.

    python benchmarks/run_kernels.py [--dynamic]

malt runs with its default options, bounds checks included; Numba's default has none.
"""

from __future__ import annotations

import argparse
import sys
import timeit

import jax
import measure
import numba
import numpy as np
import pythran_peer
import results
from kernels import kernels

import malt

PEERS = ("NumPy", "Numba", "jax.jit", "Pythran")


def add(x, y):
    return x + y


def call_overhead() -> None:
    x = np.ones(4)
    versions = {
        "malt": malt.compile(add),
        "NumPy": add,
        "Numba": numba.njit(add),
        "jax.jit": jax.jit(add),
    }
    costs = {}
    for name, function in versions.items():
        function(x, x)
        costs[name] = min(timeit.repeat(lambda: function(x, x), number=10_000, repeat=9)) / 10_000
    results.keep("call", "x + y", costs)
    listed = ", ".join(f"{name} {1e6 * seconds:.2f}" for name, seconds in costs.items())
    print(f"Calling `x + y` on 4 elements, in µs: {listed}.\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dynamic", action="store_true", help="compile with dynamic=True")
    parser.add_argument(
        "--budget", type=float, default=1.0, help="seconds of timing for each entry"
    )
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"On {measure.hardware()}. Times are in ms.\n")
    call_overhead()  # which also keeps imports out of the first calls below
    measure.header("kernel", "malt", *PEERS, "Numba / malt", "first call: malt", "Numba")
    ratios = {name: [] for name in PEERS}
    for kernel in kernels():
        on_device = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in kernel.args]
        ported = jax.jit(kernel.ported)
        versions = {
            "malt": malt.compile(kernel.plain, cache=False, dynamic=options.dynamic or None),
            "NumPy": kernel.plain,
            "Numba": numba.njit(kernel.plain),
            "jax.jit": lambda *_: ported(*on_device),
            **pythran_peer.version(kernel.plain, kernel.args),
        }
        want, first = kernel.plain(*measure.fresh(kernel.args)), {}
        for name, function in list(versions.items()):
            first[name], got = measure.once(function, measure.fresh(kernel.args))
            if fault := measure.difference(got, want):
                if name == "malt":
                    sys.exit(f"{kernel.name}: malt gives {fault}")
                print(f"{kernel.name}: {name} gives {fault}, and is left out", file=sys.stderr)
                del versions[name]
        times = measure.side_by_side(versions, kernel.args, options.budget)
        results.keep("kernels", kernel.name, times | results.first_calls(first))
        for name in times.keys() & PEERS:
            ratios[name].append(times[name] / times["malt"])
        cells = (measure.milliseconds(times.get(name)) for name in ("malt", *PEERS))
        firsts = (measure.milliseconds(first[name]) for name in ("malt", "Numba"))
        measure.row(kernel.name, *cells, f"{ratios['Numba'][-1]:.2f}", *firsts)
    means = (f"{name} {measure.geometric_mean(values):.2f}" for name, values in ratios.items())
    print(f"\nGeometric mean of time over malt's: {', '.join(means)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
