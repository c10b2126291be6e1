"""The triangular, banded and Cholesky solvers of `scipy.linalg`, for single matrices."""

from __future__ import annotations

from types import ModuleType

import numpy as np
from numpy.linalg import LinAlgError

from malt.ir.dtypes import FLOAT
from malt.library.core.coercion import ArrayLike, as_array
from malt.library.core.registry import implements, once_imported
from malt.library.numpy.arrays.reshaping import expand_dims
from malt.library.numpy.linalg import lapack
from malt.library.numpy.linalg.decompositions import cholesky, triangles
from malt.library.numpy.linalg.linear_systems import solved_triangular
from malt.library.numpy.linalg.products import adjoint
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, fail, refuse
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.scalar import static

TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def operands(check_finite: bool, *values: ArrayLike) -> list[Array]:
    """Column-major copies of a square matrix and of any right-hand sides, in one dtype."""
    matrix, *sides = arrays = [as_array(value) for value in values]
    if matrix.ndim != 2 or any(each.ndim not in (1, 2) for each in sides):
        refuse("`scipy.linalg` is supported only for single matrices", "loop over the stack")
    if any(array.dtype.itemsize < 4 for array in arrays):
        refuse("`scipy.linalg` is not supported for this dtype", "convert to float64")
    for array in arrays:
        if static(check_finite, "`check_finite`") and array.dtype.kind in "fc":
            check(np.isfinite(array).all(), ValueError, "array must not contain infs or NaNs")
    check(matrix.sizes[0] == matrix.sizes[1], ValueError, "expected square matrix")
    for each in sides:
        message = "shapes of a {} and b {} are incompatible"
        check(each.sizes[0] == matrix.sizes[0], ValueError, message, matrix.sizes, each.sizes)
    dtype = np.result_type(np.float32, *(array.dtype for array in arrays))
    return [lapack.column_major(a if a.ndim == 2 else expand_dims(a, 1), dtype) for a in arrays]


def _triangle(lower: bool) -> str:
    return "L" if static(lower, "`lower`") else "U"


def _solved(name: str, options: list[str], a: ArrayLike, b: ArrayLike, check_finite: bool) -> Array:
    matrix, sides = operands(check_finite, a, b)
    message = "singular matrix: resolution failed at diagonal {}"
    if is_differentiating() or current().options.standalone:  # from parts that serve these
        is_zero = np.diagonal(matrix) == 0
        if name == "trtrs" and options[2] == "N":
            check(
                ~is_zero.any() | (sides.size == 0),
                LinAlgError,
                message,
                np.sum(np.cumprod(~is_zero)),
            )
        lower = options[0] == "L"
        for turn in options[1] if name == "trtrs" else "NC" if lower else "CN":
            turned = matrix if turn == "N" else matrix.mT if turn == "T" else adjoint(matrix)
            sides = solved_triangular(turned, sides, lower == (turn == "N"), options[2:] == ["U"])
    else:
        stored = (*lapack.stored(matrix), *lapack.stored(sides))
        status = lapack.call(name, *options, *sides.sizes, *stored, writes=[sides])
        check((status == 0) | (sides.size == 0), LinAlgError, message, status - 1)
    return sides.pick({1: 0}) if as_array(b).ndim == 1 else sides


def _solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Array:
    if (trans := static(trans, "`trans`")) not in TRANSPOSITIONS:
        fail(ValueError, f"invalid value for `trans`: {trans!r}")
    diagonal = "U" if static(unit_diagonal, "`unit_diagonal`") else "N"
    options = [_triangle(lower), TRANSPOSITIONS[trans], diagonal]
    return _solved("trtrs", options, a, b, check_finite)


def _cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, *, check_finite: bool = True
) -> Array:
    factor, lower = c_and_lower
    return _solved("potrs", [_triangle(lower)], factor, b, check_finite)


def _factorised(a: ArrayLike, lower: bool, *, check_finite: bool) -> Array:
    (matrix,) = operands(check_finite, a)
    if is_differentiating():
        upper = _triangle(lower) == "U"
        return cholesky(matrix, upper=upper) + (
            np.tril(matrix, -1) if upper else np.triu(matrix, 1)
        )
    status = lapack.call(
        "potrf", _triangle(lower), matrix.sizes[0], *lapack.stored(matrix), writes=[matrix]
    )
    message = "{}-th leading minor of the array is not positive definite"
    check(status == 0, LinAlgError, message, status)
    return matrix


def _cholesky(a: ArrayLike, lower: bool = False, *, check_finite: bool = True) -> Array:
    factor = _factorised(a, lower, check_finite=check_finite)
    return triangles(factor, factor.dtype, upper=_triangle(lower) == "U")


def _solve_banded(
    l_and_u: tuple[int, int], ab: ArrayLike, b: ArrayLike, *, check_finite: bool = True
) -> Array:
    (lower, upper), bands, given = (
        static(l_and_u, "the numbers of bands"),
        as_array(ab),
        as_array(b),
    )
    is_plain = (bands.dtype, given.dtype, bands.ndim) == (FLOAT, FLOAT, 2) and given.ndim in (1, 2)
    if is_differentiating():
        refuse("`scipy.linalg.solve_banded` has no derivative", "use `solve` on the full matrix")
    if not is_plain or min(lower, upper) < 0:
        refuse("`solve_banded` is not supported for these arguments", "pass float64 matrices")
    for array in (bands, given) if static(check_finite, "`check_finite`") else ():
        check(np.isfinite(array).all(), ValueError, "array must not contain infs or NaNs")
    size, count = given.sizes[0], lower + upper + 1
    check(bands.sizes[1] == size, ValueError, "shapes of ab and b are not compatible.")
    check(bands.sizes[0] == count, ValueError, "invalid values for the numbers of diagonals")
    sides = lapack.column_major(given if given.ndim == 2 else expand_dims(given, 1), FLOAT)

    def by_lapack() -> None:
        if lower == upper == 1:
            parts = [nests.copy(each) for each in (bands[2, :-1], bands[1], bands[0, 1:])]
            stored = (*parts, *lapack.stored(sides))
            status = lapack.call("gtsv", *sides.sizes, *stored, writes=[sides, *parts])
        else:
            factors, pivots = (
                lapack.allocate([lower + count, size], FLOAT),
                nests.allocate([size], lapack.INTEGER),
            )
            factors[:lower], factors[lower:] = 0, bands
            stored = (*lapack.stored(factors), pivots, *lapack.stored(sides))
            counts = (size, lower, upper, sides.sizes[1])
            status = lapack.call("gbsv", *counts, *stored, writes=[sides, factors, pivots])
        check(status == 0, LinAlgError, "singular matrix")

    def by_division() -> None:
        nests.fill(sides, lambda i, j: sides.load(i, j) / bands.load(upper, 0))

    branch((size > 1) & (sides.size > 0), by_lapack, by_division)
    return sides.pick({1: 0}) if given.ndim == 1 else sides


@once_imported("scipy.linalg")
def _register(module: ModuleType) -> None:
    implements(module.solve_triangular)(_solve_triangular)
    implements(module.solve_banded)(_solve_banded)
    implements(module.cho_solve)(_cho_solve)
    implements(module.cholesky)(_cholesky)
    # Only some versions of SciPy clear the triangle that is not part of the factor.
    factorise = _factorised if module.cho_factor(np.eye(2) + 1)[0].all() else _cholesky

    @implements(module.cho_factor)
    def cho_factor(
        a: ArrayLike, lower: bool = False, *, check_finite: bool = True
    ) -> tuple[Array, bool]:
        return factorise(a, lower, check_finite=check_finite), static(lower, "`lower`")
