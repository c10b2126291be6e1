"""The slopes of the functions of `scipy.special` that run through their C loops."""

import numpy as np
import pytest
import scipy.special
from oracle import assert_same
from tiers import sweep

import malt
from malt.library.scipy.special_slopes import _SLOPES

POINTS = np.array([0.2, 0.5, 0.9])


@sweep("name", _SLOPES, quick=["j0"])
def test_by_the_last_argument(name):
    function = getattr(scipy.special, name)
    others = (1.5, 2.5)[: function.nin - 1]
    got = malt.grad(lambda x: np.sum(function(*others, x)))(POINTS)
    want = (function(*others, POINTS + 1e-6) - function(*others, POINTS - 1e-6)) / 2e-6
    assert_same(got, want, rtol=1e-7)


@pytest.mark.slow
def test_a_second_derivative():
    got = malt.grad(malt.grad(lambda x: scipy.special.j0(x)))(1.3)
    assert got == pytest.approx(scipy.special.jvp(0, 1.3, 2))


def test_an_order_has_no_slope():
    with pytest.raises(malt.CompileError, match=r"jv` has no derivative by its argument 1"):
        malt.grad(lambda v: scipy.special.jv(v, 2.0))(1.0)
