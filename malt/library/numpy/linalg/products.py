"""Products of vectors and matrices: loops for the small and the fusable, BLAS for the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr
from malt.ir.types import Handle
from malt.library.core import folding
from malt.library.core.broadcasting import broadcast_shapes, elementwise, into, stretch
from malt.library.core.coercion import ArrayLike, Operand, as_array
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import expand_dims, flat, reshaped
from malt.library.numpy.linalg import blas
from malt.library.numpy.linalg.contraction import Compute, closed, contract
from malt.library.numpy.maths import ufuncs
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent, memory_order
from malt.tracing.core.context import check, current, fail, state, trusted
from malt.tracing.core.derivatives import Rule, with_rule
from malt.tracing.core.scalar import Scalar, Size, apply, as_scalar, cast, dtype_of, known

_SMALL_PRODUCT = 2048
"""Below this many multiplications, calling BLAS costs more than it saves."""
_THIN = 3
"""Sums of so few terms are a formula, which fuses with what follows."""
_SMALL_MATRIX = 128 * 128
"""Below this many elements, a loop multiplies a matrix and a vector as fast as BLAS."""
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def term(factors: tuple[Scalar, Scalar], dtype: np.dtype) -> Scalar:
    x, y = (cast(each, dtype) for each in factors)
    return apply(p.mul, x, y, reorder=True) if dtype.kind == "f" else x * y


def _summed(
    shape: list[Size],
    pair: Callable[..., tuple[Scalar, Scalar]],
    axis: int,
    dtype: np.dtype,
    order: Sequence[int] | None = None,
) -> Operand:
    """The sum over one axis of the products of `pair(*index)`."""
    working = _SINGLE if dtype == _HALF else dtype
    result = folding.fold_axes(
        shape,
        lambda *index: term(pair(*index), working),
        [axis],
        working.type(0),
        folding.add,
        order,
    )
    return result if working == dtype else elementwise(lambda x: cast(x, dtype), result)


def _is_computed(array: Array) -> bool:
    """Whether the array is a formula, which a loop can fuse and BLAS would need in memory."""
    made = current().builder.definitions.get(array.buffer)
    return (
        made is not None
        and made.primitive is p.generate
        and not current().builder.is_outer(array.buffer)
    )


def adjoint(matrices: Array) -> Array:
    """The conjugate transposes."""
    return (matrices.conj() if matrices.dtype.kind == "c" else matrices).mT


def _by_rows(matrix: Array, vector: Array) -> Array:
    def pair(i: Size, k: Size) -> tuple[Scalar, Scalar]:
        return matrix.load(i, k), vector.load(k)

    dtype = np.result_type(matrix.dtype, vector.dtype)
    return as_array(_summed(list(matrix.sizes), pair, 1, dtype, memory_order([matrix])))


def _by_gemv(matrix: Array, vector: Array, sizes: Sequence[Size]) -> Array:
    def library() -> Array:
        blas.gemv(matrix, vector, result := nests.allocate(sizes, matrix.dtype))
        return result

    matrix = matrix.narrow(0, 0, sizes[0])
    return branch(matrix.size < _SMALL_MATRIX, lambda: _by_rows(matrix, vector), library)


def _by_gemm(a: Array, b: Array, sizes: Sequence[Size], is_symmetric: bool = False) -> Array:
    result = nests.allocate(sizes, a.dtype)

    def multiply(*index: Size) -> None:
        place = dict(enumerate(index))
        blas.gemm(a.pick(place), b.pick(place), result.pick(place), is_symmetric)

    nests.for_each(sizes[:-2], multiply)
    return result


def _by_loops(a: Array, b: Array, sizes: Sequence[Size]) -> Array:
    def pair(*index: Size) -> tuple[Scalar, Scalar]:
        *stack, i, k, j = index
        return a.load(*stack, i, k), b.load(*stack, k, j)

    shape, dtype = [*sizes[:-1], a.sizes[-1], sizes[-1]], np.result_type(a.dtype, b.dtype)
    return as_array(_summed(shape, pair, len(sizes) - 1, dtype))


def _gemv(matrix: Array, vector: Array) -> list[Array]:
    """The rows of the `contract`'s matrix are contiguous."""
    is_flipped, sizes = matrix.handle_type().strides[1] != 1, matrix.sizes[:1]
    many = current().depth and _many(matrix.dtype, is_flipped)
    params = {"many": many} if many else {}
    if not is_flipped:
        return [contract("matvec", _by_gemv, matrix, vector, sizes, **params)]

    def flipped(vector: Array, matrix: Array, sizes: Sequence[Size]) -> Array:
        return _by_gemv(matrix.mT, vector, sizes)

    return [contract("vecmat", flipped, vector, matrix.mT, sizes, **params)]


class _Many(dict[tuple[np.dtype, bool], Jaxpr | None]):
    """What `_many` has given."""


def _many(dtype: np.dtype, is_flipped: bool) -> Jaxpr | None:
    """The code that a pass needs to join the products of a loop's trips."""
    if (dtype, is_flipped) not in state(_Many):
        matrix = Handle(dtype, (None, None), (None, 1) if is_flipped else (1, None))
        avals = [Handle.dense_of(dtype, [None, None]), matrix]
        orders = [[0, 1], [0, 1] if is_flipped else [1, 0]]
        state(_Many)[dtype, is_flipped] = closed(_by_gemm, avals, orders, [None, None])
    return state(_Many)[dtype, is_flipped]


def _stacked(compute: Compute, a: Array, b: Array) -> Array:
    """The product of stacks of one shape."""
    sizes = [*a.sizes[:-1], b.sizes[-1]]
    kind = {2: "matmul", 3: "batch_matmul"}.get(len(sizes))
    return compute(a, b, sizes) if kind is None else contract(kind, compute, a, b, sizes)


def _gemm(a: Array, b: Array) -> list[Array]:
    """A user's pass may cut a symmetric product into pieces that are not."""
    is_symmetric = a.is_same_view(b.mT) and not current().options.passes
    return [_stacked(partial(_by_gemm, is_symmetric=is_symmetric), a, b)]


def _product(a: Array, b: Array) -> Array:
    """Of operands whose sizes are known to agree."""
    return _matrix_vector(a, b, a.dtype) if b.ndim == 1 else _matrices(a, b, a.dtype)


def _product_jvp(
    inputs: Sequence[Array], _: object, tangents: Sequence[Array | None]
) -> list[Array]:
    pairs = ((tangents[0], inputs[1]), (inputs[0], tangents[1]))
    terms = [_product(a, b) for a, b in pairs if a is not None and b is not None]
    if len(terms) == 1:
        return terms
    return [nests.generate(terms[0].sizes, lambda *i: terms[0].load(*i) + terms[1].load(*i))]


def _gemv_vjp(
    inputs: Sequence[Array], _: object, cotangents: Sequence[Array], wanted: Sequence[bool]
) -> list[Array | None]:
    (g,) = cotangents
    found: list[Array | None] = [None, None]
    if wanted[0]:
        vector = inputs[1]

        def outer(i: Size, j: Size) -> Scalar:
            return g.load(i) * as_scalar(np.conjugate(vector.load(j)))

        found[0] = nests.generate([*g.sizes, *vector.sizes], outer)
    if wanted[1]:
        found[1] = _product(adjoint(inputs[0]), g)
    return found


def _gemm_vjp(
    flipped: Sequence[bool],
    inputs: Sequence[Array],
    _: object,
    cotangents: Sequence[Array],
    wanted: Sequence[bool],
) -> list[Array | None]:
    """A cotangent is made in the memory order of its operand, which may be `flipped`."""

    def product(a: Array, b: Array, by_columns: bool) -> Array:
        return _product(b.mT, a.mT).mT if by_columns else _product(a, b)

    (g,) = cotangents
    return [
        product(g, adjoint(inputs[1]), flipped[0]) if wanted[0] else None,
        product(adjoint(inputs[0]), g, flipped[1]) if wanted[1] else None,
    ]


_GEMV = Rule("matmul", _product_jvp, _gemv_vjp, skips_zeros=True, gives_new=True)


def _matrix_vector(matrix: Array, vector: Array, dtype: np.dtype) -> Array:
    if (
        dtype not in blas.PREFIXES
        or matrix.dtype != dtype
        or 1 not in matrix.handle_type().strides
        or _is_computed(matrix)
        or current().options.standalone
        or known(matrix.size < _SMALL_MATRIX) is True
    ):
        return _by_rows(matrix, vector)
    return as_array(with_rule(_gemv, [matrix, as_array(vector, dtype)], _GEMV)[0])


def _matrices(a: Array, b: Array, dtype: np.dtype) -> Array:
    """The product of two stacks of matrices."""
    batch = broadcast_shapes(a.sizes[:-2], b.sizes[:-2])
    (rows, inner), columns = a.sizes[-2:], b.sizes[-1]
    if current().options.is_bare and not current().options.passes:
        a, b = (stretch(x, [*batch, *x.sizes[-2:]]) for x in (a, b))
        return _by_loops(a, b, [*batch, rows, columns])
    if not batch and extent(columns) == 1:
        return expand_dims(_matrix_vector(a, b.pick({1: 0}), dtype), 1)
    if a.ndim > 2 and b.ndim == 2 and dtype in blas.PREFIXES:  # one tall product
        with trusted():
            tall = reshaped(a, [math.prod(a.sizes[:-1]), inner])
        return reshaped(_matrices(tall, b, dtype), [*batch, rows, columns])
    fixed = [size for size in (rows, inner, columns) if isinstance(size, int)]
    is_large = len(fixed) < 3 or math.prod(fixed) >= _SMALL_PRODUCT
    is_thin = dtype.kind == "f" and (extent(inner) or _THIN + 1) <= _THIN
    if dtype in blas.PREFIXES and is_large and not is_thin:
        a, b = (stretch(as_array(x, dtype), [*batch, *x.sizes[-2:]]) for x in (a, b))
        flipped = [memory_order([x])[-1] != x.ndim - 1 for x in (a, b)]
        rule = replace(_GEMV, vjp=partial(_gemm_vjp, flipped))
        return as_array(with_rule(_gemm, [a, b], rule)[0])
    return _stacked(_by_loops, *(stretch(x, [*batch, *x.sizes[-2:]]) for x in (a, b)))


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Operand:
    a, b = as_array(x1), as_array(x2)
    if not a.ndim or not b.ndim:
        fail(ValueError, "matmul: Input operand does not have enough dimensions")
    dtype = np.result_type(a.dtype, b.dtype)
    inner = b.sizes[max(b.ndim - 2, 0)]
    check(a.sizes[-1] == inner, ValueError, "shapes {} and {} are not aligned", a.sizes, b.sizes)
    if isinstance(inner, int):
        a = a.narrow(a.ndim - 1, 0, inner)
    if a.ndim == b.ndim == 1:
        result = _summed(list(a.sizes), lambda k: (a.load(k), b.load(k)), 0, dtype)
    elif a.ndim == 1 and b.ndim == 2:
        result = _matrix_vector(b.permute([1, 0]), a, dtype)
    elif a.ndim == 1:
        result = _matrices(expand_dims(a, 0), b, dtype).pick({b.ndim - 2: 0})
    elif b.ndim == 1:
        result = _matrices(a, expand_dims(b, 1), dtype).pick({a.ndim - 1: 0})
    else:
        result = _matrices(a, b, dtype)
    return into(out, result)


@implements(np.dot, method="dot")
def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Operand:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        result = ufuncs.call(np.multiply, a, b)
    elif a.ndim == 1 or b.ndim <= 2:
        result = matmul(a, b)
    else:
        *stack, inner, columns = b.sizes
        moved = b.permute([b.ndim - 2, *range(b.ndim - 2), b.ndim - 1])
        with trusted():
            wide = reshaped(moved, [inner, math.prod(stack) * columns])
        result = reshaped(as_array(matmul(a, wide)), [*a.sizes[:-1], *stack, columns])
    if out is not None and out.dtype != dtype_of(result):
        fail(ValueError, "output array is not acceptable (must have the right datatype)")
    return into(out, result)


@implements(np.vdot)
def _vdot(a: ArrayLike, b: ArrayLike, /) -> Operand:
    return matmul(flat(a).conj(), flat(b))


@implements(np.outer)
def _outer(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Operand:
    return ufuncs.call(np.multiply, expand_dims(flat(a), 1), flat(b), out=out)
