"""New arrays, ranges and grids, against NumPy."""

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal, sample, summable
from tiers import sweep

MATRICES = [(sample((3, 4)),), (sample((0, 2)),), (sample((4, 3)).T,)]


@pytest.mark.slow
def test_filled_arrays():
    def filled(a, n):
        return (
            np.zeros((n, 2), int, order="f"),
            np.ones_like(a, shape=(2, n)),
            np.full_like(a, n),
            np.full((2, n), [[[1.5]]]),
            np.eye(n, 3, -1),
            np.identity(n, bool),
        )

    check(filled, (sample((3, 4)), 2), dynamic=False)
    check(
        filled, *[(a, n) for (a,) in MATRICES for n in (2, 0, -1)], dynamic=True, raises=ValueError
    )


def test_filling_with_none_is_refused():
    refusal(lambda a: np.full_like(a, None), sample(2))


def test_arrays_from_sequences():
    def built(a, n):
        return np.array([[n, 1.5], [True, 2]]), np.array([a, a], np.float32), np.array(n, ndmin=2)

    check_both(built, (sample(3), 2), (sample(0), 2))
    calls = [(sample(2), sample(2)), (sample(2), sample(3))]
    check(lambda a, b: np.array([a, b]), *calls, raises=ValueError)


@pytest.mark.slow
def test_conversions_copy_only_when_numpy_does():
    def convert(a):
        np.asarray(a, order="F")[:1] = 1
        np.ascontiguousarray(a)[-1:] = 2
        a.astype(float, copy=False)[:, :1] = 3
        np.array(a)[...] = 4
        return np.array(a, copy=False, order="C")

    calls = [*MATRICES, (sample((4, 4))[::2],), (sample((1, 4)),)]
    check(convert, *calls, dynamic=True, raises=ValueError)


def test_float64_rounds_to_float16_once():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[:0x7C01].astype(float)
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate(
        [ties, np.nextafter(ties, 0), -np.nextafter(ties, 1e9), [1e300, np.nan]]
    )
    check(lambda a: a.astype(np.float16), (values,))


def test_fill_and_copyto():
    def overwrite(a, b):
        np.copyto(a, a[::-1])
        np.copyto(a, 2, where=a > 0)
        a[0].fill(b[0])

    check(
        overwrite, (sample((3, 2)), sample(1)), (sample((3, 2)), sample((2, 2))), raises=ValueError
    )
    check(lambda a: np.copyto(a, 1.5), (sample(2, int),), raises=TypeError)
    check(lambda a: np.copyto(a, 1, where=a), (sample(2),), raises=TypeError)


def test_arange():
    def ranges(start, stop, step):
        return np.arange(start, stop, step), np.arange(start, stop, step, dtype=np.float32)

    floats = [(0.1, 5.0, 0.3), (5.0, 0.0, -1.5), (1.0, 0.0, 1.0), (0.0, 1.0, np.inf)]
    check(
        ranges, *floats, (0.0, np.nan, 1.0), (0.0, 1.0, 0.0), raises=(ValueError, ZeroDivisionError)
    )
    check(ranges, (0, 7, 2), (7, 0, -3), (3, 3, 1), (0, 1, 0), raises=ZeroDivisionError)
    check(lambda n: np.arange(n, 5, dtype=np.int8), (1,), (300,), (-300,), raises=OverflowError)


@pytest.mark.parametrize("kind", [float, np.float32, int])
def test_linspace_is_exact(kind):
    def spaced(start, stop, n):
        return (
            np.linspace(start, stop, n, retstep=True),
            np.linspace(start, stop, n, endpoint=False),
            np.linspace(start, stop, n, dtype=int),
            np.linspace([start, stop], 3, n, axis=1),
        )

    calls = [(0.1, 7.3, 11), (1, 1, 4), (0, 5e-324, 5), (2, -1, 2), (1, 2, -1)]
    check(spaced, *[(kind(a), kind(b), n) for a, b, n in calls], raises=ValueError)


def test_linspace_of_fewer_than_two_samples():
    check(lambda n: np.linspace(2, 3, n, retstep=True), (0,), (1,))


def test_logarithmic_ranges():
    def spaced(end, n):
        return np.logspace(0, end, n, base=[2, 3]), np.geomspace(end, 8 * end, n)

    check(spaced, (2.0, 4), (-1.0, 1), (1.0, 0), (0.0, 3), raises=ValueError, rtol=ROUNDING)


def test_grids_from_slices():
    def grids(start, stop, n):
        return (
            np.mgrid[0:n, 5:0:-2],
            np.mgrid[start : stop : n * 1j, 0:1:3j],
            np.ogrid[:n, start:stop:0.5],
            np.mgrid[start : stop : n * 1j],
            np.mgrid[:n],
        )

    check(grids, (0.1, 7.3, 6), (2.0, -1.0, 1), (2.0, 3.0, 0), (0.0, 1.0, -1), raises=ValueError)


@pytest.mark.slow
def test_concatenation_by_slices():
    def joined(a, n):
        return np.r_[n, a, 1:n, 0:1:3j], np.c_[a, a], np.r_["0,2", a, a], np.r_[a[np.s_[n:]], 2]

    check_both(joined, (sample(3, np.float32), 2), (sample(0, np.float32), 0))
    assert "matrix" in str(refusal(lambda a: np.r_["r", a], sample(2)))


@pytest.mark.slow
def test_coordinate_grids():
    def grids(x, y):
        return (
            np.meshgrid(x, y),
            np.meshgrid(x, y, 2, indexing="ij", sparse=True),
            np.indices((len(x), len(y))),
            np.indices(y.shape, float, sparse=True),
            np.ix_(x > 0, y),
            np.vander(x),
            np.vander(y, 3, increasing=True),
        )

    check_both(grids, (sample(3), sample(4, np.int8)), (sample(0), sample(1, np.int8)))


@sweep("dtype", [float, bool], quick=[float])
def test_diagonals_and_triangles(dtype):
    def parts(a, k):
        return (
            (np.triu(a, k), np.tril(a[None], k), np.tri(*a.shape, k)),
            (np.diag(a, k), np.diag(a[:, 0], k), np.diagflat(a), a.trace(k)),
            (np.triu_indices(len(a), k), np.tril_indices_from(a, k), np.diag_indices(len(a))),
        )

    calls = [(summable(shape, dtype), k) for shape, k in [((3, 4), 1), ((5, 2), -7), ((0, 3), 0)]]
    check(parts, calls[0], dynamic=False)
    check(parts, *calls, dynamic=True)


def test_writing_diagonals():
    def write(a, b):
        np.fill_diagonal(a, 7)
        np.fill_diagonal(b, [1, 2, 3], wrap=True)

    check(write, *[(sample(s), sample(s)) for s in [(3, 3), (8, 2), (2, 5), (2, 0)]], dynamic=True)
    check(lambda a: np.diag(a).fill(0), (sample((2, 2)),), raises=ValueError)
