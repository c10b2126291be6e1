"""The factorisations under LAPACK's names, with its arguments but for the workspaces."""

from __future__ import annotations

from collections.abc import Callable

from malt.library.numpy.linalg.routines import reflectors, singular, symmetric
from malt.tracing.core.array import Array
from malt.tracing.core.scalar import Scalar, Size, select


def _geqrf(_: Size, __: Size, a: Array, step: Size, scales: Array, status: Array) -> None:
    reflectors.factorise(a, scales)
    status.store((), 0)


def _orgqr(
    _: Size, __: Size, count: Size, a: Array, step: Size, scales: Array, status: Array
) -> None:
    reflectors.expand(a, scales)
    status.store((), 0)


def _syevd(
    job: str, triangle: str, _: Size, a: Array, step: Size, values: Array, status: Array
) -> None:
    status.store((), select(symmetric.decompose(a, values, triangle == "L", job == "V"), 0, 1))


def _gesdd(job: str, *operands: Array | Size) -> None:
    a, values, u, vh, status = (each for each in operands if isinstance(each, Array))
    left, right = (None, None) if job == "N" else (u, vh.permute([1, 0]))
    status.store((), select(singular.decompose(a, values, left, right), 0, 1))


def _gelsd(*operands: Array | Size) -> None:
    a, sides, values, rank, status = (each for each in operands if isinstance(each, Array))
    cutoff = operands[-3]
    assert isinstance(cutoff, Scalar)
    found, has_worked = singular.least_squares(a, sides, values, cutoff)
    rank.store((), found)
    status.store((), select(has_worked, 0, 1))


ORTHOGONAL: dict[str, Callable[..., None]] = {
    "geqrf": _geqrf,
    "orgqr": _orgqr,
    "ungqr": _orgqr,
    "syevd": _syevd,
    "heevd": _syevd,
    "gesdd": _gesdd,
    "gelsd": _gelsd,
}
