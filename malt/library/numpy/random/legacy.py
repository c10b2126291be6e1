"""The distributions of `RandomState` whose algorithms NumPy has frozen, and does not export.

Each takes the same draws in the same order as NumPy's, and rounds as it does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT, INT
from malt.library.core import slopes
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import ArrayLike, Operand, ShapeLike
from malt.library.core.scalar_math import ceil, float64, floor, int64, sqrt
from malt.library.numpy.random.distributions import binomial_parameters, register, sampled, unit
from malt.library.numpy.random.sources import RandomState, draw, method
from malt.signature.generators import HAS_SPARE, SPARE
from malt.tracing.core import nests
from malt.tracing.core.derivatives import with_slopes
from malt.tracing.core.scalar import Condition, NumberLike, Scalar, Size, apply, cast
from malt.tracing.values.random_source import RandomSource

F = TypeVar("F", bound=Callable[..., Scalar])

_ZERO = float64(0)
_MOST_BY_INVERSION = 30.0
"""A binomial with a larger mean is drawn by rejection."""


def _libm(name: str, *operands: NumberLike) -> Scalar:
    """The C library's own function, as malt's may differ from it in the last bit."""
    values = [cast(each, FLOAT) for each in operands]
    return with_slopes(lambda: apply(p.math, *values, name=name), values, slopes.OF_C[name])


def _legacy(name: str, *rules: str, dtype: np.dtype = FLOAT) -> Callable[[F], F]:
    def add(one: F) -> F:
        register(name, *rules, dtype=dtype, of=(RandomState,), one=one)
        return one

    return add


@algorithm
def _point_in_disc(source: RandomSource) -> tuple[Scalar, Scalar, Scalar]:
    x = y = square = _ZERO
    while square >= 1.0 or square == 0.0:
        x = 2.0 * unit(source) - 1.0
        y = 2.0 * unit(source) - 1.0
        square = x * x + y * y
    return x, y, square


@_legacy("standard_normal")
def standard_normal(source: RandomSource) -> Scalar:
    """Marsaglia's polar method, which gives two values and keeps one for the next call."""
    words = source.words

    def spare() -> Scalar:
        value = apply(p.bitcast, words.load(SPARE), dtype=FLOAT)
        for word in (HAS_SPARE, SPARE):
            words.store([word], 0)
        return value

    def fresh() -> Scalar:
        x, y, square = _point_in_disc(source)
        factor = sqrt(-2.0 * _libm("log", square) / square)
        words.store([SPARE], apply(p.bitcast, factor * x, dtype=INT))
        words.store([HAS_SPARE], 1)
        return factor * y

    return nests.choose(words.load(HAS_SPARE), spare, fresh)


@method("randn", of=(RandomState,))
def randn(source: RandomSource, /, *shape: Size) -> Operand:
    return sampled(lambda: standard_normal(source), FLOAT, shape or None)


@_legacy("normal", "", "non-negative")
def _normal(source: RandomSource, centre: Scalar, scale: Scalar) -> Scalar:
    return centre + scale * standard_normal(source)


@_legacy("lognormal", "", "non-negative")
def _lognormal(source: RandomSource, centre: Scalar, scale: Scalar) -> Scalar:
    return _libm("exp", _normal(source, centre, scale))


@_legacy("standard_cauchy")
def _cauchy(source: RandomSource) -> Scalar:
    return standard_normal(source) / standard_normal(source)


@_legacy("wald", "positive", "positive")
def _wald(source: RandomSource, mean: Scalar, scale: Scalar) -> Scalar:
    normal = standard_normal(source)
    square = mean * normal * normal
    root = mean + mean / (2 * scale) * (square - sqrt(4 * scale * square + square * square))
    is_kept = unit(source) <= mean / (mean + root)
    return nests.choose(is_kept, lambda: root, lambda: mean * mean / root)


# From the exponential distribution


@_legacy("standard_exponential")
@_legacy("exponential", "non-negative")
def _exponential(source: RandomSource, scale: Scalar | float = 1.0) -> Scalar:
    return scale * -_libm("log", 1.0 - unit(source))


@_legacy("rayleigh", "non-negative")
def _rayleigh(source: RandomSource, mode: Scalar) -> Scalar:
    return mode * sqrt(-2.0 * _libm("log1p", -unit(source)))


@_legacy("pareto", "positive")
def _pareto(source: RandomSource, a: Scalar) -> Scalar:
    return _libm("exp", _exponential(source) / a) - 1


@_legacy("weibull", "non-negative")
def _weibull(source: RandomSource, a: Scalar) -> Scalar:
    return nests.choose(a == 0, lambda: _ZERO, lambda: _libm("pow", _exponential(source), 1 / a))


@_legacy("power", "positive")
def _power(source: RandomSource, a: Scalar) -> Scalar:
    return _libm("pow", 1 - _libm("exp", -_exponential(source)), 1 / a)


# From the gamma distribution


@algorithm
def _gamma_below_one(source: RandomSource, shape: Scalar) -> Scalar:
    while True:
        base, limit = unit(source), _exponential(source)
        if base > 1.0 - shape:
            tail = -_libm("log", (1 - base) / shape)
            base, limit = 1.0 - shape + shape * tail, limit + tail
        if (value := _libm("pow", base, 1 / shape)) <= limit:
            return value


@algorithm
def _gamma_above_one(source: RandomSource, shape: Scalar) -> Scalar:
    """The method of Marsaglia and Tsang (2000). NumPy never returns for a NaN."""
    centre = shape - 1 / 3
    spread = 1 / sqrt(9 * centre)
    while True:
        x = standard_normal(source)
        if (root := 1.0 + spread * x) <= 0.0:
            continue
        cube, level = root * root * root, unit(source)
        if level < 1.0 - 0.0331 * (x * x) * (x * x):
            return centre * cube
        if _libm("log", level) < 0.5 * x * x + centre * (1.0 - cube + _libm("log", cube)):
            return centre * cube


@_legacy("standard_gamma", "non-negative")
@algorithm
def standard_gamma(source: RandomSource, shape: Scalar) -> Scalar:
    if shape == 0:
        return _ZERO
    if shape == 1:
        return _exponential(source)
    return _gamma_below_one(source, shape) if shape < 1 else _gamma_above_one(source, shape)


@_legacy("gamma", "non-negative", "non-negative")
def _gamma(source: RandomSource, shape: Scalar, scale: Scalar | float) -> Scalar:
    return scale * standard_gamma(source, shape)


@_legacy("chisquare", "positive")
def _chisquare(source: RandomSource, freedom: Scalar) -> Scalar:
    return _gamma(source, freedom / 2, 2.0)


@_legacy("f", "positive", "positive")
def _fisher(source: RandomSource, above: Scalar, below: Scalar) -> Scalar:
    return _chisquare(source, above) * below / (_chisquare(source, below) * above)


@_legacy("standard_t", "positive")
def _student(source: RandomSource, freedom: Scalar) -> Scalar:
    half = freedom / 2
    return sqrt(half) * standard_normal(source) / sqrt(standard_gamma(source, half))


@_legacy("beta", "positive", "positive")
@algorithm
def _beta(source: RandomSource, a: Scalar, b: Scalar) -> Scalar:
    if not (a <= 1 and b <= 1):
        x = standard_gamma(source, a)
        return x / (x + standard_gamma(source, b))
    while True:  # Jöhnk's method
        u, v = unit(source), unit(source)
        x, y = _libm("pow", u, 1 / a), _libm("pow", v, 1 / b)
        if x + y == 0:  # both have underflowed
            x, y = _libm("log", u) / a, _libm("log", v) / b
            x, y = x - max(x, y), y - max(x, y)
            return _libm("exp", x - _libm("log", _libm("exp", x) + _libm("exp", y)))
        if x + y <= 1:
            return x / (x + y)


# Counts


@_legacy("negative_binomial", "positive", "in [0, 1]", dtype=INT)
def _negative_binomial(source: RandomSource, wins: Scalar, chance: Scalar) -> Scalar:
    return draw(source, "poisson", INT, _gamma(source, wins, (1 - chance) / chance))


@_legacy("geometric", "in (0, 1]", dtype=INT)
def _geometric(source: RandomSource, chance: Scalar) -> Scalar:
    return nests.choose(
        chance >= 1 / 3,
        lambda: draw(source, "geometric_search", INT, chance),
        lambda: ceil(_libm("log1p", -unit(source)) / _libm("log", 1 - chance)),
    )


@algorithm
def _binomial_by_inversion(source: RandomSource, n: Scalar, chance: Scalar) -> Scalar:
    miss, mean = 1.0 - chance, n * chance
    most = min(n, int64(mean + 10.0 * sqrt(mean * miss + 1)))
    none = _libm("exp", n * _libm("log", miss))
    while True:
        count, mass, level = int64(0), none, unit(source)
        while level > mass and count <= most:
            count += 1
            level -= mass
            mass = (n - count + 1) * chance * mass / (count * miss)
        if count <= most:
            return count


def _stirling(x: Scalar) -> Scalar:
    """The correction to Stirling's formula, with the first coefficient that `RandomState` has."""
    series: Scalar | float = 140.0
    for coefficient in (99.0, 132.0, 462.0, 13680.0):
        series = coefficient - series / (x * x)
    return series / x / 166320.0


@algorithm
def _is_under_binomial(
    level: Scalar, count: Scalar, mode: Scalar, n: Scalar, chance: Scalar
) -> Condition:
    """Whether `level` is at most the probability of `count` over that of the mode."""
    miss, gap = 1.0 - chance, abs(count - mode)
    variance, odds = n * chance * miss, chance / miss
    if gap <= 20 or gap >= variance / 2 - 1:
        ratio = float64(1)
        for k in range(min(count, mode) + 1, max(count, mode) + 1):
            step = odds * (n + 1) / k - odds
            ratio = ratio * step if count > mode else ratio / step
        return level <= ratio
    height, estimate = _libm("log", level), -gap * gap / (2 * variance)
    error = gap / variance * ((gap * (gap / 3 + 0.625) + 1 / 6) / variance + 0.5)
    if height < estimate - error or height > estimate + error:
        return height < estimate
    hits, misses, modal_hits, modal_misses = (
        float64(count + 1),
        float64(n - count + 1),
        float64(mode + 1),
        float64(n - mode + 1),
    )
    exact = (mode + 0.5) * _libm("log", modal_hits / hits)
    exact += (n - mode + 0.5) * _libm("log", modal_misses / misses)
    exact += (count - mode) * _libm("log", misses * chance / (hits * miss))
    exact = exact + _stirling(modal_hits) + _stirling(modal_misses)
    return not height > exact + _stirling(hits) + _stirling(misses)


@algorithm
def _binomial_by_rejection(source: RandomSource, n: Scalar, chance: Scalar) -> Scalar:
    """BTPE, of Kachitvichyanukul and Schmeiser (1988).

    Its envelope is a triangle, with a parallelogram over each side and two exponential tails.
    """
    miss, peak = 1.0 - chance, n * chance + chance
    mode = int64(peak)
    radius = floor(2.195 * sqrt(n * chance * miss) - 4.6 * miss) + 0.5
    middle, shoulder = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    left, right = middle - radius, middle + radius
    rise, fall = (peak - left) / (peak - left * chance), (right - peak) / (right * miss)
    rise, fall = rise * (1.0 + rise / 2), fall * (1.0 + fall / 2)
    body = radius * (1.0 + 2.0 * shoulder)
    with_left = body + shoulder / rise
    while True:
        area, level = unit(source) * (with_left + shoulder / fall), unit(source)
        if area <= radius:
            return int64(floor(middle - radius * level + area))
        if area <= body:
            place = left + (area - radius) / shoulder
            level = level * shoulder + 1.0 - abs(mode - place + 0.5) / radius
        elif area <= with_left:
            place, level = left + _libm("log", level) / rise, level * (area - body) * rise
        else:
            place, level = right - _libm("log", level) / fall, level * (area - with_left) * fall
        if (level <= 1 if area <= body else 0 <= place < n + 1) and _is_under_binomial(
            level, int64(place), mode, n, chance
        ):
            return int64(place)


@algorithm
def binomial(source: RandomSource, chance: Scalar, n: Scalar) -> Scalar:
    rarer = chance if chance <= 0.5 else 1.0 - chance
    if rarer * n <= _MOST_BY_INVERSION:
        count = _binomial_by_inversion(source, n, rarer)
    else:
        count = _binomial_by_rejection(source, n, rarer)
    return count if chance <= 0.5 else n - count


@method("binomial", of=(RandomState,))
def _binomials(
    source: RandomSource, /, n: ArrayLike, p: ArrayLike, size: ShapeLike | None = None
) -> Operand:
    return sampled(lambda *x: binomial(source, *x), INT, size, *binomial_parameters(n, p))
