"""The distributions of `np.random`, drawn as NumPy draws them so that the numbers are the same."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.types import FLOAT, INT
from malt.library import slopes
from malt.library.algorithm import algorithm
from malt.library.broadcasting import broadcast_shapes, broadcast_to, reader, shape_of
from malt.library.coercion import Operand, as_array, as_dtype, as_shape, operand, unwrapped
from malt.library.random_sources import Generator, RandomState, draw, method
from malt.library.reshaping import contiguity
from malt.tracing import nests
from malt.tracing.array import Array
from malt.tracing.context import fail, refuse
from malt.tracing.derivatives import is_differentiating, with_slopes
from malt.tracing.messages import check
from malt.tracing.random_source import HAS_SPARE, SPARE, RandomSource
from malt.tracing.scalar import Scalar, apply, cast, dtype_of, is_python, python_value

_SINGLE = np.dtype(np.float32)
_BINOMIAL_WORDS = 17
"""The size of the structure in which NumPy keeps what it has worked out from `n` and `p`."""
_LARGEST_RATE = float(np.iinfo(INT).max) - 10 * math.sqrt(np.iinfo(INT).max)

_RULES: dict[str, Callable[[Any], Any]] = {
    "": lambda x: True,
    "non-negative": lambda x: np.isnan(x) | ~np.signbit(x),
    "positive": lambda x: ~(x <= 0),
    "above 1": lambda x: x > 1,
    "in [0, 1]": lambda x: (x >= 0) & (x <= 1),
    "in (0, 1]": lambda x: (x > 0) & (x <= 1),
    "non-negative and not too large": lambda x: (x >= 0) & (x <= _LARGEST_RATE),
}


def everywhere(condition: Any) -> Any:
    return condition.all() if isinstance(condition, Array) else condition


def _parameter(name: str, value: Any, rule: str = "", dtype: np.dtype = FLOAT) -> Operand:
    value = operand(value)
    if not np.can_cast(dtype_of(value), dtype):
        if is_python(value) and dtype == INT:
            refuse(f"`{name}` must be an integer", f"pass `int({name})`")
        fail(TypeError, f"Cannot cast `{name}` from {dtype_of(value)} to {dtype} safely")
    value = unwrapped(as_array(value, dtype)) if isinstance(value, Array) else cast(value, dtype)
    check(everywhere(_RULES[rule](value)), ValueError, f"`{name}` must be {rule}")
    return value


def sampled(one: Callable[..., Scalar], dtype: np.dtype, size: Any, *parameters: Operand) -> Any:
    """`one(*parameters)` for each element in C order. A single draw is a Python number."""
    if size is None and not any(map(shape_of, parameters)):
        return python_value(cast(one(*parameters), FLOAT if dtype.kind == "f" else INT).atom)
    shape = broadcast_shapes(*map(shape_of, parameters)) if size is None else as_shape(size)
    readers = [
        reader(broadcast_to(each, shape) if isinstance(each, Array) else each, shape)
        for each in parameters
    ]
    result = nests.allocate(shape, dtype)
    nests.for_each(
        shape, lambda *index: result.store(index, one(*(read(*index) for read in readers)))
    )
    return result


def unit(source: RandomSource) -> Scalar:
    """A draw from [0, 1)."""
    return draw(source, "standard_uniform", FLOAT)


def _drawn(source: RandomSource, name: str, dtype: np.dtype, *parameters: Any) -> Any:
    """One draw. To be differentiated, it is a standard draw that is then scaled and shifted."""
    if not is_differentiating():
        return draw(source, name, dtype, *parameters)
    zero, one = np.float64(0), np.float64(1)
    if name in ("uniform", "normal", "laplace", "gumbel", "logistic"):
        return parameters[0] + parameters[1] * draw(source, name, dtype, zero, one)
    if name in ("exponential", "rayleigh", "gamma"):
        return parameters[-1] * draw(source, name, dtype, *parameters[:-1], one)
    if name == "lognormal":
        return np.exp(_drawn(source, "normal", dtype, *parameters))
    return draw(source, name, dtype, *parameters)


def _standard(
    source: RandomSource, name: str, size: Any, dtype: Any = None, out: Any = None
) -> Any:
    dtype = as_dtype(dtype, FLOAT)
    if dtype not in (FLOAT, _SINGLE):
        fail(TypeError, f"Unsupported dtype {dtype} for {name}")
    suffix = "_f" if dtype == _SINGLE else ""
    if size is None and out is None:
        return sampled(lambda: draw(source, f"standard_{name}{suffix}", dtype), dtype, None)
    if out is None:
        out = nests.allocate(as_shape(size), dtype)
    else:
        _require_fillable(out, size, dtype)
    draw(source, f"standard_{name}_fill{suffix}", None, out.size, out)
    return out


def _require_fillable(out: Any, size: Any, dtype: np.dtype) -> None:
    if not isinstance(out, Array):
        refuse("this `out` is not supported", "pass an array that is known to be writeable")
    usable = (contiguity(out) | contiguity(out, "F")) & out.writeable
    check(usable, ValueError, "Supplied output array must be contiguous and writable")
    if out.dtype != dtype:
        fail(TypeError, f"Supplied output array has the wrong type. Expected {dtype}")
    if size is not None:
        check(out.shape == tuple(as_shape(size)), ValueError, "size must match out.shape")


@method("random", of=(Generator,))
def _random(source: RandomSource, /, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _standard(source, "uniform", size, dtype, out)


@method("standard_normal", of=(Generator,))
def _standard_normal(
    source: RandomSource, /, size: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    return _standard(source, "normal", size, dtype, out)


@method("standard_exponential", of=(Generator,))
def _standard_exponential(
    source: RandomSource, /, size: Any = None, dtype: Any = None, *, out: Any = None
) -> Any:
    return _standard(source, "exponential", size, dtype, out)


@method("uniform")
def _uniform(source: RandomSource, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low = _parameter("low", low)
    width = _parameter("high", high) - low
    check(everywhere(np.isfinite(width)), OverflowError, "high - low range exceeds valid bounds")
    width = _parameter("high - low", width, "" if source.is_legacy else "non-negative")
    return sampled(lambda *x: _drawn(source, "uniform", FLOAT, *x), FLOAT, size, low, width)


@method("binomial", of=(Generator,))
def _binomial(source: RandomSource, /, n: Any, p: Any, size: Any = None) -> Any:
    chance, trials = _parameter("p", p, "in [0, 1]"), _parameter("n", n, dtype=INT)
    check(everywhere(trials >= 0), ValueError, "`n` must be non-negative")
    memo = nests.allocate([_BINOMIAL_WORDS], INT)
    memo.store([0], 0)
    return sampled(lambda *x: draw(source, "binomial", INT, *x, memo), INT, size, chance, trials)


def _register(
    name: str,
    *rules: str,
    dtype: np.dtype = FLOAT,
    of: tuple[type, ...] = (Generator,),
    one: Callable[..., Scalar] | None = None,
) -> None:
    """Register a distribution of real parameters, with a rule for each and then `size`.

    Each draw is NumPy's C function of the same name, unless `one(source, *parameters)` is given.
    """
    parameters = list(
        inspect.signature(getattr(Generator(np.random.PCG64(0)), name)).parameters.values()
    )
    own = inspect.Parameter("source", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([own, *parameters[: len(rules) + 1]])

    def distribution(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        (_, source), *given, (_, size) = bound.arguments.items()
        values = [_parameter(*pair, rule) for pair, rule in zip(given, rules)]
        if one is not None:
            return sampled(lambda *x: one(source, *x), dtype, size, *values)
        return sampled(lambda *x: _drawn(source, name, dtype, *x), dtype, size, *values)

    distribution.__signature__ = signature  # type: ignore[attr-defined]
    method(name, of=of)(distribution)


_BOTH = (Generator, RandomState)
_register("normal", "", "non-negative")
_register("lognormal", "", "non-negative")
_register("laplace", "", "non-negative", of=_BOTH)
_register("gumbel", "", "non-negative", of=_BOTH)
_register("logistic", "", "non-negative", of=_BOTH)
_register("vonmises", "", "non-negative")
_register("exponential", "non-negative")
_register("rayleigh", "non-negative")
_register("weibull", "non-negative")
_register("standard_gamma", "non-negative")
_register("gamma", "non-negative", "non-negative")
_register("beta", "positive", "positive")
_register("f", "positive", "positive")
_register("wald", "positive", "positive")
_register("chisquare", "positive")
_register("standard_t", "positive")
_register("pareto", "positive")
_register("power", "positive")
_register("standard_cauchy")
_register("poisson", "non-negative and not too large", dtype=INT, of=_BOTH)
_register("geometric", "in (0, 1]", dtype=INT)
_register("zipf", "above 1", dtype=INT)


# `RandomState` keeps older algorithms, which NumPy does not export.


def _libm(name: str, x: Scalar) -> Scalar:
    """The C library's own function, as malt's may differ from it in the last bit."""
    return with_slopes(lambda: apply(p.math, x, name=name), [x], slopes.OF_C[name])


@algorithm
def _point_in_disc(source: RandomSource) -> tuple[Any, Any, Any]:
    x = y = square = np.float64(0)
    while square >= 1.0 or square == 0.0:
        x = 2.0 * unit(source) - 1.0
        y = 2.0 * unit(source) - 1.0
        square = x * x + y * y
    return x, y, square


def _polar_normal(source: RandomSource) -> Scalar:
    """Marsaglia's method, which gives two values and keeps one for the next call."""
    words = source.words

    def spare() -> Scalar:
        value = apply(p.bitcast, words.load(SPARE), dtype=FLOAT)
        for word in (HAS_SPARE, SPARE):
            words.store([word], 0)
        return value

    def fresh() -> Scalar:
        x, y, square = _point_in_disc(source)
        factor = np.sqrt(-2.0 * _libm("log", square) / square)
        words.store([SPARE], apply(p.bitcast, factor * x, dtype=INT))
        words.store([HAS_SPARE], 1)
        return factor * y

    return nests.choose(words.load(HAS_SPARE), spare, fresh)


def _legacy_normal(source: RandomSource, centre: Scalar, scale: Scalar) -> Scalar:
    return centre + scale * _polar_normal(source)


def _legacy_lognormal(source: RandomSource, centre: Scalar, scale: Scalar) -> Scalar:
    return _libm("exp", _legacy_normal(source, centre, scale))


def _legacy_exponential(source: RandomSource, scale: Any = 1.0) -> Scalar:
    return scale * -_libm("log", 1.0 - unit(source))


_register("normal", "", "non-negative", of=(RandomState,), one=_legacy_normal)
_register("lognormal", "", "non-negative", of=(RandomState,), one=_legacy_lognormal)
_register("exponential", "non-negative", of=(RandomState,), one=_legacy_exponential)
_register("standard_exponential", of=(RandomState,), one=_legacy_exponential)
_register("standard_normal", of=(RandomState,), one=_polar_normal)


@method("random", "random_sample", "sample", "ranf", of=(RandomState,))
def units(source: RandomSource, /, size: Any = None) -> Any:
    return _standard(source, "uniform", size)


@method("rand", of=(RandomState,))
def _rand(source: RandomSource, /, *shape: Any) -> Any:
    return units(source, shape or None)


@method("randn", of=(RandomState,))
def _randn(source: RandomSource, /, *shape: Any) -> Any:
    return sampled(lambda: _polar_normal(source), FLOAT, shape or None)


@method("multivariate_normal")
def _multivariate_normal(source: RandomSource, /, mean: Any, cov: Any, size: Any = None) -> Any:
    centre, spread = as_array(mean, FLOAT), as_array(cov, FLOAT)
    if (centre.ndim, spread.ndim) != (1, 2):
        fail(ValueError, "mean must be 1 dimensional, and cov 2 dimensional")
    (length,) = centre.sizes
    check(spread.shape == (length, length), ValueError, "cov must be square, and as long as mean")
    shape = (*(() if size is None else as_shape(size)), length)
    draws = _randn(source, *shape) if source.is_legacy else _standard(source, "normal", shape)
    left, values, right = np.linalg.svd(spread)
    return draws @ (np.sqrt(values)[:, None] * (right if source.is_legacy else left.T)) + centre


@method("multinomial", of=(Generator,))
def _multinomial(source: RandomSource, /, n: Any, pvals: Any, size: Any = None) -> Any:
    chances, trials = _parameter("pvals", pvals, "in [0, 1]"), _parameter("n", n, dtype=INT)
    if np.ndim(chances) != 1 or np.ndim(trials):
        refuse(
            "`multinomial` is supported for one `n` and a vector of chances", "call it in a loop"
        )
    chances, shape = nests.copy(as_array(chances)), () if size is None else as_shape(size)
    (length,) = chances.sizes
    check((trials >= 0) & (length > 0), ValueError, "`n` must be non-negative, `pvals` not empty")
    check(np.sum(chances[:-1]) <= 1 + 1e-12, ValueError, "sum(pvals[:-1]) > 1.0")
    result, row, memo = (
        nests.allocate(s, INT) for s in ([*shape, length], [length], [_BINOMIAL_WORDS])
    )
    memo.store([0], 0)

    def one(*index: Any) -> None:
        nests.fill(row, lambda _: 0)
        draw(source, "multinomial", None, trials, row, chances, length, memo)
        nests.for_each([length], lambda k: result.store([*index, k], row.load(k)))

    nests.for_each(shape, one)
    return result
