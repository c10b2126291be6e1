"""The operators for `try`, `raise` and `with`, over `trying`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from malt.rewriter.operators import Clause, Thunk
from malt.signature import objects
from malt.tracing.boundary import purity
from malt.tracing.boundary.raising import Error, Raised
from malt.tracing.control import interpreter, origins, resuming, trying
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.truth import negation, truth
from malt.tracing.control.trying import Handler
from malt.tracing.core.context import Catcher, check, current, fail, natively, refuse, state
from malt.tracing.core.naming import python_type, type_name
from malt.tracing.core.scalar import Condition
from malt.tracing.core.staged import Staged
from malt.tracing.values.copies import original_of
from malt.tracing.values.exceptions import FOREIGN, Handled, InFlight, handling, link_context
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.remote import Remote
from malt.tracing.values.union import Union, split

_FLAGS = ("divide", "over", "under", "invalid")
_TRACEBACK = Opaque("a traceback", "use the exception and its class")


def _nothing() -> None:
    return None


def try_stmt(
    body: Thunk,
    *clauses: Clause,
    orelse: Thunk = _nothing,
    final: Thunk | None = None,
    until: Thunk = lambda: False,
) -> None:
    def protected() -> None:
        if not clauses:
            body()
            return
        trying.attempt(body, *map(_handler, clauses), orelse=orelse)

    if final is None:
        return protected()

    def clean_up(raised: Raised) -> None:
        with handling(raised):
            final()
        branch(truth(until()), _nothing, lambda: _raise_again(raised))

    trying.attempt(protected, Handler((BaseException,), clean_up), orelse=final)


def _handler(clause: Clause) -> Handler:
    classes, body = clause
    takes_error = body.__code__.co_argcount > 0
    is_wanted = takes_error or current().policy.calls_python  # as by `log.exception`

    def run(raised: Raised | None) -> None:
        with handling(raised if is_wanted else None):
            body(raised[0]) if raised and takes_error else body()

    return Handler(_classes(classes), run, lambda _: is_wanted)


def _classes(expression: Thunk) -> tuple[type[BaseException], ...]:
    try:
        found = expression()
    except (NameError, AttributeError) as error:  # which Python would raise only if it got there
        refuse(f"an `except` clause names a class that does not exist ({error})", "correct it")
    classes = found if isinstance(found, tuple) else (found,)
    for cls in classes:
        if not isinstance(cls, type) or not issubclass(cls, BaseException):
            refuse("an `except` clause needs fixed classes of exceptions", "name them in it")
        if issubclass(cls, MemoryError | RuntimeWarning):
            refuse(
                f"compiled code cannot catch `{cls.__name__}`",
                "put the `try` around the call, or use np.errstate(all='raise')",
            )
    return tuple(map(original_of, classes))


def _raise_again(raised: Raised) -> None:
    raise _in_flight(*raised)


def _in_flight(error: Error, lines: Any = None) -> BaseException:
    """Python's own code can catch only the exception itself."""
    if interpreter.holds_remote(error) and current().policy.calls_python:
        error = split(lambda x: interpreter.throw(x) if isinstance(x, Remote) else x, error)
    if isinstance(error, BaseException) and type(current().catcher_of(type(error))) is Catcher:
        current().genuine.append(error)
        return error
    return InFlight(error, lines)


def raised(*given: object) -> BaseException:
    """What a `raise` statement raises while it is traced."""
    handled = state(Handled)[-1] if state(Handled) else None
    if not given:
        if handled is None:
            refuse(
                "a bare `raise` outside an `except` clause cannot be compiled",
                "pass the exception in, and raise that",
            )
        return _in_flight(*handled)
    if handled and len(given) == 1 and given[0] is handled[0]:
        return _in_flight(*handled)

    def linked(value: object) -> Error:
        if isinstance(value, Remote) and value is not FOREIGN:
            interpreter.throw(value, *given[1:])
        error = _instance(value)
        link_context(error)
        if isinstance(error, StopIteration):
            origins.stopping()
        if error is not FOREIGN and len(given) > 1:
            cause = split(lambda option: option if option is None else _instance(option), given[1])
            objects.set_slot(error, "__cause__", cause)
            objects.set_slot(error, "__suppress_context__", True)
        return error

    return _in_flight(split(linked, given[0]))


def _instance(value: object) -> Any:
    if isinstance(value, type) and issubclass(value, BaseException):
        value = call(value)
    if not isinstance(value, BaseException | Remote):
        fail(TypeError, "exceptions must derive from BaseException")
    return value


def chained(error: object, name: str) -> object:
    return split(lambda option: natively(objects.linked, option, name), error)


def with_stmt(manager: Any, body: Callable[[object], object]) -> None:
    if isinstance(manager, Union):
        return split(lambda option: with_stmt(option, body), manager)
    if isinstance(manager, np.errstate):
        with _errstate(manager):
            body(None)
    elif isinstance(manager, contextlib.nullcontext | warnings.catch_warnings) or (
        purity.is_jax_setting(manager)
    ):
        with manager as value:
            body(value)
    elif type(manager) is contextlib.suppress:
        classes = _classes(lambda: vars(manager)["_exceptions"])
        trying.attempt(lambda: body(None), trying.ignoring(*classes))
    else:
        context = Context(manager)
        value = context.enter()

        def leave_with(raised: Raised) -> None:
            with handling(raised):
                is_dealt_with = context.fail(raised[0])
            branch(is_dealt_with, _nothing, lambda: _raise_again(raised))

        trying.attempt(
            lambda: body(value), Handler((BaseException,), leave_with), orelse=context.leave
        )


@contextlib.contextmanager
def _errstate(manager: np.errstate) -> Iterator[None]:
    trace = current()
    outer, default = trace.raised_flags, getattr(manager, "_all", None)
    given = {flag: getattr(manager, f"_{flag}") or default for flag in _FLAGS}
    if not {"call", "log"}.isdisjoint(given.values()):
        refuse("`np.errstate` cannot call a function from compiled code", 'use "raise"')
    trace.raised_flags = frozenset(
        flag for flag, mode in given.items() if mode == "raise" or (mode is None and flag in outer)
    )
    modes = trace.error_modes
    trace.error_modes += tuple((flag, mode) for flag, mode in given.items() if mode)
    try:
        yield
    finally:
        trace.raised_flags, trace.error_modes = outer, modes


def _is_no_manager(value: object) -> bool:
    """Whether its type is known, and lacks the methods."""
    cls = python_type(value)
    has_methods = hasattr(cls, "__enter__") and hasattr(cls, "__exit__")
    return not has_methods and not issubclass(cls, Staged)


class Context(objects.Stateful):
    """A context manager of the user's, between its entry and its exit."""

    def __init__(self, manager: Any) -> None:
        self.is_open: Condition = True
        if isinstance(manager, contextlib._GeneratorContextManager):
            self.manager = resuming.cursor_of(call(manager.func, *manager.args, **manager.kwds))
        elif isinstance(manager, Remote):
            self.manager = manager
        elif type(manager) is contextlib.closing:
            self.manager = _Closing(vars(manager)["thing"])
        elif _is_no_manager(manager):
            name = type_name(manager)
            fail(TypeError, f"'{name}' object does not support the context manager protocol")
        elif objects.is_record(type(manager)) and not isinstance(manager, Staged):
            self.manager = manager
        else:
            name = type_name(manager)
            if origins.has_origin(manager):  # as a progress bar has
                origins.needs_cursor(manager, f"`with` on this `{name}` cannot be compiled here")
            refuse(
                f"`with` on this `{name}` cannot be compiled here",
                "put it around the call of the compiled function",
            )

    def enter(self) -> object:
        if isinstance(self.manager, Remote):
            return interpreter.enter(self.manager)
        if not isinstance(self.manager, resuming.Coroutine):
            return call(self.manager.__enter__)
        more, item, _ = self.manager.advance()
        check(more, RuntimeError, "generator didn't yield")
        return item

    def leave(self) -> None:
        branch(self.is_open, lambda: self._exit(None), _nothing)

    def fail(self, error: Error) -> Condition:
        """Gives whether the manager has dealt with the exception."""
        self.is_open = False
        return split(self._exit, error)

    def _exit(self, error: object) -> Condition:
        if isinstance(self.manager, Remote):
            return interpreter.leave(self.manager, error)
        if isinstance(self.manager, resuming.Coroutine):
            self.manager.lets_stop_out = isinstance(error, StopIteration)
            more, _, _ = self.manager.advance(_nothing if error is None else resuming.thrown(error))
            check(negation(more), RuntimeError, "generator didn't stop")
            return True
        if error is None:
            call(self.manager.__exit__, None, None, None)
            return True
        cls = call(type, error) if isinstance(error, Remote) else type(error)
        return truth(call(self.manager.__exit__, cls, error, _TRACEBACK))


class _Closing(objects.Stateful):
    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __enter__(self) -> object:
        return self.thing

    def __exit__(self, *error: object) -> None:
        call(self.thing.close)
