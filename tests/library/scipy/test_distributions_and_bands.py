"""The parts of SciPy that sit in inner loops run without the interpreter."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.special
import scipy.stats
from oracle import ROUNDING, check, check_both, sample
from tiers import sweep

import malt

POINTS = np.array([-np.inf, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0, 7.5, np.nan])
SHAPES = {
    "cauchy": [()],
    "expon": [()],
    "gamma": [(0.5,), (1.0,), (3.0,), (-1.0,)],
    "halfnorm": [()],
    "lognorm": [(0.7,), (0.0,)],
    "uniform": [()],
}


@sweep("name", SHAPES, quick=["gamma"])
def test_continuous_densities(name):
    distribution = getattr(scipy.stats, name)

    def f(x, shapes, scale):
        return distribution.logpdf(x, *shapes), distribution.pdf(x, *shapes, 0.5, scale=scale)

    calls = [(POINTS, shapes, scale) for shapes in SHAPES[name] for scale in (2.0, 0.0)]
    check(f, *calls, rtol=ROUNDING, nopython=True)


def test_discrete_masses():
    def f(k, mu, n, p):
        poisson, binom = scipy.stats.poisson, scipy.stats.binom
        return poisson.logpmf(k, mu), poisson.pmf(k[4], mu=mu, loc=1), binom.logpmf(k, n, p)

    calls = [(POINTS, 2.5, 3, 0.3), (POINTS, 0.0, 0, 1.0), (POINTS, -1.0, 2, 1.5)]
    check(f, *calls, rtol=ROUNDING, nopython=True)


def test_a_density_has_a_gradient():
    slope = malt.grad(lambda a: scipy.stats.gamma.logpdf(2.0, a))(3.0)
    assert slope == pytest.approx(np.log(2.0) - scipy.special.digamma(3.0))


@sweep("counts", [(1, 1), (2, 1), (0, 0)], quick=[(1, 1)])
def test_banded_systems(counts):
    def f(bands, sides):
        return scipy.linalg.solve_banded(counts, bands, sides)

    def system(size, *more):
        bands = sample((sum(counts) + 1, size))
        bands[counts[1]] += 5
        return bands, sample((size, *more), seed=1)

    singular = 0 * system(4)[0], sample(4)
    misfit = system(4)[0], sample(3)
    calls = [system(6), system(1), system(2), system(5, 2), singular, misfit]
    raises = (np.linalg.LinAlgError, ValueError)
    check(f, *calls, raises=raises, rtol=ROUNDING, dynamic=True, nopython=True)


def test_trapezoids():
    def f(y, x):
        cumulative = scipy.integrate.cumulative_trapezoid
        return scipy.integrate.trapezoid(y, x), cumulative(y, x, initial=0), cumulative(y, dx=0.5)

    calls = [(sample(n), sample(n, seed=1)) for n in (5, 1, 0)]
    check(f, *calls, raises=ValueError, rtol=ROUNDING, dynamic=True, nopython=True)


def test_any_compiled_ufunc_runs_its_own_loop():
    def f(x):
        total = 0.0
        for v in x:
            total += scipy.special.jv(2, v)
        table = scipy.special.jv(np.arange(3)[:, None], x[::2])
        return total, table, scipy.special.airy(x), scipy.special.i0e(x.astype(np.float32))

    check_both(f, (sample(6),), (sample(0),), nopython=True)
