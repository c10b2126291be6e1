"""Hands what malt's rewritten code asks of its operators to those of a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from malt.core.converter import ConversionOptions, Feature
from malt.pyct.regions import Regions
from malt.rewriter.operators import Operators, Thunk


@dataclass(frozen=True)
class _Scope:
    callopts: ConversionOptions


class Translation(Operators):
    def __init__(self, framework: Any, regions: Regions, options: ConversionOptions) -> None:
        """`framework` is the module that diastatic-malt calls `ag__`."""
        self._framework, self._regions, self._options = framework, regions, options

    def _state(self, *bodies: Callable[..., object]) -> tuple[Any, ...]:
        state = self._regions.state(*bodies)
        return state.get, state.set, state.names

    def if_stmt(self, test: object, body: Thunk, orelse: Thunk = lambda: None) -> None:
        if self._regions.is_assertion(body):  # a framework would trace the failure too
            (body if test else orelse)()
        else:
            state = self._state(body, orelse)
            self._framework.if_stmt(test, body, orelse, *state, len(state[-1]))

    def while_stmt(self, test: Thunk, body: Thunk, until: Thunk | None = None) -> None:
        def goes_on() -> object:
            return test() if until is None else self.and_(self.not_(until()), test)

        self._framework.while_stmt(goes_on, body, *self._state(body), self._regions.options(body))

    def for_stmt(
        self, items: Iterable[object], body: Callable[[object], object], until: Thunk | None = None
    ) -> None:
        goes_on = until and (lambda: self.not_(until()))
        options = self._regions.options(body)
        self._framework.for_stmt(items, goes_on, body, *self._state(body), options)

    def if_exp(self, test: object, then: Thunk, otherwise: Thunk) -> object:
        return self._framework.if_exp(test, then, otherwise, "the condition")

    def and_(self, value: object, *rest: Thunk) -> object:
        if not rest:
            return value
        return self._framework.and_(lambda: value, lambda: self.and_(rest[0](), *rest[1:]))

    def or_(self, value: object, *rest: Thunk) -> object:
        if not rest:
            return value
        return self._framework.or_(lambda: value, lambda: self.or_(rest[0](), *rest[1:]))

    def not_(self, value: object) -> object:
        return self._framework.not_(value)

    def set_item(self, container: Any, key: object, value: object) -> object:
        if self._options.uses(Feature.LISTS):
            return self._framework.set_item(container, key, value)
        return super().set_item(container, key, value)

    def call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        scope = _Scope(self._options.call_options())
        return self._framework.converted_call(function, args, kwargs or None, scope)
