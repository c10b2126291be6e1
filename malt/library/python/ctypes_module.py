"""Calls a function of a `ctypes` library directly, if it takes and gives only numbers."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.types import scalar
from malt.library.core.registry import remote_method, remote_property
from malt.signature.exposed import C_FUNCTION
from malt.signature.source import Source
from malt.tracing.boundary import insides, requests
from malt.tracing.boundary.outside import Outside
from malt.tracing.core.context import current, state
from malt.tracing.core.scalar import PYTHON_DTYPES, Scalar, cast, dtype_of, is_number
from malt.tracing.values.remote import Remote

_NUMBERS = (ctypes.c_double, ctypes.c_float, ctypes.c_int, ctypes.c_uint, ctypes.c_long)
_PLAIN: int = ctypes._FUNCFLAG_CDECL  # type: ignore[attr-defined]


@functools.cache
def _holder(address: int) -> dict[str, np.ndarray]:
    """The address is an input, so that the code can be cached."""
    return {"address": np.array([address])}


def _takes(declared: object, value: object) -> bool:
    if declared not in _NUMBERS or not is_number(value):
        return False
    return dtype_of(value).kind in ("if" if np.dtype(declared).kind == "f" else "i")


@remote_method(C_FUNCTION, "__call__")
def _call(function: Remote, /, *args: Any, **kwargs: object) -> Any:
    found, trace = insides.read(function), current()
    types, result = found.get("argtypes"), found.get("restype")
    is_plain = found.get("flags") == _PLAIN and found["errcheck"] is None and result in _NUMBERS
    if not is_plain or kwargs or not types or len(types) != len(args):
        return NotImplemented
    if not all(map(_takes, types, args)) or not requests.is_possible() or trace.options.standalone:
        return NotImplemented
    outside = state(Outside)
    address = outside.capture(Source(_holder(found["address"]), "address")).load(0)
    outside.is_open_to_c = True
    doubles = (cast(x, np.dtype(float)) if t is ctypes.c_float else x for x, t in zip(args, types))
    atoms = [cast(value, np.dtype(declared)).atom for value, declared in zip(doubles, types)]
    avals = [scalar(dtype := np.dtype(result))]
    (given,) = trace.builder.emit(
        p.extern, [address.atom, *atoms], avals, symbol=found["name"], writes=(), indirect=True
    )
    widened = cast(Scalar(given), PYTHON_DTYPES[float if dtype.kind == "f" else int])
    return Scalar(widened.atom, python=True)


@remote_property(ctypes.CDLL, None)
def _function(library: Remote, name: str) -> object:
    return insides.read(library).get(name, NotImplemented)
