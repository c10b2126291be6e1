"""Hands values to the interpreter: as copies where that cannot show, and functions as callbacks."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from malt.delivery.callbacks import Callback, end_all
from malt.errors import CompileError
from malt.rewriter.outputs import unconverted
from malt.signature import objects
from malt.tracing.boundary import insides, purity, requests
from malt.tracing.boundary.requests import Manner, ask
from malt.tracing.control import lending
from malt.tracing.control.branches import branch
from malt.tracing.control.iteration import Stream
from malt.tracing.control.lending import Loan
from malt.tracing.core.context import (
    current,
    natively,
    refuse,
    user_location,
)
from malt.tracing.core.staged import Deferred, Staged
from malt.tracing.values import hosting, remote, walk
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import Routed, original_of
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.remote import Remote, Spread
from malt.tracing.values.union import Union


class Reading:
    """What a function is known only to read, and so may be given copies of."""

    NOTHING, CONTAINERS, OBJECTS = range(3)

    @classmethod
    def of(cls, function: object) -> int:
        if isinstance(function, Staged):
            return cls.NOTHING
        if purity.only_shows_values(function):
            return cls.OBJECTS
        return cls.CONTAINERS if purity.only_reads_containers(function) else cls.NOTHING


def is_users(value: Any) -> bool:
    """Whether calling it runs code of the user's."""
    if isinstance(value, types.FunctionType):
        return objects.is_user_function(value)
    if isinstance(value, types.MethodType | functools.partial):
        return is_users(value.__func__ if isinstance(value, types.MethodType) else value.func)
    if isinstance(value, Staged | type):
        return False
    is_object = objects.is_record(type(value))
    return is_object and objects.is_users_method(original_of(type(value)), "__call__")


def _has_state(value: object) -> bool:
    return objects.is_mutable(value) or objects.is_on_heap(value)


def _has_an_identity(value: object) -> bool:
    """Whether the interpreter gets the same Python object for it each time."""
    if isinstance(value, Union):
        return all(each is None or _has_an_identity(each) for each in value._options)
    return isinstance(value, remote.Remote) or (_has_state(value) and not is_users(value))


class _Arguments:
    """Makes values fit to be given to the interpreter."""

    def __init__(self, reading: int) -> None:
        self._reading = reading
        self.functions: list[Any] = []
        self.copied: list[object] = []
        """The mutable objects that would be passed on to a callback, as SciPy's `args` are."""
        self.unfit: list[object] = []

    def checked(self, value: Any, is_extra: bool = False) -> object:
        value = value.args[0] if isinstance(value, Routed) else value
        if isinstance(value, types.FunctionType):  # `malt check` wraps the script's functions
            value = unconverted(value)
        if isinstance(value, Union):
            options = [self.checked(each, is_extra) for each in value._options]
            return (
                value
                if all(map(operator.is_, options, value._options))
                else Union(value._tag, options)
            )
        if is_users(value):
            self.functions.append(value)
            return _Lent(len(self.functions) - 1)
        if isinstance(value, Stream | Cursor) and not isinstance(value, Deferred):
            refuse("this iterator cannot be handed to the interpreter", "make a `list` of it")
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            self.unfit += filter(_has_state, [value.__self__])
        if isinstance(value, RandomSource) and not value.is_shared:
            self.unfit.append(value)
        if _has_state(value):
            if not self._may_copy(value):
                self.unfit.append(value)
                return value
            self.copied += [value] if is_extra and not objects.is_frozen(type(value)) else []
        if not walk.is_plain(value):
            return value
        is_extra |= isinstance(value, tuple)
        items = {key: self.checked(each, is_extra) for key, each in walk.items_of(value).items()}
        is_same = all(map(operator.is_, items.values(), walk.items_of(value).values()))
        return value if is_same else walk.with_items(value, items)

    def _may_copy(self, value: object) -> bool:
        if self._reading == Reading.OBJECTS:
            return True
        if objects.is_frozen(type(value)) and self._reading == Reading.CONTAINERS:
            return not any(map(_has_state, walk.reachable(tuple(objects.slots(value).values()))))
        is_buffer = getattr(type(value), "python_type", list) not in (list, dict, set)
        is_container = isinstance(value, (list, dict, Collection, *objects.UNMERGEABLE))
        is_read = self._reading == Reading.CONTAINERS and is_container
        return isinstance(value, BaseException) or (
            is_read and (isinstance(value, Collection) or not is_buffer)
        )


class _Lent:
    """In place of the function with this number."""

    def __init__(self, number: int) -> None:
        self.number = number


def hand_over(
    function: object,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    manner: Manner,
    reading: int,
) -> Any:
    if manner.why:
        requests.note(manner.why)
    if function is id and not all(map(_has_an_identity, args)):
        refuse("`id` is supported only for objects and mutable containers", "compare with `is`")
    insides.note_handed_over((tuple(args), tuple(kwargs.values())))
    given = _Arguments(reading)
    if not isinstance(function, Staged) and objects.has_hidden_state(function):
        function = remote.constant(function)
    args = [given.checked(each, is_extra=True) for each in args]
    kwargs = {
        key: given.checked(each, is_extra=key.endswith("args")) for key, each in kwargs.items()
    }
    unfit = given.unfit + (given.copied if given.functions else [])
    if unfit and requests.is_allowed():
        if not hosting.can_host(unfit):
            _refuse_object(next(each for each in unfit if not hosting.can_host([each])))
        hosting.host(unfit)
    if not requests.is_allowed():
        return ask(function, manner=manner)  # the function will be refused, with all such lines
    if not given.functions:
        return ask(function, args, kwargs, manner)
    return _with_callbacks(function, args, kwargs, manner, given.functions)


def _refuse_object(node: object) -> None:
    name = getattr(node, "description", None) or getattr(node, "python_type", type(node)).__name__
    refuse(
        f"the interpreter may change or keep this `{name}`, which compiled code has made",
        "give it a copy, such as `list(items)`, or a tuple",
    )


def _with_callbacks(
    function: object,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    manner: Manner,
    functions: list[Any],
) -> Any:
    workshop, location = current().policy.workshop, user_location()
    compiled = [workshop.compiled(_code_of(each), location) for each in functions]
    callbacks = [Deferred((Callback.of, *pair)) for pair in zip(compiled, functions)]
    loan = Loan(callbacks, lambda: _call_all(functions))
    if not loan.prepare():
        unfit = (each for each in loan.obstacles() if not hosting.can_host([each]))
        _refuse_object(next(unfit, Stream()))
    term = loan.term()
    error = CompileError(
        "a library has kept this function, and calls it after variables that it uses have changed",
        "hand it over again after the change, or keep what changes in an array",
        location,
    )

    def use(lent: Remote) -> object:
        def placed(value: object) -> object:
            if isinstance(value, Union):
                return Union(value._tag, list(map(placed, value._options)))
            return (
                Deferred((operator.getitem, lent, value.number))
                if isinstance(value, _Lent)
                else value
            )

        positional, named = walk.mapped(placed, (tuple(args), dict(kwargs)))
        watches = manner.watches and not loan.changes_the_callers
        return ask(function, positional, named, replace(manner, watches=watches))

    return loan.lend(
        use, lambda lent: ask(end_all, (lent, remote.constant(term), remote.constant(error)))
    )


def _code_of(function: Any) -> Hashable:
    while isinstance(function, types.MethodType | functools.partial):
        function = function.__func__ if isinstance(function, types.MethodType) else function.func
    return getattr(function, "__code__", None) or original_of(type(function))


def _call_all(functions: Sequence[object]) -> None:
    for each in functions:
        is_called = current().control.interpreter.convert(bool, lending.unknown())
        branch(is_called, functools.partial(_call_on_anything, each), lambda: None)


def _call_on_anything(function: Any) -> None:
    """Call it with an unknown value for each parameter that a library could pass."""
    if objects.is_record(type(function)):
        function = types.MethodType(original_of(type(function)).__call__, function)
    args: list[object] = []
    kwargs: dict[str, object] = {}
    given = getattr(function, "keywords", ())
    for each in natively(inspect.signature, function, follow_wrapped=False).parameters.values():
        if each.kind is each.VAR_POSITIONAL:
            args.append(Spread(lending.unknown()._reference))
        elif each.kind is each.KEYWORD_ONLY and each.name not in given:
            kwargs[each.name] = lending.unknown()
        elif each.kind not in (each.VAR_KEYWORD, each.KEYWORD_ONLY):
            args.append(lending.unknown())
    lending.give_away(current().control.call_here(function, *args, **kwargs))
