"""The types of what the commonest functions of SciPy give, so that no loop has to learn them.

Each rule holds only for real arguments and for the keywords that it knows. Machine code still tests
the result.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from malt.delivery.requests import array_answer
from malt.ir import dtypes
from malt.runtime import inputs
from malt.runtime.inputs import Expected
from malt.tracing.boundary import purity
from malt.tracing.boundary.requests import FLOAT, Manner, ask
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import dtype_of, is_number
from malt.tracing.values.remote import Remote
from malt.tracing.values.union import Union, split_unions

Shape = list[Expected] | tuple["Shape", ...] | None
"""The answers that a value may be, or the shapes of a tuple's items. None stands for any object."""
_Rule = Callable[[Sequence[Any], Mapping[str, Any]], Shape]

REAL = [FLOAT, inputs.number(np.float64)]
_TOLERANCES = {"args", "xtol", "rtol", "maxiter", "epsabs", "epsrel", "limit", "points"}
_OF_DISTRIBUTIONS = "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf".split()


def as_shape(value: object, shape: Shape) -> Any:
    """Unpack a result. Anything else than this shape is an error."""
    if shape is None:
        return value
    if isinstance(value, Union):  # a loop has learned what it may be
        return split_unions(lambda option: as_shape(option, shape), value)
    if not isinstance(value, Remote):
        return value
    if isinstance(shape, tuple):
        items = (
            ask(operator.getitem, (value, n), manner=Manner(is_operator=True))
            for n in range(len(shape))
        )
        return tuple(map(as_shape, items, shape))
    return ask(operator.getitem, ((value,), 0), manner=Manner(None, shape, True, is_operator=True))


def _rank(value: object) -> int | None:
    """That of a number or an array which SciPy takes as float64."""
    if not is_number(value) and not isinstance(value, Array):
        return None
    dtype = value.dtype if isinstance(value, Array) else dtype_of(value)
    return getattr(value, "ndim", 0) if dtype in (dtypes.INT, dtypes.FLOAT) else None


def _doubles(rank: int | None) -> Shape:
    if rank is None:
        return None
    layouts = ("C", "any", "F") if rank > 1 else ("C", "any")
    return [array_answer(np.float64, rank, each) for each in layouts] if rank else REAL[1:]


def _solver(shape: Shape, count: int) -> _Rule:
    return lambda args, kwargs: (
        shape if len(args) == count and kwargs.keys() <= _TOLERANCES else None
    )


def _broadcast(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Shape:
    ranks: list[Any] = [*map(_rank, (*args, *kwargs.values()))]
    return _doubles(max(ranks)) if ranks and None not in ranks else None


def _area(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Shape:
    ranks = list(map(_rank, (*args, *kwargs.values())))
    return REAL if ranks[:1] == [1] and None not in ranks else None


def _like(position: int) -> _Rule:
    """For a filter of the array at this position, whose other arguments are real too."""

    def rule(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Shape:
        signal = args[position] if len(args) > position else None
        if not isinstance(signal, Array) or signal.dtype != dtypes.FLOAT or not signal.ndim:
            return None
        is_real = all(_rank(each) is not None for each in args) and len(args) <= 3
        return _doubles(signal.ndim) if is_real and kwargs.keys() <= {"axis", "mode"} else None

    return rule


_RULES: dict[str, _Rule] = {
    **{
        f"scipy.optimize.{x}": _solver([FLOAT], 3) for x in ("brentq", "brenth", "bisect", "ridder")
    },
    "scipy.integrate.quad": _solver((REAL, REAL), 3),
    "scipy.integrate.simpson": _area,
    **{f"scipy.signal.{x}": _like(2) for x in ("lfilter", "filtfilt")},
    **{f"scipy.signal.{x}": _like(1) for x in ("sosfilt", "sosfiltfilt")},
    "scipy.signal.savgol_filter": _like(0),
    **{f"scipy.ndimage.{x}_filter": _like(0) for x in ("gaussian", "uniform", "median")},
}


def of_method(
    cls: type | None, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> Shape:
    module = getattr(cls, "__module__", "")
    is_distribution = module.startswith("scipy.stats.") and module.endswith("_distns")
    return _broadcast(args, kwargs) if is_distribution and name in _OF_DISTRIBUTIONS else None


def of_function(function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Shape:
    if args and getattr(function, "__qualname__", "").startswith("rv_"):  # a method, unbound
        cls = args[0]._reference.cls if isinstance(args[0], Remote) else type(args[0])
        return of_method(cls, function.__name__, args[1:], kwargs)
    rule = _RULES.get(purity.name_of(function))
    return rule(args, kwargs) if rule else None
