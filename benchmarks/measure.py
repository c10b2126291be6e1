"""Timing and checking, shared by the benchmarks."""

from __future__ import annotations

import copy
import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def fresh(args: Sequence[Any]) -> list[Any]:
    return [copy.deepcopy(each) if isinstance(each, np.ndarray) else each for each in args]


def once(function: Callable[..., Any], args: Sequence[Any]) -> tuple[float, Any]:
    """The seconds of one call, which may be asynchronous as in JAX, and its result."""
    start = time.perf_counter()
    result = function(*args)
    for each in result if isinstance(result, tuple) else (result,):
        if hasattr(each, "block_until_ready"):
            each.block_until_ready()
    return time.perf_counter() - start, result


def median_time(function: Callable[..., Any], args: Sequence[Any], budget: float) -> float:
    """The median of at least 3 calls, each on fresh copies of the arguments."""
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 3 or (time.perf_counter() < deadline and len(times) < 200):
        times.append(once(function, fresh(args))[0])
        if times[0] > 5 * budget:
            break
    return statistics.median(times)


def difference(got: Any, want: Any) -> str | None:
    """How two results differ beyond rounding, or None if they agree."""
    if isinstance(want, tuple | list):
        if len(got) != len(want):
            return "another number of results"
        return next(filter(None, map(difference, got, want)), None)
    if want is None:
        return None if got is None else "a result where there is none"
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or (want.ndim and got.dtype != want.dtype):
        return f"{got.dtype}{got.shape} instead of {want.dtype}{want.shape}"
    if want.dtype.kind not in "fc":
        return None if np.array_equal(got, want) else "other integers"
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return "other infinities or NaNs"
    error = np.linalg.norm((got[finite] - want[finite]).astype(complex))
    size = np.linalg.norm(want[finite].astype(complex))
    tolerance = 1e-4 if np.finfo(want.dtype).bits <= 32 else 1e-8
    return None if error <= tolerance * size else f"a relative error of {error / size:.1e}"


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs)) if logs else math.nan


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"


def row(*cells: Any) -> None:
    """Print a line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))


def milliseconds(seconds: float | None) -> str:
    return (
        "–"
        if seconds is None
        else f"{1e3 * seconds:.3g}"
        if seconds < 1
        else f"{1e3 * seconds:.0f}"
    )
