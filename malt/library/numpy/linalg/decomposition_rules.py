"""The derivatives of matrix decompositions and of least squares, in forward mode.

NumPy reads one triangle of a symmetric matrix, so the other has no derivative. Where a factor is
not determined by the matrix, as two or more further columns of a full `Q` are not, it has NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.library.core.coercion import as_array
from malt.library.numpy.linalg.linear_systems import solved_triangular
from malt.library.numpy.linalg.products import adjoint
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check
from malt.tracing.core.derivatives import (
    Rule,
    is_differentiating_twice,
    times,
    with_rule,
)
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    as_scalar,
    cast,
    minimum,
    select,
)

_Element = Callable[[Scalar], NumberLike]


def _hermitian(a: Array, upper: bool) -> Array:
    """The matrix that one triangle stands for."""

    def element(*index: Size) -> Scalar:
        *stack, i, j = index
        own, mirrored = a.load(*stack, i, j), as_scalar(np.conjugate(a.load(*stack, j, i)))
        value = select(i < j if upper else i > j, own, mirrored)
        return select(i == j, cast(own.real, a.dtype), value)

    return nests.generate(a.sizes, element)


def _diagonals(a: Array) -> Array:
    return as_array(np.diagonal(a, axis1=-2, axis2=-1))


def _by_place(a: Array, below: _Element, on: _Element, above: _Element) -> Array:
    """Each element through the function for its place."""

    def element(*index: Size) -> Scalar:
        value, (i, j) = a.load(*index), index[-2:]
        found = [cast(function(value), a.dtype) for function in (on, below, above)]
        return select(i == j, found[0], select(i > j, found[1], found[2]))

    return nests.generate(a.sizes, element)


def _over_gaps(a: Array, values: Array) -> Array:
    """`a[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""

    def element(*index: Size) -> Scalar:
        *stack, i, j = index
        gap = values.load(*stack, j) - values.load(*stack, i)
        return times(a.load(*index), cast(select(i == j, 0, 1 / gap), a.dtype))

    return nests.generate(a.sizes, element)


def _undefined(da: Array) -> Array:
    """NaN for each matrix. It is linear in `da`, so that reverse mode gives NaN too."""
    return as_array(np.sum(da, axis=(-2, -1), keepdims=True) * np.nan)


def _is_repeated(values: Array, has_zero: Condition = False) -> Array:
    """Whether each value equals another but for rounding. There may be a further one that is 0."""
    scale = np.max(abs(values), axis=-1, keepdims=True, initial=0)[..., None]
    gaps = abs(values[..., :, None] - values[..., None, :])
    rounding = 16 * np.finfo(values.dtype).eps * scale
    is_zero = abs(values) <= rounding[..., 0]
    return as_array((np.sum(gaps <= rounding, axis=-2) > 1) | (is_zero & has_zero))


def _unless_repeated(
    vectors: Array, values: Array, da: Array, has_zero: Condition = False
) -> Array:
    """The tangents of the columns whose values stand apart."""
    return as_array(np.where(_is_repeated(values, has_zero)[..., None, :], _undefined(da), vectors))


def _of_values(
    changes: Array, values: Array, da: Array, is_nested: bool, has_zero: Condition = False
) -> Array:
    """The tangents of a spectrum.

    For a repeated value they depend on the choice of vectors. That cancels in the first derivative
    of a symmetric function, but not in the second, so they are NaN if the rule `is_nested`.
    """
    if not is_nested:
        return changes
    return as_array(np.where(_is_repeated(values, has_zero), _undefined(da)[..., 0], changes))


def _padded(part: Array, like: Array, da: Array) -> Array:
    """A tangent for an orthogonal factor, of which `part` covers the first columns.

    One further real column is determined, as it stays at right angles to the others.
    """
    count = part.sizes[-1]
    if (count == like.sizes[-1]) is True:
        return as_array(part, like.dtype)
    normal = -like.narrow(like.ndim - 1, 0, count) @ (adjoint(part) @ like[..., -1:])
    is_determined = (like.sizes[-1] == count + 1) & (like.dtype.kind == "f")
    beyond = as_array(np.where(is_determined, normal, _undefined(da)), like.dtype)

    def element(*index: Size) -> Scalar:
        return nests.choose(
            index[-1] < count,
            lambda: cast(part.load(*index), like.dtype),
            lambda: beyond.load(*index[:-1], 0),
        )

    return nests.generate(like.sizes, element)


def cholesky(upper: bool) -> Rule:
    def jvp(_: object, outputs: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
        factor = adjoint(outputs[0]) if upper else outputs[0]
        half = solved_triangular(factor, _hermitian(tangents[0], upper), lower=True)
        whole = solved_triangular(factor, adjoint(half), lower=True)
        change = factor @ _by_place(whole, lambda x: x, lambda x: x / 2, lambda x: 0)
        return [adjoint(change) if upper else change]

    return Rule("cholesky", jvp)


def eigh(triangle: Any) -> Rule:
    is_nested = is_differentiating_twice()

    def jvp(
        inputs: Sequence[Array], outputs: Sequence[Array], tangents: Sequence[Array]
    ) -> list[Array]:
        factors = outputs if len(outputs) == 2 else np.linalg.eigh(inputs[0], triangle)
        values, vectors = map(as_array, factors)
        turned = adjoint(vectors) @ _hermitian(tangents[0], triangle == "U") @ vectors
        changes = _of_values(_diagonals(turned).real, values, turned, is_nested)
        if len(outputs) == 1:
            return [changes]
        return [changes, _unless_repeated(vectors @ _over_gaps(turned, values), values, turned)]

    return Rule("eigh", jvp)


def qr(mode: str) -> Rule:
    def jvp(
        inputs: Sequence[Array], outputs: Sequence[Array], tangents: Sequence[Array]
    ) -> list[Array]:
        (da,), count = tangents, minimum(*tangents[0].sizes[-2:])
        factors = outputs if mode == "reduced" else np.linalg.qr(inputs[0])
        q, r = map(as_array, factors)
        rank = da.ndim
        square, first = r.narrow(rank - 1, 0, count), da.narrow(rank - 1, 0, count)
        scaled = solved_triangular(square.mT, first.mT, lower=True).mT
        turned = adjoint(q) @ scaled
        below = as_array(np.tril(turned, -1))
        spin = (
            below
            - adjoint(below)
            + _by_place(turned, lambda x: 0, lambda x: x - x.real, lambda x: 0)
        )
        dq, dr = q @ (spin - turned) + scaled, as_array(np.triu(adjoint(q) @ da - spin @ r))
        if mode == "r":
            return [dr]
        if mode == "reduced":
            return [dq, dr]
        whole = as_array(np.zeros_like(outputs[1]))
        nests.fill(whole.narrow(rank - 2, 0, count), dr.load)
        return [_padded(dq, outputs[0], da), whole]

    return Rule("qr", jvp)


def _svd(
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    tangents: Sequence[Array],
    is_nested: bool = False,
) -> list[Array]:
    (da,), rank = tangents, tangents[0].ndim
    factors = outputs if len(outputs) == 3 else np.linalg.svd(inputs[0], full_matrices=False)
    u, s, vh = map(as_array, factors)
    u, v = u.narrow(rank - 1, 0, s.sizes[-1]), adjoint(vh.narrow(rank - 2, 0, s.sizes[-1]))
    turned = adjoint(u) @ da @ v
    # The vector of a value of 0 mixes with those that a longer side has over, or has any phase.
    rows, columns = da.sizes[-2:]
    is_left_free, is_right_free = (rows > columns) | (da.dtype.kind == "c"), columns > rows
    ds = _of_values(_diagonals(turned).real, s, da, is_nested, is_left_free | is_right_free)
    if len(outputs) == 1:
        return [ds]
    across, down = s[..., None, :], s[..., :, None]
    inverse = as_array(np.where(across == 0, 0, 1 / across))
    phases = _by_place(turned, lambda x: 0, lambda x: x - x.real, lambda x: 0) * inverse
    # Differences of squares are taken as products, since the squares may vanish or overflow.
    left, right = (turned * (each / (across + down)) for each in (across, down))
    du = u @ (_over_gaps(left + adjoint(left), s) + phases)
    dv = v @ _over_gaps(right + adjoint(right), s)
    du = _unless_repeated(du + (da @ v - u @ turned) * inverse, s, da, is_left_free)
    dv = _unless_repeated(
        dv + (adjoint(da) @ u - v @ adjoint(turned)) * inverse, s, da, is_right_free
    )
    return [_padded(du, outputs[0], da), ds, adjoint(_padded(dv, adjoint(outputs[2]), da))]


def svd() -> Rule:
    return Rule("svd", functools.partial(_svd, is_nested=is_differentiating_twice()))


def _pseudo_inverse(
    inputs: Sequence[Array], outputs: Sequence[Array], tangents: Sequence[Array]
) -> list[Array]:
    """Without the singular vectors, which have no derivatives if their values repeat."""
    (a,), (inverse,), (da,) = inputs, outputs, tangents
    left, right = inverse @ adjoint(inverse) @ adjoint(da), adjoint(da) @ adjoint(inverse) @ inverse
    return [left - (left @ a + inverse @ da) @ inverse + right - inverse @ (a @ right)]


PSEUDO_INVERSE = Rule("pinv", _pseudo_inverse)


def _least_squares(
    inputs: tuple[Array, Array, Scalar],
    outputs: tuple[Array, Array, Scalar, Array],
    tangents: Sequence[Array | None],
) -> list[Array | None]:
    (a, b, _), (x, residuals, rank, singular), (da, db, _) = inputs, outputs, tangents
    message = "`lstsq` has no derivative for a matrix without full rank\nregularise the problem"
    check(rank == minimum(*a.sizes), CompileError, message)
    a, b = (each.astype(x.dtype) for each in (a, b))
    da, db = (as_array(np.zeros_like(like)) if d is None else d for d, like in ((da, a), (db, b)))
    inverse = as_array(
        with_rule(lambda a: [as_array(np.linalg.pinv(a, 0))], [a], PSEUDO_INVERSE)[0]
    )
    rest, moved = b - a @ x, db - da @ x
    spare = adjoint(da) @ (adjoint(inverse) @ x)
    dx = inverse @ (moved + adjoint(inverse) @ (adjoint(da) @ rest) - a @ spare) + spare
    squares = as_array(np.atleast_1d(2 * np.sum((np.conjugate(rest) * moved).real, axis=0)))
    return [dx, squares.narrow(0, 0, residuals.sizes[0]), None, *_svd([a], [singular], [da])]


LEAST_SQUARES = Rule("lstsq", _least_squares)
