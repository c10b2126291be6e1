"""Times `untuned_kernels.py` under malt, NumPy, Numba and Pythran, and as a standalone library.

    python benchmarks/run_untuned.py

The library is for the CPU `native`. It has no threads, so it is compared with `parallel=False`.
"""

from __future__ import annotations

import argparse
import ctypes
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import measure
import numba
import numpy as np
import pythran_peer
import results
from untuned_kernels import kernels

import malt


def standalone(function: Any, args: tuple[Any, ...], like: Any, folder: str) -> Callable[..., Any]:
    """The function from a shared library. Its one result is like the one given."""
    path = Path(folder, f"lib{function.__name__}.so")
    built = malt.compile(function).lower(*args).build(path, "shared", cpu="native", name="f")
    library, is_open = ctypes.CDLL(str(path)), "f_array" in built.header.read_text()

    def call(*args: Any) -> Any:
        passed = [x.ctypes if isinstance(x, np.ndarray) else ctypes.c_int64(x) for x in args]
        result = np.zeros(1 + np.ndim(like), np.int64) if is_open else np.empty_like(like)
        if library.f_call(None, *passed, result.ctypes):
            sys.exit(f"{function.__name__}: the library gives an error")
        if is_open:
            data = ctypes.c_void_p(int(result[0]))
            ctypes.memmove((result := np.empty_like(like)).ctypes, data, result.nbytes)
            library.f_free(None, data)
        return result

    return call


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budget", type=float, default=0.45, help="seconds of timing an entry")
    budget, rows = parser.parse_args().budget, []
    for compiler in (malt.compile, numba.njit):  # which keeps imports out of the first calls
        compiler(lambda x: x + 1)(np.ones(2))
    print(f"On {measure.hardware()}. Times are in ms.\n")
    measure.header(
        "kernel", "malt", "NumPy", "Numba", "dynamic", "one thread", "standalone", "Pythran"
    )
    for function, args in kernels().items():
        want, first = function(*measure.fresh(args)), {}
        with tempfile.TemporaryDirectory() as folder:
            versions = {
                "malt": malt.compile(function, cache=False),
                "NumPy": function,
                "Numba": numba.njit(function),
                "dynamic": malt.compile(function, dynamic=True),
                "one thread": malt.compile(function, parallel=False),
                "standalone": standalone(function, args, want, folder),
                **pythran_peer.version(function, args),
            }
        for name, version in versions.items():
            first[name], got = measure.once(version, measure.fresh(args))
            if fault := measure.difference(got, want):
                sys.exit(f"{function.__name__}: {name} gives {fault}")
        times = measure.side_by_side(versions, args, budget)
        measure.row(function.__name__, *map(measure.milliseconds, times.values()))
        rows.append(times | results.first_calls(first))
        results.keep("untuned", function.__name__, rows[-1])
    pairs = [(name, "malt") for name in ("NumPy", "Numba", "Pythran", "dynamic")]
    pairs += [("standalone", "one thread"), ("first call of Numba", "first call of malt")]
    print("\nGeometric means:")
    for a, b in pairs:
        mean = measure.geometric_mean(row[a] / row[b] for row in rows if a in row)
        print(f"- {a} / {b}: {mean:.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
