"""The derivatives of the common functions of `scipy.special` that run through their own C loops."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from malt.library.core.registry import once_imported
from malt.library.core.slopes import asymptotic_tail
from malt.library.numpy.maths.compiled_ufuncs import SLOPES
from malt.library.scipy.stats import special, times_power

Slope = Callable[..., Any]
_BY_ROOT_PI = 2 / math.sqrt(math.pi)


def _neighbours(name: str, below: int, above: int) -> Slope:
    """A Bessel function's slope is half of a sum of those of the orders beside its own."""
    return lambda y, v, x: (below * special(name, v - 1, x) + above * special(name, v + 1, x)) / 2


def _of_order(order: int, slope: Slope) -> Slope:
    return lambda y, x: slope(y, float(order), x)


def _gamma_density(a: Any, x: Any) -> Any:
    return times_power(-x - special("gammaln", a), x, a - 1)


def _beta_density(y: Any, a: Any, b: Any, x: Any) -> Any:
    """The end that is nearer has the power that may vanish."""
    is_low = x < 0.5
    rest = np.where(is_low, special("xlog1py", b - 1, -x), special("xlogy", a - 1, x))
    base, exponent = np.where(is_low, x, 1 - x), np.where(is_low, a, b) - 1
    return times_power(rest - special("betaln", a, b), base, exponent)


def _erfcx(y: Any, x: Any) -> Any:
    """Far out, the two terms of the slope agree in all their digits."""
    far = _BY_ROOT_PI * asymptotic_tail(-0.5 / (x * x))
    return np.where(x > 20, far, 2 * x * y - _BY_ROOT_PI)


def _dawson(y: Any, x: Any) -> Any:
    return np.where(abs(x) > 20, -asymptotic_tail(0.5 / (x * x)), 1 - 2 * x * y)


def _log_beta(a: Any, b: Any) -> Any:
    return special("psi", a) - special("psi", a + b)


_J, _Y = _neighbours("jv", 1, -1), _neighbours("yv", 1, -1)
_I, _K = _neighbours("iv", 1, 1), _neighbours("kv", -1, -1)
_SLOPES: dict[str, tuple[Slope | None, ...]] = {
    "j0": (lambda y, x: -special("j1", x),),
    "y0": (lambda y, x: -special("y1", x),),
    "i0": (lambda y, x: special("i1", x),),
    "k0": (lambda y, x: -special("k1", x),),
    "j1": (_of_order(1, _J),),
    "y1": (_of_order(1, _Y),),
    "i1": (_of_order(1, _I),),
    "k1": (_of_order(1, _K),),
    "jv": (None, _J),
    "yv": (None, _Y),
    "iv": (None, _I),
    "kv": (None, _K),
    "i0e": (lambda y, x: special("i1e", x) - np.sign(x) * y,),
    "erfcx": (_erfcx,),
    "erfi": (lambda y, x: _BY_ROOT_PI * np.exp(x * x),),
    "dawsn": (_dawson,),
    "exp1": (lambda y, x: -np.exp(-x) / x,),
    "expi": (lambda y, x: np.exp(x) / x,),
    "loggamma": (lambda y, x: special("psi", x),),
    "betaln": (lambda y, a, b: _log_beta(a, b), lambda y, a, b: _log_beta(b, a)),
    "beta": (lambda y, a, b: y * _log_beta(a, b), lambda y, a, b: y * _log_beta(b, a)),
    "gammainc": (None, lambda y, a, x: _gamma_density(a, x)),
    "gammaincc": (None, lambda y, a, x: -_gamma_density(a, x)),
    "betainc": (None, None, _beta_density),
    "ellipk": (lambda y, m: special("elliprd", 0.0, 1.0, 1 - m) / 6,),
    "ellipe": (lambda y, m: -special("elliprd", 0.0, 1 - m, 1.0) / 6,),
}


@once_imported("scipy.special._basic")
def _register(module: ModuleType) -> None:
    scipys = sys.modules["scipy.special"]
    SLOPES.update({getattr(scipys, name): slopes for name, slopes in _SLOPES.items()})
