"""Seconds from starting Python to the first result of a trivial function, with an empty cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import results

SCRIPT = "import numpy as np, {0}\n@{0}.{1}\ndef f(x):\n    return x + 1\nf(np.ones(4))\n"


def main() -> None:
    found = {}
    for module, decorator in (("malt", "compile"), ("numba", "njit")):
        times = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "first.py")).write_text(SCRIPT.format(module, decorator))
                start, environment = time.perf_counter(), os.environ | {"MALT_CACHE_DIR": folder}
                subprocess.run([sys.executable, path], env=environment, check=True)
                times.append(time.perf_counter() - start)
        found[module] = statistics.median(times)
        print(f"{module}: {found[module]:.1f} s")
    results.keep("cold start", "x + 1", found)


if __name__ == "__main__":
    main()
