"""JAX's primitives for linear algebra and Fourier transforms. Where NumPy raises, they give NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from malt.jax_bridge.application import Application
from malt.jax_bridge.rules import rule
from malt.library.core.coercion import as_array, as_index
from malt.library.numpy.linalg import blas, decompositions, lapack
from malt.library.numpy.linalg.linear_systems import solved_triangular
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import refuse
from malt.tracing.core.scalar import Condition, Scalar, Size, as_scalar, cast, select


def _require_lapack_dtype(a: Array) -> None:
    if a.dtype not in blas.PREFIXES:
        refuse(f"linear algebra in `{a.dtype}` is not supported", "convert to float32 or float64")


def copy_for_lapack(a: Array) -> Array:
    _require_lapack_dtype(a)
    return lapack.column_major(a, a.dtype)


def nan_if(failed: Condition, *results: Array) -> None:
    """Fill the results of one call of LAPACK with NaN, in both parts if they are complex."""

    def spoil(result: Array) -> None:
        nan = complex(np.nan, np.nan) if result.dtype.kind == "c" else np.nan
        nests.fill(result, lambda *_: nan)

    nests.when(failed, lambda: list(map(spoil, results)))


@rule("cholesky", when_empty=True)
def _cholesky(application: Application, a: Array) -> Array:
    def factorise(matrix: Array) -> None:
        status = lapack.call("potrf", "L", a.sizes[-1], *lapack.stored(matrix), writes=[matrix])
        nests.when(status != 0, lambda: nests.fill(matrix, lambda *_: np.nan))

    lapack.for_each_matrix(factorise, factors := copy_for_lapack(a))
    return factors


@rule("cholesky_update", when_empty=True)
def _cholesky_update(application: Application, r: Array, vector: Array) -> Array:
    """Givens rotations move the vector into the rows of the factor, one after another."""
    factor, rest = nests.copy(r), nests.copy(vector)

    def absorb(row: Size) -> None:
        x, y = factor.load(row, row), rest.load(row)
        is_done = (x == 0) & (y == 0)
        length = select(is_done, cast(1, r.dtype), as_scalar(np.hypot(x, y)))
        # A rotation by nothing keeps the sign of the diagonal.
        cosine, sine = select(y == 0, cast(1, r.dtype), x / length), y / length

        def rotate(column: Size) -> None:
            upper, lower = factor.load(row, column), rest.load(column)
            factor.store([row, column], cosine * upper + sine * lower)
            rest.store([column], cosine * lower - sine * upper)

        nests.for_each(rest.sizes, rotate)

    nests.for_each(rest.sizes, absorb)
    return factor


@rule("symmetric_product", when_empty=True)
def _symmetric_product(
    application: Application, a: Array, c: Array, *, alpha: float, beta: float
) -> Array:
    return as_array(alpha * (a @ a.mT) + beta * c)


def _permutations(pivots: Array, size: Size) -> Array:
    """The orders of rows that sequences of swaps give."""
    result = nests.allocate([*pivots.sizes[:-1], size], lapack.INTEGER)
    nests.fill(result, lambda *index: index[-1])

    def swap(*index: Size) -> None:
        other = (*index[:-1], as_index(pivots.load(*index)))
        first, second = result.load(*index), result.load(*other)
        result.store(index, second)
        result.store(other, first)

    def swap_if_inside(*index: Size) -> None:
        pivot = as_index(pivots.load(*index))
        nests.when((pivot >= 0) & (pivot < size) & (index[-1] < size), lambda: swap(*index))

    nests.for_each(pivots.sizes, swap_if_inside)
    return result


@rule("lu", when_empty=True)
def _lu(application: Application, a: Array) -> list[Array]:
    def factorise(matrix: Array, swaps: Array) -> None:
        lapack.call("getrf", *matrix.sizes, *lapack.stored(matrix), swaps, writes=[matrix, swaps])
        nests.fill(swaps, lambda i: swaps.load(i) - 1)

    factors, pivots = copy_for_lapack(a), nests.allocate(application.shape_of(1), lapack.INTEGER)
    lapack.for_each_matrix(factorise, factors, pivots)
    return [factors, pivots, _permutations(pivots, a.sizes[-2])]


@rule("lu_pivots_to_permutation", when_empty=True)
def _pivots_to_permutation(
    application: Application, pivots: Array, *, permutation_size: Size
) -> Array:
    return _permutations(pivots, permutation_size)


@rule("triangular_solve", when_empty=True)
def _triangular_solve(
    application: Application,
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    _require_lapack_dtype(a)
    matrices = as_array(np.conjugate(a)) if conjugate_a else a
    is_turned = transpose_a == left_side
    matrices, lower = (matrices.mT, not lower) if is_turned else (matrices, lower)
    solutions = solved_triangular(matrices, b if left_side else b.mT, lower, unit_diagonal)
    return solutions if left_side else solutions.mT


def _nan_unless_finite(decompose: Callable[[Array], Sequence[Array]], a: Array) -> list[Array]:
    """Decompose the matrices that are finite, on which LAPACK converges."""
    finite, rank = as_array(np.all(np.isfinite(a), axis=(-2, -1))), a.ndim - 2

    def masked(array: Array, other: float) -> Array:
        def element(*index: Size) -> Scalar:
            return select(finite.load(*index[:rank]), array.load(*index), cast(other, array.dtype))

        return nests.generate(array.sizes, element)

    return [masked(each, np.nan) for each in decompose(masked(a, 0))]


def _require_whole_spectrum(subset: tuple[int, int] | None) -> None:
    if subset is not None:
        refuse("`subset_by_index` is not supported", "slice the whole decomposition")


@rule("eigh", when_empty=True)
def _eigh(
    application: Application,
    a: Array,
    *,
    lower: bool,
    subset_by_index: tuple[int, int] | None,
    **_: object,
) -> list[Array]:
    _require_whole_spectrum(subset_by_index)
    used = as_array(np.tril(a) if lower else np.triu(a))
    return _nan_unless_finite(lambda x: decompositions.eigh(x, "L" if lower else "U")[::-1], used)


@rule("svd", when_empty=True)
def _svd(
    application: Application,
    a: Array,
    *,
    full_matrices: bool,
    compute_uv: bool,
    subset_by_index: tuple[int, int] | None,
    **_: object,
) -> list[Array]:
    def decompose(x: Array) -> list[Array]:
        result = decompositions.svd(x, full_matrices, compute_uv)
        if isinstance(result, Array):
            return [result]
        u, values, vh = result
        return [values, u, vh]

    _require_whole_spectrum(subset_by_index)
    return _nan_unless_finite(decompose, a)


@rule("fft")
def _fft(
    application: Application, x: Array, *, fft_type: lax.FftType, fft_lengths: Sequence[Size]
) -> Array:
    transform = getattr(np.fft, f"{fft_type.name.lower()}n")
    return transform(x, tuple(fft_lengths), tuple(range(-len(fft_lengths), 0)))
