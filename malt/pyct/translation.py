"""Hands what malt's rewritten code asks of its operators to those of a framework."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from malt.core.ag_ctx import ControlStatusCtx, NullCtx, Status
from malt.core.converter import ConversionOptions, Feature
from malt.lax_control.calls import for_callers_frame
from malt.pyct.regions import Regions
from malt.pyct.state import Place
from malt.rewriter.operators import Operators, Thunk


@dataclass(frozen=True)
class _Scope:
    callopts: ConversionOptions


class _Items:
    """The target of a store into an item, whose container is put back if it is replaced."""

    def __init__(
        self, operators: Operators, container: Any, replace: Callable[[object], None]
    ) -> None:
        self._operators, self._container, self._replace = operators, container, replace

    def __getitem__(self, key: object) -> object:
        return self._container[key]

    def __setitem__(self, key: object, value: object) -> None:
        updated = self._operators.set_item(self._container, key, value)
        if updated is not self._container:
            self._replace(updated)


def _is_builtin(value: object) -> bool:
    """Whether it is sure to be no value of a framework's, so that its truth can be asked."""
    return type(value).__module__ == "builtins"


class Translation(Operators):
    plain = Operators()

    def __init__(self, framework: Any, regions: Regions, options: ConversionOptions) -> None:
        """`framework` is the module that diastatic-malt calls `ag__`."""
        self._framework, self._regions, self._options = framework, regions, options

    def status(self) -> AbstractContextManager[object]:
        """A function that the user asked to convert has its calls converted, whoever calls it."""
        if self._options.user_requested:
            return ControlStatusCtx(Status.ENABLED, self._options)
        return NullCtx()

    def _state(self, *bodies: Callable[..., object]) -> tuple[Any, ...]:
        state = self._regions.state(*bodies)
        return state.get, state.set, state.names

    def if_stmt(self, test: object, body: Thunk, orelse: Thunk = lambda: None) -> None:
        state = self._state(body, orelse)
        self._framework.if_stmt(test, body, orelse, *state, len(state[-1]))

    def while_stmt(self, test: Thunk, body: Thunk, until: Thunk | None = None) -> None:
        def goes_on() -> object:
            return test() if until is None else self.and_(self.not_(until()), test)

        if self._regions.state(test).names:
            self._while_testing_last(test, body, until)
        else:
            options = self._regions.options(body)
            self._framework.while_stmt(goes_on, body, *self._state(body), options)

    def _while_testing_last(self, test: Thunk, body: Thunk, until: Thunk | None) -> None:
        """A framework drops what its test changes, so such a test moves to the end of the body."""
        holds = self._truth(test())

        def retest() -> None:
            nonlocal holds
            holds = self._truth(test())

        def trip() -> None:
            nonlocal holds
            body()
            if until is None:
                retest()
            else:
                holds = self.not_(until())
                self.if_stmt(holds, retest)

        state, options = self._state(body, retest), self._regions.options(body)
        self._framework.while_stmt(lambda: holds, trip, *state, options)

    def _truth(self, value: object) -> object:
        return self.not_(self.not_(value))

    def for_stmt(
        self, items: Iterable[object], body: Callable[[object], object], until: Thunk | None = None
    ) -> None:
        goes_on = until and (lambda: self.not_(until()))
        options = self._regions.options(body)
        self._framework.for_stmt(items, goes_on, body, *self._state(body), options)

    def if_exp(self, test: object, then: Thunk, otherwise: Thunk) -> object:
        return self._framework.if_exp(test, then, otherwise, "the condition")

    # A framework may evaluate both operands, even where Python is known to skip the second.

    def and_(self, value: object, *rest: Thunk) -> object:
        def second() -> object:
            return value if _is_builtin(value) and not value else self.and_(rest[0](), *rest[1:])

        return self._framework.and_(lambda: value, second) if rest else value

    def or_(self, value: object, *rest: Thunk) -> object:
        def second() -> object:
            return value if _is_builtin(value) and value else self.or_(rest[0](), *rest[1:])

        return self._framework.or_(lambda: value, second) if rest else value

    def not_(self, value: object) -> object:
        return self._framework.not_(value)

    def set_item(self, container: Any, key: object, value: object) -> object:
        if self._options.uses(Feature.LISTS):
            return self._framework.set_item(container, key, value)
        return super().set_item(container, key, value)

    def items_of_variable(self, read: FunctionType) -> _Items:
        (name,) = read.__code__.co_freevars or read.__code__.co_names
        return _Items(self, read(), Place(read, (name,)).write)

    def items_of_attribute(self, owner: object, read: FunctionType) -> _Items:
        (name,) = read.__code__.co_names  # as Python has mangled it
        return _Items(self, read(owner), functools.partial(setattr, owner, name))

    def items_of_item(self, outer: Any, key: object) -> _Items:
        return _Items(self, outer[key], functools.partial(operator.setitem, outer, key))

    def call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        scope = _Scope(self._options.call_options())
        function = for_callers_frame(function, args)
        return self._framework.converted_call(function, args, kwargs or None, scope)
