"""Stages a choice between two paths, and joins the values and the state that they leave."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.types import Atom
from malt.tracing.boundary import raising
from malt.tracing.core.context import NeedsValue, Unreachable, current, user_location
from malt.tracing.core.scalar import Scalar, Size, known, nonzero
from malt.tracing.values import bookkeeping, containers, heap, kinds, lists
from malt.tracing.values.basic_kinds import NOTHING, Kind, Scope
from malt.tracing.values.snapshot import Slot, Snapshot

A = TypeVar("A")
B = TypeVar("B")
T = TypeVar("T")

RESULT: Slot = (-1, None)
"""The slot under which a path's own value is kept with the state that it changed."""


@dataclass
class Path:
    """One trace of a region."""

    block: Block = field(default_factory=Block)
    raises: bool = False
    values: dict[Slot, object] = field(default_factory=dict)
    kinds: dict[Slot, Kind] = field(default_factory=dict)
    restructured: list[object] = field(default_factory=list)

    def finish(self, carried: dict[Slot, Kind], snapshot: Snapshot) -> list[Atom]:
        """The atoms that the region yields."""
        atoms = []
        with current().builder.inside(self.block):
            for slot, kind in carried.items():
                if self.raises:
                    value: object = NOTHING
                else:
                    value = self.values[slot] if slot in self.values else snapshot.before(slot)
                atoms += kinds.flatten(kind, value)
        return atoms


def trace_path(snapshot: Snapshot, body: Callable[[], object], is_conditional: bool = True) -> Path:
    """Trace `body` into a new block, and then undo what it did to the Python state.

    Unless it `is_conditional`, it is no branch or loop of the program's.
    """
    once = functools.partial(_trace_once, snapshot, body, is_conditional)
    return bookkeeping.settled(once) if is_conditional else once()


def _trace_once(snapshot: Snapshot, body: Callable[[], object], is_conditional: bool) -> Path:
    trace, path = current(), Path()
    outer = trace.depth
    if is_conditional:
        trace.depth += 1
    try:
        with trace.builder.inside(path.block):
            try:
                result = raising.staging_errors(body)
            except Unreachable:
                path.raises = True
            else:
                path.values, path.restructured = snapshot.changes()
                path.values[RESULT] = result
                if path.restructured and is_conditional:
                    bookkeeping.leave_out_if_among(path.restructured)
                if not path.restructured:
                    scope = Scope(trace.builder.is_outer, snapshot.is_old)
                    path.kinds = heap.kinds_of(path.values, scope)
    finally:
        trace.depth = outer
    snapshot.restore()
    return path


def kind_before(snapshot: Snapshot, slot: Slot) -> Kind:
    scope = Scope(current().builder.is_visible, lambda _: True)
    return kinds.describe(snapshot.before(slot), scope)


def restructuring_error(container: object) -> CompileError:
    name = "list" if isinstance(container, list) else type(container).__name__
    return CompileError(
        f"this branch or loop changes which items a `{name}` holds, and it runs at run time",
        "make it inside the compiled function, or use a list or an array",
        user_location(),
    )


def move_into_memory(nodes: Iterable[object], source: object = None) -> None:
    """Let containers change their structure at run time; or else ask for what decides that."""
    for node in nodes:
        if not heap.move_again(node) and not lists.make_growable(node):
            with containers.using(node):
                raise NeedsValue(source, restructuring_error(node))


def install(
    snapshot: Snapshot, carried: dict[Slot, Kind], atoms: Sequence[Atom]
) -> dict[Slot, Any]:
    """Put the values that the atoms stand for into their slots."""
    remaining = iter(atoms)
    values = {slot: kind.build(remaining) for slot, kind in carried.items()}
    for slot, value in values.items():
        if slot != RESULT:
            snapshot.set(slot, value)
    return values


def branch(condition: object, then: Callable[[], A], otherwise: Callable[[], B]) -> A | B:
    """`then() if condition else otherwise()`, for a bool that may be a run-time value.

    Where the two have no common kind, the result is a `Union` that stands for either.
    """
    if isinstance(condition, Scalar):
        condition = known(nonzero(condition))
    if not isinstance(condition, Scalar):
        return then() if condition else otherwise()
    if current().checked and current().jax.is_nested:  # JAX would record both arms as one
        condition.needed(
            "as a condition inside a JAX transformation or loop", "use jnp.where or lax.cond"
        )
    builder, test = current().builder, condition.atom

    def assuming(truth: bool, arm: Callable[[], T]) -> Callable[[], T]:
        def run() -> T:
            builder.assume(test, truth)
            return arm()

        return run

    with Snapshot(then, otherwise) as snapshot:
        paths = [trace_path(snapshot, assuming(True, then))]
        if not paths[0].raises:
            paths.append(trace_path(snapshot, assuming(False, otherwise)))
    if paths[0].raises:
        builder.emit(p.if_, [test], then=paths[0].block.finish([]), otherwise=Block().finish([]))
        return assuming(False, otherwise)()
    if restructured := [node for path in paths for node in path.restructured]:
        move_into_memory(restructured, condition)
        return branch(condition, then, otherwise)

    live = [path for path in paths if not path.raises]
    carried = {
        slot: kinds.join(*(path.kinds.get(slot) or kind_before(snapshot, slot) for path in live))
        for slot in {slot: None for path in live for slot in path.kinds}
    }
    yes, no = (path.block.finish(path.finish(carried, snapshot)) for path in paths)
    avals = [aval for kind in carried.values() for aval in kind.avals()]
    results = builder.emit(p.if_, [test], avals, then=yes, otherwise=no)
    if paths[1].raises:
        builder.assume(test)
    return install(snapshot, carried, results)[RESULT]


def switch(index: Size, arms: Sequence[Callable[[], T]], first: int = 0) -> T:
    """`arms[index]()`, for an index that is in range."""
    if len(arms) == 1:
        return arms[0]()
    half = len(arms) // 2
    return branch(
        index < first + half,
        lambda: switch(index, arms[:half], first),
        lambda: switch(index, arms[half:], first + half),
    )
