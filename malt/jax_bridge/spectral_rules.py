"""JAX's eigenvalue and Schur decompositions of matrices that need not be symmetric."""

from __future__ import annotations

import numpy as np

from malt.jax_bridge.application import Application
from malt.jax_bridge.linalg_rules import copy_for_lapack, nan_if
from malt.jax_bridge.rules import rule
from malt.library.numpy.linalg import lapack
from malt.library.numpy.linalg.spectra import unpacked_vectors
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import refuse
from malt.tracing.core.scalar import Size, as_scalar, make_complex


def _room_for_values(a: Array) -> list[Array]:
    """For a real matrix, LAPACK gives the real and the imaginary parts apart."""
    return [nests.allocate(a.sizes[:-1], a.dtype) for _ in range(1 if a.dtype.kind == "c" else 2)]


def _room_for_vectors(a: Array, wanted: bool) -> Array:
    return lapack.allocate(a.sizes if wanted else [*a.sizes[:-2], 1, 1], a.dtype)


def _real_workspace(a: Array) -> list[Array]:
    """Only the complex routines take it."""
    if a.dtype.kind != "c":
        return []
    return [nests.allocate([2 * a.sizes[-1] + 1], np.finfo(a.dtype).dtype)]


def _job(wanted: bool) -> str:
    return "V" if wanted else "N"


@rule("eig", when_empty=True, own_derivative=True)
def _eig(
    application: Application,
    a: Array,
    *,
    compute_left_eigenvectors: bool,
    compute_right_eigenvectors: bool,
    **_: object,
) -> list[Array]:
    wanted, spaces = (compute_left_eigenvectors, compute_right_eigenvectors), _real_workspace(a)

    def decompose(matrix: Array, left: Array, right: Array, *values: Array) -> None:
        def converge() -> Size:
            return lapack.call_with_workspace(
                "geev",
                *(*map(_job, wanted), a.sizes[-1], *lapack.stored(matrix), *values),
                *(*lapack.stored(left), *lapack.stored(right)),
                writes=[matrix, left, right, *values],
                last=spaces,
            )

        status = nests.choose(as_scalar(np.all(np.isfinite(matrix))), converge, lambda: -1)
        nan_if(status != 0, left, right, *values)

    sides, parts = [_room_for_vectors(a, each) for each in wanted], _room_for_values(a)
    lapack.for_each_matrix(decompose, copy_for_lapack(a), *sides, *parts)
    vectors = [side for side, is_wanted in zip(sides, wanted) if is_wanted]
    if a.dtype.kind == "c":
        return [*parts, *vectors]
    values = nests.generate(a.sizes[:-1], lambda *i: make_complex(*(p.load(*i) for p in parts)))
    return [values, *(unpacked_vectors(each, parts[1]) for each in vectors)]


@rule("schur", when_empty=True, own_derivative=True)
def _schur(
    application: Application,
    a: Array,
    *,
    compute_schur_vectors: bool,
    sort_eig_vals: bool,
    **_: object,
) -> list[Array]:
    if sort_eig_vals:
        refuse("`schur` cannot sort eigenvalues, as it cannot in JAX")
    # What selects, counts and marks the eigenvalues to be sorted.
    selector, count, marks = (nests.allocate([1], lapack.INTEGER) for _ in range(3))
    spaces = [*_real_workspace(a), marks]

    def decompose(matrix: Array, basis: Array, *values: Array) -> None:
        status = lapack.call_with_workspace(
            "gees",
            *(_job(compute_schur_vectors), "N", selector, a.sizes[-1], *lapack.stored(matrix)),
            *(count, *values, *lapack.stored(basis)),
            writes=[matrix, basis, count, *values],
            last=spaces,
        )
        nan_if(status != 0, matrix, basis)

    form, vectors = copy_for_lapack(a), _room_for_vectors(a, compute_schur_vectors)
    lapack.for_each_matrix(decompose, form, vectors, *_room_for_values(a))
    return [form, vectors] if compute_schur_vectors else [form]
