"""Timing and checking, shared by the benchmarks."""

from __future__ import annotations

import copy
import ctypes
import math
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import malt

_TURNS = 3
_REST = 0.12
"""Seconds in which the threads of the last version, OpenBLAS's above all, stop spinning."""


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


def side_by_side(
    versions: dict[str, Callable[..., Any]], args: Sequence[Any], budget: float
) -> dict[str, float]:
    """The median seconds of each version, on fresh copies of the arguments.

    They take three turns each, so that a slow spell of the machine falls on all alike. A version
    with a call of over twice the budget is timed once.
    """
    times: dict[str, list[float]] = {name: [] for name in versions}
    for turn in range(_TURNS):
        for name, function in versions.items():
            if turn and times[name][0] > 2 * budget:
                continue
            time.sleep(_REST)
            deadline = time.perf_counter() + budget / _TURNS
            for _ in range(100):
                times[name].append(once(function, fresh(args))[0])
                if time.perf_counter() > deadline:
                    break
    return {name: statistics.median(values) for name, values in times.items()}


@malt.compile
def _untouched(length: int) -> np.ndarray:
    return np.empty(length)


def peak_memory(function: Callable[..., Any], args: Sequence[Any]) -> int | None:
    """How many bytes a call adds to the resident memory at its peak. Needs Linux and glibc."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    copies = fresh(args)
    _untouched(2**27)  # makes malt free the buffers that it has kept, which would hide a need
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (AttributeError, OSError):
        return None
    before = peak()
    function(*copies)
    return peak() - before


def difference(got: Any, want: Any, nearby: Any = None) -> str | None:
    """How two results differ beyond rounding, or None if they agree.

    `nearby` is what the wanted result becomes when the inputs move by one unit in the last place.
    A chaotic kernel may be ten times as far off as that.
    """
    if isinstance(want, tuple | list):
        if len(got) != len(want):
            return "another number of results"
        return next(filter(None, map(difference, got, want, nearby or [None] * len(want))), None)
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

    def distance(other: Any) -> float:
        return np.linalg.norm((np.asarray(other)[finite] - want[finite]).astype(complex))

    error, size = distance(got), distance(np.zeros_like(want))
    allowed = size * (1e-4 if np.finfo(want.dtype).bits <= 32 else 1e-8)
    allowed = allowed if nearby is None else max(allowed, 10 * distance(nearby))
    return None if error <= allowed else f"a relative error of {error / size:.1e}"


def nudged(args: Sequence[Any]) -> list[Any]:
    """The arguments, with each real number moved by one unit in the last place."""
    rng = np.random.default_rng(0)

    def nudge(x: Any) -> Any:
        return np.nextafter(x, rng.choice([-np.inf, np.inf], np.shape(x)).astype(np.result_type(x)))

    return [nudge(x) if np.asarray(x).dtype.kind == "f" else x for x in fresh(args)]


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
