"""Reshaping, joining, splitting, repeating and padding, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from oracle import check, refusal, sample, summable
from tiers import sweep

CALLS = [
    (summable((3, 4)), 1),
    (summable((5, 2)), -7),
    (summable((1, 1)), 0),
    (summable((0, 3)), 2),
    (summable((4, 3)).T, 2),
]


def check_matrices(function, raises=()):
    check(function, CALLS[0], dynamic=False)
    check(function, *CALLS[:4], dynamic=True, raises=raises)


@pytest.mark.slow
def test_reshape_gives_a_view_exactly_when_numpy_does():
    def increment(a, rows, columns):
        reshaped = a.reshape(rows, columns, -1)
        reshaped += 1
        return reshaped

    base, parts = sample((4, 4, 6)), [slice(None), slice(2), slice(None, None, -2), slice(1)]
    views = [base[key] for key in itertools.product(parts, repeat=3)]
    shapes = [(1, 1), (2, 1), (2, 2), (4, 2), (1, 3), (8, 3), (-1, 2)]
    calls = [(view, *shape) for view in views for shape in shapes]
    check(increment, *calls, dynamic=True, raises=ValueError)


@sweep("order", "CFAK", quick="CK")
def test_flattening(order):
    def flatten(a, value):
        a.flatten(order)[:1] = 9
        a.ravel(order)[1:2] = value
        return a.ravel(order)

    check(flatten, *CALLS, (sample((4, 6))[::2, ::-1], 3), dynamic=True)


def test_memory_order_of_unknown_strides_is_refused():
    assert "order" in str(refusal(lambda a: a.ravel("K"), sample((4, 6)).T[::2]))


@pytest.mark.slow
def test_fortran_ordered_input():
    def rearranged(a):
        return (
            np.roll(a, 1, 0),
            np.pad(a, 1),
            np.tile(a, 2),
            np.insert(a, 1, 0, 1),
            np.vstack([a, a]),
        )

    check(rearranged, (sample((4, 3)).T,), dynamic=True)


def test_moving_axes():
    def views(a, k):
        return (
            (np.rot90(a, k), np.fliplr(a), np.flipud(a), np.flip(a), np.matrix_transpose(a)),
            (np.moveaxis(a[None], 0, -1), np.rollaxis(a[None], 2), np.expand_dims(a, (0, 2))),
            (np.atleast_3d(a), np.squeeze(a[None], 0), a.reshape(-1, order="F")),
            (np.broadcast_arrays(a, k, a[:, :1]), np.broadcast_shapes(a.shape, (2, 1, 1))),
        )

    check_matrices(views)


def test_numpy_scalars_stay_scalars():
    check(lambda x: (x.squeeze(), x.transpose(), x.reshape(()), x.reshape(1)), (np.float32(2),))


@pytest.mark.slow
def test_joining():
    def joined(a, k):
        return (
            (np.concatenate([a, a > 0]), np.concatenate((a.astype(np.float32), 1.5), None)),
            (np.stack([a, a], -1), np.hstack([a, a]), np.vstack([a, a.sum(0)]), np.append(a, k)),
            (np.block([[a, a], [a, 2 * a]]), np.block([k, a[:, 0]]), np.column_stack([a, a[:, 0]])),
        )

    check_matrices(joined)
    check(lambda a, k: np.stack([a, a[:1]]), *CALLS, dynamic=True, raises=ValueError)


def test_joining_casts_straight_to_the_output():
    def join(a, out):
        return np.concatenate([a, a * 0.0], out=out, casting="unsafe")

    calls = [(np.array([2**53 + 1]), np.zeros(2, int)), (np.array([1]), np.zeros(3, int))]
    check(join, *calls, raises=ValueError)


@pytest.mark.slow
def test_splitting():
    def pieces(a, k):
        np.array_split(a, 2, 1)[0][...] = 0
        return np.split(a, [1, k]), np.hsplit(a, np.arange(k)), np.dsplit(a[None], 1)

    check_matrices(pieces)
    check(
        lambda a, k: (np.array_split(a, k), np.vsplit(a, k)),
        *CALLS,
        dynamic=True,
        raises=ValueError,
    )
    check(lambda a: np.unstack(a, axis=1), (sample((2, 3)),))


def test_windows():
    def windows(a, k):
        sums = sliding_window_view(a, (1, 2)).sum((2, 3))
        return sliding_window_view(a, k, 1), sums, as_strided(a, a.shape[::-1], a.strides[::-1])

    check_matrices(windows, raises=ValueError)
    check(lambda a: sliding_window_view(a, 2).fill(0), (sample(3),), raises=ValueError)


@pytest.mark.slow
def test_repeating():
    def repeated(a, k):
        return (
            (np.repeat(a, 2), a.repeat(k, axis=0), np.repeat(a, np.arange(a.shape[1]), 1)),
            (np.tile(a, k), np.tile(a, (2, 1, k)), np.resize(a, (k, 5))),
        )

    check_matrices(repeated, raises=ValueError)
    counts = [[1, 2], [1, -1], [3], [1, 2, 3], [1.0, 2.0]]
    calls = [(sample(2), np.array(n)) for n in counts]
    check(lambda a, n: np.repeat(a, n), *calls, dynamic=True, raises=(TypeError, ValueError))


def test_roll():
    check_matrices(lambda a, k: (np.roll(a, k), np.roll(a, k, 0), np.roll(a, (k, -1), (0, 1))))


@sweep("dtype", [float, np.uint8, bool], quick=[float])
def test_diff(dtype):
    def differences(a):
        return np.diff(a), np.diff(a, 2, axis=0), np.diff(a, prepend=0, append=a)

    check(differences, *[(sample(s, dtype),) for s in [(3, 4), (1, 0)]], dynamic=True)


@pytest.mark.slow
def test_deleting():
    def shortened(a, k):
        return (
            (np.delete(a, k), np.delete(a, [0, k], 0), np.delete(a, slice(k, None, 2))),
            (np.delete(a, a[:, 0] > 0, 0), np.ediff1d(a, to_end=k)),
        )

    check_matrices(shortened, raises=IndexError)
    trimmed = [(np.array(values, int),) for values in ([0, 1, 0, 2, 0], [0, 0], [])]
    check(lambda a: (np.trim_zeros(a), np.trim_zeros(a, "f")), *trimmed, dynamic=True)


@pytest.mark.slow
def test_inserting():
    def lengthened(a, k):
        return np.insert(a, k, a[:, 0], 1), np.insert(a, [k, 0, k], [1, 2, 3])

    check_matrices(lengthened, raises=IndexError)


@sweep(
    "mode",
    ["constant", "edge", "wrap", "reflect", "symmetric", "mean", "linear_ramp"],
    quick=["constant", "reflect"],
)
def test_pad(mode):
    check(
        lambda a, k: np.pad(a, ((k, 9), (2, 0)), mode), *CALLS[:4], dynamic=True, raises=ValueError
    )


def test_pad_settings():
    def padded(a):
        return (
            np.pad(a, 1, constant_values=((1, 2), (3, 4))),
            np.pad(a, 1, constant_values=-1),
            np.pad(a, (1, 2), "maximum", stat_length=2),
        )

    check(padded, (sample((3, 4), np.uint8),))
    check(lambda a: np.pad(a, 1, "edge", constant_values=1), (sample(2),), raises=ValueError)
    assert "odd" in str(refusal(lambda a: np.pad(a, 1, "reflect", reflect_type="odd"), sample(2)))
