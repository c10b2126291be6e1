"""JAX's special functions."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

from malt.jax_bridge.elementwise_rules import elementwise_rule
from malt.tracing.core.scalar import NumberLike, Scalar, as_scalar, cast, select

# With w = -log(1 - x^2), erfinv(x) / x is smooth: in w near the centre, in sqrt(w) in the tails.
_CENTRE = (0.0, 6.25)
_TAILS = ((2.5, 4.0), (4.0, 6.1))
_DEGREES = {4: 10, 8: 24}


@functools.cache
def _erfinv_polynomial(interval: tuple[float, float], degree: int) -> np.ndarray:
    """Coefficients, highest first, in a variable that runs from -1 to 1 over the interval."""
    from scipy import special

    def ratio(variable: np.ndarray) -> np.ndarray:
        w = variable if interval == _CENTRE else variable**2
        x = np.sqrt(-np.expm1(-w))
        return np.where(x < 0.5, special.erfinv(x), special.erfcinv(np.exp(-w) / (1 + x))) / x

    return chebyshev.cheb2poly(Chebyshev.interpolate(ratio, degree, interval).coef)[::-1]


def _erfinv(x: Scalar) -> Scalar:
    """Without branches, so that drawing normal numbers vectorises."""
    dtype = np.promote_types(x.dtype, np.float32)
    x = cast(x, dtype)
    w = as_scalar(-np.log((1 - x) * (1 + x)))
    is_central, root = w < _CENTRE[1], as_scalar(np.sqrt(w))
    is_near = root < _TAILS[0][1]

    def by_interval(central: float, near: float, far: float) -> Scalar:
        tail = select(is_near, dtype.type(near), dtype.type(far))
        return select(is_central, dtype.type(central), tail)

    intervals = (_CENTRE, *_TAILS)
    middle = by_interval(*((low + high) / 2 for low, high in intervals))
    scale = by_interval(*(2 / (high - low) for low, high in intervals))
    variable = (select(is_central, w, root) - middle) * scale
    total: NumberLike = dtype.type(0)
    for terms in zip(*(_erfinv_polynomial(each, _DEGREES[dtype.itemsize]) for each in intervals)):
        total = total * variable + by_interval(*terms)
    return x * select(abs(x) == 1, dtype.type(np.inf), total)


def _from_scipy(name: str) -> Callable[..., Scalar]:
    def kernel(*operands: Scalar) -> Scalar:
        from scipy import special

        wide = (cast(each, np.promote_types(each.dtype, np.float32)) for each in operands)
        return getattr(special, name)(*wide)

    return kernel


def _digamma(x: Scalar) -> Scalar:
    return select(x == 0, x.dtype.type(np.nan), cast(_from_scipy("digamma")(x), x.dtype))


elementwise_rule("erf_inv", _erfinv)
elementwise_rule("digamma", _digamma)
for _name, _function in {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln"}.items():
    elementwise_rule(_name, _from_scipy(_function))
