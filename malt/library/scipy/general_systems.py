"""`scipy.linalg` for square matrices of no special form: LU, solutions, and the exponential."""

from __future__ import annotations

import math
import sys
import warnings
from types import ModuleType

import numpy as np
from numpy.linalg import LinAlgError

from malt.errors import CompileError
from malt.ir.dtypes import FLOAT, INT
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_index
from malt.library.core.registry import implements, once_imported
from malt.library.numpy.linalg import lapack, linear_systems
from malt.library.numpy.linalg.products import matmul
from malt.library.scipy.linalg import TRANSPOSITIONS, operands
from malt.tracing.control.calls import call
from malt.tracing.control.truth import negation
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, refuse
from malt.tracing.core.derivatives import is_differentiating, without_derivative
from malt.tracing.core.scalar import Condition, Scalar, Size, as_scalar, cast, select, static

_DEGREE, _REACH = 13, 5.37
"""The Padé approximant of this degree is exact to rounding up to this norm (Higham, 2005)."""


def _doubles(name: str, check_finite: bool, *values: ArrayLike) -> list[Array]:
    if (arrays := operands(check_finite, *values))[0].dtype != FLOAT:
        refuse(f"`scipy.linalg.{name}` is not supported for this dtype", "convert to float64")
    return arrays


def _warn(condition: object, text: str, category: type[Warning]) -> None:
    nests.when(condition, lambda: call(warnings.warn, text, category))  # type: ignore[arg-type]


def _norm(matrix: Array) -> Scalar:
    return as_scalar(np.max(np.sum(abs(matrix), axis=0), initial=0))


def _factorise(matrix: Array) -> tuple[Array, Size]:
    """In place. Gives the pivots, and the status."""
    size = matrix.sizes[0]
    pivots = nests.allocate([size], lapack.INTEGER)
    stored = lapack.stored(matrix)
    return pivots, lapack.call("getrf", size, size, *stored, pivots, writes=[matrix, pivots])


def _substitute(turn: str, factors: Array, pivots: Array, sides: Array) -> None:
    stored = (*lapack.stored(factors), pivots, *lapack.stored(sides))
    lapack.call("getrs", turn, *sides.sizes, *stored, writes=[sides])


def _solved(matrix: Array, sides: Array, category: type[Warning]) -> Array:
    if is_differentiating() or current().options.standalone:
        return linear_systems.solved(matrix, sides)
    size, norm = matrix.sizes[0], _norm(matrix)
    pivots, status = _factorise(matrix)
    check((status == 0) | (sides.size == 0), LinAlgError, "A singular matrix detected.")
    estimate = nests.allocate([], FLOAT)
    estimate.store([], 1.0)
    spaces = [nests.allocate([4 * size], FLOAT), nests.allocate([size], lapack.INTEGER)]
    stored = (*lapack.stored(matrix), as_array(select(norm < math.inf, norm, 0)), estimate)
    lapack.call("gecon", "1", size, *stored, *spaces, writes=[estimate, *spaces])
    is_poor = (estimate.load() < np.finfo(FLOAT).eps) & (norm < math.inf) & (sides.size > 0)
    _warn(is_poor, "An ill-conditioned matrix detected.", category)
    _substitute("N", matrix, pivots, sides)
    return lapack.result(sides, FLOAT)


def _lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    *,
    check_finite: bool = True,
) -> Array:
    factors, sides = _doubles("lu_solve", False, lu_and_piv[0], b)
    rows, turn = as_array(lu_and_piv[1]), static(trans, "`trans`")
    if is_differentiating() or rows.ndim != 1 or rows.dtype.kind != "i" or turn not in (0, 1, 2):
        refuse("`lu_solve` is not supported here", "use `solve`")
    if static(check_finite, "`check_finite`"):
        check(np.isfinite(sides).all(), ValueError, "array must not contain infs or NaNs")
    fits = (rows.sizes[0] == factors.sizes[0]) & np.all((rows >= 0) & (rows < factors.sizes[0]))
    check(fits, ValueError, "these are not the pivots of this factorisation")
    pivots = nests.allocate(rows.sizes, lapack.INTEGER)
    nests.fill(pivots, lambda i: rows.load(i) + 1)
    _substitute(TRANSPOSITIONS[turn], factors, pivots, sides)
    return sides.pick({1: 0}) if as_array(b).ndim == 1 else sides


@algorithm
def _squared(matrix: Array, times: Size, exponents: Array, is_triangular: Condition) -> Array:
    """The diagonal of a triangular matrix is known, so its errors need not be squared too."""
    for done in range(1, times + 1):
        matrix = nests.copy(matrix @ matrix)
        if is_triangular:
            for n in range(exponents.sizes[0]):
                matrix.store([n, n], np.exp(exponents.load(n) * np.ldexp(1.0, done - times)))
    return matrix


def _exponential(A: ArrayLike) -> Array:
    """By scaling and squaring."""
    given = as_array(A)
    if given.ndim != 2 or (given.dtype.kind in "fc" and np.finfo(given.dtype).bits != 64):
        refuse("`expm` is supported only for one matrix of doubles", "loop over the stack")
    matrix = as_array(lapack.square_matrices(given), np.result_type(FLOAT, given.dtype))
    excess = as_scalar(without_derivative(_norm(matrix) / _REACH))
    times = as_index(
        cast(
            select((excess > 1) & (excess < math.inf), as_scalar(np.ceil(np.log2(excess))), 0), INT
        )
    )
    scaled = matrix * np.ldexp(1.0, -times)
    weights = [math.comb(_DEGREE, n) / math.perm(2 * _DEGREE, n) for n in range(_DEGREE + 1)]
    square = matmul(scaled, scaled)
    fourth = matmul(square, square)
    powers = [call(np.eye, matrix.sizes[0]), square, fourth, matmul(fourth, square)]

    def polynomial(factors: list[float]) -> Operand:
        """In the square, and of degree 6."""
        low = sum(factor * power for factor, power in zip(factors, powers))
        high = sum(factor * power for factor, power in zip(factors[4:], powers[1:]))
        return low + matmul(powers[3], high)

    even, odd = as_array(polynomial(weights[::2])), matmul(scaled, polynomial(weights[1::2]))
    start = nests.copy(linear_systems.solve(even - odd, even + odd))
    is_full = is_differentiating() or np.any(np.tril(matrix, -1)) & np.any(np.triu(matrix, 1))
    return _squared(start, times, as_array(np.diagonal(matrix)), negation(is_full))


@once_imported("scipy.linalg._basic")
def _register(module: ModuleType) -> None:
    linalg = sys.modules["scipy.linalg"]

    @implements(linalg.solve)
    def solve(a: ArrayLike, b: ArrayLike, *, check_finite: bool = True) -> Array:
        if as_array(a).ndim == 2 and as_array(b).ndim:  # SciPy would divide by that one element
            is_usual = (as_array(a).size != 1) | (as_array(b).sizes[0] == 1)
            check(is_usual, CompileError, "`solve` has one equation and more sides\ndivide instead")
        matrix, sides = _doubles("solve", check_finite, a, b)
        result = _solved(matrix, sides, linalg.LinAlgWarning)
        return result.pick({1: 0}) if as_array(b).ndim == 1 else result

    @implements(linalg.inv)
    def inv(a: ArrayLike, *, check_finite: bool = True) -> Array:
        (matrix,) = _doubles("inv", check_finite, a)
        identity = lapack.column_major(call(np.eye, matrix.sizes[0]), FLOAT)
        return _solved(matrix, identity, linalg.LinAlgWarning)

    @implements(linalg.det)
    def det(a: ArrayLike, *, check_finite: bool = True) -> Operand:
        return linear_systems.det(*_doubles("det", check_finite, a))

    @implements(linalg.lu_factor)
    def lu_factor(a: ArrayLike, *, check_finite: bool = True) -> tuple[Array, Array]:
        if is_differentiating():
            refuse("`lu_factor` has no derivative", "use `solve`")
        if as_array(a).ndim == 2:
            is_square = as_array(a).sizes[0] == as_array(a).sizes[1]
            if is_square is False:
                refuse("`lu_factor` is supported only for square matrices")
            check(is_square, CompileError, "this matrix is not square\nuse `scipy.linalg.lu`")
        (matrix,) = _doubles("lu_factor", check_finite, a)
        pivots, status = _factorise(matrix)
        _warn(
            status > 0, "A diagonal number is exactly zero. Singular matrix.", linalg.LinAlgWarning
        )
        return matrix, nests.generate(
            pivots.sizes, lambda i: cast(pivots.load(i) - 1, np.dtype(np.int32))
        )

    implements(linalg.lu_solve)(_lu_solve)
    implements(linalg.expm)(_exponential)
