"""Kernels and derivatives get plain numbers where an operand is known at compile time."""

import numpy as np
from oracle import ROUNDING, check

import malt


def test_a_complex_number_with_one_known_part():
    check(lambda x: np.sign(complex(0.0, x)), (2.0,), rtol=ROUNDING)
    check(lambda x: np.sqrt(complex(x, np.inf)), (2.0,), rtol=ROUNDING)


def test_a_tangent_through_a_choice_that_is_known():
    along = malt.compile(lambda t: malt.jvp(lambda x: np.maximum(x, 1.0), (0.5,), (t,)))
    assert along(2.0) == (1.0, 0.0)
