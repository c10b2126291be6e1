"""The file of figures from which `write_page.py` makes the manual's page.

With `MALT_RESULTS=benchmarks/results.json`, each benchmark adds its rows to that file. Rows from
another machine or another commit of the compiler are dropped, so that the file never mixes them.
"""

from __future__ import annotations

import functools
import json
import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path

import measure

Row = dict[str, float]
"""Seconds by version, unless a name says otherwise."""
ROOT = Path(__file__).parents[1]


@functools.cache
def _origin() -> dict[str, str]:
    command = ["git", "log", "-1", "--format=%h", "--", "malt", "lowering", "runtime"]
    versions = {name: metadata.version(name) for name in ("NumPy", "Numba", "JAX")}
    return {
        "machine": measure.hardware(),
        "commit": subprocess.check_output(command, cwd=ROOT, text=True).strip(),
        "Python": platform.python_version(),
        **versions,
    }


def keep(suite: str, name: str, row: Row) -> None:
    if not (where := os.environ.get("MALT_RESULTS")):
        return
    path = Path(where)
    found = json.loads(path.read_text()) if path.exists() else {}
    suites = found["suites"] if found.get("origin") == _origin() else {}
    suites.setdefault(suite, {})[name] = {key: float(f"{x:.3g}") for key, x in row.items()}
    path.write_text(_one_row_a_line(suites))


def _one_row_a_line(suites: dict[str, dict[str, Row]]) -> str:
    def table(rows: dict[str, Row]) -> str:
        return ",\n".join(f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items())

    tables = ",\n".join(
        f" {json.dumps(name)}: {{\n{table(rows)}\n }}" for name, rows in suites.items()
    )
    return f'{{"origin": {json.dumps(_origin())},\n"suites": {{\n{tables}\n}}}}\n'


def first_calls(seconds: Row) -> Row:
    return {
        f"first call of {name}": each for name, each in seconds.items() if name in ("malt", "Numba")
    }
