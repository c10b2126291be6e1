"""Times single NumPy functions under malt, where there is no loop to save and little to fuse.

python benchmarks/run_library.py
"""

from __future__ import annotations

import argparse
import sys

import measure
import numpy as np
import results

import malt

_RNG = np.random.default_rng(0)
_VECTOR, _MATRIX = _RNG.normal(size=10**6), _RNG.normal(size=(1000, 1000))
_INTEGERS, _RAMP = _RNG.integers(0, 1000, 10**6), np.arange(1e6)
_STACK = _RNG.normal(size=(10**4, 8, 8))
_GRID = np.linspace(-4, 4, 1000)

CALLS = {
    "sum": (lambda x: x.sum(), _VECTOR),
    "std, by column": (lambda x: x.std(axis=0), _MATRIX),
    "argmax": (lambda x: x.argmax(), _VECTOR),
    "any": (lambda x: (x > 3).any(), _VECTOR),
    "argmin, by column": (lambda x: x.argmin(axis=0), _MATRIX),
    "nanmax": (lambda x: np.nanmax(x), _VECTOR),
    "cumsum": (lambda x: x.cumsum(), _VECTOR),
    "mask": (lambda x: x[x > 0], _VECTOR),
    "mask, sparse": (lambda x: x[x > 3], _VECTOR),
    "sort": (lambda x: np.sort(x), _VECTOR),
    "argsort, by row": (lambda x: x.argsort(), _MATRIX),
    "argsort, stable, in order": (lambda x: x.argsort(stable=True), _RAMP),
    "argsort, stable, int16": (lambda x: x.argsort(stable=True), _INTEGERS.astype(np.int16)),
    "argpartition": (lambda x: x.argpartition(10)[10], _VECTOR),
    "median": (lambda x: np.median(x), _VECTOR),
    "histogram": (lambda x: np.histogram(x, 100), _VECTOR),
    "histogram, weighted": (lambda x: np.histogram(x, 100, weights=x), _VECTOR),
    "bincount": (lambda x: np.bincount(x), _INTEGERS),
    "isin": (lambda x: np.isin(x, x[:500]), _INTEGERS),
    "searchsorted": (lambda x: np.searchsorted(_GRID, x), _VECTOR),
    "interp": (lambda x: np.interp(x, _GRID, _GRID), _VECTOR),
    "interp, in order": (lambda x: np.interp(x + 0.5, x, x), _RAMP),
    "stack, by column": (lambda x: np.stack([x, x], axis=1), _VECTOR),
    "exp": (lambda x: np.exp(x), _VECTOR),
    "arcsinh": (lambda x: np.arcsinh(x), _VECTOR),
    "remainder": (lambda x: x % 1.5, _VECTOR),
    "floor_divide, int64": (lambda x: x // 7, _INTEGERS),
    "frexp": (lambda x: np.frexp(x), _VECTOR),
    "inv, 8 by 8": (lambda x: np.linalg.inv(x), _STACK),
    "rfft, by row": (lambda x: np.fft.rfft(x), _MATRIX),
    "rfft": (lambda x: np.fft.rfft(x), _VECTOR),
    "fft2": (lambda x: np.fft.fft2(x), _MATRIX),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budget", type=float, default=0.3, help="seconds of timing an entry")
    budget, ratios = parser.parse_args().budget, []
    print(f"On {measure.hardware()}. Times are in ms.\n")
    measure.header("function", "malt", "NumPy", "NumPy / malt")
    for name, (function, argument) in CALLS.items():
        versions = {"malt": malt.compile(function), "NumPy": function}
        if fault := measure.difference(versions["malt"](argument), function(argument)):
            sys.exit(f"{name}: malt gives {fault}")
        times = measure.side_by_side(versions, [argument], budget)
        results.keep("library", name, times)
        ratios.append(times["NumPy"] / times["malt"])
        measure.row(name, *map(measure.milliseconds, times.values()), f"{ratios[-1]:.2f}")
    print(f"\nGeometric mean: {measure.geometric_mean(ratios):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
