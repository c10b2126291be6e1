"""JAX's special functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

from malt.ir import jax_api
from malt.ir.dtypes import FLOAT
from malt.jax_bridge.application import Application
from malt.jax_bridge.elementwise_rules import elementwise_rule
from malt.jax_bridge.rules import evaluate_scalars, rule
from malt.library.core import folding
from malt.library.core.broadcasting import elementwise, reader
from malt.library.core.coercion import Operand, as_array
from malt.library.core.real_kernels import libm
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Value
from malt.tracing.core.scalar import NumberLike, Scalar, Size, as_scalar, cast, select

# With w = -log(1 - x^2), erfinv(x) / x is smooth: in w near the centre, in sqrt(w) in the tails.
_CENTRE = (0.0, 6.25)
_TAILS = ((2.5, 4.0), (4.0, 6.1))
_DEGREES = {4: 10, 8: 24}
_HAS_LIMITS = jax.__version_info__ >= (0, 11)
"""Whether JAX gives the limits of `digamma` at 0 and of `zeta` at infinity, instead of NaN."""
_ZETA_TERMS, _ZETA_CORRECTIONS = 10, 12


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


def _from_c(name: str, in_scipy: str) -> Callable[[Scalar], Scalar]:
    """SciPy's works in doubles, so bare metal takes the C library's for float32."""

    def kernel(x: Scalar) -> Scalar:
        dtype = folding.widened(x.dtype)
        return _from_scipy(in_scipy)(x) if dtype == FLOAT else libm(name, cast(x, dtype))

    return kernel


def _digamma(x: Scalar) -> Scalar:
    value = cast(_from_scipy("digamma")(x), x.dtype)
    return value if _HAS_LIMITS else select(x == 0, x.dtype.type(np.nan), value)


@np.errstate(all="ignore")  # for constant operands
def _zeta(x: Scalar, q: Scalar) -> Scalar:
    """Hurwitz's function, in doubles: its first terms, and Euler and Maclaurin's formula."""
    from scipy import special

    x, q, inf, nan = (cast(each, FLOAT) for each in (x, q, math.inf, math.nan))
    (head,) = nests.fold([_ZETA_TERMS], [0.0], lambda k, total: [total + np.power(q + k[0], -x)])
    far, bernoulli = q + _ZETA_TERMS, special.bernoulli(2 * _ZETA_CORRECTIONS)
    series: NumberLike = 0.0
    for n in range(2 * _ZETA_CORRECTIONS, 0, -2):
        ratio = (x + (n - 1)) * (x + n) / (far * far)
        series = bernoulli[n] / math.factorial(n) + series * ratio
    term = as_scalar(np.power(far, -x))
    tail = term * (far / (x - 1) + 0.5 + series * x / far)
    value = select(abs(term) < abs(head) * 1e-30, head, head + tail)
    if _HAS_LIMITS:
        value = select((q == inf) & (x < inf), cast(0, FLOAT), value)
    is_undefined = (x < 1) | ((q <= 0) & (x != np.floor(x))) | ((q <= 1) & (x == inf))
    value = select(is_undefined, nan, value)
    at_pole = select(np.fmod(x, 2) == 0, inf, nan)
    return select(x == 1, inf, select((q <= 0) & (q == np.floor(q)), at_pole, value))


@rule("polygamma", when_empty=True, own_derivative=True)
def _polygamma(application: Application, orders: Value, points: Value) -> Operand:
    def element(order: Scalar, x: Scalar) -> Scalar:
        order, x = cast(order, FLOAT), cast(x, FLOAT)

        def derivative() -> Scalar:
            size = libm("tgamma", as_scalar(order + 1)) * _zeta(order + 1, x)
            return select(np.fmod(order, 2) == 0, -size, size)

        value = nests.choose(order == 0, lambda: _digamma(x + 0.0), derivative)
        return select((order < 0) | (order != np.floor(order)), cast(math.nan, FLOAT), value)

    return elementwise(element, orders, points)


def _register_bessel(name: str) -> None:
    @rule(f"bessel_{name}", when_empty=True, own_derivative=True)
    def by_scipy(application: Application, x: Value) -> Operand:
        from scipy import special

        return call(getattr(special, name), as_array(x, FLOAT))


def _register_iteration(name: str) -> None:
    """JAX's own series and continued fractions, run on each element until that one converges."""

    @rule(name, when_empty=True, own_derivative=True)
    def iterate(application: Application, *operands: Value) -> Value:
        shape, dtype = application.shape, np.promote_types(operands[0].dtype, np.float32)
        function = functools.partial(
            jax_api.definition(f"_src.lax.special.{name}_impl"), dtype=dtype
        )
        jaxpr = jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct((), dtype)] * len(operands))
        readers, result = [reader(each, shape) for each in operands], nests.allocate(shape, dtype)

        def compute(*index: Size) -> None:
            given = [cast(read(*index), dtype) for read in readers]
            result.store(index, evaluate_scalars(jaxpr, *given)[0])

        nests.for_each(shape, compute)
        return result


for _name in ("i0e", "i1e"):
    _register_bessel(_name)
for _name in ("igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta"):
    _register_iteration(_name)
elementwise_rule("zeta", _zeta)
elementwise_rule("erf_inv", _erfinv)
elementwise_rule("digamma", _digamma)
for _name, _function in {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln"}.items():
    elementwise_rule(_name, _from_c(_name, _function))
