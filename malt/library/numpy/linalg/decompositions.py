"""The Cholesky, QR, symmetric eigenvalue and singular value decompositions.

Each calls the LAPACK routine that NumPy does, so that the signs of vectors agree.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from malt.ir.dtypes import FLOAT, part_of
from malt.library.core.coercion import ArrayLike, as_array
from malt.library.core.registry import implements
from malt.library.numpy.linalg import decomposition_rules as rules
from malt.library.numpy.linalg import lapack
from malt.library.numpy.linalg.routines.reflectors import set_identity
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import Verbatim, check, fail, refuse
from malt.tracing.core.derivatives import with_rule
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Size,
    cast,
    maximum,
    minimum,
    select,
    static,
)

_QRResult: Any = type(np.linalg.qr(np.eye(1)))
_EighResult: Any = type(np.linalg.eigh(np.eye(1)))
_SVDResult: Any = type(np.linalg.svd(np.eye(1)))


def triangles(stack: Array, dtype: np.dtype, upper: bool) -> Array:
    def element(*index: Size) -> NumberLike:
        row, column = index[-2:]
        inside = row <= column if upper else column <= row
        return select(inside, cast(stack.load(*index), dtype), 0)

    return nests.generate(stack.sizes, element)


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: Condition = False) -> Array:
    a, upper = lapack.square_matrices(a), static(upper, "`upper`")
    return as_array(with_rule(lambda a: [_cholesky(a, upper)], [a], rules.cholesky(upper))[0])


def _cholesky(a: Array, upper: bool) -> Array:
    working, dtype = lapack.dtypes(a)
    factors = lapack.column_major(a, working)

    def factorise(matrix: Array) -> None:
        status = lapack.call(
            "potrf", "U" if upper else "L", a.sizes[-1], *lapack.stored(matrix), writes=[matrix]
        )
        check(status == 0, LinAlgError, Verbatim("Matrix is not positive definite"))

    lapack.for_each_matrix(factorise, factors)
    return triangles(factors, dtype, upper)


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Array | tuple[Array, ...]:
    if mode in ("raw", "full", "f", "economic", "e"):
        refuse(f"`qr` is not supported with `mode={mode!r}`", "use 'reduced', 'complete' or 'r'")
    if mode not in ("reduced", "complete", "r"):
        fail(ValueError, f"Unrecognized mode '{mode}'")
    factors = with_rule(lambda a: _qr(a, mode), [lapack.matrices(a)], rules.qr(mode))
    return as_array(factors[0]) if mode == "r" else _QRResult(*factors)


def _qr(a: Array, mode: str) -> list[Array]:
    (*batch, rows, columns), (working, dtype) = a.sizes, lapack.dtypes(a)
    count = minimum(rows, columns)
    width = rows if mode == "complete" else count
    factors, scales = lapack.column_major(a, working), nests.allocate([*batch, count], working)

    def factorise(matrix: Array, scale: Array) -> None:
        lapack.call_with_workspace(
            "geqrf", rows, columns, *lapack.stored(matrix), scale, writes=[matrix, scale]
        )

    lapack.for_each_matrix(factorise, factors, scales)
    r = triangles(factors.narrow(a.ndim - 2, 0, width), dtype, upper=True)
    if mode == "r":
        return [r]

    def multiply_reflectors(matrix: Array, reflectors: Array, scale: Array) -> None:
        nests.fill(matrix.narrow(1, 0, count), reflectors.load)
        name = "ungqr" if working.kind == "c" else "orgqr"
        lapack.call_with_workspace(
            name, rows, width, count, *lapack.stored(matrix), scale, writes=[matrix]
        )

    q = lapack.allocate([*batch, rows, width], working)
    lapack.for_each_matrix(multiply_reflectors, q, factors, scales)
    return [lapack.result(q, dtype), r]


def _symmetric_eigenproblem(a: ArrayLike, triangle: str, job: str) -> Sequence[Array]:
    if triangle.upper() not in ("L", "U"):
        fail(ValueError, "UPLO argument must be 'L' or 'U'")
    rule = rules.eigh(triangle.upper())
    found = with_rule(lambda a: _eigh(a, triangle, job), [lapack.square_matrices(a)], rule)
    return [as_array(each) for each in found]


def _eigh(a: Array, triangle: str, job: str) -> list[Array]:
    working, dtype = lapack.dtypes(a)
    vectors = lapack.column_major(a, working)
    values = nests.allocate(a.sizes[:-1], part_of(working))
    name, spaces = ("heevd", [FLOAT]) if working.kind == "c" else ("syevd", [])

    def decompose(matrix: Array, spectrum: Array) -> None:
        status = lapack.call_with_workspace(
            name,
            *(job, triangle.upper(), a.sizes[-1], *lapack.stored(matrix), spectrum),
            writes=[matrix, spectrum],
            spaces=[*spaces, lapack.INTEGER],
        )
        check(status == 0, LinAlgError, Verbatim("Eigenvalues did not converge"))

    lapack.for_each_matrix(decompose, vectors, values)
    values = lapack.result(values, part_of(dtype))
    return [values, lapack.result(vectors, dtype)] if job == "V" else [values]


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> tuple[Array, ...]:
    return _EighResult(*_symmetric_eigenproblem(a, UPLO, "V"))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    return _symmetric_eigenproblem(a, UPLO, "N")[0]


@implements(np.linalg.svd)
def svd(
    a: ArrayLike, full_matrices: Condition = True, compute_uv: Condition = True
) -> Array | tuple[Array, ...]:
    job = "N"
    if static(compute_uv, "`compute_uv`"):
        job = "A" if static(full_matrices, "`full_matrices`") else "S"
    factors = with_rule(lambda a: _svd(a, job), [lapack.matrices(a)], rules.svd())
    return as_array(factors[0]) if job == "N" else _SVDResult(*factors)


def _svd(a: Array, job: str) -> list[Array]:
    (*batch, rows, columns), (working, dtype) = a.sizes, lapack.dtypes(a)
    count = minimum(rows, columns)
    shapes: dict[str, list[tuple[Size, Size]]] = {
        "N": [(1, 1), (1, 1)],
        "A": [(rows, rows), (columns, columns)],
        "S": [(rows, count), (count, columns)],
    }
    lefts, rights = (lapack.allocate([*batch, *shape], working) for shape in shapes[job])
    values = nests.allocate([*batch, count], part_of(working))
    spaces = [nests.allocate([8 * count], lapack.INTEGER)]
    if working.kind == "c":
        each = 7 if job == "N" else 5 * count + 2 * maximum(rows, columns) + 7
        spaces.insert(0, nests.allocate([count * each + 1], FLOAT))

    def decompose(matrix: Array, left: Array, spectrum: Array, right: Array) -> None:
        for vectors in (left, right):  # LAPACK leaves them unset for an empty matrix
            set_identity(vectors)
        status = lapack.call_with_workspace(
            "gesdd",
            *(job, rows, columns, *lapack.stored(matrix), spectrum),
            *(*lapack.stored(left), *lapack.stored(right)),
            writes=[matrix, left, spectrum, right],
            last=spaces,
        )
        check(status == 0, LinAlgError, Verbatim("SVD did not converge"))

    lapack.for_each_matrix(decompose, lapack.column_major(a, working), lefts, values, rights)
    values = lapack.result(values, part_of(dtype))
    if job == "N":
        return [values]
    return [lapack.result(lefts, dtype), values, lapack.result(rights, dtype)]


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Array:
    return as_array(svd(x, compute_uv=False))
