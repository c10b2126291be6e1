"""How the library gives an operation a derivative other than that of the code it is made of.

Outside a function that is being differentiated, each of these just runs the operation.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.types import Atom, handle_type, is_inexact, is_literal
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, memory_order
from malt.tracing.core.context import current, trusted
from malt.tracing.core.scalar import NumberLike, Scalar, Size, apply, as_scalar, cast

Slope = NumberLike | None
A = TypeVar("A", bound=NumberLike)


def is_differentiating() -> bool:
    return current().differentiating > 0


def is_differentiating_twice() -> bool:
    return current().differentiating > 1


@contextlib.contextmanager
def differentiating(depth: int) -> Iterator[None]:
    trace = current()
    outer, trace.differentiating = trace.differentiating, depth
    try:
        yield
    finally:
        trace.differentiating = outer


def with_slopes(
    compute: Callable[[], A],
    operands: Sequence[Scalar],
    slopes: Callable[..., Slope | tuple[Slope, ...]],
    name: str = "",
) -> A | Scalar:
    """`compute()`, whose derivative by each operand is given by `slopes(result, *operands)`.

    A slope of None is zero. Slopes are traced for one differentiation fewer, which ends the
    recursion from a sine to a cosine and back.
    """
    depth = current().differentiating
    varies = [is_inexact(each.atom) and not is_literal(each.atom) for each in operands]
    if not depth or not any(varies):
        return compute()
    with differentiating(depth - 1), trusted():
        result = cast(with_slopes(compute, operands, slopes, name), operands[0].dtype)
        found = slopes(result, *(Scalar(each.atom) for each in operands))
        found = found if isinstance(found, tuple) else (found,)
        kept = [(x, s) for x, s, wanted in zip(operands, found, varies) if wanted and s is not None]
        parts = *(x for x, _ in kept), *(cast(s, x.dtype) for x, s in kept)
        return apply(p.graft, result, *parts, name=name)


def like(value: Scalar, twin: Scalar) -> Scalar:
    """The value, with all the derivatives of another formula for it."""
    return Scalar(with_slopes(lambda: value, [twin], lambda *_: 1).atom, value.python)


def without_derivative(value: Value) -> Value:
    if (
        not is_differentiating()
        or not isinstance(value, Scalar | Array)
        or value.dtype.kind not in "fc"
    ):
        return value
    if isinstance(value, Scalar):
        return apply(p.graft, value)
    order = memory_order([value])
    return nests.generate(value.sizes, lambda *index: apply(p.graft, value.load(*index)), order)


def times(factor: NumberLike, slope: NumberLike) -> Scalar:
    """A product of one dtype that is 0 where either factor is, so that it adds no NaN."""
    factor, slope = as_scalar(factor), as_scalar(slope)
    if factor.dtype.kind != "c":
        if is_literal(slope.atom) and slope.atom.val == 0:
            return cast(0, factor.dtype)
        is_plain = is_literal(slope.atom) and abs(slope.atom.val) < float("inf")
        return (
            apply(p.mul, factor, slope) if is_plain else apply(p.mul, factor, slope, absorbing=True)
        )
    a, b, c, d = factor.real, factor.imag, slope.real, slope.imag
    parts = apply(p.sub, times(a, c), times(b, d)), apply(p.add, times(a, d), times(b, c))
    return apply(p.complex_, *parts, dtype=factor.dtype)


@dataclass(frozen=True)
class Rule:
    """The derivative of an operation on arrays, written with the library's own functions.

    `jvp(inputs, outputs, tangents)` gives a tangent for each output. `vjp(inputs, outputs,
    cotangents, wanted)` gives a cotangent for each input that is wanted, as the adjoint of `jvp`
    and so conjugated; without it, `jvp` is transposed. None stands for zero, and is passed only
    to a rule that `skips_zeros` or for an integer.
    """

    name: str
    jvp: Callable[..., Sequence[Value | None]] | None
    vjp: Callable[..., Sequence[Value | None]] | None = None
    skips_zeros: bool = False
    gives_new: bool = False
    """Whether the arrays that `vjp` gives are new, and may be changed."""


@dataclass(frozen=True)
class Port:
    """How a value passes in or out of a region: an array has its axes in their order in memory."""

    order: tuple[int, ...] | None

    @staticmethod
    def of(value: Value) -> Port:
        return Port(tuple(memory_order([value])) if isinstance(value, Array) else None)

    def atom(self, value: Value) -> Atom:
        return value.atom if self.order is None else value.permute(self.order).handle()

    def value(self, atom: Atom, sizes: Sequence[Size | None] = ()) -> Value:
        """`sizes` are those of the value's own axes, where they are known."""
        if self.order is None:
            return Scalar(atom)
        return self.seen(Array(atom, sizes and [sizes[axis] for axis in self.order]))

    def seen(self, stored: Value) -> Value:
        """The value whose axes, in their order in memory, are those of this one."""
        if self.order is None:
            return stored
        return stored.permute([self.order.index(axis) for axis in range(len(self.order))])

    def stored(self, value: Value) -> Value:
        return value.permute(self.order) if self.order else value


def is_dense(array: Array) -> bool:
    """Whether the array is a whole buffer without gaps, in some order of its axes."""
    return handle_type(array.buffer).dense and Port.of(array).stored(array).is_whole


def sizes_of(value: Value) -> tuple[Size, ...]:
    return value.sizes if isinstance(value, Array) else ()


def with_rule(
    function: Callable[..., Sequence[Value]], operands: Sequence[Value], rule: Rule
) -> Sequence[Value]:
    """`function(*operands)`, which writes none of them and depends on no other real number."""
    if not is_differentiating():
        return function(*operands)
    trace = current()
    if (
        trace.catchers
    ):  # no error can jump out of a `derived`, so it first runs for its checks alone
        with differentiating(0):
            function(*operands)
        catchers, trace.catchers = trace.catchers, ()
        try:
            return with_rule(function, operands, rule)
        finally:
            trace.catchers = catchers
    builder, inputs = trace.builder, [Port.of(each) for each in operands]
    atoms = [port.atom(each) for port, each in zip(inputs, operands)]
    with builder.inside(Block()) as block, differentiating(0):
        stand_ins = [
            port.value(builder.parameter(atom.aval), sizes_of(each))
            for port, atom, each in zip(inputs, atoms, operands)
        ]
        results = _new_values(function(*stand_ins))
        outputs = [Port.of(each) for each in results]
        body = block.close([port.atom(each) for port, each in zip(outputs, results)])
    made = builder.emit(
        p.derived,
        [*atoms, *body.invars[len(atoms) :]],
        [atom.aval for atom in body.outvars],
        body=body,
        rule=rule,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        writes=(),
    )

    def outer(size: Size) -> Size | None:
        return size if isinstance(size, int) or builder.is_visible(size.atom) else None

    return [
        port.value(var, [*map(outer, sizes_of(each))])
        for port, var, each in zip(outputs, made, results)
    ]


def _new_values(values: Sequence[Array | NumberLike]) -> list[Value]:
    """The values, with a copy for each array that is not a new buffer of its own."""
    builder, results, seen = current().builder, [], set()
    for value in values:
        if isinstance(value, Array):
            made = builder.definitions.get(value.buffer)
            is_new = made is not None and (made.primitive.is_fresh or made.primitive is p.contract)
            if not is_new or not is_dense(value) or value.buffer in seen:
                value = nests.copy(value, memory_order([value]))
            seen.add(value.buffer)
        results.append(value if isinstance(value, Array) else Scalar(as_scalar(value).atom))
    return results
