"""Prepares stacks of matrices for LAPACK, and calls it on each."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.linalg import LinAlgError

from malt.ir.dtypes import FLOAT, INT
from malt.library.core import folding
from malt.library.core.coercion import ArrayLike, as_array, as_index
from malt.library.numpy.linalg import blas
from malt.library.numpy.linalg.blas import Argument
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, fail
from malt.tracing.core.scalar import Size, cast, maximum

INTEGER = blas.INTEGER


def dtypes(*arrays: Array) -> tuple[np.dtype, np.dtype]:
    """The dtype to compute in, which for NumPy is always double, and that of the result."""
    if any(array.dtype == np.float16 for array in arrays):
        fail(TypeError, "array type float16 is unsupported in linalg")
    result = np.result_type(*(a.dtype if a.dtype.kind in "fc" else FLOAT for a in arrays))
    return folding.widened(result), result


def matrices(a: ArrayLike) -> Array:
    array = as_array(a)
    if array.ndim < 2:
        message = "-dimensional array given. Array must be at least two-dimensional"
        fail(LinAlgError, f"{array.ndim}{message}")
    return array


def square_matrices(a: ArrayLike) -> Array:
    array = matrices(a)
    rows, columns = array.sizes[-2:]
    check(rows == columns, LinAlgError, "Last 2 dimensions of the array must be square")
    return array.narrow(array.ndim - 1, 0, rows)


def _by_columns(ndim: int) -> list[int]:
    return [*range(ndim - 2), ndim - 1, ndim - 2]


def allocate(shape: Sequence[Size], dtype: np.dtype) -> Array:
    """A stack of column-major matrices whose elements are not set."""
    return nests.allocate(shape, dtype, _by_columns(len(shape)))


def column_major(array: Array, dtype: np.dtype) -> Array:
    """A copy for LAPACK to overwrite."""
    copy = allocate(array.sizes, dtype)
    nests.fill(copy, array.load)
    return copy


def result(array: Array, dtype: np.dtype) -> Array:
    """A C-ordered copy, as NumPy gives its results."""
    return nests.generate(array.sizes, lambda *index: cast(array.load(*index), dtype))


def stored(matrix: Array) -> tuple[Array, Size]:
    """The two arguments that describe a column-major matrix."""
    return matrix, maximum(matrix.sizes[0], 1)


def for_each_matrix(action: Callable[..., None], *stacks: Array) -> None:
    """Call `action` on each matrix of the first stack, and on the items of the others there."""
    nests.for_each(
        stacks[0].sizes[:-2],
        lambda *index: action(*(stack.pick(dict(enumerate(index))) for stack in stacks)),
    )


def call(name: str, *arguments: Argument, writes: Sequence[Array]) -> Size:
    """Call a routine for the dtype of the first array that it writes, and give its status."""
    status = nests.allocate((), INTEGER)
    routine = blas.PREFIXES[writes[0].dtype] + name
    blas.fortran_call("lapack", routine, *arguments, status, writes=[*writes, status])
    return as_index(status.load())


def call_with_workspace(
    name: str,
    *arguments: Argument,
    writes: Sequence[Array],
    spaces: Sequence[np.dtype] = (),
    sized: bool = True,
    last: Sequence[Array] = (),
) -> Size:
    """Ask a routine how much workspace it wants, and call it with that.

    The first workspace has the routine's own dtype, and `spaces` gives those of any others, each
    followed by its length if `sized`. `last` holds workspaces about which it cannot be asked.
    """
    if current().options.standalone:  # whose own routines need none
        return call(name, *arguments, writes=writes)

    def run(buffers: list[Array], lengths: list[Size]) -> Size:
        described: list[Argument] = []
        for position, (buffer, length) in enumerate(zip(buffers, lengths)):
            described += [buffer, length] if sized or not position else [buffer]
        return call(name, *arguments, *described, *last, writes=[*writes, *buffers, *last])

    answers = [nests.allocate([1], dtype) for dtype in (writes[0].dtype, *spaces)]
    for answer in answers:
        answer.store([0], 1)
    run(answers, [-1] * len(answers))
    lengths = [maximum(as_index(cast(answer.load(0), INT)), 1) for answer in answers]
    return run([nests.allocate([n], a.dtype) for n, a in zip(lengths, answers)], lengths)
