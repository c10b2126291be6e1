"""Matrix and tensor products agree with NumPy, by loops and by BLAS."""

import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, sample
from tiers import sweep


def operands(*shapes, dtype=np.float64):
    return tuple(sample(shape, dtype, seed) for seed, shape in enumerate(shapes))


def products(a, b, v):
    return a @ b, a @ v, v @ b, v @ v, b.T @ a.T, np.vdot(v, v), np.outer(v, b)


@pytest.mark.slow
def test_matrix_products_of_every_size():
    sizes = (3, 4, 2), (1, 1, 1), (0, 3, 2), (2, 0, 3), (2, 3, 0), (150, 140, 130)
    calls = [operands((m, k), (k, n), k) for m, k, n in sizes]
    check(
        products,
        *calls,
        operands((2, 3), (2, 3), 3),
        dynamic=True,
        raises=ValueError,
        rtol=ROUNDING,
    )
    check(products, calls[0], calls[3], calls[-1], dynamic=False, rtol=ROUNDING)


@sweep("dtype", [bool, np.int8, np.float16, np.float32, np.complex128], quick=[np.int8])
def test_matrix_products_of_other_dtypes(dtype):
    check(products, operands((17, 16), (16, 18), 16, dtype=dtype), rtol=ROUNDING)


@pytest.mark.slow
def test_blas_reads_any_layout():
    def views(a, b):
        return a[::2] @ b, a[:, ::-1] @ b, a.T[1:] @ a, a[:, 2:] @ b[2:, 0], a @ b.astype(np.int32)

    a, b = operands((140, 130), (130, 9))
    check(views, (a, b), (np.asfortranarray(a), b), dynamic=True, rtol=ROUNDING)


@pytest.mark.slow
def test_stacks_and_out():
    def stacked(a, b, out):
        np.matmul(out, b[0], out=out)
        return a @ b, a @ b[0], np.dot(a, b), a @ b[0, 0], b[0, 0] @ b, np.dot(2, b)

    check_both(stacked, operands((2, 1, 3, 4), (5, 4, 4), (2, 4)), rtol=ROUNDING)
    check(lambda a: a @ np.float64(2), operands(3), raises=ValueError)


def test_long_sums_stay_accurate():
    def sums(a):
        return a.sum(), a.sum(1), a[:, :5].sum(0), a.T.sum(0, keepdims=True)

    check_both(sums, (np.full((3, 300_001), 0.1, np.float32),), rtol=ROUNDING)


@pytest.mark.slow
def test_tensor_products():
    def tensors(a, b):
        return (
            (np.tensordot(a, b), np.tensordot(a, b, ([2, 1], [1, 0])), np.tensordot(b, b, 0)),
            (np.inner(a, b), np.inner(b[0], b[0]), np.kron(a, b), np.kron(b.T, 2)),
            (np.vecdot(a, b), np.vecdot(b, b, axis=0), np.matvec(a, b[0]), np.vecmat(b.T[0], a)),
            np.linalg.multi_dot([b[0], b.T, b, b.T]),
        )

    good, bad = operands((2, 3, 4), (3, 4)), operands((2, 3, 4), (3, 5))
    calls = [good, bad, operands((0, 3, 4), (3, 4))]
    check(tensors, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)
    check(tensors, operands((2, 3, 2), (3, 2), dtype=np.complex64), rtol=ROUNDING)


@pytest.mark.slow
def test_cross():
    def crosses(a, b):
        return np.cross(a, b), np.cross(a[0], b), np.cross(a.T, b, 0, axisc=0)

    check_both(crosses, operands((5, 3), 3), operands((5, 4), 4), raises=ValueError, rtol=ROUNDING)
    check(crosses, operands((2, 3), 3, dtype=np.int8), operands((5, 2), 2), rtol=ROUNDING)


@pytest.mark.slow
def test_einsum():
    def sums(a, b, v):
        return (
            (np.einsum("bij,jk->bki", a, b), np.einsum("...j,j", a, v), np.einsum("i,i", v, v)),
            (np.einsum("bij,bkj->bik", a, a), np.einsum("ij,ij->j", b, b), np.einsum("i,j", v, v)),
            (np.einsum("ii", b), np.einsum("ijk->j", a), np.einsum("i,ij,jk,k->", v, b, b, v)),
            (np.einsum(a, [..., 0], b, [0, 1], [1, ...]), np.einsum("jj,j->j", b, v)),
        )

    shapes = [((2, 3, 4), (4, 4), 4), ((0, 3, 2), (2, 2), 1), ((2, 3, 4), (4, 4), 3)]
    check(
        sums, *(operands(*each) for each in shapes), dynamic=True, raises=ValueError, rtol=ROUNDING
    )
    calls = [operands(*shapes[0], dtype=dtype) for dtype in (np.int8, bool, np.complex64)]
    check(sums, *calls, rtol=ROUNDING)


def test_einsum_gives_views_and_takes_out():
    def write(a, out):
        np.einsum("ii->i", a)[:] = 0
        np.einsum("ij,kj", a, a, out=out, optimize=True)
        return np.einsum("ba", a), np.einsum("ij->i", a, dtype=complex)

    check(write, operands((3, 3), (3, 3)), rtol=ROUNDING)


@pytest.mark.parametrize("subscripts", ["i", "ij->k", "ij->ii", "ij,j", "i$", "...i->i", "ii"])
def test_bad_subscripts(subscripts):
    check(lambda a: np.einsum(subscripts, a), operands((2, 3)), raises=ValueError)
