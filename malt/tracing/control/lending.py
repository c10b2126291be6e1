"""Lends the program's own code to the interpreter, which compiles it apart when it calls it.

Such code gets real Python objects: the caller's, with all changes so far, and copies of the
function's own. A dry trace, in which nothing is known of what the interpreter passes in, shows what
it may change. Variables and attributes are read back afterwards, and anything else is hosted.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from malt.delivery import host
from malt.delivery.callbacks import Term
from malt.delivery.requests import ANYTHING
from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import JaxprEqn, region
from malt.ir.jumps import Jump
from malt.ir.types import RECORD, literal
from malt.ir.walk import equations, has_answer
from malt.runtime import inputs
from malt.runtime.inputs import Expected
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.boundary.exporting import changes, is_lenders
from malt.tracing.boundary.messages import Try
from malt.tracing.boundary.requests import TEXT, Manner, Requests, ask
from malt.tracing.control import trying
from malt.tracing.control.branches import RESULT, kind_before, trace_path
from malt.tracing.control.iteration import Emit, Stream
from malt.tracing.core.context import FromHost, TraceAgain, UserGlobals, catching, current, state
from malt.tracing.core.scalar import PYTHON_TYPES
from malt.tracing.core.staged import Deferred
from malt.tracing.core.work import Inlined, Shared
from malt.tracing.values import heap, hosting, kinds, walk
from malt.tracing.values.basic_kinds import NOTHING, Kind, Never, Number, Same, Scope
from malt.tracing.values.copies import Copies, is_local
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.mixed import Numbers
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.references import Heap, Ref
from malt.tracing.values.remote import Reference, Remote
from malt.tracing.values.snapshot import Slot, Snapshot, referents
from malt.tracing.values.storage import StorageKind
from malt.tracing.values.strings import is_string_kind
from malt.tracing.values.terms import Terms

_AS_THEY_ARE = Manner(by_value=False)
_MARKS = (None, UNBOUND, NOTHING)


def unknown() -> Remote:
    """For a dry trace: any object."""
    return Remote(Reference(current().builder.emit(p.undefined, [], [RECORD])[0]))


def flush(everything: bool = False) -> None:
    """Make the assignments so far to the caller's variables, or to all of the caller's objects."""
    done, block = state(_Flushed), current().builder.block
    if done.block is not block:
        done.block, done.values = block, {}
    for copy, changed in changes():
        is_variable = isinstance(copy.value, UserGlobals | types.CellType)
        if not everything and (not is_variable or is_lenders(copy.value)):
            continue
        for key, value in (changed or {}).items():
            is_plain = not any(map(objects.is_mutable, walk.reachable(value)))
            if everything or (is_plain and done.values.get((copy.name, key), done) is not value):
                _note_assigned({(copy.name, key)})
                done.values[copy.name, key] = value
                ask(host.set_slot, (copy.value, key, value), manner=_AS_THEY_ARE)
    if everything:  # what is lent may assign them too
        done.block = None


class _Flushed:
    """The assignments that have been made in one block, with no other between them and here."""

    block: Block | None = None
    values: dict[Hashable, object]
    has_grown = False
    """Whether earlier exits of this trace may lack one."""


def _note_assigned(slots: set[Hashable]) -> None:
    """Every exit must assign these, even what they held at first."""
    state(_Flushed).has_grown |= not slots <= current().policy.flushed
    current().policy.flushed |= slots


def settle() -> None:
    if state(_Flushed).has_grown:
        raise TraceAgain


class _GivenAway(list[object]):
    """What the functions of the current dry trace return or raise."""


def give_away(result: object) -> None:
    state(_GivenAway).extend(walk.reachable(result))


class _Survey(Try):
    """Notes the state wherever a dry trace raises. Unlike a `try`, it joins no paths."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(BaseException, FromHost)
        self._snapshot, self._outlives = snapshot, current().builder.outside()
        self.kinds: dict[Slot, Kind] = {}
        self.restructured: dict[int, object] = {}

    def wants(self, kind: type[BaseException]) -> bool:
        return False

    def take(self, error: object, lines: object) -> None:
        give_away(error)
        values, restructured = self._snapshot.changes()
        scope = Scope(self._outlives, self._snapshot.is_old)
        self.note({} if restructured else heap.kinds_of(values, scope), restructured)
        current().builder.emit(p.exit_, [literal(True, BOOL)], message=Jump(self))

    def note(self, found: Mapping[Slot, Kind], restructured: Sequence[object]) -> None:
        self.restructured |= {id(node): node for node in restructured}
        for slot, kind in found.items():
            if slot != RESULT and kind != self.kinds.get(slot):
                self.kinds[slot] = kinds.join(self.kinds.get(slot, Never()), kind)


class Loan:
    def __init__(self, values: Sequence[object], dry_run: Callable[[], object]) -> None:
        trace, asked = current(), state(Requests)
        self._values, was_dry, lines = tuple(values), asked.is_dry, set(asked.lines)
        self._reached = list(walk.reachable(self._values, referents))
        asked.is_dry, stores = True, state(Heap).stores
        try:
            with Snapshot(values, dry_run) as self._snapshot, contextlib.ExitStack() as stack:
                for each in Shared, Inlined, _GivenAway, Terms:
                    stack.enter_context(trace.without(each))
                with catching(survey := _Survey(self._snapshot)):
                    path = trace_path(self._snapshot, dry_run)
                self._given_away = state(_GivenAway)
                self._results = [*filter(self._snapshot.is_old, self._given_away)]
        finally:
            asked.is_dry = was_dry
        self._has_stored = state(Heap).stores != stores
        survey.note(path.kinds, path.restructured)
        self.eqns, self._kinds = path.block.eqns, survey.kinds
        self.result: Kind = path.kinds.get(RESULT, Never())
        self._restructured = list(survey.restructured.values())
        self._slots = [] if self._restructured else list(survey.kinds)
        self._guessed = asked.lines.keys() - lines - _unavoidable(self.eqns)

    @property
    def changes_the_callers(self) -> bool:
        return any(id(self._node(slot)) in state(Copies) for slot in self._slots)

    @property
    def has_own_cells(self) -> bool:
        """Whether each variable that it assigns belongs to compiled code."""
        nodes = (x for x in map(self._node, self._slots) if isinstance(x, types.CellType))
        return not any(map(_is_callers, nodes))

    def _node(self, slot: Slot) -> object:
        return self._snapshot.nodes[slot[0]][0]

    def _kind(self, slot: Slot) -> Kind:
        return kinds.join(self._kinds[slot], kind_before(self._snapshot, slot))

    @functools.cached_property
    def _only_reads_data(self) -> bool:
        """Whether copies of the lists, tables and records in memory will do."""
        given = [part for kind in (self.result, *self._kinds.values()) for part in _parts(kind)]
        is_leaked = any(isinstance(each, Ref | StorageKind) for each in given)
        is_leaked |= any(map(objects.is_on_heap, self._given_away))
        return not (self._has_stored or is_leaked or self._restructured or state(Heap).imported)

    def obstacles(self) -> list[object]:
        """What cannot be lent as a copy, or read back."""
        found = [*self._restructured, *filter(objects.is_mutable, self._results)]
        found += [copy.value for copy, changed in changes() if changed is None]
        found += [x for x in map(self._node, self._slots) if isinstance(x, objects.Stateful)]
        found += self._given_twice()
        for each in self._reached:
            is_own = isinstance(each, objects.Stateful) and id(each) not in state(Copies)
            is_unshared = isinstance(each, RandomSource) and not each.is_shared
            is_data = (is_own or objects.is_on_heap(each)) and not self._only_reads_data
            if is_data or is_unshared or isinstance(each, Iterator):
                found.append(each)
        for slot in self._slots:
            found += [x for x in walk.reachable(tuple(self._kind(slot).constants())) if _is_kept(x)]
            found += [each.sample for each in _parts(self._kind(slot)) if _is_traced_only(each)]
        return found

    def _given_twice(self) -> list[object]:
        """The code's own objects that would be copied into the caller's, and again for the loan."""

        def own(value: object) -> Iterable[object]:
            return () if id(value) in state(Copies) else referents(value)

        stored = tuple(x for _, changed in changes() for x in (changed or {}).values())
        used = {*map(id, map(self._node, self._slots)), *map(id, walk.reachable(self._values, own))}
        found = filter(objects.is_mutable, walk.reachable(stored, own))
        return [
            each
            for each in found
            if id(each) in used
            and id(each) not in state(Copies)
            and type(each) is not types.CellType
        ]

    def prepare(self) -> bool:
        """Host what has to be. Gives false if there is no way."""
        if any(isinstance(x, Emit | Stream) and not isinstance(x, Deferred) for x in self._reached):
            return False
        if not hosting.can_host(obstacles := self.obstacles()):
            return False
        hosting.host(obstacles)
        if state(Heap).imported and state(Heap).written:
            hosting.host_all({hosting.CALLERS})
        return True

    def term(self) -> Term:
        callers = (x.value for x in state(Copies).values() if not isinstance(x.value, UserGlobals))
        nodes = [*filter(objects.is_mutable, self._reached), *callers]
        term = Term([(node, objects.slots(node)) for node in nodes], bool(self._slots))
        state(Terms).append(term)
        return term

    def lend(
        self, use: Callable[[Remote], object], after: Callable[[Remote], object] | None = None
    ) -> Any:
        """`use` is given a tuple of the values, and so is `after` however that ends."""
        state(Requests).guessed |= self._guessed
        flush(everything=True)
        nodes, copies = [self._node(slot) for slot in self._slots], state(Copies)
        _note_assigned(
            {
                (copies[id(x)].name, slot[1])
                for x, slot in zip(nodes, self._slots)
                if id(x) in copies
            }
        )
        answers = [_answers(self._kind(slot)) for slot in self._slots]
        bundle: Remote = ask(tuple, [(self._values, *nodes)], manner=_AS_THEY_ARE)
        values, result = item(bundle, 0), None

        def body() -> None:
            nonlocal result
            result = use(values)

        def read_back() -> None:
            if after is not None:
                after(values)
            for number, (node, slot, manner) in enumerate(zip(nodes, self._slots, answers), 1):
                found = ask(host.slot_of, (item(bundle, number), slot[1]), manner=manner)
                objects.set_slot(node, slot[1], found)

        is_unwatched = not current().catchers and not current().policy.role.is_watched_on_error
        if after is None and is_unwatched and not any(map(_is_callers, nodes)):
            body()
            read_back()
        else:
            trying.passing_on(body, read_back)
        return result


def _is_callers(node: object) -> bool:
    return id(node) in state(Copies) and not is_lenders(node)


def _unavoidable(eqns: list[JaxprEqn]) -> set[Location | None]:
    """The lines that would call the interpreter whatever the types."""
    sends = filter(has_answer, equations(region([], eqns, [])))
    found = (each.params["message"].request for each in sends)
    return {x.lines[-1] for x in found if x.lines and x.place and not x.is_avoidable}


def item(values: Remote, position: int) -> Remote:
    return ask(operator.getitem, (values, position))


def _is_kept(value: object) -> bool:
    """Whether it would lose its identity by being read back."""
    return objects.is_mutable(value) or is_local(value)


def _parts(kind: Kind) -> Iterator[Any]:
    yield kind
    for inner in kind.inner():
        yield from _parts(inner)


def _is_traced_only(kind: Kind) -> bool:
    return isinstance(kind, kinds.Closure) or (
        isinstance(kind, kinds.Record) and issubclass(kind.cls, Cursor)
    )


def _answers(kind: Kind) -> Manner:
    """For a value of this kind. If that has a part which stays remote, so do its numbers."""
    options = [
        kinds.loosened(x) for x in (kind.options if isinstance(kind, kinds.Either) else [kind])
    ]
    marks = [x.value for x in options if isinstance(x, Same) and any(x.value is m for m in _MARKS)]
    found: list[Expected] = []
    for each in options:
        if isinstance(each, Number | Numbers):
            found += map(_number, getattr(each, "types", [each]))
        elif not isinstance(each, Never) and not any(Same(mark) == each for mark in marks):
            found.append(TEXT if is_string_kind(each) else ANYTHING)
    fixed = [inputs.fixed(mark) for mark in (*marks, NOTHING)]
    if ANYTHING in found:
        return Manner(answers=fixed)
    return Manner(answers=[*found, *fixed], is_exact=True)


def _number(kind: Number) -> Expected:
    return inputs.number(PYTHON_TYPES[kind.dtype] if kind.python else kind.dtype.type)
