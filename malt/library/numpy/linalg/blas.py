"""Calls of the BLAS and LAPACK that NumPy and SciPy ship."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Sequence

import numpy as np

from malt.ir import primitives as p
from malt.library.numpy.linalg import portable
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import TooWide, check, current, refuse, trusted
from malt.tracing.core.scalar import Size, as_scalar, cast, is_python, maximum, minimum, select

PREFIXES = {np.dtype(code): prefix for code, prefix in zip(("f4", "f8", "c8", "c16"), "sdcz")}
_TILE = 32
_NUMPY = "numpy._core._multiarray_umath"
_IS_NUMPYS = hasattr(ctypes.CDLL(importlib.import_module(_NUMPY).__file__), "scipy_dgesv_64_")
"""The OpenBLAS in NumPy's wheels comes first: its threads are the ones that the rest of the user's
program wakes, and a second pool would compete with them for the cores."""
INTEGER: np.dtype = np.dtype(np.int64 if _IS_NUMPYS else np.int32)


Argument = Array | str | Size | np.generic
"""An array, a one-letter option, a Python integer, or a NumPy scalar."""


def fortran_call(
    library: str, name: str, *arguments: Argument, writes: Sequence[Array] = ()
) -> None:
    """Call a routine of "blas" or "lapack", with every argument by reference."""
    if current().options.standalone:
        if name[1:] not in portable.ROUTINES:
            refuse(
                f"this needs LAPACK's `{name}`, which a standalone build does not have",
                "use solve, cholesky, qr, eigh, svd or lstsq, or compute this beforehand",
            )
        return portable.ROUTINES[name[1:]](*arguments)
    symbol = f"{_NUMPY}:scipy_{name}_64_" if _IS_NUMPYS else f"scipy.linalg.cython_{library}:{name}"
    arrays = [each if isinstance(each, Array) else _boxed(each) for each in arguments]
    written = tuple(n for n, each in enumerate(arrays) if any(each is target for target in writes))
    handles = [array.handle() for array in arrays]
    current().builder.emit(p.extern, handles, symbol=symbol, writes=written)


def _boxed(value: str | Size | np.generic) -> Array:
    if isinstance(value, str):
        value = np.uint8(ord(value))
    elif not isinstance(value, np.generic) and is_python(value):
        check(
            value <= np.iinfo(INTEGER).max,
            TooWide,
            "a size of {} is too large for BLAS and LAPACK",
            value,
        )
        value = cast(value, INTEGER)
    scalar = as_scalar(value)
    box = nests.allocate((), scalar.dtype)
    box.store((), scalar)
    return box


def row_major(matrix: Array) -> tuple[Array, Size]:
    """The matrix, or a copy, with adjacent elements in each row; and the distance between rows."""
    rows, columns = matrix.sizes
    with trusted():
        width = maximum(columns, 1)
        between, within = matrix.element_strides()
        usable = ((within == 1) | (columns <= 1)) & ((between >= width) | (rows <= 1))
        return branch(
            usable,
            lambda: (matrix, select(rows <= 1, width, between)),
            lambda: (nests.copy(matrix), width),
        )


def _operand(matrix: Array) -> tuple[str, Array, Size]:
    """How BLAS, which is column-major, is to read the transpose of a matrix."""
    down, across = matrix.depth_of(0), matrix.depth_of(1)
    if down is not None and across is not None and down > across:
        return "T", *row_major(matrix.permute([1, 0]))
    return "N", *row_major(matrix)


def gemm(a: Array, b: Array, result: Array, is_symmetric: bool = False) -> None:
    """Store `a @ b` in a matrix that is contiguous and overlaps neither."""
    (rows, inner), columns, dtype = a.sizes, b.sizes[1], result.dtype
    if current().options.standalone:
        return portable.multiply(a, row_major(b)[0], result)
    if is_symmetric:
        return _times_own_transpose(a, result)
    (a_option, a, a_step), (b_option, b, b_step) = _operand(a), _operand(b)
    fortran_call(
        "blas",
        f"{PREFIXES[dtype]}gemm",
        *(b_option, a_option, columns, rows, inner),
        *(dtype.type(1), b, b_step, a, a_step, dtype.type(0), result, maximum(columns, 1)),
        writes=[result],
    )


def _times_own_transpose(a: Array, result: Array) -> None:
    """Compute one triangle and mirror it, which is half the work and exactly symmetric."""
    (size, inner), dtype = a.sizes, result.dtype
    option, a, step = _operand(a)
    fortran_call(
        "blas",
        f"{PREFIXES[dtype]}syrk",
        *("L", "T" if option == "N" else "N", size, inner),
        *(dtype.type(1), a, step, dtype.type(0), result, maximum(size, 1)),
        writes=[result],
    )

    def mirror_strip(number: Size) -> None:
        left = number * _TILE

        def mirror_row(row: Size) -> None:
            i = left + row
            nests.for_each(
                [minimum(row, _TILE)],
                lambda j: result.store([i, left + j], result.load(left + j, i)),
            )

        nests.for_each([size - left], mirror_row)

    with trusted():
        nests.for_each([(size + _TILE - 1) // _TILE], mirror_strip)


def gemv(matrix: Array, vector: Array, result: Array) -> None:
    """Store `matrix @ vector` in a contiguous vector. The matrix is not empty."""
    option, stored, step = _operand(matrix)
    if extent(vector.element_strides()[0]) != 1:
        vector = nests.copy(vector)
    dtype = result.dtype
    fortran_call(
        "blas",
        f"{PREFIXES[dtype]}gemv",
        *("T" if option == "N" else "N", stored.sizes[1], stored.sizes[0]),
        *(dtype.type(1), stored, step, vector, 1, dtype.type(0), result, 1),
        writes=[result],
    )
