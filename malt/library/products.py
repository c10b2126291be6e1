"""Products of vectors and matrices: loops for the small and the fusable, BLAS for the rest."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.library import blas, folding, ufuncs
from malt.library.broadcasting import broadcast_shapes, elementwise, into, stretch
from malt.library.coercion import Operand, as_array
from malt.library.reshaping import expand_dims, flat, reshaped
from malt.tracing import nests
from malt.tracing.array import Array, extent, memory_order
from malt.tracing.branches import branch
from malt.tracing.context import current, fail, trusted
from malt.tracing.messages import check
from malt.tracing.registry import implements
from malt.tracing.scalar import Scalar, Size, apply, cast, dtype_of

_SMALL_PRODUCT = 2048
"""Below this many multiplications, calling BLAS costs more than it saves."""
_SMALL_MATRIX = 128 * 128
"""Below this many elements, a loop multiplies a matrix and a vector as fast as BLAS."""
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def _term(factors: tuple[Scalar, Scalar], dtype: np.dtype) -> Scalar:
    x, y = (cast(each, dtype) for each in factors)
    return apply(p.mul, x, y, reorder=True) if dtype.kind == "f" else x * y


def _summed(shape: list[Size], pair: Any, axis: int, dtype: np.dtype, order: Any = None) -> Operand:
    """The sum over one axis of the products of `pair(*index)`."""
    working = _SINGLE if dtype == _HALF else dtype
    result = folding.fold_axes(
        shape,
        lambda *index: _term(pair(*index), working),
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


def _matrix_vector(matrix: Array, vector: Array, dtype: np.dtype) -> Array:
    def loop() -> Array:
        pair = lambda i, k: (matrix.load(i, k), vector.load(k))  # noqa: E731
        return _summed(list(matrix.sizes), pair, 1, dtype, memory_order([matrix]))

    def library() -> Array:
        result = nests.allocate(matrix.sizes[:1], dtype)
        blas.gemv(matrix, as_array(vector, dtype), result)
        return result

    strides = matrix.handle_type().strides
    if (
        dtype not in blas.PREFIXES
        or matrix.dtype != dtype
        or 1 not in strides
        or _is_computed(matrix)
    ):
        return loop()
    return branch(matrix.size < _SMALL_MATRIX, loop, library)


def _matrices(a: Array, b: Array, dtype: np.dtype) -> Array:
    """The product of two stacks of matrices."""
    batch = broadcast_shapes(a.sizes[:-2], b.sizes[:-2])
    (rows, inner), columns = a.sizes[-2:], b.sizes[-1]
    sizes = [extent(size) for size in (rows, inner, columns)]
    if not batch and sizes[2] == 1:
        return expand_dims(_matrix_vector(a, b.pick({1: 0}), dtype), 1)
    if a.ndim > 2 and b.ndim == 2 and dtype in blas.PREFIXES:  # one tall product
        with trusted():
            tall = reshaped(a, [math.prod(a.sizes[:-1]), inner])
        return reshaped(_matrices(tall, b, dtype), [*batch, rows, columns])
    if dtype in blas.PREFIXES and (None in sizes or math.prod(sizes) >= _SMALL_PRODUCT):  # type: ignore[arg-type]
        a, b = (stretch(as_array(x, dtype), [*batch, *x.sizes[-2:]]) for x in (a, b))
        result = nests.allocate([*batch, rows, columns], dtype)
        nests.for_each(
            batch,
            lambda *index: blas.gemm(*(x.pick(dict(enumerate(index))) for x in (a, b, result))),
        )
        return result
    a, b = (stretch(x, [*batch, *x.sizes[-2:]]) for x in (a, b))

    def pair(*index: Size) -> tuple[Scalar, Scalar]:
        *stack, i, k, j = index
        return a.load(*stack, i, k), b.load(*stack, k, j)

    return _summed([*batch, rows, inner, columns], pair, len(batch) + 1, dtype)


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Operand:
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
def dot(a: Any, b: Any, out: Any = None) -> Operand:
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
        result = reshaped(matmul(a, wide), [*a.sizes[:-1], *stack, columns])
    if out is not None and out.dtype != dtype_of(result):
        fail(ValueError, "output array is not acceptable (must have the right datatype)")
    return into(out, result)


@implements(np.vdot)
def _vdot(a: Any, b: Any, /) -> Operand:
    return matmul(flat(a).conj(), flat(b))


@implements(np.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Operand:
    return ufuncs.call(np.multiply, expand_dims(flat(a), 1), flat(b), out=out)
