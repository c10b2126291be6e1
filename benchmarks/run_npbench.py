"""Runs NPBench's NumPy kernels, unmodified, under `malt.compile`, and checks and times them.

    python benchmarks/run_npbench.py CHECKOUT [--preset S]... [--peers] [--dynamic] [KERNEL ...]

Results and every argument afterwards are compared with NumPy's. The disk cache is
off. Exits 0 if malt matches NumPy on every kernel.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import npbench_entries as entries
import npbench_report as report
from results import keep


class Worker:
    """A process that measures one entry at a time, and is replaced if it hangs or dies."""

    def __init__(self, *setup: Any) -> None:
        self._setup, self._pool = setup, None

    def run(self, limit: float, function: Callable[..., Any], *args: Any) -> Any:
        if self._pool is None:
            self._pool = multiprocessing.get_context("spawn").Pool(1, entries.start, self._setup)
            self._pool.apply(int)
        try:
            return self._pool.apply_async(function, args).get(limit)
        except multiprocessing.TimeoutError:
            self._pool.terminate()
            self._pool = None
            return None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--preset", action="append", help="S by default; may be repeated")
    parser.add_argument("--peers", action="store_true", help="time Numba and NPBench's ports too")
    parser.add_argument("--dynamic", action="store_true", help="time dynamic=True too")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds of timing an entry")
    parser.add_argument("--limit", type=float, default=60, help="seconds before a peer is dropped")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    parser.add_argument("--built", type=Path, help="a folder with the built Pythran ports")
    options = parser.parse_intermixed_args()
    found = sorted(path.stem for path in options.checkout.glob("bench_info/*.json"))
    if not found:
        parser.error(f"{options.checkout} is not a checkout of NPBench: it has no bench_info")
    if unknown := set(options.kernels) - set(found):
        parser.error(f"NPBench has no kernel `{min(unknown)}`")
    options.kernels = options.kernels or found
    return options


def main() -> int:
    options = parse()
    peers = ["numba", *entries.PORTS] if options.peers else []
    peers += ["pythran"] if options.built else []
    worker = Worker(options.checkout, peers, options.built)
    results: report.Results = {preset: {} for preset in options.preset or ["S"]}
    for name in options.kernels:
        for preset, table in results.items():  # kernel by kernel, so that Numba compiles once
            task = (name, preset, options.budget)
            row = worker.run(10 * options.limit, entries.own, *task, options.dynamic)
            table[name] = row = row or {"fault": "hung or crashed"}
            for label in () if "fault" in row else peers:
                row[label] = worker.run(options.limit, entries.peer, *task, label)
            if "fault" not in row:
                keep(f"NPBench {preset}", name, report.figures(row))
            print(preset, *report.cells(name, row), file=sys.stderr)
        if options.json:
            options.json.write_text(json.dumps(results))
    for number, (preset, table) in enumerate(results.items()):
        report.print_table(preset, table, is_first=not number)
    return int(any("fault" in row for table in results.values() for row in table.values()))


if __name__ == "__main__":
    sys.exit(main())
