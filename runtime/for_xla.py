"""Prepares a call of compiled code that XLA is to make, with other arrays each time."""

from __future__ import annotations

import ctypes
import traceback
from collections.abc import Sequence
from typing import Any

from malt.limits import recursion_limit
from malt.runtime import loader
from malt.runtime.forms import Writer
from malt.runtime.native.tables import Table
from malt.runtime.native.xla import Plan

_LASTING = Writer()
"""XLA runs programs in the background, so nothing tells when one has called for the last time."""


def handler() -> Any:
    return ctypes.CFUNCTYPE(None)(loader.runtime_symbol("malt_called_by_xla"))


def plan(entry: Any, inputs: Sequence[object], returns: Sequence[bool]) -> int:
    """The address of a `Plan` for an entry without checks, and the arguments of one call of it.

    `returns` tells for each message whether it ends the call without an error.
    """
    table = entry.__self__[0]
    fields = (ctypes.c_int64 * Table.SIZE).from_address(table)
    frame = _LASTING.words([0] * fields[Table.FRAME_WORDS])
    held = _LASTING.words([0] * fields[Table.INPUT_COUNT])
    arguments = _LASTING.words(list(map(_LASTING.object, inputs)))
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
    if not signature(loader.runtime_symbol("malt_take_inputs"))(table, arguments, frame, held):
        raise AssertionError("the code does not fit the inputs that it was compiled for")
    _LASTING.object(entry)
    record = {
        Plan.TABLE: table,
        Plan.FRAME: frame,
        Plan.HELD: held,
        Plan.OUTSIDE: id(inputs[0]),
        Plan.DEEPEST: recursion_limit(),
        Plan.RETURNS: _LASTING.words(returns),
        Plan.DESCRIBE: _LASTING.object(_described),
    }
    return _LASTING.records(Plan.SIZE, [record])


def _described(error: BaseException) -> bytes:
    return "".join(traceback.format_exception(error)).encode(errors="replace")
