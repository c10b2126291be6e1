"""Sparse products and splines run without the interpreter, and so have gradients."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse
from oracle import ROUNDING, assert_same, check, compare, sample
from tiers import sweep

import malt

DENSE = sample((5, 7)) * sample((5, 7), bool, seed=1)
KNOTS = np.array([0.0, 0.5, 1.5, 2.0, 3.5, 4.0])
HEIGHTS = np.array([1.0, 3.0, -1.0, 0.5, 2.0, 1.0])
POINTS = np.array([-1.0, 0.0, 0.2, 0.5, 1.7, 3.99, 4.0, 6.0, np.nan])


def products(a, x, y, block):
    return a @ x, y @ a, a.dot(block), block.T[:, :5] @ a, a.shape, a.nnz


@sweep("kind", ["csr_matrix", "csc_array", "csr_array", "csc_matrix"], quick=["csr_matrix"])
def test_products_have_scipys_bits(kind):
    compiled = malt.compile(products, nopython=True)
    for dense in DENSE, np.zeros((5, 7)), (10 * DENSE).astype(np.int32):
        args = getattr(scipy.sparse, kind)(dense), sample(7), sample(5), sample((7, 3))
        assert_same(compiled(*args), products(*args))
    assert compiled.stats.compilations + compiled.stats.cache_hits == 2
    with pytest.raises(ValueError, match="dimension mismatch"):
        compiled(args[0], sample(6), *args[2:])


def test_the_three_arrays_are_the_matrixs_own():
    def f(a):
        for row in range(a.shape[0]):
            for k in range(a.indptr[row], a.indptr[row + 1]):
                a.data[k] *= row + a.indices[k]
        return a @ np.ones(7)

    mine, theirs = scipy.sparse.csr_array(DENSE), scipy.sparse.csr_array(DENSE)
    assert_same(malt.compile(f, nopython=True)(mine), f(theirs))
    assert_same(mine.toarray(), theirs.toarray())


def replaces_data(a):
    a.data = 2 * a.data


def sets_a_diagonal(a):
    a.setdiag(9.0)


def sets_an_item(a):
    a[0, 6] = a[4, 0] = a[1, 1] = 5.0


def calls_a_method_unbound(a):
    scipy.sparse.csr_array.setdiag(a, 9.0, 1)


CHANGES = [replaces_data, sets_a_diagonal, sets_an_item, calls_a_method_unbound]


@pytest.mark.filterwarnings("ignore")
@sweep("change", CHANGES, quick=[sets_a_diagonal])
def test_a_matrix_that_the_interpreter_changes(change):
    def f(a, x):
        before = a @ x
        change(a)
        return before, a @ x

    got = malt.compile(f)(scipy.sparse.csr_array(DENSE), sample(7))
    assert_same(got, f(scipy.sparse.csr_array(DENSE), sample(7)))


def test_an_array_that_is_updated_by_a_matrix():
    def f(dense, a):
        dense += a
        return dense

    a = scipy.sparse.csr_array(DENSE)
    assert_same(malt.compile(f)(np.ones((5, 7)), a), f(np.ones((5, 7)), a))


def test_a_global_matrix_that_changes_between_calls():
    matrix = scipy.sparse.csr_array(DENSE)
    compiled = malt.compile(lambda x: matrix @ x)
    compiled(sample(7))
    matrix.data = -matrix.data
    assert_same(compiled(sample(7)), matrix @ sample(7))


def test_a_gradient_through_a_product():
    matrix = scipy.sparse.csr_array(DENSE)
    got = malt.grad(lambda x: np.sum((matrix @ x) ** 2))(sample(7))
    assert_same(got, 2 * DENSE.T @ DENSE @ sample(7), rtol=ROUNDING)


SPLINES = {
    "cubic": lambda: scipy.interpolate.CubicSpline(KNOTS, HEIGHTS),
    "bounded": lambda: scipy.interpolate.CubicSpline(KNOTS, HEIGHTS, extrapolate=False),
    "periodic": lambda: scipy.interpolate.CubicSpline(KNOTS, HEIGHTS, bc_type="periodic"),
    "vector": lambda: scipy.interpolate.PchipInterpolator(KNOTS, sample((6, 2))),
    "falling": lambda: scipy.interpolate.PPoly(sample((3, 5)), KNOTS[::-1].copy()),
    "b": lambda: scipy.interpolate.make_interp_spline(KNOTS, HEIGHTS),
    "b of vectors": lambda: scipy.interpolate.make_interp_spline(KNOTS, sample((6, 2)), k=2),
    "linear b": lambda: scipy.interpolate.make_interp_spline(KNOTS, HEIGHTS, k=1),
}


@sweep("name", SPLINES, quick=["cubic"])
def test_splines(name):
    spline = SPLINES[name]()

    def f(x):
        return spline(x), spline(x[2]), spline(1), spline(x[:-1], 1), spline(x[:-1], nu=2)

    check(f, (POINTS,), rtol=ROUNDING, nopython=True)


@pytest.mark.slow
def test_a_spline_that_only_scipy_can_evaluate():
    spline = scipy.interpolate.CubicSpline(KNOTS, HEIGHTS * 1j)
    compare(spline, malt.compile(lambda x: spline(x)), (POINTS,))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cubic", "b"])
def test_a_gradient_through_a_spline(name):
    spline = SPLINES[name]()
    got = malt.grad(lambda x: np.sum(spline(x)))(POINTS[:-1])
    assert_same(got, spline(POINTS[:-1], 1), rtol=ROUNDING)
