"""Any ufunc that malt has no code for, such as most of `scipy.special`, through its own C loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.delivery import holders
from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.dtypes import DTYPES, INT
from malt.ir.types import literal
from malt.library.core.broadcasting import broadcast_shapes, broadcast_to
from malt.library.core.coercion import ArrayLike, Operand, as_array, operand, unwrapped
from malt.signature.source import Source
from malt.tracing.boundary import purity
from malt.tracing.boundary.outside import Outside
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import current, natively, refuse, state, user_location
from malt.tracing.core.derivatives import Rule, with_rule
from malt.tracing.core.protocols import Implementation
from malt.tracing.core.scalar import PYTHON_TYPES, dtype_of, is_python

SLOPES: dict[np.ufunc, Sequence[Callable[..., Any] | None]] = {}
"""By each operand, if there is one: a function of the result and the operands."""


@functools.cache
def implementation(ufunc: np.ufunc) -> Implementation | None:
    if ufunc.signature or not purity.is_pure(ufunc) or not ufunc.types:
        return None
    return Implementation(lambda *values: _apply(ufunc, values))


def _apply(ufunc: np.ufunc, values: Sequence[ArrayLike]) -> Operand | tuple[Operand, ...]:
    trace, name = current(), purity.as_written(ufunc)
    if trace.options.standalone:
        refuse(
            f"`{name}` is its library's own machine code, which a standalone build does not have",
            "write its formula with NumPy's functions, or compute it beforehand",
        )
    if trace.raised_flags:
        cause = f"`{name}` is not supported while NumPy raises floating-point errors"
        refuse(cause, 'call it under np.errstate(all="ignore")')
    if len(values) != ufunc.nin:
        cause = f"`{name}` is supported with {ufunc.nin} inputs and no `out`, not {len(values)}"
        refuse(cause, "pass the inputs alone, and assign the result")
    operands = [operand(each) for each in values]
    given = [
        PYTHON_TYPES[dtype_of(x)] if is_python(x) and dtype_of(x).kind != "b" else dtype_of(x)
        for x in operands
    ]
    dtypes = natively(ufunc.resolve_dtypes, (*given, *[None] * ufunc.nout))
    loops = [tuple(map(np.dtype, each.replace("->", ""))) for each in ufunc.types]
    if dtypes not in loops or not all(each in DTYPES for each in dtypes):
        refuse(f"`{name}` is not supported for these dtypes", "convert them to float64")
    arrays = [as_array(each, dtype) for each, dtype in zip(operands, dtypes)]
    shape = broadcast_shapes(*(each.sizes for each in arrays))
    arrays = [broadcast_to(each, shape) for each in arrays]
    loop = state(Outside).capture(Source(holders.loop(ufunc, loops.index(dtypes)), "loop"))

    def compute(*arrays: Array) -> list[Array]:
        order = memory_order(arrays)
        outputs = [nests.allocate(shape, dtype, order) for dtype in dtypes[ufunc.nin :]]
        _run(loop, [nests.copy(each, order) for each in arrays], outputs)
        return outputs

    rule = Rule(name, functools.partial(_tangent, name, user_location(), ufunc), skips_zeros=True)
    results = tuple(unwrapped(as_array(each)) for each in with_rule(compute, arrays, rule))
    return results if ufunc.nout > 1 else results[0]


def _tangent(
    name: str,
    location: Location | None,
    ufunc: np.ufunc,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    tangents: Sequence[Array | None],
) -> list[Array]:
    slopes, total = SLOPES.get(ufunc, [None] * ufunc.nin), 0
    for number, (slope, tangent) in enumerate(zip(slopes, tangents), 1):
        if tangent is None:
            continue
        if slope is None or outputs[0].dtype.kind != "f":
            raise CompileError(
                f"`{name}` has no derivative by its argument {number}",
                "call it through `malt.pure_callback`, with a `jvp`",
                location,
            )
        total = total + slope(outputs[0], *inputs) * tangent
    return [as_array(total, outputs[0].dtype)]


def _run(loop: Array, inputs: list[Array], outputs: list[Array]) -> None:
    """The arrays are dense, and lie in one order."""
    arrays = [*inputs, *outputs]
    words = [*(x.address() for x in arrays), arrays[0].size, *(x.dtype.itemsize for x in arrays)]
    table = nests.allocate([len(words)], INT)
    for position, word in enumerate(words):
        table.store([position], word)
    first = 3 + len(inputs)
    current().builder.emit(
        p.extern,
        [loop.buffer, table.buffer, literal(len(arrays)), *(each.buffer for each in arrays)],
        symbol=f"runtime {len(arrays)}:malt_run_loop",
        writes=tuple(range(first, first + len(outputs))),
    )
