"""The tables of an NPBench run."""

from __future__ import annotations

from typing import Any

import measure

Row = dict[str, Any]
"""A kernel's entries by compiler, each with its "time", "first" call and perhaps "memory"."""
Results = dict[str, dict[str, Row]]

_COLUMNS = {
    "malt": ("malt",),
    "NumPy": ("numpy",),
    "Numba": ("numba",),
    "Numba port": ("numba-parallel", "numba-prange"),
    "JAX port": ("jax",),
    "Pythran port": ("pythran",),
}
_PEERS = tuple(label for labels in [*_COLUMNS.values()][1:] for label in labels)
_SLACK = 2**21
"""Resident memory moves in huge pages, so a difference this small means nothing."""


def _time(row: Row, *labels: str) -> float | None:
    return min((row[label]["time"] for label in labels if row.get(label)), default=None)


def _ratios(table: dict[str, Row], *labels: str) -> list[float]:
    rows = [row for row in table.values() if _time(row, *labels)]
    return [_time(row, *labels) / _time(row, "malt") for row in rows]


def cells(name: str, row: Row) -> list[str]:
    if "fault" in row:
        return [name, row["fault"]]
    memory = (row[label]["memory"] for label in ("malt", "numpy"))
    return [
        name,
        *(measure.milliseconds(_time(row, *labels)) for labels in _COLUMNS.values()),
        f"{_time(row, *_PEERS) / _time(row, 'malt'):.2f}",
        " / ".join("–" if each is None else f"{each / 2**20:.0f}" for each in memory),
    ]


def print_table(preset: str, table: dict[str, Row], is_first: bool) -> None:
    """Numba compiles only for the first preset."""
    print(f"\nPreset {preset} on {measure.hardware()}. Times are in ms.\n")
    measure.header("kernel", *_COLUMNS, "best peer / malt", "MiB: malt / NumPy")
    for name, row in table.items():
        measure.row(*cells(name, row))
    good = {name: row for name, row in table.items() if "fault" not in row}
    print(f"\n{len(good)} of {len(table)} kernels match NumPy. Geometric means over malt's time:")
    columns = {**_COLUMNS, "the best peer": _PEERS, "dynamic=True": ("dynamic",)}
    for title, labels in [*columns.items()][1:]:
        if ratios := _ratios(good, *labels):
            print(f"- {title}: {measure.geometric_mean(ratios):.2f} on {len(ratios)} kernels")
    if both := is_first and [row for row in good.values() if row.get("numba")]:
        first = (row["numba"]["first"] / row["malt"]["first"] for row in both)
        print(f"- Numba's first call over malt's: {measure.geometric_mean(first):.2f}")
    slow = [name for name, row in good.items() if _time(row, "numpy") < 0.9 * _time(row, "malt")]
    large = [
        name
        for name, row in good.items()
        if (row["malt"]["memory"] or 0) > 1.02 * (row["numpy"]["memory"] or 0) + _SLACK
    ]
    print(f"Below 0.9 of NumPy's speed: {', '.join(slow) or 'none'}.")
    print(f"More memory than NumPy: {', '.join(large) or 'none'}.")


def figures(row: Row) -> dict[str, float]:
    """A kernel's row for the file of results."""
    found = {title: _time(row, *labels) for title, labels in _COLUMNS.items()}
    for title, label in ("malt", "malt"), ("Numba", "numba"):
        found[f"first call of {title}"] = (row.get(label) or {}).get("first")
    return {title: seconds for title, seconds in found.items() if seconds}
