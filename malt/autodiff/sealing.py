"""Lets a function that JAX transforms use Python's control flow, and all else that malt compiles.

Under `jax.grad` or `jax.vmap`, or in the body of a `scan`, values are JAX's own tracers, on which
malt can stage nothing. So the function is *sealed*: it is traced by malt alone, with stand-ins in
place of those tracers, and JAX sees the code as one primitive.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax

from malt.autodiff import buffers
from malt.autodiff.activity import is_random
from malt.autodiff.capture import close
from malt.autodiff.jax_primitive import CALL, Operation
from malt.autodiff.ledger import keeping_a_ledger
from malt.errors import CompileError
from malt.ir import jax_api
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.builder import Block
from malt.ir.jax_api import Jaxpr, ShapedArray, Tracer
from malt.ir.linking import every_equation
from malt.ir.types import Atom, Handle, is_handle, scalar
from malt.jax_bridge.application import sizes_of
from malt.jax_bridge.jax_types import key_shape
from malt.jax_bridge.session import MaltTracer, held_as, is_key, session
from malt.signature import jax_values, objects
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import (
    NeedsValue,
    TraceAgain,
    Unreachable,
    capturing,
    current,
    refuse,
    user_location,
)
from malt.tracing.core.copying import inline, without_sends
from malt.tracing.core.derivatives import differentiating
from malt.tracing.core.scalar import Scalar
from malt.tracing.values import walk
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.snapshot import Snapshot

_WHERE = "a function with control flow that JAX transforms"


class _Sealed:
    """The code of one call. It takes the operands, and then the values around it that it uses."""

    def __init__(self, key: Hashable, order: int, jaxpr: Jaxpr, around: Sequence[Atom]) -> None:
        self._key, self._order, self._jaxpr, self._around = key, order, jaxpr, around
        self._depth, self._call = current().differentiating, session().calls
        if key in current().policy.deferred:
            self._around = list(map(_as_it_is_now, around))

    def __call__(self, *operands: Value) -> list[Value]:
        is_late = session().calls != self._call and any(map(is_handle, self._around))
        if is_late and self._key not in current().policy.deferred:  # as a pullback of `jax.vjp` is
            current().policy.deferred.add(self._key)
            raise TraceAgain
        is_repeated = current().differentiating > self._depth
        jaxpr = without_sends(self._jaxpr) if is_repeated else self._jaxpr
        results = inline(jaxpr, [*map(_atom, operands), *self._around])
        return [Array(each) if isinstance(each.aval, Handle) else Scalar(each) for each in results]

    def require_order(self, order: int) -> None:
        """The slopes of its functions are traced with it, to the order that is then known."""
        if order > self._order and (sealed := current().policy.sealed) is not None:
            sealed[self._key] = order
            raise TraceAgain

    def __repr__(self) -> str:
        return "sealed"


def _as_it_is_now(atom: Atom) -> Atom:
    if not is_handle(atom):
        return atom
    nests.fill(Array(copy := buffers.zeros_laid_out_like(atom)), Array(atom).load)
    return copy


def _atom(value: Value) -> Atom:
    if not isinstance(value, Array):
        return value.atom
    return nests.copy(value).buffer if value.ndim else value.load().atom


def call(key: Hashable, order: int, run: Callable[[object], object], arguments: object) -> object:
    """`run(arguments)`, which takes and gives values as JAX sees them."""
    trace, holder = current(), [arguments]
    nodes = [node for node, _, _ in Snapshot(run, holder).nodes]
    operands = _leaves(nodes, _is_foreign)
    marks = _leaves(nodes, jax_values.is_description)
    with jax_api.take_current_trace() as outer:
        level = jax_api.level_of(outer)
    with trace.builder.inside(Block()) as block, _as_malts_own(order):
        # A library lets an object be changed only under the trace that it was made under.
        outside = [*operands, *(each for each in marks if each == level)]
        inside: list[object] = [_stand_in(jax.typeof(each)) for each in operands]
        inside += [jax_api.level_of(session().receiver) for _ in outside[len(operands) :]]
        _replace(nodes, outside, inside)
        try:
            holder.append(run(holder[0]))
        finally:
            _replace(nodes, inside, outside)
        nodes = [node for node, _, _ in Snapshot(run, holder).nodes]
        new = _leaves(nodes, lambda each: _is_own_level(each) and id(each) not in map(id, marks))
        _replace(nodes, new, [level] * len(new))
        made = _leaves(nodes, _is_local)
        results = [x if isinstance(x, MaltTracer) else session().tracer(x) for x in made]
        jaxpr = close(block, [_atom(each.data) for each in results])
    outputs = [each.aval for each in results]
    _require_fixed(outputs, f"the shape of a result of {_WHERE} depends on run-time values")
    _require_harmless(jaxpr)
    sealed = _Sealed(key, order, jaxpr, jaxpr.invars[len(operands) :])
    operation = Operation(sealed, list(map(jax.typeof, operands)), outputs, sealed)
    _replace(nodes, made, CALL.bind(*operands, operation=operation))
    return holder[1]


@contextlib.contextmanager
def _as_malts_own(order: int) -> Iterator[None]:
    trace = current()
    outer = trace.catchers, session().is_sealed
    trace.catchers, session().is_sealed = (), True
    try:
        with jax_api.set_current_trace(session().receiver), capturing():
            with differentiating(trace.differentiating + order):
                with keeping_a_ledger() if order else contextlib.nullcontext():
                    yield
    except Unreachable:
        refuse(f"{_WHERE} raises on every path", "call it alone, to see why")
    finally:
        trace.catchers, session().is_sealed = outer


def _is_foreign(value: object) -> bool:
    return isinstance(value, Tracer) and not isinstance(value, MaltTracer)


def _is_own_level(value: object) -> bool:
    return jax_values.is_description(value) and value == session().own_level


def _is_local(value: object) -> bool:
    """Whether it has been computed in the block that is being traced."""
    data = value.held if isinstance(value, MaltTracer) else value
    data = data.data if isinstance(data, JaxValue) else data
    if not isinstance(data, Array | Scalar):
        return False
    atoms = data.atoms() if isinstance(data, Array) else [data.atom]
    return not all(map(current().builder.is_outer, atoms))


def _is_tuple(value: object) -> bool:
    return isinstance(value, tuple)


def _leaves(nodes: Sequence[object], is_wanted: Callable[[object], bool]) -> list[Any]:
    held = tuple(value for node in nodes for value in objects.slots(node).values())
    return list({id(x): x for x in walk.leaves(held, _is_tuple) if is_wanted(x)}.values())


def _replace(nodes: Sequence[object], old: Sequence[object], new: Sequence[object]) -> None:
    table = dict(zip(map(id, old), new))
    for node in nodes:
        for key, value in objects.slots(node).items():
            if any(id(each) in table for each in walk.leaves(value, _is_tuple)):
                other = walk.mapped(lambda each: table.get(id(each), each), value, _is_tuple)
                objects.set_slot(node, key, other)


def _stand_in(aval: ShapedArray) -> MaltTracer:
    _require_fixed([aval], f"{_WHERE} is given an array whose shape is known only at run time")
    builder, dtype = current().builder, held_as(aval.dtype)
    shape = [*aval.shape, *(key_shape(aval) if is_key(aval.dtype) else ())]
    if not shape:
        return session().tracer_like(aval, Scalar(builder.parameter(scalar(dtype))))
    return session().tracer_like(aval, Array(builder.parameter(Handle.dense_of(dtype, shape))))


def _require_fixed(avals: Sequence[ShapedArray], cause: str) -> None:
    if sizes := [size for aval in avals for size in sizes_of(aval) if isinstance(size, Scalar)]:
        error = CompileError(cause, "give it a fixed shape", user_location())
        raise NeedsValue(tuple(sizes), error)


def _require_harmless(jaxpr: Jaxpr) -> None:
    """JAX drops, moves and repeats a primitive as it likes."""
    if Aliasing(jaxpr, arguments_overlap=False).written_arguments():
        refuse(f"{_WHERE} writes to an array from outside it", "use malt.grad or malt.vmap")
    if any(map(is_random, every_equation(jaxpr))):
        refuse(f"{_WHERE} draws NumPy's random numbers", "use jax.random")
    if current().catchers and any(eqn.primitive is p.exit_ for eqn in every_equation(jaxpr)):
        refuse(f"{_WHERE} may raise inside a `try`", "use malt.grad or malt.vmap")
