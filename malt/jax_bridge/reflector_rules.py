"""JAX's primitives that make or apply Householder reflectors: QR, and reductions to a band.

Each calls the LAPACK routine that JAX does, in the same precision, so that signs and pivots agree.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from jax import lax

from malt.jax_bridge.application import Application
from malt.jax_bridge.derivative_rules import derived
from malt.jax_bridge.linalg_rules import copy_for_lapack
from malt.jax_bridge.rules import Results, rule
from malt.library.numpy.linalg import decompositions, lapack
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.scalar import minimum


def _orthogonal(a: Array, routine: str) -> str:
    return ("un" if a.dtype.kind == "c" else "or") + routine


@rule("geqrf", when_empty=True, own_derivative=True)
def _reflectors(application: Application, a: Array) -> list[Array]:
    def factorise(matrix: Array, scale: Array) -> None:
        lapack.call_with_workspace(
            "geqrf", *matrix.sizes, *lapack.stored(matrix), scale, writes=[matrix, scale]
        )

    results = [copy_for_lapack(a), nests.allocate(application.shape_of(1), a.dtype)]
    lapack.for_each_matrix(factorise, *results)
    return results


def _pivoted(a: Array, leading: Array) -> list[Array]:
    """Reflectors, columns counted from 1, and scales. Columns marked as `leading` come first."""
    *batch, rows, columns = a.sizes
    is_complex = a.dtype.kind == "c"
    spaces = [nests.allocate([2 * columns + 1], np.finfo(a.dtype).dtype)] if is_complex else []

    def factorise(matrix: Array, order: Array, scale: Array) -> None:
        lapack.call_with_workspace(
            "geqp3",
            *(rows, columns, *lapack.stored(matrix), order, scale),
            writes=[matrix, order, scale],
            last=spaces,
        )

    scales = nests.allocate([*batch, minimum(rows, columns)], a.dtype)
    results = [copy_for_lapack(a), lapack.result(leading, lapack.INTEGER), scales]
    lapack.for_each_matrix(factorise, *results)
    return results


@rule("geqp3", when_empty=True, own_derivative=True)
def _pivoted_reflectors(
    application: Application, a: Array, leading: Array, **_: object
) -> list[Array]:
    return _pivoted(a, leading)


def _multiply_reflectors(matrix: Array, scale: Array) -> None:
    lapack.call_with_workspace(
        _orthogonal(matrix, "gqr"),
        *(*matrix.sizes, scale.sizes[0], *lapack.stored(matrix), scale),
        writes=[matrix],
    )


@rule("householder_product", when_empty=True, own_derivative=True)
def _householder_product(application: Application, a: Array, scales: Array) -> Array:
    lapack.for_each_matrix(_multiply_reflectors, q := copy_for_lapack(a), nests.copy(scales))
    return q


@rule("qr", when_empty=True)
def _qr(
    application: Application, a: Array, *, pivoting: bool, full_matrices: bool, **_: object
) -> Results:
    if not pivoting:
        return decompositions.qr(a, "complete" if full_matrices else "reduced")

    def factorise(a: Array) -> Sequence[Value]:
        free = nests.generate(application.shape_of(2), lambda *_: 0)
        reflectors, order, scales = _pivoted(a, free)
        q = lapack.allocate(application.shape, a.dtype)
        nests.fill(q.narrow(a.ndim - 1, 0, scales.sizes[-1]), reflectors.load)
        lapack.for_each_matrix(_multiply_reflectors, q, scales)
        r = decompositions.triangles(reflectors.narrow(a.ndim - 2, 0, q.sizes[-1]), a.dtype, True)
        # Without rows, JAX gives zeros for the order of the columns.
        return [q, r, lapack.result((order - 1) * (a.sizes[-2] > 0), np.dtype(np.int32))]

    return derived(
        "qr",
        application,
        [a],
        factorise,
        lambda x: lax.linalg.qr(x, pivoting=True, full_matrices=full_matrices),
    )


@rule("ormqr", when_empty=True, own_derivative=True)
def _apply_reflectors(
    application: Application, a: Array, scales: Array, c: Array, *, left: bool, transpose: bool
) -> Array:
    adjoint = "C" if a.dtype.kind == "c" else "T"

    def multiply(matrix: Array, reflectors: Array, scale: Array) -> None:
        lapack.call_with_workspace(
            _orthogonal(a, "mqr"),
            *("L" if left else "R", adjoint if transpose else "N", *matrix.sizes, scale.sizes[0]),
            *(*lapack.stored(reflectors), scale, *lapack.stored(matrix)),
            writes=[matrix, reflectors],
        )

    product = copy_for_lapack(c)
    lapack.for_each_matrix(multiply, product, copy_for_lapack(a), nests.copy(scales))
    return product


@rule("hessenberg", own_derivative=True)
def _hessenberg(application: Application, a: Array) -> list[Array]:
    size = a.sizes[-1]

    def reduce(matrix: Array, scale: Array) -> None:
        lapack.call_with_workspace(
            "gehrd", size, 1, size, *lapack.stored(matrix), scale, writes=[matrix, scale]
        )

    results = [copy_for_lapack(a), nests.allocate(application.shape_of(1), a.dtype)]
    lapack.for_each_matrix(reduce, *results)
    return results


@rule("tridiagonal", own_derivative=True)
def _tridiagonal(application: Application, a: Array, *, lower: bool) -> list[Array]:
    def reduce(matrix: Array, *vectors: Array) -> None:
        lapack.call_with_workspace(
            "hetrd" if a.dtype.kind == "c" else "sytrd",
            *("L" if lower else "U", a.sizes[-1], *lapack.stored(matrix), *vectors),
            writes=[matrix, *vectors],
        )

    results = [copy_for_lapack(a)]
    for number in (1, 2, 3):  # the diagonal, the one beside it, and the reflectors' scales
        dtype = application.outputs[number].dtype
        results.append(nests.allocate(application.shape_of(number), dtype))
    lapack.for_each_matrix(reduce, *results)
    return results
