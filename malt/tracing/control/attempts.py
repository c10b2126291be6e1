"""Traces a function on example arguments, again if it needs more of them as Python values."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.builder import Builder
from malt.ir.costs import weight
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.linking import bodies_of, link
from malt.ir.types import Atom
from malt.ir.walk import regions
from malt.options import Options
from malt.rewriter.driver import Rewritten
from malt.signature import jax_values, packages
from malt.signature.assumptions import Assumptions
from malt.signature.binding import Argument
from malt.signature.source import Question
from malt.signature.structure import Columns
from malt.tracing.boundary import insides, messages, raising, requests
from malt.tracing.boundary.importing import Imports
from malt.tracing.boundary.lasting import Lasting
from malt.tracing.boundary.outside import Outside
from malt.tracing.boundary.requests import Requests
from malt.tracing.control import apart, lending, loop_types, memoised
from malt.tracing.control.branches import trace_path
from malt.tracing.control.calls import Rewritings
from malt.tracing.control.functions import Functions
from malt.tracing.control.invoking import Refused
from malt.tracing.control.loops import UNROLLING, LoopSites, Site
from malt.tracing.control.operators import TracingControl
from malt.tracing.control.speculation import in_versions
from malt.tracing.control.unrolling import SHORT
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    NeedsValue,
    Trace,
    TraceAgain,
    Unreachable,
    current,
    state,
    tracing,
    user_location,
)
from malt.tracing.core.policy import Policy
from malt.tracing.core.protocols import JaxBridge, Library
from malt.tracing.core.scalar import Scalar
from malt.tracing.core.staged import Staged
from malt.tracing.core.work import Inlined, Shared, Work
from malt.tracing.values import escapes, hash_order, hosting, walk
from malt.tracing.values.constant_tables import LookedUp
from malt.tracing.values.containers import OUTSIDE
from malt.tracing.values.escapes import Frozen
from malt.tracing.values.jax_value import JaxValue, Unsealed
from malt.tracing.values.references import Heap, NextRound
from malt.tracing.values.remote import Remote
from malt.tracing.values.snapshot import Snapshot
from malt.tracing.values.strings import Char, Str
from malt.tracing.values.terms import Terms
from malt.tracing.values.union import Union

_MOST_ROUNDS = 40
_MOST_COPIED = 3000
"""So many items may be copied one by one, if the code does not work with them in columns."""
_CHOICES = """pinned unrolled in_memory unrolls_short_loops outlined inlined memoised on_heap
    fixes_all_text sealed""".split()
"""What a compilation that fails leaves as it was in the policy."""


@dataclass(frozen=True)
class Traced:
    jaxpr: Jaxpr
    """It has no outputs: a call ends at an `exit`, which carries the results or the error."""
    assumptions: Assumptions
    rewritten: list[Rewritten]
    loop_types: str
    """What each loop carries, as comments, if the policy asks for that."""
    raised_flags: frozenset[str]
    has_hidden_arrays: bool
    """Whether some come in columns, and so may overlap any other."""
    holds_gil: bool
    generators: set[int]
    python_lines: list[Location]
    """Those that call into the interpreter."""
    effects: list[Location]
    """Those of them that may change something outside the process, such as a file."""
    tie_to_process: str | None
    """Why another process would trace it otherwise, if there is a reason."""
    lasting: Lasting


def trace_function(
    run: Callable[[list[object]], object],
    arguments: list[Argument],
    options: Options,
    policy: Policy,
    library: Library,
    jax: JaxBridge,
) -> Traced:
    """Trace `run` on stand-ins for the arguments."""
    attempts, work = _Attempts(policy), Work(options.max_work)
    while True:
        work.start_trace()
        trace = Trace(options, policy, Builder(user_location), TracingControl(), library, jax, work)
        trace.raised_flags = policy.raised_flags
        try:
            with tracing(trace), jax.receiving():
                return _trace(trace, run, arguments)
        except TraceAgain:
            continue
        except NeedsValue as need:
            failure = attempts.supply(trace, need)
            attempts.note_refusal(trace, need, failure)
        except CompileError as error:
            attempts.note_refusal(trace, error, failure := error)
        finally:
            trace.state(Outside).classes.undo_changes()
            apart.remember(trace)
        if failure is not None:
            attempts.fall_back(trace, failure)


class _Attempts:
    """Changes the policy after a trace has failed."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._before = (
            policy,
            {name: copy.copy(getattr(policy, name)) for name in _CHOICES},
        )
        self._columns = policy.columns
        self._first_need: CompileError | None = None
        self._first_failure: CompileError | None = None
        self._may_unroll = self._unrolls_first = False
        self._refused: dict[Hashable, tuple[str, str]] = {}
        """The first call for which the interpreter could stand in."""

    def note_refusal(self, trace: Trace, raised: BaseException, error: CompileError | None) -> None:
        if error and not self._refused and (found := trace.state(Refused).get(id(raised))):
            self._refused = {found[1]: (error.cause, error.hint)}

    def supply(self, trace: Trace, need: NeedsValue) -> CompileError | None:
        """Make the value known in the next trace; or else give the error."""
        policy, self._first_need = self._policy, self._first_need or need.error
        pins, sites, callees = _remedies(trace, need.source)
        is_stuck = pins <= policy.pinned and sites <= policy.unrolled
        if isinstance(need.source, Remote):
            return None if self._host_tables(trace, need.container_site) else need.error
        if callees:
            self._first_failure = self._first_failure or need.error
            policy.inlined |= callees
        elif (
            self._can_move(trace, need.container_site)
            and not self._unrolls_first
            and (
                is_stuck
                or any(map(_is_long, sites))
                or trace.state(Outside).parameters.is_data(pins)
            )
        ):
            self._forget("pinned", "unrolled")
            if need.container_site is OUTSIDE:
                policy.columns = Columns(policy.columns + 1)
            else:
                policy.in_memory.add(need.container_site)
            self._first_need, self._may_unroll = None, self._may_unroll or not is_stuck
        elif not is_stuck:
            policy.pinned |= pins
            policy.unrolled |= sites
        else:
            return self._first_need if need.error.cause.endswith(UNROLLING) else need.error
        return None

    def _host_tables(self, trace: Trace, site: Hashable) -> bool:
        """Leave the dicts and sets that may have such a key to the interpreter, if that is new."""
        policy = self._policy
        if not _may_ask(trace):
            return False
        sites = {site} if site is not None else {x for x in policy.in_memory if x[2] is not tuple}  # type: ignore[index]
        if new := sites - policy.hosted - {OUTSIDE}:
            policy.hosted |= new
            return True
        has_tables = site is OUTSIDE or bool(trace.state(Imports).groups)
        if has_tables and policy.columns is not Columns.HOSTED:
            policy.columns = Columns.HOSTED
            return True
        return False

    def _can_move(self, trace: Trace, site: Hashable) -> bool:
        """Whether the next trace can have the containers of this site in memory."""
        if site is OUTSIDE:
            is_left = self._policy.columns in (Columns.LARGE, Columns.MOST)
            return is_left and not trace.options.standalone and not trace.is_captured
        return site is not None

    def fall_back(self, trace: Trace, failure: CompileError) -> None:
        """Choose a slower way of tracing that can do more; or raise the first failure."""
        policy, self._first_failure = self._policy, self._first_failure or failure
        self._forget("pinned", "unrolled", "in_memory")
        outlined = [code for code in policy.outlined if code not in policy.inlined]
        helpers = [code for code in outlined if not policy.outlined[code]]
        if trace.work.is_too_much:
            pass
        elif trace.state(Unsealed) and policy.sealed is not None:
            policy.sealed[next(iter(trace.state(Unsealed)))] = 0
            self._first_need = self._first_failure = None
            return
        elif trace.state(Outside).parameters.has_strings:
            policy.fixes_all_text = True
            return
        elif (failed := trace.state(Functions).failed) in outlined:
            return policy.inlined.add(failed)
        elif self._may_unroll and not self._unrolls_first:
            self._unrolls_first = True  # Python's own containers can do more than those in memory
            return
        elif trace.state(LoopSites).has_spared_a_short_loop:
            policy.unrolls_short_loops = True
            return
        elif outlined:
            return policy.inlined.update(helpers or outlined)
        elif 0 < trace.state(Outside).flattener.objects.bulk.size <= _MOST_COPIED:
            self._forget(*self._before)
            policy.columns = Columns.NONE
            return
        elif policy.on_heap and not trace.state(Imports).groups:
            policy.on_heap = None
            return
        elif policy.sealed:
            policy.sealed = None
            return
        self._forget(*self._before)
        policy.columns = Columns.HOSTED if policy.columns is Columns.HOSTED else self._columns
        place = self._first_failure.location
        is_anothers = (
            place is not None and _may_ask(trace) and packages.give_up_package(place.filename)
        )
        if is_anothers or (self._refused and not trace.work.is_too_much):
            policy.interpreted |= {} if is_anothers else self._refused
            self._first_need = self._first_failure = None
            self._may_unroll = self._unrolls_first = False
            return self._refused.clear()
        if policy.opens_long_axes:
            policy.opens_long_axes, self._first_need, self._first_failure = False, None, None
            return trace.work.forgive()
        raise self._first_failure

    def _forget(self, *names: str) -> None:
        for name in names:
            setattr(self._policy, name, copy.copy(self._before[name]))


def _may_ask(trace: Trace) -> bool:
    return not trace.options.nopython and not trace.options.standalone


def _is_long(site: Site) -> bool:
    return site.count is None or site.count > SHORT


def _trace(
    trace: Trace, run: Callable[[list[object]], object], arguments: list[Argument]
) -> Traced:
    outside = trace.state(Outside)

    def body() -> None:
        values = outside.arguments(arguments)
        memoised.start_tables()

        def version() -> None:
            result = run(list(values))
            outside.check_unchanged()
            state(Terms).settle()
            messages.finish(result)

        with _jax_precision(outside):
            _until_settled(version, lambda: in_versions(version))

    try:
        raising.staging_errors(body)
    except Unreachable:
        pass
    except (CompileError, NeedsValue):
        escapes.escape_changed()  # which may be the cause
        if refusal := requests.refusal():
            raise refusal from None
        raise
    outside.check_unchanged()
    lines = [*filter(None, state(Requests).lines)]
    if lines or outside.is_open_to_c:
        outside.share_arrays()
    if lines and _may_ask(trace):
        if outside.is_entangled():
            hosting.host_all({hosting.CALLERS})
        insides.settle()
        apart.settle()
    lending.settle()
    state(Requests).settle()
    if refusal := requests.refusal():
        raise refusal
    jaxpr = link(trace.builder.root.finish([]), trace.state(Functions).bodies)
    trace.spend(weight=sum(weight(each.eqns) for each in bodies_of(jaxpr)))
    rewritten = list(trace.state(Rewritings).values())
    return Traced(
        jaxpr,
        outside.assumptions(),
        rewritten,
        loop_types.listing(jaxpr),
        trace.policy.raised_flags,
        trace.state(Imports).has_arrays,
        outside.holds_gil or bool(lines),
        outside.generators,
        [each for each in lines if each not in state(Requests).guessed] or lines,
        list(state(Requests).effects),
        state(hash_order.Tie).reason,
        state(Lasting),
    )


def _jax_precision(outside: Outside) -> AbstractContextManager[object]:
    """A call with a JAX array among its arguments follows JAX, in its settings and its results."""
    trace, x64 = current(), current().options.x64
    trace.gives_jax_arrays = outside.has_jax_arrays or x64 is False
    if outside.has_jax_arrays:
        outside.rely_on(Question(jax_values.settings, ()))
        trace.policy.opens_long_axes = False  # JAX's users expect a compilation for each shape
    if x64 is None and outside.has_jax_arrays:
        return contextlib.nullcontext()
    return trace.jax.precision(x64 is not False)


def _until_settled(reach: Callable[[], None], run: Callable[[], None]) -> None:
    """Trace the whole function until the kinds of the objects on the heap stop widening."""
    trace, heap = current(), state(Heap)
    if not trace.policy.on_heap:
        try:
            return run()
        finally:
            if trace.policy.on_heap and heap.has_widened:  # a global has come in columns
                raise TraceAgain
    for _ in range(_MOST_ROUNDS):
        heap.has_widened = False
        if state(Imports).groups:
            with trace.without(Shared), trace.without(Inlined):  # they were for other layouts
                state(Imports).emit()
            state(Outside).finish_classes()
        with Snapshot(reach) as snapshot, trace.without(Shared), trace.without(Inlined):
            try:
                path = trace_path(snapshot, run, is_conditional=False)
            except (CompileError, NeedsValue, NextRound):
                if not heap.has_widened:
                    raise
                snapshot.restore()
        if not heap.has_widened:
            trace.builder.absorb(path.block)
            raise Unreachable
        state(Frozen).clear()
        state(Functions).failed = None
    cls, name, location = heap.last_widened or (Staged, "", user_location())
    what = "an item of a container" if issubclass(cls, Staged) else f"`{cls.__name__}.{name}`"
    raise CompileError(
        f"{what} has a new type each time that it is set",
        "keep each tuple's length and each array's rank the same",
        location,
    )


def _remedies(trace: Trace, source: object) -> tuple[set[Hashable], set[Site], set[Hashable]]:
    """The arguments to pin, loops to unroll and code to inline, so that a value is a constant."""
    if isinstance(source, Site):
        return set(), {source}, set()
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
            return set(), set(), set()  # the contents of an array
        elif eqn.primitive is p.call:
            return set(), set(), {trace.state(Functions).code_of[eqn.params["callee"]]}
        else:
            pending += eqn.invars
            if eqn.primitive is p.if_:
                pending += [arm.outvars[eqn.outvars.index(var)] for arm in regions(eqn)]
    return pins, sites, set()


def _atoms(value: object) -> Iterator[Atom]:
    if isinstance(value, Scalar):
        yield value.atom
    elif isinstance(value, JaxValue):
        yield from _atoms(value.data)
    elif isinstance(value, Union):
        yield from _atoms(value._tag)
    elif isinstance(value, Array):
        yield value.buffer
    elif isinstance(value, Str):
        yield value.code().atom if isinstance(value, Char) else value.codes.buffer
    else:
        for part in walk.children(value):
            yield from _atoms(part)
