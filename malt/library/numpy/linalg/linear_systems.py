"""Solutions of square linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.linalg import LinAlgError

from malt.errors import CompileError
from malt.ir.dtypes import BOOL, FLOAT, part_of
from malt.library.core.broadcasting import broadcast_shapes, elementwise, stretch
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_index
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims
from malt.library.numpy.linalg import blas, elimination, lapack
from malt.library.numpy.linalg.products import adjoint, matmul
from malt.library.numpy.linalg.routines import scaling, small_systems
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, extent
from malt.tracing.core.context import Verbatim, check, fail
from malt.tracing.core.derivatives import Rule, is_differentiating, with_rule
from malt.tracing.core.scalar import Scalar, Size, as_scalar, cast, select, static

_SlogdetResult = type(np.linalg.slogdet(np.eye(1)))


def solved(a: Array, b: Array) -> Array:
    batch = broadcast_shapes(a.sizes[:-2], b.sizes[:-2])
    operands = [stretch(each, [*batch, *each.sizes[-2:]]) for each in (a, b)]
    if is_differentiating():
        operands = [as_array(each, lapack.dtypes(a, b)[1]) for each in operands]
    return as_array(with_rule(_gesv, operands, rule_of_solver("solve", solved))[0])


def rule_of_solver(
    name: str,
    solver: Callable[..., Array],
    used: Callable[[Array], Array] = lambda a: a,
    **flags: bool,
) -> Rule:
    """For `x = solver(a, b, **flags)`, in which `used(a) @ x = b`. `used` selects elements."""

    def jvp(
        inputs: Sequence[Array], outputs: Sequence[Array], tangents: Sequence[Array | None]
    ) -> list[Array]:
        da, rest = tangents
        if da is not None:
            rest = (0 if rest is None else rest) - as_array(matmul(used(da), outputs[0]))
        return [solver(inputs[0], rest, **flags)]

    def vjp(
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        cotangents: Sequence[Array],
        wanted: Sequence[bool],
    ) -> list[Array | None]:
        turned = {**flags, "lower": not flags["lower"]} if flags else {}
        db = solver(adjoint(inputs[0]), cotangents[0], **turned)
        return [used(-as_array(matmul(db, adjoint(outputs[0])))) if wanted[0] else None, db]

    return Rule(name, jvp, vjp, skips_zeros=True)


def solved_triangular(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    """For stacks of one shape and dtype. A zero on the diagonal gives infinities."""

    def trsm(a: Array, b: Array) -> list[Array]:
        def solve_one(matrix: Array, sides: Array) -> None:
            blas.fortran_call(
                "blas",
                f"{blas.PREFIXES[a.dtype]}trsm",
                *("L", "L" if lower else "U", "N", "U" if unit else "N"),
                *(*sides.sizes, a.dtype.type(1), *lapack.stored(matrix), *lapack.stored(sides)),
                writes=[sides],
            )

        solutions = lapack.column_major(b, a.dtype)
        lapack.for_each_matrix(solve_one, lapack.column_major(a, a.dtype), solutions)
        return [solutions]

    def used(x: Array) -> Array:
        offset = 1 if unit else 0
        return as_array(np.tril(x, -offset) if lower else np.triu(x, offset))

    rule = rule_of_solver("solve_triangular", solved_triangular, used, lower=lower, unit=unit)
    return as_array(with_rule(trsm, [a, b], rule)[0])


def _for_each_matrix(
    own: Callable[..., Scalar] | None, by_lapack: Callable[..., None], *stacks: Array
) -> None:
    """Run malt's `own` code, which threads can share, and LAPACK where that gives `False`."""
    if own is None:
        return lapack.for_each_matrix(by_lapack, *stacks)
    done = nests.allocate(stacks[0].sizes[:-2], BOOL)

    def attempt(*items: Array) -> None:
        items[-1].store((), own(*items[:-1]))

    def repair(*items: Array) -> None:
        nests.when(~items[-1].load(), lambda: by_lapack(*items[:-1]))

    lapack.for_each_matrix(attempt, *stacks, done)
    lapack.for_each_matrix(repair, *stacks, done)


def _gesv(a: Array, b: Array) -> list[Array]:
    (working, dtype), size = lapack.dtypes(a, b), a.sizes[-1]
    solutions = nests.allocate(b.sizes, dtype)

    def eliminate(matrix: Array, sides: Array, result: Array) -> Scalar:
        return elimination.Factors(matrix, working).solve(sides, result)

    def by_lapack(matrix: Array, sides: Array, result: Array) -> None:
        matrix, sides = (lapack.column_major(each, working) for each in (matrix, sides))
        pivots = nests.allocate([size], lapack.INTEGER)
        status = lapack.call(
            "gesv",
            *(size, sides.sizes[1], *lapack.stored(matrix), pivots, *lapack.stored(sides)),
            writes=[matrix, pivots, sides],
        )
        check(status == 0, LinAlgError, Verbatim("Singular matrix"))
        nests.fill(result, sides.load)

    def in_registers(matrix: Array, sides: Array, result: Array) -> None:
        check(small_systems.solve(matrix, sides, result), LinAlgError, Verbatim("Singular matrix"))

    own = eliminate if elimination.is_suitable(a, b.sizes[-1]) else None
    general = in_registers if small_systems.is_suitable(a, working) else by_lapack
    _for_each_matrix(own, general, a, b, solutions)
    return [solutions]


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = lapack.square_matrices(a), as_array(b)
    if not b.ndim:
        fail(ValueError, "solve: Input operand 1 does not have enough dimensions")
    sides = expand_dims(b, 1) if b.ndim == 1 else b
    message = "solve: the shapes {} and {} do not match"
    check(sides.sizes[-2] == a.sizes[-1], ValueError, message, a.sizes, b.sizes)
    size = extent(sides.sizes[-2]) or a.sizes[-1]  # either may be the one that is known
    a = a.narrow(a.ndim - 2, 0, size).narrow(a.ndim - 1, 0, size)
    solutions = solved(a, sides.narrow(sides.ndim - 2, 0, size))
    return solutions.pick({solutions.ndim - 1: 0}) if b.ndim == 1 else solutions


def _identities(like: Array) -> Array:
    return nests.generate(like.sizes, lambda *index: cast(index[-2] == index[-1], like.dtype))


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Array:
    a = lapack.square_matrices(a)
    return solved(a, _identities(a))


def _signed_pivots(matrix: Array, dtype: np.dtype) -> tuple[Size, Callable[[Size], Scalar]]:
    """LAPACK's status, and the numbers whose product is the determinant."""
    lu, size = lapack.column_major(matrix, dtype), matrix.sizes[0]
    swaps = nests.allocate([size], lapack.INTEGER)
    status = lapack.call("getrf", size, size, *lapack.stored(lu), swaps, writes=[lu, swaps])
    return status, lambda i: select(swaps.load(i) == i + 1, lu.load(i, i), -lu.load(i, i))


def _single_determinants(a: Array) -> Value:
    """Products of pivots, as float32 has too few digits to go by way of logarithms."""
    results = nests.allocate(a.sizes[:-2], a.dtype)

    def one(matrix: Array, result: Array) -> None:
        status, pivot = _signed_pivots(matrix, a.dtype)
        result.store((), select(status == 0, scaling.product(a.sizes[-1], pivot, a.dtype), 0))

    lapack.for_each_matrix(one, a, results)
    return results if results.ndim else results.load()


def _signs_and_logarithms(a: Array) -> tuple[Value, Value]:
    """Of the determinants, in the working precision."""
    working, size = lapack.dtypes(a)[0], a.sizes[-1]
    one = cast(1, real := part_of(working))
    signs, logarithms = (nests.allocate(a.sizes[:-2], each) for each in (working, real))

    def product(factor: Callable[[Size], Scalar]) -> list[Scalar]:
        def step(index: tuple[Size, ...], phase: Scalar, total: Scalar) -> list[Scalar]:
            length = abs(pivot := factor(*index))
            turn = pivot / length if pivot.dtype.kind == "c" else select(pivot < 0, -one, one)
            return [phase * turn, total + as_scalar(np.log(length))]

        return nests.fold([size], [cast(1, working), cast(0, real)], step)

    def eliminate(matrix: Array, sign: Array, logarithm: Array) -> Scalar:
        factors = elimination.Factors(matrix, working)
        phase, total = product(factors.pivot)
        sign.store((), phase * factors.sign)
        logarithm.store((), total)
        return factors.is_sound

    def by_lapack(matrix: Array, sign: Array, logarithm: Array) -> None:
        status, pivot = _signed_pivots(matrix, working)
        phase, total = product(pivot)
        sign.store((), select(status == 0, phase, 0))
        logarithm.store((), select(status == 0, total, -np.inf))

    own = eliminate if elimination.is_suitable(a) else None
    _for_each_matrix(own, by_lapack, a, signs, logarithms)
    return (signs, logarithms) if signs.ndim else (signs.load(), logarithms.load())


def _traces(transposes: Array, da: Array) -> Value:
    return np.sum(transposes.mT * da, axis=(-2, -1))


def _slogdet_jvp(
    inputs: Sequence[Array], outputs: Sequence[Value], tangents: Sequence[Array]
) -> list[Array | None]:
    change = _traces(inv(inputs[0]), tangents[0])
    return [outputs[0] * (1j * change.imag) if change.dtype.kind == "c" else None, change.real]


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> tuple[Operand, Operand]:
    a = lapack.square_matrices(a)
    dtype = lapack.dtypes(a)[1]
    signs, logarithms = with_rule(_signs_and_logarithms, [a], Rule("slogdet", _slogdet_jvp))
    return _SlogdetResult(signs.astype(dtype), logarithms.astype(part_of(dtype)))


def _adjugates(a: Array, determinants: Value) -> Array:
    message = "a second derivative of `det` is taken at a singular matrix\nmove away from it"
    limits = np.finfo(a.dtype if a.dtype.kind in "fc" else FLOAT)

    def at_any_rank() -> Array:
        check(not is_differentiating(), CompileError, message)
        u, values, vh = map(as_array, np.linalg.svd(a))
        others = np.where(_identities(a) != 0, 1, expand_dims(values, -2)).prod(-1)
        phase = expand_dims(det(u) * det(vh), (-2, -1))
        return nests.copy(phase * matmul(adjoint(vh) * expand_dims(others, -2), adjoint(u)))

    def regular() -> Array:
        inverse = inv(a)
        if is_differentiating():  # singular but for rounding, its derivative has no digit right
            check(~np.any(abs(inverse * a.mT) > 1e-3 / limits.eps), CompileError, message)
        return nests.copy(inverse * expand_dims(determinants, (-2, -1)))

    size = abs(determinants)
    is_out_of_range = np.any((size < limits.tiny) | np.isinf(size))
    is_regular = branch(is_out_of_range, lambda: ~np.all(np.isfinite(a)), lambda: np.True_)
    return branch(is_regular & np.all(size != 0), regular, at_any_rank)


_DET = Rule(
    "det",
    lambda a, value, da: [_traces(_adjugates(a[0], value[0]), da[0])],
    lambda a, value, g, _: [adjoint(_adjugates(a[0], value[0])) * expand_dims(g[0], (-2, -1))],
)


@implements(np.linalg.det)
def det(a: ArrayLike) -> Operand:
    def value(a: Array) -> list[Value]:
        working, dtype = lapack.dtypes(a)
        if part_of(working) != FLOAT:
            return [_single_determinants(a)]

        def combined(sign: Scalar, logarithm: Scalar) -> Scalar:
            return cast(sign * as_scalar(np.exp(logarithm)), dtype)

        result = elementwise(combined, *_signs_and_logarithms(a))
        return [result if isinstance(result, Array) else as_scalar(result)]

    return with_rule(value, [lapack.square_matrices(a)], _DET)[0]


@implements(np.linalg.matrix_power)
def _matrix_power(a: ArrayLike, n: Size) -> Array:
    square = lapack.square_matrices(a)
    exponent = static(as_index(n), "the exponent of a matrix")
    if exponent == 0:
        return _identities(square)
    if exponent == 1:
        return as_array(a)
    if exponent < 0:
        square, exponent = inv(square), -exponent
    product = None
    for bit in range(exponent.bit_length()):
        square = as_array(matmul(square, square)) if bit else square
        if exponent >> bit & 1:
            product = square if product is None else as_array(matmul(product, square))
    return as_array(product)
