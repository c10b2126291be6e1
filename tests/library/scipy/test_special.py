"""`scipy.special` and `scipy.stats`."""

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal, sample
from scipy import special, stats
from tiers import sweep

import malt

EDGES = [0.0, -0.0, 0.5, 1.5, -2.5, 1.0, -1.0, 2.0, 2.675, 1e-9, 125.0, np.inf, -np.inf, np.nan]
UNARY = "erf erfc erfinv erfcinv gamma gammaln psi expit logit log_expit ndtr ndtri".split()
UNARY += "log_ndtr entr cbrt exp2 exp10 expm1 log1p".split()
BINARY = "xlogy xlog1py rel_entr huber".split()


@sweep("dtype", ["f4", "f8"], quick=["f8"])
def test_special_ufuncs(dtype):
    unary, binary = (tuple(getattr(special, name) for name in names) for names in (UNARY, BINARY))

    def run(x):
        return [f(x) for f in unary] + [f(x[:, None], x) for f in binary]

    tails = [1e-300, 1e-30, 1e-4, 0.499999, 0.9, -29.5, -40.25]
    x = np.concatenate([EDGES, tails, np.linspace(-0.99, 0.99, 23)]).astype(dtype)
    for name, got, want in zip(UNARY + BINARY, malt.compile(run)(x), run(x)):
        assert got.dtype == want.dtype
        limits = np.finfo(dtype)
        np.testing.assert_allclose(got, want, 2000 * limits.eps, limits.tiny, err_msg=name)
    assert "erf" in str(refusal(lambda z: special.erf(z), 1j))


@pytest.mark.slow
def test_softmax_and_logsumexp():
    def run(x):
        return (
            (special.softmax(x, 1), special.log_softmax(x), special.logsumexp(x)),
            (special.logsumexp(x, 1, keepdims=True), special.logsumexp(x, 0, b=abs(x[0]))),
        )

    check_both(run, (sample((3, 5), "f4") * 40,), rtol=ROUNDING)


def test_logsumexp_of_extremes():
    rows = [[-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [0, -50], [1000, 1000], []]
    calls = [(np.array(row, float),) for row in rows]
    check(lambda x: special.logsumexp(x), *calls, dynamic=True, rtol=ROUNDING)


@sweep("name", ["pdf", "logpdf", "cdf", "sf", "logcdf", "ppf"], quick=["pdf"])
def test_the_normal_distribution(name):
    method = getattr(stats.norm, name)

    def f(x, scale):
        return method(x), method(x[0], 1, scale), method(0.25, loc=x.astype(np.float32), scale=x)

    x = np.array([0.5, -2, 0, 1, 0.01, 30, np.nan, -np.inf])
    check_both(f, (x, 2), (x, -1), rtol=1e-11)
