"""Makes cursors: of sequences, of the user's iterators, and of generators."""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, ItemsView, Iterable, KeysView, ValuesView
from typing import Any, ClassVar, NoReturn

from malt.errors import CompileError
from malt.rewriter.operators import Operators
from malt.signature import objects
from malt.tracing.boundary.raising import Raised
from malt.tracing.control import interpreter, iteration, loops, origins, trying
from malt.tracing.control.branches import branch
from malt.tracing.control.truth import identity, negation
from malt.tracing.control.unrolling import Body, Until
from malt.tracing.core import callers
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    UserGlobals,
    check,
    current,
    fail,
    natively,
    refuse,
    state,
    trusted,
    user_frames,
)
from malt.tracing.core.scalar import Condition, Size
from malt.tracing.core.staged import Numeric
from malt.tracing.values import hash_order, walk
from malt.tracing.values.basic_kinds import NOTHING
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import original_of
from malt.tracing.values.cursors import Cursor, Step, nothing_sent
from malt.tracing.values.exceptions import InFlight
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.remote import Remote
from malt.tracing.values.snapshot import Snapshot
from malt.tracing.values.strings import Characters
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split

_ENDED = Operators.ENDED
_SEQUENCES = (list, tuple, str, range, iteration.Range, Array, JaxValue, Characters, StoredTuple)
_UNINDEXED = (dict, KeysView, ValuesView, ItemsView, set, frozenset, bytes, Collection)
_MOST_NESTED = 6
"""How often a generator may advance another of its kind under run-time conditions."""


def ended() -> Step:
    return False, NOTHING, None


def cursor_of(items: Any) -> Any:
    """`iter(items)`, as a cursor or a union of those."""
    hash_order.note_use(items)
    items = iteration.behind(adopt(items))
    if isinstance(items, Cursor):
        return items
    if isinstance(items, Union):
        return split(cursor_of, items)
    if isinstance(items, Remote):
        return _Asking(items)
    if isinstance(items, Numeric) and not getattr(items, "shape", ()):
        fail(TypeError, "an object without axes is not iterable")
    if isinstance(items, _SEQUENCES + _UNINDEXED):
        return _Position(items)
    if iteration.is_users_iterator(items):
        return _Calling(items)
    if not isinstance(items, iteration.Stream):
        natively(iter, items)
    origins.needs_cursor(items, "this iterator cannot be advanced at run time")


def advance(
    cursor: Any, received: Callable[[], object] = nothing_sent, is_resumed: Condition = True
) -> Step:
    return split(
        lambda each: each.advance(lambda: branch(is_resumed, received, nothing_sent)), cursor
    )


def thrown(error: object) -> Callable[[], NoReturn]:
    def throw() -> NoReturn:
        raise current().control.operators.raised(error)

    return throw


def _sequence(items: Any) -> iteration.Indexed:
    if isinstance(items, Collection):
        return items.by_position()
    found = iteration.indexed(tuple(items) if isinstance(items, _UNINDEXED) else items)
    assert found is not None
    return found


class _Position(Cursor):
    def __init__(self, items: Any) -> None:
        self.items = items
        self.position: Size = 0
        self.is_over: Condition = False
        """Set only for what could grow again after its end."""
        self.length: Size = _sequence(items).length if isinstance(items, _UNINDEXED) else 0
        """That which a dict or a set must keep."""

    def step(self) -> Step:
        return split(self._step, self.items)

    def _step(self, items: object) -> Step:
        sequence = _sequence(items)
        if isinstance(items, _UNINDEXED):
            is_same = (sequence.length == self.length) | self.is_over
            check(is_same, RuntimeError, "container changed size during iteration")

        def take() -> Step:
            item = sequence.item(self.position)
            with trusted():
                self.position += 1
            return True, item, None

        def end() -> Step:
            self.is_over = isinstance(items, (list, *_UNINDEXED))
            return ended()

        return branch((self.position < sequence.length) & negation(self.is_over), take, end)


class _Asking(Cursor):
    """Over an object that the interpreter holds."""

    def __init__(self, items: Remote) -> None:
        self.iterator, self.has_begun = interpreter.iterator_of(items), False

    def step(self) -> Step:
        self.has_begun = True
        return interpreter.next_step(self.iterator)


class _Calling(Cursor):
    def __init__(self, iterator: object) -> None:
        self.iterator = iterator

    def step(self) -> Step:
        found = ended()

        def take() -> None:
            nonlocal found
            found = True, call_next(self.iterator), None

        trying.attempt(take, trying.ignoring(StopIteration))
        return found


def call_next(iterator: object) -> object:
    return current().control.call(original_of(type(iterator)).__next__, iterator)


class _Running(list[tuple[Cursor, int]]):
    """The generators that are being advanced, each with the depth of that."""


class Coroutine(Cursor):
    """A generator, with a subclass for each generator function. Its variables are cells."""

    description = "generator"
    python_type = types.GeneratorType
    resume: ClassVar[types.FunctionType]
    has_cleanup: ClassVar[bool]
    is_built_in: ClassVar[bool]
    """Whether it acts as `map` and its kin do: an error leaves it usable, and may just end it."""
    lets_stop_out = False

    def __init__(self, resume: types.FunctionType) -> None:
        self.place: Size = 0
        self.cells = tuple(cell for cell in resume.__closure__ or () if not _holds_operators(cell))

    def step(self) -> Step:
        return self.advance()

    def advance(self, received: Callable[[], object] = nothing_sent) -> Step:
        place = self.place

        def without_yield() -> None:
            is_none = identity(received(), None)
            message = "can't send non-None value to a just-started generator"
            check(is_none | (place != 0), TypeError, message)

        self._require_progress()
        self.place = place if self.is_built_in else _ENDED  # if it raises
        branch(place <= 0, without_yield, nothing_sent)
        return branch(place != _ENDED, lambda: self._run(place, received), ended)

    def _require_progress(self) -> None:
        if any(each is self for each, _ in state(_Running)):
            fail(ValueError, "generator already executing")
        if (
            len({depth for each, depth in state(_Running) if type(each) is type(self)})
            > _MOST_NESTED
        ):
            refuse(
                "a generator that calls itself can only be looped over, and only yield from itself",
                "make a `list` of it first",
            )

    def _run(self, place: Size, received: Callable[[], object]) -> Step:
        like, own = type(self).resume, iter(self.cells)
        cells = tuple(
            cell if _holds_operators(cell) else next(own) for cell in like.__closure__ or ()
        )
        resume = types.FunctionType(like.__code__, like.__globals__, closure=cells)
        step = ended()

        def run() -> None:
            nonlocal step
            self.place, item, result = resume(place, received)
            step = self.place != _ENDED, item, result

        def instead(raised: Raised) -> None:
            if not self.is_built_in:
                error = RuntimeError("generator raised StopIteration")
                raise current().control.operators.raised(error, raised[0])

        trace = current()
        trace.step()
        is_users = isinstance(like.__globals__, UserGlobals)
        state(_Running).append((self, trace.depth))
        try:
            with callers.inside(
                callers.new_call(like.__name__) if is_users else callers.innermost()
            ):
                with origins.producing(None, None):
                    handler = trying.Handler(
                        (StopIteration,), instead, lambda _: not self.is_built_in
                    )
                    run() if self.lets_stop_out else trying.attempt(run, handler)
        finally:
            state(_Running).pop()
        return step

    # The methods of Python's generators

    def send(self, value: object) -> object:
        return next_item(self, lambda: value)

    def throw(self, error: object) -> object:
        return next_item(self, thrown(error))

    def close(self) -> None:
        def run() -> None:
            more, _, _ = self.advance(thrown(GeneratorExit))
            check(negation(more), RuntimeError, "generator ignored GeneratorExit")

        trying.attempt(run, trying.ignoring(GeneratorExit))


def _holds_operators(cell: types.CellType) -> bool:
    return isinstance(objects.slots(cell)[0], Operators)


class _Classes(dict[tuple[types.CodeType, int], type[Coroutine]]):
    """For the code and the globals of each generator function."""


def coroutine(
    resume: types.FunctionType, has_cleanup: bool, is_built_in: bool = False
) -> Coroutine:
    key = (resume.__code__, id(resume.__globals__))
    if key not in state(_Classes):
        members = {"resume": resume, "has_cleanup": has_cleanup, "is_built_in": is_built_in}
        state(_Classes)[key] = type("Generator", (Coroutine,), members)
    return state(_Classes)[key](resume)


_UNFINISHED = (
    "a generator that yields inside `finally` or `with` is left unfinished, and Python would "
    "close it when it is freed"
)


def _with_cleanup(cursor: object) -> list[Coroutine]:
    """The generators that have a cleanup, among a cursor and those that it advances."""

    def inner(value: object) -> Iterable[object]:
        return (
            walk.children(value)
            if isinstance(value, Cursor | Union | tuple | types.CellType)
            else ()
        )

    found = walk.reachable(cursor, inner)
    return [each for each in found if isinstance(each, Coroutine) and each.has_cleanup]


def _is_held(cursor: Cursor) -> bool:
    """Whether a variable of the user's leads to it."""
    variables = [value for frame in user_frames() for value in frame.f_locals.values()]
    return Snapshot(*variables).is_old(cursor)


def _finish(value: object, seen: tuple[object, ...] = ()) -> None:
    """Python closes a generator as soon as nothing refers to it."""
    if not _with_cleanup(value) or any(value is each for each in seen):
        return
    if isinstance(value, Union):
        return split(lambda option: _finish(option, seen), value)
    if not isinstance(value, Coroutine) or not value.has_cleanup:
        for each in [*walk.children(value)]:
            _finish(each, (*seen, value))
    elif _is_held(value):
        hint = "call the generator function in the `for` statement itself"
        check(value.place == _ENDED, CompileError, f"{_UNFINISHED}\n{hint}")
    else:
        value.close()
        _finish(value.cells, (*seen, value))


def next_item(
    cursor: Cursor, received: Callable[[], object] = nothing_sent, *default: object
) -> object:
    """`next`, or what sends or throws."""
    if _with_cleanup(cursor):
        refuse(_UNFINISHED.replace(" is left", " may be left"), "use it in a `for` statement")
    more, item, result = cursor.advance(received)

    def stop() -> object:
        if default:
            return default[0]
        origins.stopping()
        error = split(
            lambda value: StopIteration() if value is None else StopIteration(value), result
        )
        raise InFlight(error)

    return branch(more, lambda: item, stop)


def loop_over(items: object, body: Body, until: Until, code: Hashable) -> None:
    """`for_each` for a cursor, or for an iterator of the user's."""
    cursor = cursor_of(items)

    def use(item: object) -> Condition:
        body(item)
        return until is None or negation(until())

    def trip() -> Condition:
        more, item, _ = cursor.step()
        return branch(more, lambda: use(item), lambda: False)

    def loop() -> None:
        loops.conditional(lambda: True, trip, code)

    if _with_cleanup(cursor):
        return current().control.operators.try_stmt(loop, final=lambda: _finish(cursor))
    loop()
    _finish(cursor)  # it may have started such a generator
