"""Keeps a product or a convolution as one `contract`, with malt's own code for it inside.

Passes can then join it with others, or hand it to the user's, before that code takes its place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.dtypes import INT
from malt.ir.facts import MAX_SIZE
from malt.ir.jax_api import Jaxpr
from malt.ir.types import Aval, handle_type, scalar
from malt.ir.walk import equations
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import current, trusted
from malt.tracing.core.derivatives import Port, is_differentiating
from malt.tracing.core.scalar import Size, atom_of, python_value

Compute = Callable[[Array, Array, Sequence[Size]], Array]
"""Gives a new array of these sizes. It depends on nothing else that is known only at run time."""


def contract(
    kind: str, compute: Compute, a: Array, b: Array, sizes: Sequence[Size], **params: object
) -> Array:
    """`compute(a, b, sizes)`, which is what the `linalg` operation of this kind computes."""
    is_plain = a.dtype == b.dtype and a.dtype.kind != "b" and a.dtype != np.float16
    is_empty = any(isinstance(size, int) and not size for size in (*a.sizes, *b.sizes, *sizes))
    if is_plain and not is_empty and not is_differentiating():
        orders = memory_order([a]), memory_order([b])
        body = closed(compute, [a.handle_type(), b.handle_type()], orders, sizes)
        if body is not None:
            inputs = [a.handle(), b.handle(), *map(atom_of, sizes)]
            params |= {"kind": kind, "body": body}
            (result,) = current().builder.emit(p.contract, inputs, [body.outvars[0].aval], **params)
            return Array(result, sizes)
    return compute(a, b, sizes)


def closed(
    compute: Compute,
    avals: Sequence[Aval],
    orders: Sequence[Sequence[int]],
    sizes: Sequence[Size | None],
) -> Jaxpr | None:
    """Its code for operands of these types and orders in memory, unless that can raise."""
    trace, builder = current(), current().builder
    catchers, trace.catchers = trace.catchers, ()
    try:
        with builder.inside(Block()) as block, trusted():
            a, b = (_in_order(Array(builder.parameter(x)), y) for x, y in zip(avals, orders))
            given = [_size(size) for size in sizes]
            result = compute(a, b, given)
            if not result.is_whole or not handle_type(result.buffer).dense:
                result = nests.copy(result)
            body = block.close([result.buffer])
    finally:
        trace.catchers = catchers
    may_raise = any(eqn.primitive is p.exit_ for eqn in equations(body))
    return None if may_raise or len(body.invars) > len(block.inputs) else body


def _size(known: Size | None) -> Size:
    builder = current().builder
    builder.facts.limit(var := builder.parameter(scalar(INT)), 0, MAX_SIZE)
    return known if isinstance(known, int) else python_value(var)


def _in_order(array: Array, order: Sequence[int]) -> Array:
    """The same array, as one that knows the order of its axes in memory."""
    if list(order) == sorted(order):
        return array
    seen = Port(tuple(order)).seen(Array(array.permute(order).handle()))
    assert isinstance(seen, Array)
    return seen
