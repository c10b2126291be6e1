"""The clocks of `time`, read as Python reads them."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.types import Atom, literal, scalar
from malt.library.core.registry import implements
from malt.tracing.core import nests
from malt.tracing.core.context import current, refuse, trusted
from malt.tracing.core.scalar import Scalar, Size, python_value

_INT32 = np.dtype(np.int32)
_CLOCKS: dict[Any, int] = {
    "time": time.CLOCK_REALTIME,
    "monotonic": time.CLOCK_MONOTONIC,
    "perf_counter": time.CLOCK_MONOTONIC,
    "process_time": time.CLOCK_PROCESS_CPUTIME_ID,
    "thread_time": time.CLOCK_THREAD_CPUTIME_ID,
}


def _reader(name: str) -> Callable[[], Size]:
    def nanoseconds() -> Size:
        if current().options.standalone:
            refuse(f"`time.{name}` cannot be compiled", "pass the time in")
        parts = nests.allocate([2], INT)
        operands: list[Atom] = [literal(_CLOCKS[name], _INT32), parts.buffer]
        current().builder.emit(
            p.extern, operands, [scalar(_INT32)], symbol="/:clock_gettime", writes=(1,)
        )
        with trusted():
            return python_value((parts.load(0) * 10**9 + parts.load(1)).atom)

    return nanoseconds


def _in_seconds(read: Callable[[], Size]) -> Callable[[], Scalar]:
    return lambda: read() / 1e9  # type: ignore[return-value]


# Elsewhere Python takes some of them from other clocks, and the interpreter reads them.
for _name in _CLOCKS:
    if time.get_clock_info(_name).implementation.startswith("clock_gettime"):
        implements(getattr(time, f"{_name}_ns"), folds=False)(_reader(_name))
        implements(getattr(time, _name), folds=False)(_in_seconds(_reader(_name)))
