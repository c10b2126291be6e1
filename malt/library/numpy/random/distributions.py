"""The distributions of `np.random`, drawn as NumPy draws them so that the numbers are the same."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from malt.ir.dtypes import FLOAT, INT
from malt.library.core import scalar_math
from malt.library.core.broadcasting import broadcast_shapes, broadcast_to, reader, shape_of
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    Operand,
    ShapeLike,
    as_array,
    as_dtype,
    as_shape,
    fitted,
    operand,
    unwrapped,
)
from malt.library.numpy.arrays.reshaping import contiguity
from malt.library.numpy.random.sources import Generator, RandomState, draw, draw_into, method
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, fail, refuse
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    as_scalar,
    cast,
    dtype_of,
    python_value,
)
from malt.tracing.values.random_source import RandomSource

_SINGLE = np.dtype(np.float32)
_BINOMIAL_WORDS = 17
"""The size of the structure in which NumPy keeps what it has worked out from `n` and `p`."""
_LARGEST_RATE = float(np.iinfo(INT).max) - 10 * math.sqrt(np.iinfo(INT).max)

_RULES: dict[str, Callable[[Any], Condition | Array]] = {
    "": lambda x: True,
    "non-negative": lambda x: np.isnan(x) | ~np.signbit(x),
    "positive": lambda x: ~(x <= 0),
    "positive and not NaN": lambda x: x > 0,
    "a count": lambda x: x >= 0,
    "above 1": lambda x: x > 1,
    "in [0, 1]": lambda x: (x >= 0) & (x <= 1),
    "in [0, 1)": lambda x: (x >= 0) & (x < 1),
    "in (0, 1]": lambda x: (x > 0) & (x <= 1),
    "non-negative and not too large": lambda x: (x >= 0) & (x <= _LARGEST_RATE),
}


def everywhere(condition: Condition | Array | np.ndarray) -> Condition:
    return condition.all() if isinstance(condition, Array | np.ndarray) else condition


def parameter(name: str, value: ArrayLike, rule: str = "", dtype: np.dtype = FLOAT) -> Value:
    value = operand(value)
    if dtype == INT and not isinstance(value, Array) and dtype_of(value).kind in "uf":
        value = fitted(as_scalar(value), INT)
    if not np.can_cast(dtype_of(value), dtype):
        fail(TypeError, f"Cannot cast `{name}` from {dtype_of(value)} to {dtype} safely")
    if isinstance(value, Array):
        value = unwrapped(as_array(value, dtype))
    result = value if isinstance(value, Array) else cast(value, dtype)
    check(everywhere(_RULES[rule](result)), ValueError, f"`{name}` must be {rule}")
    return result


def sampled(
    one: Callable[..., Scalar], dtype: np.dtype, size: ShapeLike | None, *parameters: Operand
) -> Operand:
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


def _drawn(source: RandomSource, name: str, dtype: np.dtype, *parameters: Scalar) -> Scalar:
    """One draw. To be differentiated, it is a standard draw that is then scaled and shifted."""
    if not is_differentiating():
        return draw(source, name, dtype, *parameters)
    zero, one = np.float64(0), np.float64(1)
    if name in ("uniform", "normal", "laplace", "gumbel", "logistic"):
        return parameters[0] + parameters[1] * draw(source, name, dtype, zero, one)
    if name in ("exponential", "rayleigh", "gamma"):
        return parameters[-1] * draw(source, name, dtype, *parameters[:-1], one)
    if name == "lognormal":
        return scalar_math.exp(_drawn(source, "normal", dtype, *parameters))
    return draw(source, name, dtype, *parameters)


def standard(
    source: RandomSource,
    name: str,
    size: ShapeLike | None,
    dtype: DTypeLike = None,
    out: Array | None = None,
) -> Operand:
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
    draw_into(source, f"standard_{name}_fill{suffix}", out.size, out)
    return out


def _require_fillable(out: object, size: ShapeLike | None, dtype: np.dtype) -> None:
    if not isinstance(out, Array):
        refuse("this `out` is not supported", "pass an array that is known to be writeable")
    usable = (contiguity(out) | contiguity(out, "F")) & out.writeable
    check(usable, ValueError, "Supplied output array must be contiguous and writable")
    if out.dtype != dtype:
        fail(TypeError, f"Supplied output array has the wrong type. Expected {dtype}")
    if size is not None:
        check(out.shape == tuple(as_shape(size)), ValueError, "size must match out.shape")


@method("random", of=(Generator,))
def _random(
    source: RandomSource,
    /,
    size: ShapeLike | None = None,
    dtype: DTypeLike = None,
    out: Array | None = None,
) -> Operand:
    return standard(source, "uniform", size, dtype, out)


@method("standard_normal", of=(Generator,))
def _standard_normal(
    source: RandomSource,
    /,
    size: ShapeLike | None = None,
    dtype: DTypeLike = None,
    out: Array | None = None,
) -> Operand:
    return standard(source, "normal", size, dtype, out)


@method("standard_exponential", of=(Generator,))
def _standard_exponential(
    source: RandomSource,
    /,
    size: ShapeLike | None = None,
    dtype: DTypeLike = None,
    *,
    out: Array | None = None,
) -> Operand:
    return standard(source, "exponential", size, dtype, out)


@method("uniform")
def _uniform(
    source: RandomSource,
    /,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    size: ShapeLike | None = None,
) -> Operand:
    low = parameter("low", low)
    width = parameter("high", high) - low
    check(everywhere(np.isfinite(width)), OverflowError, "high - low range exceeds valid bounds")
    width = parameter("high - low", width, "" if source.is_legacy else "non-negative")
    return sampled(lambda *x: _drawn(source, "uniform", FLOAT, *x), FLOAT, size, low, width)


def binomial_parameters(n: ArrayLike, p: ArrayLike) -> tuple[Value, Value]:
    chance, trials = parameter("p", p, "in [0, 1]"), parameter("n", n, dtype=INT)
    check(everywhere(trials >= 0), ValueError, "`n` must be non-negative")
    return chance, trials


def binomial_memo() -> Array:
    memo = nests.allocate([_BINOMIAL_WORDS], INT)
    memo.store([0], 0)
    return memo


@method("binomial", of=(Generator,))
def _binomial(
    source: RandomSource, /, n: ArrayLike, p: ArrayLike, size: ShapeLike | None = None
) -> Operand:
    (chance, trials), memo = binomial_parameters(n, p), binomial_memo()
    return sampled(lambda *x: draw(source, "binomial", INT, *x, memo), INT, size, chance, trials)


@method("triangular")
def _triangular(
    source: RandomSource,
    /,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    size: ShapeLike | None = None,
) -> Operand:
    low, peak, high = map(parameter, ("left", "mode", "right"), (left, mode, right))
    check(~np.any(low > peak), ValueError, "left > mode")
    check(~np.any(peak > high), ValueError, "mode > right")
    check(~np.any(low == high), ValueError, "left == right")
    return sampled(lambda *x: draw(source, "triangular", FLOAT, *x), FLOAT, size, low, peak, high)


@method("negative_binomial", of=(Generator,))
def _negative_binomial(
    source: RandomSource, /, n: ArrayLike, p: ArrayLike, size: ShapeLike | None = None
) -> Operand:
    wins, chance = parameter("n", n, "positive and not NaN"), parameter("p", p, "in (0, 1]")
    rate = (1 - chance) / chance * (wins + 10 * np.sqrt(wins))
    check(~np.any(rate > _LARGEST_RATE), ValueError, "n too large or p too small")
    return sampled(lambda *x: draw(source, "negative_binomial", INT, *x), INT, size, wins, chance)


@method("hypergeometric", of=(Generator,))
def _hypergeometric(
    source: RandomSource,
    /,
    ngood: ArrayLike,
    nbad: ArrayLike,
    nsample: ArrayLike,
    size: ShapeLike | None = None,
) -> Operand:
    good, bad, taken = counts = [
        parameter(name, count, "a count", INT)
        for name, count in {"ngood": ngood, "nbad": nbad, "nsample": nsample}.items()
    ]
    message = "both ngood and nbad must be less than 1000000000"
    check(everywhere(np.maximum(good, bad) < 10**9), ValueError, message)
    check(everywhere(good + bad >= taken), ValueError, "ngood + nbad < nsample")
    return sampled(lambda *x: draw(source, "hypergeometric", INT, *x), INT, size, *counts)


def register(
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

    def distribution(*args: object, **kwargs: object) -> Operand:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        (_, source), *given, (_, size) = bound.arguments.items()
        values = [parameter(*pair, rule) for pair, rule in zip(given, rules)]
        if one is not None:
            return sampled(lambda *x: one(source, *x), dtype, size, *values)
        return sampled(lambda *x: _drawn(source, name, dtype, *x), dtype, size, *values)

    distribution.__signature__ = signature  # type: ignore[attr-defined]
    method(name, of=of)(distribution)


_BOTH = (Generator, RandomState)
register("normal", "", "non-negative")
register("lognormal", "", "non-negative")
register("laplace", "", "non-negative", of=_BOTH)
register("gumbel", "", "non-negative", of=_BOTH)
register("logistic", "", "non-negative", of=_BOTH)
register("vonmises", "", "non-negative")
register("exponential", "non-negative")
register("rayleigh", "non-negative")
register("weibull", "non-negative")
register("standard_gamma", "non-negative")
register("gamma", "non-negative", "non-negative")
register("beta", "positive", "positive")
register("f", "positive", "positive")
register("wald", "positive", "positive")
register("chisquare", "positive")
register("standard_t", "positive")
register("pareto", "positive")
register("power", "positive")
register("standard_cauchy")
register("noncentral_chisquare", "positive", "non-negative")
register("noncentral_f", "positive", "positive", "non-negative")
register("logseries", "in [0, 1)", dtype=INT)
register("poisson", "non-negative and not too large", dtype=INT, of=_BOTH)
register("geometric", "in (0, 1]", dtype=INT)
register("zipf", "above 1", dtype=INT)


@method("random", "random_sample", "sample", "ranf", of=(RandomState,))
def units(source: RandomSource, /, size: ShapeLike | None = None) -> Operand:
    return standard(source, "uniform", size)


@method("rand", of=(RandomState,))
def _rand(source: RandomSource, /, *shape: Size) -> Operand:
    return units(source, shape or None)
