"""Every way of picking elements, to read and to write, against NumPy."""

import numpy as np
import pytest
from oracle import check, refusal, sample, summable

CALLS = [
    (summable((3, 4)), 1),
    (summable((5, 2)), -7),
    (summable((5, 2)), -2),
    (summable((1, 1)), 0),
    (summable((0, 3)), 2),
    (summable((6, 8))[::2, ::-2], 2),
]


def slices(a, k):
    return a[k:], a[:k:-1], a[:: k or 1, k:-k], a[None, ..., k:, None], a[-(2**63) : 2**63 - 1]


def integers(a, k):
    return a[k], a[k, k], a[k, k, ...], a[np.array(k)], a.item(k), a.item(0, k)


def integer_arrays(a, k):
    deep = a[None]
    return a[[k, 0]], a[[[0], [k]], [0, k]], deep[:, [0], None, [k]], deep[0, :, [k]], a[[]]


def masks(a, k):
    return a[a > 0], a[:, a.sum(0) > 0], a[a.sum(1) > 0, ::-1], a[None][:, a > 0], a[k > 0]


def overlapping_stores(a, k):
    a[1:] = a[:-1]
    a[::-1] = a
    a[:, ::-1] += a
    a[k] = a[None, 0]


def stores_through_arrays(a, k):
    a[[0, 0, k]] = [[1], [2], [3]]
    a[[0, 0], [0, 0]] += 1


def stores_through_masks(a, k):
    a[a > 1] = k
    a[a < 0] = a[a < 0] * 2
    a[a.sum(1) > 0] = a.sum(0)


def list_through_a_mask(a, k):
    a[np.arange(a.size).reshape(a.shape) <= k] = [1, 2]


def taking(a, k):
    return (
        (np.take(a, k), a.take([k, 0], 1), np.take(a, [[k]], 0, mode="wrap")),
        (np.take(a, [k, 99], mode="clip"), np.take_along_axis(a, (a > 0) * k, 1)),
    )


def putting(a, k):
    np.put(a, [0, k, 2], [1, 2])
    a.put([k, 50], 5, mode="wrap")
    np.put_along_axis(a, (a[:, :1] > 0) * k, 9, 1)


def putting_by_masks(a, k):
    np.place(a, a > 0, [1, 2, k])
    np.putmask(a, a < 0, a * 2)
    np.putmask(a, a > 1, [1, 2, 3])


def finding(a, k):
    found = np.argwhere(a > 0), np.flatnonzero(a > 0), np.argwhere(k), np.extract(a > 0, a)
    return found, np.compress([0, 1], a, 1)


def choosing(a, k):
    chosen = np.choose((a > 0) * k, [a, 2]), np.choose(k, a, mode="wrap")
    return chosen, np.select([a > 1, a < 0], [a, k], -1)


def converting_places(a, k):
    return (
        (np.unravel_index(k, a.shape), np.unravel_index([k, 0], a.shape, order="F")),
        np.ravel_multi_index((k, [0, 9]), a.shape, mode=("raise", "clip")),
    )


def reading_flat(a, k):
    items = a.flat[k], a.flat[1:k], a.flat[[k, 0]], a.flat[a.ravel() > 0]
    return items, len(a.flat), sum(a.flat), np.max(a.flat), a.flat == a.flat[0]


def writing_flat(a, k):
    a.flat = [k, 2, 3]
    a.flat[::2] = [5, 6]
    a.flat[k] += 1


@pytest.mark.parametrize(
    ("function", "raises"),
    [
        (slices, ()),
        (integers, IndexError),
        (integer_arrays, IndexError),
        (masks, ()),
        (overlapping_stores, IndexError),
        (stores_through_arrays, IndexError),
        (stores_through_masks, ()),
        (list_through_a_mask, ValueError),
        (taking, IndexError),
        (putting, IndexError),
        (putting_by_masks, ()),
        (finding, IndexError),
        (choosing, ValueError),
        (converting_places, ValueError),
        (reading_flat, IndexError),
        (writing_flat, IndexError),
    ],
)
def test_indexing(function, raises):
    check(function, CALLS[0], dynamic=False)
    is_basic = function in (slices, integers, overlapping_stores, reading_flat, writing_flat)
    check(function, *(CALLS if is_basic else CALLS[:-1]), dynamic=True, raises=raises)


def test_a_list_that_is_too_deep():
    def store(a, k):
        a[k] = [[1]]

    check(store, CALLS[0], dynamic=False, raises=ValueError)
    check(store, *CALLS[:-1], dynamic=True, raises=(IndexError, ValueError))


@pytest.mark.parametrize("function", [overlapping_stores, stores_through_masks, writing_flat])
def test_fortran_ordered_and_read_only_arrays(function):
    frozen = summable((3, 4))
    frozen.flags.writeable = False
    check(function, (summable((4, 3)).T, 1), (frozen, 1), raises=ValueError)


def test_arrays_without_axes():
    def update(a):
        a[...] += 1
        return a[()], a[...], a[None], a[a > 0], a.flat[0], np.take(a, 0)

    check(update, (np.array(1.5),), (np.array(-3.0),))


def test_layout_attributes():
    def layout(a, k):
        flags = a.flags.c_contiguous, a.flags["F_CONTIGUOUS"], a.flags.writeable, np.isfortran(a.T)
        return flags, a.strides, a[::2, None].strides

    check(layout, *CALLS[:4], CALLS[-1], dynamic=True)

    def freeze(a):
        a.flags.writeable = False

    assert "flags" in str(refusal(freeze, sample(2)))


@pytest.mark.slow
def test_views_share_memory():
    def reinterpret(a, k):
        a.view(np.int64)[...] &= 2**63 - 1
        a.view()[:1] = k
        z = a * 1j
        z.real, z.imag = a, k
        return z, np.float32(k).view(np.int32), (a > 0).view(np.uint8), a.view(np.uint16)

    check(reinterpret, *CALLS, dynamic=True, raises=ValueError)
    assert "wider" in str(refusal(lambda a: a.view(complex), sample(2)))


def test_questions_about_dtypes():
    def ask(a, k):
        return (
            (np.result_type(a, k), np.can_cast(a, int), np.issubdtype(a.dtype, np.floating)),
            (np.finfo(a.sum()).eps, np.iinfo(k).max, np.iscomplexobj(a), np.isrealobj([k, 1])),
        )

    check(ask, (sample(2, np.float32), 1), (sample(2, complex), np.int8(1)))


@pytest.mark.parametrize("dtype", [float, complex, int, bool])
def test_storing_none(dtype):
    def f(x, i):
        x[i] = None if i else 1
        x[:i] = None

    check(
        f, (np.ones(3, dtype), 0), (np.ones(3, dtype), 1), raises=TypeError if dtype is int else ()
    )


def test_a_store_checks_its_index_before_its_value():
    def store(u, i, value):
        u[i] = value

    calls = [(np.zeros(2, np.uint8), i, value) for i in (1, 2) for value in (-1, 3)]
    check(store, *calls, raises=(IndexError, OverflowError))


def test_sparse_masks():
    x = np.zeros((20, 1000))
    x.flat[[0, 63, 64, 999, 1000, 7777, -1]] = 1, 2, 3, 4, 5, np.nan, 7
    check(lambda x: (x[x != 0], np.flatnonzero(x[::-1])), (x,), (x * 0,), (x - 1,))
