"""The derivative of each scalar primitive, for both modes.

Inside malt the adjoint of `x + iy` is `dx + i dy`. JAX's convention is its conjugate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from malt.autodiff.activity import refuse_derivative
from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn
from malt.ir.types import Atom, is_literal
from malt.library.core.real_kernels import libm
from malt.tracing.core.array import Value
from malt.tracing.core.derivatives import times
from malt.tracing.core.scalar import Scalar, apply, cast, make_complex, parts, select

V = TypeVar("V", bound=Value)


def plus(a: Scalar | None, b: Scalar, reorder: bool = False) -> Scalar:
    if a is None:
        return b
    if a.dtype.kind == "c":
        return make_complex(*(plus(x, y, reorder) for x, y in zip(parts(a), parts(b))))
    return apply(p.add, a, b, reorder=True) if reorder else apply(p.add, a, b)


def conjugate(z: V) -> V:
    return z.conjugate() if z.dtype.kind == "c" else z


def _as_part(part: Scalar, which: int) -> Scalar:
    nothing = cast(-0.0, part.dtype)  # adding this to a number changes nothing, and so is dropped
    return make_complex(*((nothing, part) if which else (part, nothing)))


def passed(
    eqn: JaxprEqn, position: int, change: Scalar, read: Callable[[Atom], Atom], backward: bool
) -> Scalar:
    """Take a tangent from an operand to the result, or an adjoint `backward` to the operand."""
    op, (result,) = eqn.primitive, eqn.outvars

    def operand(number: int) -> Scalar:
        return Scalar(read(eqn.invars[number]))

    zero = cast(0, change.dtype)
    if op in (p.add, p.sub, p.neg):
        return apply(p.neg, change) if op is p.neg or (op is p.sub and position) else change
    if op is p.mul:
        return times(change, operand(1 - position))
    if op is p.div and position:
        # A tangent scales like the divisor and an adjoint against the result, so these meet first.
        quotient, inverse = -Scalar(read(result)), 1 / operand(1)
        first, second = (quotient, inverse) if backward else (inverse, quotient)
        return times(times(change, first), second)
    if op is p.div:
        divisor = eqn.invars[1]
        is_plain = is_literal(divisor) and divisor.val != 0
        return change / operand(1) if is_plain else times(change, 1 / operand(1))
    if op is p.rem:
        return times(change, -libm("trunc", operand(0) / operand(1))) if position else change
    # At a kink both take the mean of the two sides, so that kinks which cancel do so here too.
    if op is p.abs_:
        return select(operand(0) < 0, apply(p.neg, change), select(operand(0) == 0, zero, change))
    if op is p.max_ or op is p.min_:
        own, other = operand(position), operand(1 - position)
        wins = own > other if op is p.max_ else own < other
        return select(wins, change, select(own == other, change * 0.5, zero))
    if op is p.select:
        return select(operand(0), *((change, zero) if position == 1 else (zero, change)))
    if op is p.convert:
        return cast(change, (eqn.invars[0] if backward else result).aval.dtype)
    if op in (p.complex_, p.real, p.imag):
        which = position if op is p.complex_ else int(op is p.imag)
        return parts(change)[which] if change.dtype.kind == "c" else _as_part(change, which)
    if op is p.graft:
        slope = operand(position + len(eqn.invars) // 2)
        return times(change, conjugate(slope) if backward else slope)
    refuse_derivative(eqn)
