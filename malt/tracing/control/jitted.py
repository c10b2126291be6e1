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
from malt.ir.types import is_literal
from malt.ir.walk import equations, regions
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
        inside = list(equations(region([], eqns[start:], [])))
        narrow = [each for each in walk.leaves((args, kwargs)) if _is_narrow(each)]
        is_alike = not narrow or (result is None and _are_only_stored(narrow, inside))
        if is_alike and not any(map(_may_differ, inside)):
            return walk.mapped(_as_numba_gives, result, lambda each: type(each) is tuple)
        if not requests.is_allowed():
            refuse(cause, _HINT)
        trace.policy.interpreted[key] = cause, _HINT
        raise TraceAgain
    return interpreter.call(function, args, kwargs, (cause, _HINT))


def _is_narrow(value: object) -> bool:
    return getattr(value, "dtype", np.dtype(int)) not in _ALIKE


def _are_only_stored(values: list[object], eqns: list[JaxprEqn]) -> bool:
    """Whether they are integers on which nothing is computed, so that their width cannot show."""
    held = {
        x.atom
        for x in values
        if isinstance(x, Scalar) and x.dtype.kind in "iu" and not is_literal(x.atom)
    }
    if len(held) < len(set(map(id, values))):
        return False
    for eqn in eqns:
        if any(not is_literal(atom) and atom in held for atom in eqn.invars):
            is_range_check = eqn.primitive in (p.lt, p.le) and any(map(is_literal, eqn.invars))
            if eqn.primitive is p.convert:
                held.update(eqn.outvars)
            elif not is_range_check and eqn.primitive not in (p.store, p.exit_):
                return False
    passed_on = (atom for eqn in eqns for inner in regions(eqn) for atom in inner.outvars)
    return all(is_literal(atom) or atom not in held for atom in passed_on)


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
