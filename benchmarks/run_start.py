"""Time and memory from starting Python to the first result, with empty and with full caches."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import results

SCRIPT = """
import resource
import numpy as np, {0}

@{0}.{1}(cache=True)
def total(x):
    s = 0.0
    for v in x:
        s += v * v
    return s

assert total(np.arange(4.0)) == 14
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
COMPILERS = {"malt": ("malt", "compile"), "Numba": ("numba", "njit")}


def _run(script: Path) -> tuple[float, float]:
    caches = dict.fromkeys(("MALT_CACHE_DIR", "NUMBA_CACHE_DIR"), str(script.parent))
    start = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, script], env=os.environ | caches)
    return time.perf_counter() - start, int(kilobytes) / 1024


def main() -> None:
    found: dict[str, dict[str, list[tuple[float, float]]]] = {"cold": {}, "warm": {}}
    for _ in range(5):
        for name, words in COMPILERS.items():
            with tempfile.TemporaryDirectory() as folder:
                (script := Path(folder, "first.py")).write_text(SCRIPT.format(*words))
                for state in "cold", "warm", "warm":
                    found[state].setdefault(name, []).append(_run(script))
    for state, runs in found.items():
        row = {}
        for name, each in runs.items():
            seconds, megabytes = map(statistics.median, zip(*each))
            row |= {name: seconds, f"megabytes of {name}": megabytes}
            print(f"{state}, {name}: {seconds:.2f} s, {megabytes:.0f} MB")
        results.keep("start", state, row)


if __name__ == "__main__":
    main()
