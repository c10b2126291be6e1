"""The distributions of `np.random` whose draws are vectors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.ir.dtypes import FLOAT, INT
from malt.library.core import scalar_math
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import ArrayLike, ShapeLike, as_array, as_shape
from malt.library.numpy.random import legacy
from malt.library.numpy.random.distributions import binomial_memo, parameter, standard
from malt.library.numpy.random.sources import draw, draw_into, method
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, refuse
from malt.tracing.core.scalar import Scalar, Size, as_scalar
from malt.tracing.values.random_source import RandomSource


def _rows(
    size: ShapeLike | None, length: Size, dtype: np.dtype, fill: Callable[[Array], object]
) -> Array:
    """An array of vectors in C order, each of which is zero until `fill` has had it."""
    shape = () if size is None else as_shape(size)
    result = nests.allocate([*shape, length], dtype)
    nests.fill(result, lambda *_: 0)
    nests.for_each(shape, lambda *index: fill(result.pick(dict(enumerate(index)))))
    return result


@method("multivariate_normal")
def _multivariate_normal(
    source: RandomSource, /, mean: ArrayLike, cov: ArrayLike, size: ShapeLike | None = None
) -> Array:
    centre, spread = as_array(mean, FLOAT), as_array(cov, FLOAT)
    if (centre.ndim, spread.ndim) != (1, 2):
        fail(ValueError, "mean must be 1 dimensional, and cov 2 dimensional")
    (length,) = centre.sizes
    check(spread.shape == (length, length), ValueError, "cov must be square, and as long as mean")
    shape = (*(() if size is None else as_shape(size)), length)
    if source.is_legacy:
        draws = legacy.randn(source, *shape)
    else:
        draws = standard(source, "normal", shape)
    left, values, right = np.linalg.svd(spread)
    return draws @ (np.sqrt(values)[:, None] * (right if source.is_legacy else left.T)) + centre


def _draws_for_nothing() -> bool:
    """Whether this version's legacy `multinomial` takes a draw for a count that must be 0."""
    used, fresh = np.random.RandomState(0), np.random.RandomState(0)
    used.multinomial(1, [0, 1])
    return used.random() != fresh.random()


_DRAWS_FOR_NOTHING = _draws_for_nothing()


@algorithm
def _share_out(source: RandomSource, trials: Scalar, chances: Array, counts: Array) -> None:
    rest = scalar_math.float64(1)
    for k in range(len(chances) - 1):
        if _DRAWS_FOR_NOTHING or (trials > 0 and chances[k] != 0):
            counts[k] = legacy.binomial(source, chances[k] / rest, trials)
            trials -= counts[k]
        if trials <= 0:
            break
        rest -= chances[k]
    counts[len(chances) - 1] = max(trials, 0)


@method("multinomial")
def _multinomial(
    source: RandomSource, /, n: ArrayLike, pvals: ArrayLike, size: ShapeLike | None = None
) -> Array:
    chances, trials = parameter("pvals", pvals, "in [0, 1]"), parameter("n", n, dtype=INT)
    if np.ndim(chances) != 1 or np.ndim(trials):
        refuse(
            "`multinomial` is supported for one `n` and a vector of chances", "call it in a loop"
        )
    chances = nests.copy(as_array(chances))
    (length,) = chances.sizes
    check((trials >= 0) & (length > 0), ValueError, "`n` must be non-negative, `pvals` not empty")
    check(np.sum(chances[:-1]) <= 1 + 1e-12, ValueError, "sum(pvals[:-1]) > 1.0")
    if source.is_legacy:
        return _rows(
            size, length, INT, lambda row: _share_out(source, as_scalar(trials), chances, row)
        )
    given = (chances, length, binomial_memo())
    return _rows(
        size, length, INT, lambda row: draw_into(source, "multinomial", trials, row, *given)
    )


@algorithm
def _normalised_gammas(gamma: Callable[[Scalar], Scalar], weights: Array, row: Array) -> None:
    total = scalar_math.float64(0)
    for k in range(len(row)):
        row[k] = gamma(weights[k])
        total += row[k]
    row *= 1 / total


@algorithm
def _broken_stick(source: RandomSource, weights: Array, later: Array, row: Array) -> None:
    """For weights so small that every gamma variate could underflow."""
    if len(row) and later[0] > 0:
        rest = scalar_math.float64(1)
        for k in range(len(row) - 1):
            share = draw(source, "beta", FLOAT, weights[k], later[k + 1])
            row[k] = rest * share
            rest *= 1.0 - share
            if later[k + 1] == 0:
                break
        row[len(row) - 1] = rest


@method("dirichlet")
def _dirichlet(source: RandomSource, /, alpha: ArrayLike, size: ShapeLike | None = None) -> Array:
    weights = as_array(alpha, FLOAT)
    if weights.ndim != 1:
        fail(ValueError if weights.ndim else TypeError, "`alpha` must be a vector")
    (length,) = weights.sizes
    is_bad = weights <= 0 if source.is_legacy else weights < 0
    check(~np.any(is_bad), ValueError, "alpha <= 0" if source.is_legacy else "alpha < 0")

    def gamma(shape: Scalar) -> Scalar:
        if source.is_legacy:
            return legacy.standard_gamma(source, shape)
        return draw(source, "standard_gamma", FLOAT, shape)

    def by_gammas() -> Array:
        return _rows(size, length, FLOAT, lambda row: _normalised_gammas(gamma, weights, row))

    def by_betas() -> Array:
        later = as_array(np.cumsum(weights[::-1]))[::-1]
        return _rows(size, length, FLOAT, lambda row: _broken_stick(source, weights, later, row))

    return by_gammas() if source.is_legacy else branch(np.all(weights < 0.1), by_betas, by_gammas)
