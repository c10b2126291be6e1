"""`scipy.linalg` agrees with SciPy."""

import numpy as np
import scipy.linalg
from oracle import ROUNDING, check, definite, sample


def test_scipy_solvers():
    def solvers(a, b):
        lower = scipy.linalg.cholesky(a, lower=True)
        return (
            (lower, np.triu(scipy.linalg.cho_factor(a)[0]), scipy.linalg.solve_triangular(a, b)),
            scipy.linalg.cho_solve(scipy.linalg.cho_factor(a, lower=True), b),
            scipy.linalg.solve_triangular(lower, b, "C", lower=True, unit_diagonal=True),
        )

    matrices = definite((3, 3)), definite((2, 2)), np.ones((3, 3)), np.full((3, 3), np.nan)
    calls = [*((a, sample(3)) for a in matrices), (np.eye(0), sample(0))]
    check(solvers, *calls, dynamic=True, raises=(np.linalg.LinAlgError, ValueError), rtol=ROUNDING)
    for dtype in (np.complex64, np.int32):
        check(solvers, (definite((3, 3), dtype), sample((3, 2), np.float32)), rtol=1e-4)
