"""JAX's solver of tridiagonal systems."""

from __future__ import annotations

import numpy as np

from malt.jax_bridge.application import Application
from malt.jax_bridge.linalg_rules import copy_for_lapack, nan_if
from malt.jax_bridge.rules import rule
from malt.library.numpy.linalg import lapack
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import refuse
from malt.tracing.core.scalar import Size, as_scalar, cast, maximum


def _solve(b: Array, *bands: Array) -> None:
    status = lapack.call("gtsv", *b.sizes, *bands, *lapack.stored(b), writes=[b, *bands])
    nan_if(status != 0, b)


def _solve_perturbed(b: Array, below: Array, diagonal: Array, above: Array) -> None:
    """A pivot that would overflow the solution is moved by a rounding error of the factor."""
    size, zero = b.sizes[0], b.dtype.type(0)
    beyond, swaps = nests.generate([size], lambda _: zero), nests.allocate([size], lapack.INTEGER)
    factors = [diagonal, above, below, beyond, swaps]
    lapack.call("lagtf", size, diagonal, zero, above, below, zero, beyond, swaps, writes=factors)
    largest = as_scalar(np.max(np.abs(np.concatenate([diagonal, above, beyond]))))
    nudge = nests.generate([1], lambda _: cast(largest * np.finfo(b.dtype).eps, b.dtype))

    def substitute(number: Size) -> None:
        column = nests.copy(b.pick({1: number}))
        lapack.call("lagts", -1, size, *factors, column, nudge, writes=[column, nudge])
        nests.fill(b.pick({1: number}), column.load)

    nests.for_each(b.sizes[1:], substitute)


@rule("tridiagonal_solve", own_derivative=True)
def _tridiagonal_solve(
    application: Application,
    below: Array,
    diagonal: Array,
    above: Array,
    b: Array,
    *,
    perturb_singular: bool,
) -> Array:
    if perturb_singular and b.dtype.kind == "c":
        refuse("`perturb_singular=True` is not supported for complex numbers")
    axis, length = diagonal.ndim - 1, maximum(diagonal.sizes[-1] - 1, 0)
    bands = below.narrow(axis, 1, length), diagonal, above.narrow(axis, 0, length)
    solutions = copy_for_lapack(b)
    solve = _solve_perturbed if perturb_singular else _solve
    lapack.for_each_matrix(solve, solutions, *map(nests.copy, bands))
    return solutions
