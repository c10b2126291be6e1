"""Eigenvalues and eigenvectors of matrices that need not be symmetric."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from malt.ir.dtypes import COMPLEX, FLOAT, part_of
from malt.library.core.coercion import ArrayLike, as_array
from malt.library.core.registry import implements
from malt.library.numpy.linalg import lapack
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import Verbatim, check
from malt.tracing.core.derivatives import Rule, with_rule
from malt.tracing.core.scalar import Scalar, Size, cast, make_complex, maximum, minimum, select
from malt.tracing.values.union import Union

_EigResult: Any = type(np.linalg.eig(np.eye(1)))
_MAY_BE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"
"""Older versions of NumPy give real arrays when every eigenvalue of a real matrix is real."""


def unpacked_vectors(packed: Array, imaginary: Array) -> Array:
    """LAPACK keeps a conjugate pair of vectors as their real part, and then the imaginary one."""

    def element(*index: Size) -> Scalar:
        *stack, row, column = index
        turn = imaginary.load(*stack, column)
        before, own, after = (
            packed.load(*stack, row, each)
            for each in (maximum(column - 1, 0), column, minimum(column + 1, packed.sizes[-1] - 1))
        )
        real, zero = select(turn < 0, before, own), cast(0, packed.dtype)
        return make_complex(real, select(turn < 0, -own, select(turn > 0, after, zero)))

    return nests.generate(packed.sizes, element)


def _geev(a: Array, job: str) -> list[Array]:
    """The values, and for the job "V" the vectors, as complex128."""
    working, size = lapack.dtypes(a)[0], a.sizes[-1]
    vectors = lapack.allocate(a.sizes if job == "V" else [*a.sizes[:-2], 1, 1], working)
    parts = [nests.allocate(a.sizes[:-1], working) for _ in range(1 if working == COMPLEX else 2)]
    unused = lapack.allocate([1, 1], working)
    spaces = [nests.allocate([2 * size + 1], FLOAT)] if working == COMPLEX else []

    def decompose(matrix: Array, right: Array, *spectrum: Array) -> None:
        status = lapack.call_with_workspace(
            "geev",
            *("N", job, size, *lapack.stored(matrix), *spectrum),
            *(*lapack.stored(unused), *lapack.stored(right)),
            writes=[matrix, right, *spectrum],
            last=spaces,
        )
        check(status == 0, LinAlgError, Verbatim("Eigenvalues did not converge"))

    lapack.for_each_matrix(decompose, lapack.column_major(a, working), vectors, *parts)
    if working == COMPLEX:
        return [parts[0], vectors] if job == "V" else parts
    values = nests.generate(a.sizes[:-1], lambda *i: make_complex(*(p.load(*i) for p in parts)))
    return [values, unpacked_vectors(vectors, parts[1])] if job == "V" else [values]


def _change_of_values(inputs: Sequence[Array], _: object, tangents: Sequence[Array]) -> list[Array]:
    vectors = np.linalg.eig(inputs[0].astype(COMPLEX)).eigenvectors
    turned = np.linalg.solve(vectors, tangents[0] @ vectors)
    return [as_array(np.diagonal(turned, axis1=-2, axis2=-1))]


def _spectrum(a: ArrayLike, job: str, rule: Rule) -> Array | tuple[Array, ...] | Union:
    a = lapack.square_matrices(a)
    check(np.isfinite(a).all(), LinAlgError, "Array must not contain infs or NaNs")
    dtype = lapack.dtypes(a)[1]
    found = [as_array(each) for each in with_rule(lambda a: _geev(a, job), [a], rule)]

    def converted(dtype: np.dtype) -> Array | tuple[Array, ...]:
        arrays = [lapack.result(x.real if dtype.kind == "f" else x, dtype) for x in found]
        return _EigResult(*arrays) if job == "V" else arrays[0]

    wide = np.promote_types(dtype, np.complex64)
    if dtype.kind == "c" or not _MAY_BE_REAL:
        return converted(wide)
    is_real = np.all(found[0].imag == 0)
    return branch(is_real, lambda: converted(part_of(dtype)), lambda: converted(wide))


@implements(np.linalg.eig)
def _eig(a: ArrayLike) -> Array | tuple[Array, ...] | Union:
    return _spectrum(a, "V", Rule("eig", None))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array | tuple[Array, ...] | Union:
    return _spectrum(a, "N", Rule("eigvals", _change_of_values))
