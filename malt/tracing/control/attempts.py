"""Traces a function on example arguments, again if it needs more of them as Python values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.builder import Builder
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.types import Atom
from malt.ir.walk import regions
from malt.options import Options
from malt.rewriter.driver import Rewritten
from malt.signature.assumptions import Assumptions
from malt.signature.binding import Argument
from malt.tracing.boundary import messages
from malt.tracing.boundary.outside import Outside
from malt.tracing.control.calls import Calls
from malt.tracing.control.iteration import SHORT
from malt.tracing.control.loops import UNROLLING, LoopSites, Site
from malt.tracing.control.operators import TracingControl
from malt.tracing.control.speculation import in_versions
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    NeedsValue,
    Trace,
    TraceAgain,
    Unreachable,
    tracing,
    user_location,
)
from malt.tracing.core.policy import Policy
from malt.tracing.core.protocols import JaxBridge, Library
from malt.tracing.core.scalar import Scalar
from malt.tracing.values import walk
from malt.tracing.values.constant_tables import LookedUp
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.union import Union


@dataclass(frozen=True)
class Traced:
    jaxpr: Jaxpr
    """It has no outputs: a call ends at an `exit`, which carries the results or the error."""
    assumptions: Assumptions
    rewritten: list[Rewritten]
    holds_gil: bool
    generators: set[int]


def trace_function(
    run: Callable[[list[object]], object],
    arguments: list[Argument],
    options: Options,
    policy: Policy,
    library: Library,
    jax: JaxBridge,
) -> Traced:
    """Trace `run` on stand-ins for the arguments."""
    first_error, before = None, (set(policy.pinned), set(policy.unrolled))
    in_memory, may_unroll, unroll_first = set(policy.in_memory), False, False

    policy.shared_items = None

    def start_over(containers: set[Hashable]) -> None:
        policy.pinned, policy.unrolled = map(set, before)
        policy.in_memory = set(containers)

    while True:
        trace = Trace(options, policy, Builder(user_location), TracingControl(), library, jax)
        try:
            with tracing(trace), jax.receiving():
                return _trace(trace, run, arguments)
        except TraceAgain:
            continue
        except NeedsValue as need:
            first_error = first_error or need.error
            pins, sites = _remedies(trace, need.source)
            is_stuck = pins <= policy.pinned and sites <= policy.unrolled
            if need.container_site and not unroll_first and (is_stuck or any(map(_is_long, sites))):
                start_over(policy.in_memory | {need.container_site})
                first_error, may_unroll = None, may_unroll or not is_stuck
                continue
            if not is_stuck:
                policy.pinned |= pins
                policy.unrolled |= sites
                continue
            failure = first_error if need.error.cause.endswith(UNROLLING) else need.error
        except CompileError as error:
            failure = error
        finally:
            trace.state(Outside).classes.undo_changes()
        start_over(in_memory)
        if not unroll_first:
            reported = failure
        if unroll_first or not may_unroll:
            raise reported
        unroll_first = True  # Python's own containers can do more than those in memory


def _is_long(site: Site) -> bool:
    return site.count is None or site.count > SHORT


def _trace(
    trace: Trace, run: Callable[[list[object]], object], arguments: list[Argument]
) -> Traced:
    outside = trace.state(Outside)

    def body() -> None:
        values = outside.arguments(arguments)

        def version() -> None:
            result = run(list(values))
            outside.check_unchanged()
            messages.finish(result)

        in_versions(version)

    try:
        messages.staging_errors(body)
    except Unreachable:
        pass
    outside.check_unchanged()
    jaxpr = trace.builder.root.finish([])
    rewritten = list(trace.state(Calls).rewritten.values())
    return Traced(jaxpr, outside.assumptions(), rewritten, outside.holds_gil, outside.generators)


def _remedies(trace: Trace, source: object) -> tuple[set[Hashable], set[Site]]:
    """The arguments to pin and the loops to unroll, so that a value is known at compile time."""
    if isinstance(source, Site):
        return set(), {source}
    pins: set[Hashable] = set()
    sites: set[Site] = set()
    names, seen = trace.state(Outside).parameters.names, set()
    pending = list(_atoms(source))
    while pending:
        var = pending.pop()
        if not isinstance(var, Var) or var in seen:
            continue
        seen.add(var)
        if var in names:
            pins.add(names[var])
        elif var in trace.state(LoopSites):
            sites.add(trace.state(LoopSites)[var])
        elif var in trace.state(LookedUp):
            pending.append(trace.state(LookedUp)[var])
        elif (eqn := trace.builder.definitions.get(var)) is None:
            return set(), set()  # the contents of an array
        else:
            pending += eqn.invars
            if eqn.primitive is p.if_:
                pending += [arm.outvars[eqn.outvars.index(var)] for arm in regions(eqn)]
    return pins, sites


def _atoms(value: object) -> Iterator[Atom]:
    if isinstance(value, Scalar):
        yield value.atom
    elif isinstance(value, JaxValue):
        yield from _atoms(value.data)
    elif isinstance(value, Union):
        yield from _atoms(value._tag)
    elif isinstance(value, Array):
        yield value.buffer
    else:
        for part in walk.children(value):
            yield from _atoms(part)
