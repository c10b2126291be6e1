"""Calls of a helper that is still under Numba's `jit`, from which Python gets Numba's answer.

Numba widens small integers and `float32`, obeys a signature, and has random numbers of its own. A
helper that uses none of those is compiled with its caller. Any other is left to Numba.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn, region
from malt.ir.walk import equations
from malt.tracing.boundary import requests
from malt.tracing.control import interpreter
from malt.tracing.core.context import TraceAgain, current, refuse
from malt.tracing.core.scalar import PYTHON_TYPES, Scalar, as_scalar, is_number, known
from malt.tracing.values import walk
from malt.tracing.values.mixed import as_promoted

_ALIKE = {*PYTHON_TYPES}
"""The dtypes in which Numba computes as NumPy does."""
_HINT = "take the decorator off, as malt compiles the helper with its caller"


def is_jitted(function: object) -> bool:
    return type(function).__module__.startswith("numba.") and hasattr(function, "py_func")


def call(function: Any, args: Any, kwargs: Any, inline: Callable[[], object]) -> object:
    trace = current()
    key: Hashable = function.py_func.__code__
    cause = f"`{function.__name__}` is under Numba, which would give another answer than Python"
    if key not in trace.policy.interpreted and function._can_compile:
        eqns = trace.builder.block.eqns
        start = len(eqns)
        result = inline()
        leaves = walk.leaves((args, kwargs))
        is_narrow = any(getattr(each, "dtype", np.dtype(int)) not in _ALIKE for each in leaves)
        if not is_narrow and not any(map(_may_differ, equations(region([], eqns[start:], [])))):
            return walk.mapped(_as_numba_gives, result, lambda each: type(each) is tuple)
        if not requests.is_allowed():
            refuse(cause, _HINT)
        trace.policy.interpreted[key] = cause, _HINT
        raise TraceAgain
    return interpreter.call(function, args, kwargs, (cause, _HINT))


def _may_differ(eqn: JaxprEqn) -> bool:
    if eqn.primitive is p.extern:
        return "random" in eqn.params["symbol"]
    return (
        eqn.primitive in (p.load, p.alloc, p.generate) and eqn.outvars[0].aval.dtype not in _ALIKE
    )


def _as_numba_gives(value: object) -> object:
    """A number has one type on all paths, and that is Python's."""
    value = as_promoted(value)
    return (
        known(Scalar(as_scalar(value).atom, python=True))
        if is_number(value) and as_scalar(value).dtype in _ALIKE
        else value
    )
