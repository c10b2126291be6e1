"""Traces a call into a closed, fused jaxpr, instead of into the current block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from malt.autodiff import buffers
from malt.autodiff.kinks import smoothed
from malt.autodiff.ledger import keeping_a_ledger
from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.builder import Block
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import Atom, is_handle
from malt.ir.walk import handle_of
from malt.passes.sequence import BEFORE_DIFFERENTIATION, Settings, run_passes
from malt.tracing.control.branches import RESULT, install, restructuring_error, trace_path
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, memory_order
from malt.tracing.core.context import Unreachable, capturing, check, current, trusted
from malt.tracing.core.copying import inline
from malt.tracing.core.derivatives import Port, differentiating, is_dense, sizes_of
from malt.tracing.core.scalar import Scalar
from malt.tracing.values import containers, heap, lists
from malt.tracing.values.snapshot import Snapshot

T = TypeVar("T")

_OVERLAP = (
    "this function writes to an array that may share memory with another array that it uses"
    "\npass a copy of one of them"
)


@dataclass(frozen=True)
class Captured(Generic[T]):
    jaxpr: Jaxpr
    """It takes the seeds and what it captured, and gives the results and the state it changed."""
    inputs: list[Atom]
    ports: list[Port]
    """Of the seeds."""
    results: int
    is_pure: bool
    """Whether it leaves alone the arrays that it was given."""
    finish: Callable[[Sequence[Atom]], T]
    """Takes the jaxpr's outputs, changes the state as the call did, and gives the call's value."""


def close(block: Block, outputs: Sequence[Atom]) -> Jaxpr:
    """Views from outside are made again inside, where it shows what they are views of."""
    definitions, views = current().builder.definitions, dict[Var, JaxprEqn]()

    def follow(var: Var) -> None:
        if var in definitions and (made := definitions[var]).primitive is p.view:
            follow(handle_of(made))
            views[var] = made

    for var in block.close(outputs).invars[len(block.inputs) :]:
        follow(var)
    return Block(block.inputs, [*views.values(), *block.eqns]).close(outputs)


def fused(jaxpr: Jaxpr) -> Jaxpr:
    settings = Settings(is_differentiated=True, lacks_heap=current().options.is_bare)
    return run_passes(BEFORE_DIFFERENTIATION, jaxpr, settings)[-1].jaxpr


def capture(
    run: Callable[[list[Value]], tuple[T, list[Value]]],
    seeds: Sequence[Value],
    depth: int,
    in_place: bool = False,
) -> Captured[T]:
    """Trace `run` on stand-ins for the seeds. It gives the call's value, and the results.

    `depth` is how many differentiations it will go through. A seed that is spread out in memory is
    copied, unless the call writes to it or `in_place` is set.
    """
    copies = [each if in_place else _compact(each) for each in seeds]
    ports = [Port.of(each) for each in copies]
    atoms = [port.atom(each) for port, each in zip(ports, copies)]
    results: list[Atom] = []

    def body() -> T:
        given = [_stand_in(*triple) for triple in zip(ports, atoms, seeds)]
        with differentiating(depth), capturing(), keeping_a_ledger():
            value, found = run(given)
            for each in found:
                results.append(nests.copy(each).buffer if isinstance(each, Array) else each.atom)
        return value

    with Snapshot(run) as snapshot:
        path = trace_path(snapshot, body, is_conditional=False)
    for node in path.restructured:
        if not heap.move_again(node) and not lists.make_growable(node):
            with containers.using(node):
                raise restructuring_error(node)
    if path.restructured:
        return capture(run, seeds, depth, in_place)
    jaxpr = close(path.block, [*results, *path.finish(path.kinds, snapshot)])
    aliasing, captured = Aliasing(jaxpr, arguments_overlap=False), jaxpr.invars[len(atoms) :]
    written = aliasing.written_arguments()
    if any(var in written and a is not b for var, a, b in zip(jaxpr.invars, copies, seeds)):
        return capture(run, seeds, depth, in_place=True)
    if path.raises:
        inline(jaxpr, [*atoms, *captured])
        raise Unreachable
    originals = [*seeds, *(Array(var) if is_handle(var) else None for var in captured)]
    arrays = {n: each for n, each in enumerate(originals) if isinstance(each, Array)}
    for first, second in aliasing.pairs_to_keep_apart():
        if first != second:
            _require_apart(arrays[first], arrays[second])

    def finish(outputs: Sequence[Atom]) -> T:
        return install(snapshot, path.kinds, outputs[len(results) :])[RESULT]

    closed = smoothed(fused(jaxpr), depth)
    return Captured(closed, [*atoms, *captured], ports, len(results), not written, finish)


def _compact(seed: Value) -> Value:
    if isinstance(seed, Array) and not is_dense(seed):
        return nests.copy(seed, memory_order([seed]))
    return seed


def _stand_in(port: Port, atom: Atom, seed: Value) -> Value:
    value = port.value(current().builder.parameter(atom.aval), sizes_of(seed))
    if isinstance(seed, Scalar):
        return Scalar(value.atom, seed.python)
    assert isinstance(value, Array)
    value.writeable, value.is_alias = seed.writeable, True
    return value


def _require_apart(a: Array, b: Array) -> None:
    """Each array has a shadow of its own, which a write through another would not reach."""
    builder = current().builder

    def is_new(array: Array) -> bool:
        made = builder.definitions.get(array.buffer)
        return made is not None and made.primitive.is_fresh

    if a.buffer is not b.buffer and (is_new(a) or is_new(b)):
        if all(is_new(each) or each.buffer in builder.root.inputs for each in (a, b)):
            return
    bounds = []
    with trusted():
        for array in (a, b):
            (before, length), width = buffers.span(array), array.dtype.itemsize
            start = array.address() - before * width
            bounds.append((start, start + length * width))
        (a_start, a_end), (b_start, b_end) = bounds
        is_void = (a_start == 0) | (a_start == a_end) | (b_start == b_end)
        check(is_void | (a_end <= b_start) | (b_end <= a_start), CompileError, _OVERLAP)
