"""The everyday functions of `scipy.special`, for real arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import ModuleType

import numpy as np
from numpy.polynomial import Chebyshev

from malt.ir.dtypes import FLOAT
from malt.library.core import slopes
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    as_array,
    operand,
    result_type,
    unwrapped,
)
from malt.library.core.real_kernels import Kernel, kernel, libm
from malt.library.core.registry import implements, once_imported
from malt.library.core.scalar_math import copysign, exp, log, log1p, minimum, rint, sqrt, tan
from malt.library.numpy.arrays.reshaping import squeeze
from malt.library.numpy.maths import reductions, ufuncs
from malt.tracing.core.array import Array
from malt.tracing.core.context import refuse
from malt.tracing.core.derivatives import is_differentiating, times, without_derivative
from malt.tracing.core.scalar import NumberLike, Scalar, as_scalar, cast, select, static

_KERNELS: dict[str, Kernel] = {}
"""They get doubles, whatever the dtype of the result."""
special = functools.partial(kernel, table=_KERNELS)

_KERNELS.update(
    erf=functools.partial(libm, "erf"),
    erfc=functools.partial(libm, "erfc"),
    gamma=functools.partial(libm, "tgamma"),
    gammaln=lambda x: select(x == -math.inf, x, libm("lgamma", x)),
    cbrt=np.cbrt,
    exp2=np.exp2,
    exp10=lambda x: 10.0**x,
    expm1=np.expm1,
    log1p=np.log1p,
    ndtr=lambda x: libm("erfc", -x * math.sqrt(0.5)) / 2,
    log_expit=lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    xlogy=lambda x, y: select((x == 0) & (y == y), 0, x * np.log(y)),
    xlog1py=lambda x, y: select((x == 0) & (y == y), 0, x * np.log1p(y)),
    entr=lambda x: select(x < 0, -math.inf, select(x == 0, 0, -x * np.log(x))),
    erfinv=lambda y: _inverse_erf(y, 1 - abs(y)),
    erfcinv=lambda c: _inverse_erf(1 - c, np.minimum(c, 2 - c)),
    ndtri=lambda p: math.sqrt(2) * _inverse_erf(2 * p - 1, 2 * np.minimum(p, 1 - p)),
)


def _expit(x: Scalar) -> Scalar:
    return 1 / (1 + exp(-x))


@special("logit")
def _logit(p: Scalar) -> Scalar:
    return copysign(
        log1p(abs(2 * p - 1) / select(p == 0, 0, minimum(p, 1 - p))),
        p - 0.5,
    )


@special("log_ndtr")
def _log_ndtr(x: Scalar) -> Scalar:
    tail = libm("erfc", abs(x) * math.sqrt(0.5)) / 2
    series: Scalar | float = 1.0
    for odd in range(15, 0, -2):  # the asymptotic series, for where the tail underflows
        series = 1 - odd * series / (x * x)
    far = log(series / (-x * math.sqrt(math.tau))) - x * x / 2
    return select(x > 0, log1p(-tail), select(x < -30, far, log(tail)))


@special("rel_entr")
def _relative_entropy(x: Scalar, y: Scalar) -> NumberLike:
    ratio = x / y
    distant = select(
        (ratio > 1e-300) & (ratio < math.inf),
        log(ratio),
        log(x) - log(y),
    )
    value = x * select((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), distant)
    result = select((x == 0) & (y >= 0), 0, select((x <= 0) | (y <= 0), math.inf, value))
    return select((x != x) | (y != y), math.nan, result)


@special("huber")
def _huber(delta: Scalar, r: Scalar) -> NumberLike:
    return select(
        delta < 0, math.inf, select(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    )


@special("psi")
def _digamma(x: Scalar) -> Scalar:
    steps, positive = 12, select(x < 0, 1 - x, x)
    far = positive + steps
    series: Scalar | float = 0.0
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) / (far * far)
    value = log(far) - 0.5 / far - series - sum(1 / (positive + n) for n in reversed(range(steps)))
    fraction = x - rint(x)
    reflected = select(
        fraction == 0, cast(math.nan, x.dtype), value - math.pi / tan(math.pi * fraction)
    )
    return select(x < 0, reflected, select(x == 0, -1 / x, value))


slopes.OF_C.update(lgamma=lambda y, x: _digamma(x), tgamma=lambda y, x: y * _digamma(x))

_CENTRE = 6.0
"""Where `-log(1 - y**2)` passes from one approximation of `erfinv(y)` to the other."""


@functools.cache
def _inverse_erf_series() -> tuple[Chebyshev, Chebyshev]:
    """With `w = -log(1 - y**2)`: `erfinv(y) / y` in `w`, and `erfinv(y) / sqrt(w)` in `log(w)`."""
    from scipy.special import erfcinv, erfinv, ndtri_exp

    def central(w: np.ndarray) -> np.ndarray:
        y = np.sqrt(-np.expm1(-w))
        return np.where(y < 0.5, erfinv(y), erfcinv(np.exp(-w) / (1 + y))) / y

    def outer(log_w: np.ndarray) -> np.ndarray:
        w = np.exp(log_w)
        return -ndtri_exp(-w - np.log(2 + 2 * np.sqrt(-np.expm1(-w)))) / np.sqrt(2 * w)

    def fitted(
        function: Callable[[np.ndarray], np.ndarray], degree: int, low: float, high: float
    ) -> Chebyshev:
        nodes = low + (high - low) * (1 + np.polynomial.chebyshev.chebpts1(400)) / 2
        series = Chebyshev.fit(nodes, function(nodes), degree, [low, high])
        return series + Chebyshev.fit(nodes, function(nodes) - series(nodes), degree, [low, high])

    return fitted(central, 24, 0, _CENTRE), fitted(outer, 40, math.log(_CENTRE), math.log(745))


def _evaluate(series: Chebyshev, x: Scalar) -> Scalar:
    """Clenshaw's recurrence."""
    offset, scale = series.mapparms()
    twice = 2 * (offset + scale * x)
    current: Scalar | float = 0.0
    previous: Scalar | float = 0.0
    for coefficient in series.coef[:0:-1]:
        current, previous = twice * current + (coefficient - previous), current
    return twice / 2 * current + (series.coef[0] - previous)


def _inverse_erf(y: Scalar, rest: Scalar) -> Scalar:
    """`rest` is `1 - abs(y)`, which the caller may know more exactly."""
    central, outer = _inverse_erf_series()
    w = -log(rest * (2 - rest))
    far = select(rest == 0, math.inf, sqrt(w) * _evaluate(outer, log(w)))
    return select(w < _CENTRE, y * _evaluate(central, w), copysign(far, y))


def _real(values: ArrayLike, name: str) -> Array:
    array = as_array(values)
    if array.dtype.kind == "c":
        refuse(f"`{name}` is not supported for complex numbers")
    return array


def _finite_peak(array: Array, axis: AxisLike, initial: float | None = None) -> Operand:
    peak = reductions.reduce(np.maximum, array, axis, keepdims=True, initial=initial)
    finite = elementwise(lambda x: select(np.isfinite(x), x, 0), peak)
    return without_derivative(finite if isinstance(finite, Array) else as_scalar(finite))


def _softmax(x: ArrayLike, axis: AxisLike = None) -> Operand:
    array = _real(x, "softmax")
    weights = np.exp(array - np.max(array, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


def _log_softmax(x: ArrayLike, axis: AxisLike = None) -> Operand:
    array = _real(x, "log_softmax")
    shifted = array - _finite_peak(array, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _weighted(term: Scalar, weight: Scalar) -> Scalar:
    """A weight of 0 drops even an infinite term, and still has a derivative."""
    return select(weight == 0, times(weight, term), weight * term)


def _logsumexp(
    a: ArrayLike, axis: AxisLike = None, b: ArrayLike = None, keepdims: bool = False
) -> Operand:
    given = [operand(each) for each in (a, b) if each is not None]
    dtype = result_type(*given, 1.0)
    array = _real(np.atleast_1d(as_array(given[0], dtype)), "logsumexp")
    factors = 1 if b is None else as_array(given[1], dtype)
    counted = array if b is None else as_array(np.where(factors == 0, -math.inf, array))
    peak = _finite_peak(counted, axis, initial=-math.inf)
    # The largest terms are summed apart, so that `log1p` can keep the digits of the rest.
    is_peak = (counted == peak) & (not is_differentiating())
    terms = operand(np.where(is_peak, 0, np.exp(array - peak)))
    if b is not None:
        terms = elementwise(_weighted, terms, factors)
    rest = np.sum(terms, axis, keepdims=True)
    largest = as_array(np.sum(is_peak * cast(1, dtype) * factors, axis, keepdims=True))
    result = as_array(np.where(largest == 1, np.log1p(rest), np.log(largest + rest))) + peak
    if static(keepdims, "`keepdims`"):
        return result
    return unwrapped(squeeze(result, tuple(range(array.ndim)) if axis is None else axis))


def _in_doubles(function: Kernel) -> Kernel:
    return lambda *values: function(*(cast(value, FLOAT) for value in values))


@once_imported("scipy.special")
def _register(module: ModuleType) -> None:
    for name, function in _KERNELS.items():
        ufuncs.register(getattr(module, name), _in_doubles(function))
    ufuncs.register(module.expit, _expit)
    implements(module.softmax)(_softmax)
    implements(module.log_softmax)(_log_softmax)
    implements(module.logsumexp)(_logsumexp)
    if hasattr(module, "softplus"):
        implements(module.softplus)(lambda x: np.logaddexp(0, operand(x)))
