"""The normal distribution of `scipy.stats`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import ArrayLike, Operand, as_array, operand, unwrapped
from malt.library.core.registry import implements, once_imported
from malt.library.core.scalar_math import exp, log
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Value
from malt.tracing.core.scalar import NumberLike, Scalar

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def special(name: str, *args: Operand) -> Value:
    return call(getattr(sys.modules["scipy.special"], name), *args)


def times_power(logarithm: ArrayLike, base: ArrayLike, exponent: ArrayLike) -> Operand:
    """`exp(logarithm) * base**exponent`, with derivatives at a base of 0 too."""

    def element(logarithm: Scalar, base: Scalar, exponent: Scalar) -> NumberLike:
        return nests.choose(
            base == 0,
            lambda: exp(logarithm) * base**exponent,
            lambda: exp(logarithm + exponent * log(base)),
        )

    return elementwise(element, *map(double, (logarithm, base, exponent)))


def double(x: ArrayLike) -> Value:
    array = as_array(operand(x), np.dtype(np.float64))
    return array if array.ndim else array.load()


def _where_valid(scale: Value, result: Operand) -> Operand:
    return unwrapped(as_array(call(np.where, scale > 0, result, math.nan)))


def _of_score(formula: Callable[[Any, Any], Operand]) -> Callable[..., Operand]:
    def method(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Operand:
        scale = double(scale)
        return _where_valid(scale, formula((double(x) - double(loc)) / scale, scale))

    return method


def _quantile(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Operand:
    scale = double(scale)
    return _where_valid(scale, special("ndtri", double(q)) * scale + double(loc))


_METHODS = {
    "pdf": _of_score(lambda z, scale: np.exp(-z * z / 2) / _ROOT_TWO_PI / scale),
    "logpdf": _of_score(lambda z, scale: -z * z / 2 - math.log(_ROOT_TWO_PI) - np.log(scale)),
    "cdf": _of_score(lambda z, _: special("ndtr", z)),
    "sf": _of_score(lambda z, _: special("ndtr", -z)),
    "logcdf": _of_score(lambda z, _: special("log_ndtr", z)),
    "ppf": _quantile,
}


@once_imported("scipy.stats")
def _register(module: ModuleType) -> None:
    for name, method in _METHODS.items():
        implements(getattr(module.norm, name))(method)
