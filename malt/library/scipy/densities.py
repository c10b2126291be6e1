"""The densities of the common distributions of `scipy.stats`, other than the normal one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from malt.library.core.coercion import ArrayLike, Operand, as_array, unwrapped
from malt.library.core.registry import implements, once_imported
from malt.library.scipy.stats import double, special, times_power
from malt.tracing.control.calls import call
from malt.tracing.core.context import fail
from malt.tracing.core.derivatives import is_differentiating

Formula = Callable[..., Any]


@dataclass(frozen=True)
class _Distribution:
    """In its standard form. Each formula takes the point, and then the shapes."""

    shapes: str
    log_density: Formula
    is_inside: Formula = lambda z, *_: True
    is_valid: Formula = lambda shape=1: shape > 0
    """It takes only the shapes."""
    density: Formula | None = None
    """For derivatives where the density is 0, which its logarithm cannot give."""


def _log_gamma(x: Any) -> Any:
    return special("gammaln", x)


def _x_log_y(x: Any, y: Any) -> Any:
    return special("xlogy", x, y)


def _gamma(z: Any, a: Any) -> Any:
    return _x_log_y(a - 1, z) - z - _log_gamma(a)


def _binomial(k: Any, n: Any, p: Any) -> Any:
    ways = _log_gamma(n + 1) - (_log_gamma(k + 1) + _log_gamma(n - k + 1))
    return ways + _x_log_y(k, p) + special("xlog1py", n - k, -p)


def _is_positive(z: Any, *_: object) -> Any:
    return z >= 0


_CONTINUOUS = {
    "cauchy": _Distribution("", lambda z: -math.log(math.pi) - np.log1p(z * z)),
    "expon": _Distribution("", lambda z: -z, _is_positive),
    "gamma": _Distribution(
        "a", _gamma, _is_positive, density=lambda z, a: times_power(-z - _log_gamma(a), z, a - 1)
    ),
    "halfnorm": _Distribution("", lambda z: math.log(2 / math.pi) / 2 - z * z / 2, _is_positive),
    "lognorm": _Distribution(
        "s",
        lambda z, s: -(np.log(z) ** 2) / (2 * s * s) - np.log(s * z * math.sqrt(math.tau)),
        lambda z, s: z > 0,
    ),
    "uniform": _Distribution("", lambda z: 0 * z, lambda z: (z >= 0) & (z <= 1)),
}
_DISCRETE = {
    "binom": _Distribution(
        "n p",
        _binomial,
        lambda k, n, p: (k >= 0) & (k <= n),
        lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1),
    ),
    "poisson": _Distribution(
        "mu",
        lambda k, mu: _x_log_y(k, mu) - _log_gamma(k + 1) - mu,
        _is_positive,
        lambda mu: mu >= 0,
        lambda k, mu: times_power(-_log_gamma(k + 1) - mu, mu, k),
    ),
}


def _method(distribution: _Distribution, is_discrete: bool, is_log: bool) -> Formula:
    names = [*distribution.shapes.split(), "loc", *([] if is_discrete else ["scale"])]

    def method(x: ArrayLike, /, *args: ArrayLike, **kwargs: ArrayLike) -> Operand:
        given = {"loc": 0, "scale": 1, **dict(zip(names, args)), **kwargs}
        if (
            len(args) > len(names)
            or {*names, "scale"} != given.keys()
            or kwargs.keys() - names[len(args) :]
        ):
            fail(TypeError, f"the parameters of this distribution are {', '.join(names)}")
        shapes, scale = (
            [double(given[name]) for name in distribution.shapes.split()],
            double(given["scale"]),
        )
        z = (double(x) - double(given["loc"])) / scale
        is_inside = distribution.is_inside(z, *shapes) & (z == np.floor(z) if is_discrete else True)
        is_valid = distribution.is_valid(*shapes) & (scale > 0) & (z == z)
        if distribution.density and not is_log and is_differentiating():
            result = call(np.where, is_inside, distribution.density(z, *shapes) / scale, 0)
        else:
            inside = distribution.log_density(z, *shapes) - np.log(scale)
            result = call(np.where, is_inside, inside, -math.inf)
            result = result if is_log else np.exp(result)
        return unwrapped(as_array(call(np.where, is_valid, result, math.nan)))

    return method


@once_imported("scipy.stats._stats_py")
def _register(module: ModuleType) -> None:
    for table, density in (_CONTINUOUS, "pdf"), (_DISCRETE, "pmf"):
        for name, distribution in table.items():
            scipys = getattr(module.distributions, name)
            for prefix in ("log", "") if name != "binom" else ("log",):
                method = _method(distribution, table is _DISCRETE, is_log=bool(prefix))
                implements(getattr(scipys, prefix + density))(method)
