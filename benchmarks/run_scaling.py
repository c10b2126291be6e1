"""Compile time and memory for functions of 100 and of 1,000 statements, each in its own process."""

import argparse
import json
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import results

import malt

STATEMENTS = {
    "scalar arithmetic": "s = s * 0.5 + x[{n} % 64] - t\nt = abs(s) ** 0.5",
    "array formulas": "y = y * 0.5 + np.sin(x) * {n}\nx[1:] += y[:-1]",
    "branches": "if s > {n}:\n    t += x[{n} % 64]",
    "early returns": "if x[{n} % 64] > {n} + s:\n    return {n}.5",
    "loops": "for i in range(k):\n    y[i] += x[i] * {n}",
    "variables": "v{n} = s + {n} if t > {n} else x[1]\ns = v{n} * 0.5",
}
"""Two statements each."""


def _measure(kind: str, count: int) -> dict[str, float]:
    body = "\n".join(STATEMENTS[kind].format(n=n) for n in range(count // 2))
    body = f"y = x.copy()\n{body}\nreturn s + t + y.sum()".replace("\n", "\n    ")
    malt.compile(np.sin, cache=False)(np.ones(9))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.py")
        path.write_text(f"import numpy as np\ndef long(x, s, t, k):\n    {body}\n")
        compiled = malt.compile(runpy.run_path(str(path))["long"], cache=False)
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        compiled(np.zeros(64), 1.0, 2.0, 9)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return {"seconds": time.perf_counter() - start, "megabytes": grown / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", nargs=2, metavar=("KIND", "COUNT"), help="measure just this")
    if one := parser.parse_args().one:
        return print(json.dumps(_measure(one[0], int(one[1]))))
    print("| statements | 100 | 1,000 | ratio of times |\n| --- | --- | --- | --- |")
    for kind in STATEMENTS:
        command = [sys.executable, __file__, "--one", kind]
        found = [json.loads(subprocess.check_output([*command, n])) for n in ("100", "1000")]
        cells = [f"{each['seconds']:.2f} s, {each['megabytes']:.0f} MB" for each in found]
        row = {n: each["seconds"] for n, each in zip(("100", "1000"), found)}
        results.keep("scaling", kind, {**row, "megabytes for 1000": found[1]["megabytes"]})
        ratio = found[1]["seconds"] / found[0]["seconds"]
        print(f"| {kind} | {' | '.join(cells)} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
