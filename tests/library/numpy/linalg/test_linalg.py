"""`np.linalg` agrees with NumPy, in the signs of its vectors too."""

import numpy as np
import pytest
from numpy import linalg
from oracle import ROUNDING, check, check_both, definite, refusal, sample
from tiers import sweep

from malt.library.numpy.linalg import blas, lapack

DTYPES = [np.float32, np.complex64, np.complex128, np.int32]


def square_functions(a, b):
    return (
        (linalg.solve(a, b), linalg.inv(a), linalg.det(a), linalg.slogdet(a)),
        (linalg.cholesky(a), linalg.cholesky(a, upper=True)),
    )


@pytest.mark.slow
def test_square_systems():
    calls = [(definite((4, 4)), sample(4)), (definite((0, 0)), sample(0))]
    check_both(square_functions, *calls, rtol=ROUNDING)
    check(
        square_functions, (definite((2, 3, 3)), sample((4, 1, 3, 2))), dynamic=True, rtol=ROUNDING
    )


@sweep("dtype", DTYPES, quick=[np.complex64])
def test_square_systems_of_other_dtypes(dtype):
    check(square_functions, (definite((3, 3), dtype).T, sample((3, 2), dtype)), rtol=ROUNDING)


def test_errors_of_square_systems():
    singular, indefinite = np.ones((2, 2)), np.array([[1.0, 2.0], [2.0, 1.0]])
    matrices = singular, indefinite, sample((2, 3)), definite((3, 3))
    calls = [(a, sample(2)) for a in matrices]
    check(square_functions, *calls, dynamic=True, raises=(linalg.LinAlgError, ValueError))
    calls = [(sample(2), sample(2)), (np.eye(2, dtype=np.float16), sample(2))]
    check(square_functions, *calls, raises=(linalg.LinAlgError, TypeError))


def test_determinants_of_singular_and_pivoted_matrices():
    stack = np.stack([np.ones((3, 3)), np.eye(3)[::-1], sample((3, 3))])
    check(lambda a: (linalg.det(a), linalg.slogdet(a).sign), (stack,), (stack * 1j,), rtol=ROUNDING)


def decompositions(a):
    return (
        (linalg.qr(a), linalg.qr(a, "complete"), linalg.qr(a, "r")),
        (linalg.svd(a), linalg.svd(a, full_matrices=False), linalg.svdvals(a), linalg.pinv(a)),
    )


@pytest.mark.slow
def test_decompositions():
    shapes = (5, 3), (3, 5), (1, 1), (0, 3), (3, 0), (40, 30)
    check(decompositions, *((sample(shape),) for shape in shapes), dynamic=True, rtol=1e-9)
    calls = [(sample((2, 4, 3), np.complex64),), (sample((3, 4), np.float32),)]
    check(decompositions, *calls, rtol=ROUNDING)


def test_symmetric_eigenproblems():
    def spectra(a):
        return linalg.eigh(a), linalg.eigh(a, "U").eigenvectors, linalg.eigvalsh(a)

    calls = [(sample(shape),) for shape in [(4, 4), (0, 0), (2, 3)]]
    check(spectra, *calls, dynamic=True, raises=linalg.LinAlgError, rtol=ROUNDING)
    check(spectra, (sample((2, 3, 3), np.complex64),), rtol=ROUNDING)


@pytest.mark.slow
def test_general_eigenproblems():
    def spectra(a):
        values, vectors = linalg.eig(a)
        return values, vectors, np.abs(linalg.eigvals(a)).sum(), vectors[:, np.argsort(values)]

    matrices = (
        sample((5, 5)),
        np.triu(sample((3, 3))),
        np.eye(0),
        sample((2, 3)),
        np.diag([1, np.inf]),
    )
    check(
        spectra, *((a,) for a in matrices), dynamic=True, raises=linalg.LinAlgError, rtol=ROUNDING
    )
    stacks = sample((2, 4, 4), np.float32), sample((3, 3), np.complex64), sample((2, 2), int)
    check(lambda a: linalg.eig(a), *((a,) for a in stacks), rtol=ROUNDING)


@pytest.mark.slow
def test_least_squares():
    def fit(a, b):
        return linalg.lstsq(a, b), linalg.lstsq(a, b[:, 0], rcond=0.5)

    shapes = (6, 3), (3, 6), (3, 3), (0, 2), (2, 0)
    calls = [(sample(shape), sample((shape[0], 2), seed=1)) for shape in shapes]
    check(
        fit,
        *calls,
        (sample((4, 2)), sample((3, 2))),
        dynamic=True,
        raises=linalg.LinAlgError,
        rtol=ROUNDING,
    )
    check(fit, (sample((5, 2), np.complex64), sample((5, 3), np.float32)), rtol=ROUNDING)


@pytest.mark.slow
def test_polyfit():
    def fit(x, y, degree):
        return np.polyfit(x, y, degree), np.polyfit(x, y, 1, full=True, w=x * x)

    x = np.linspace(1, 2, 9)
    calls = [(x, sample(9), 2), (x, sample(9), -1), (x, sample(8), 1)]
    check(fit, *calls, dynamic=True, rtol=1e-9, raises=(TypeError, ValueError))
    check(fit, (np.arange(9), sample((9, 2)), 3), rtol=1e-9)


@pytest.mark.slow
def test_ranks_powers_and_conditions():
    def measures(a):
        powers = [linalg.matrix_power(a, n) for n in (0, 1, 5, -2)]
        return powers, linalg.matrix_rank(a), linalg.matrix_rank(a[0], 1.0), linalg.cond(a)

    check(measures, (sample((2, 3, 3)),), (sample((3, 3), np.int64),), rtol=1e-9)
    calls = [(np.ones((3, 4)),), (np.ones((0, 4)),)]
    check(lambda a: linalg.matrix_rank(a), *calls, dynamic=True, rtol=ROUNDING)


@pytest.mark.slow
def test_vector_norms():
    def norms(x):
        each = [linalg.norm(x, order, axis=-1) for order in (None, 0, 1, 3, np.inf, -np.inf)]
        return each, linalg.norm(x), linalg.norm(x, keepdims=True), linalg.vector_norm(x, ord=1)

    check(norms, (sample(5),), (sample(0),), dynamic=True, raises=ValueError, rtol=ROUNDING)
    calls = [(sample((2, 3), dtype),) for dtype in (np.float32, np.complex64, np.int8)]
    check(norms, *calls, rtol=ROUNDING)


@pytest.mark.slow
def test_matrix_norms():
    def norms(x):
        each = [linalg.norm(x, order, (2, 0)) for order in ("fro", "nuc", 1, -1, 2, np.inf)]
        return each, linalg.matrix_norm(x, keepdims=True)

    check_both(norms, (sample((2, 3, 4)),), rtol=ROUNDING)
    check(lambda x: linalg.norm(x, "fro"), (sample(3),), (sample((2, 2, 2)),), raises=ValueError)


def test_unsupported_options_are_named():
    assert "hermitian" in str(refusal(lambda a: linalg.svd(a, hermitian=True), np.eye(2)))
    assert "raw" in str(refusal(lambda a: linalg.qr(a, "raw"), np.eye(2)))


@pytest.mark.slow
def test_scipys_blas_and_lapack_serve_where_numpy_has_none(monkeypatch):
    monkeypatch.setattr(blas, "_IS_NUMPYS", False)
    for module in (blas, lapack):
        monkeypatch.setattr(module, "INTEGER", np.dtype(np.int32))

    def routines(a):
        square = a @ a.T
        solved = np.linalg.solve(square, a), np.linalg.inv(square), np.linalg.det(a / 9)
        spectra = np.linalg.eigvalsh(square), np.linalg.svd(a, compute_uv=False)
        fitted = np.linalg.lstsq(a[:, :9], a[0])[0]
        return solved, spectra, fitted, np.linalg.cholesky(square), abs(np.linalg.qr(a)[1])

    a = sample((70, 70)) + 9 * np.eye(70)
    assert "cython_lapack" in check(routines, (a,), rtol=1e-8).lower(a).mlir


@sweep("case", ["3 2 f8", "1 1 f4", "7 37 c16"], quick=["3 2 f8"])
def test_stacks_of_small_systems(case):
    def run(a, b):
        return linalg.slogdet(a), linalg.solve(a, b[::-1])

    size, width, dtype = case.split()
    a, b = sample((20, int(size), int(size)), dtype), sample((int(size), int(width)), dtype)
    odd, singular = a.copy(), a.copy()
    odd[3] *= 1e-30
    odd[4, 0] *= 1e-12
    odd[5, 0, 0], singular[7, :, -1] = np.nan, 0
    calls = (a, b), (odd, b), (singular, b), (a, b * np.inf)
    check(run, *calls, raises=linalg.LinAlgError, rtol=ROUNDING)


@pytest.mark.slow
def test_lapack_decides_what_is_singular():
    def run(a):
        return [linalg.det(each) == 0 for each in a]

    rows = sample((200, 2, 3), int)
    check(run, (np.concatenate([rows, rows[:, :1] * 3 - rows[:, 1:]], axis=1) / 10,))
