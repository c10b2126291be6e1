"""The results of SciPy's commonest functions go straight on into machine code."""

import math

import pytest
import scipy.integrate
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.stats
from oracle import ROUNDING, check, sample
from tiers import sweep

SOS = scipy.signal.butter(2, 0.3, output="sos")
CALLS = {
    "brentq": lambda x: scipy.optimize.brentq(math.cos, 0, 3 + x[0] * 0),
    "ridder": lambda x: scipy.optimize.ridder(math.cos, 0, 3 + x[0] * 0, xtol=1e-9),
    "quad": lambda x: scipy.integrate.quad(math.sin, 0, x[0])[0],
    "simpson": lambda x: scipy.integrate.simpson(x, dx=0.5),
    "number": lambda x: scipy.stats.t.cdf(x[0], 3),
    "array": lambda x: scipy.stats.poisson.ppf(0.9, mu=x * x)[1],
    "lfilter": lambda x: scipy.signal.lfilter(x[:2], 2.0, x)[3],
    "sosfiltfilt": lambda x: scipy.signal.sosfiltfilt(SOS, x)[3],
    "savgol": lambda x: scipy.signal.savgol_filter(x, 5, 2)[3],
    "gaussian": lambda x: scipy.ndimage.gaussian_filter(x.reshape(4, 5), 1.5)[1, 1],
}


@sweep("name", CALLS, quick=["quad"])
def test_arithmetic_on_a_result_is_no_call(name):
    call = CALLS[name]
    compiled = check(lambda x: 2 * call(x) + 1, (sample(20),), rtol=ROUNDING)
    assert sum(compiled.stats.python_calls.values()) == 1


@pytest.mark.slow
def test_other_arguments_give_other_types():
    def f(x):
        root, report = scipy.optimize.brentq(math.cos, 0, 3 + x[0] * 0, full_output=True)
        return root, report.converged, scipy.signal.lfilter(x[:2] * 1j, 2.0, x)

    check(f, (sample(20),))
