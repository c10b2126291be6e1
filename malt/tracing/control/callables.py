"""Finds what Python is to call at run time, for a callable that traced code holds.

Traced code has copies of the caller's objects. A callback must get the originals.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from malt.delivery import plain, recipes
from malt.delivery.messages import Recipe
from malt.rewriter.operators import Operators
from malt.signature import objects
from malt.tracing.control import calls
from malt.tracing.core.context import UserGlobals, refuse
from malt.tracing.values import walk
from malt.tracing.values.copies import locator, original_of


def in_python(value: Any, around: tuple[object, ...] = ()) -> Recipe:
    if (locate := locator(value)) is not None:
        return locate

    def part(each: object) -> Recipe:
        if any(each is outer for outer in around):
            refuse("this callback refers to itself", "define it outside the compiled function")
        return in_python(each, (*around, value))

    if isinstance(value, tuple):
        return functools.partial(recipes.tuple_of, type(value), list(map(part, value)))
    if isinstance(value, functools.partial):
        if value.func in (calls.call, calls.call_unconverted) and len(value.args) == 1:
            return part(value.args[0])
        keywords = _call(dict, part(tuple(value.keywords.items())))
        return _call(plain.partial, part(value.func), part(value.args), keywords)
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        if objects.is_mutable(value.__self__) or walk.holds_staged(value.__self__):
            return _call(getattr, part(value.__self__), _constant(value.__name__))
    if isinstance(getattr(value, "__globals__", None), UserGlobals):
        start = map(_constant, (value.__code__, value.__globals__.real, None))
        return _call(types.FunctionType, *start, part(value.__defaults__), part(value.__closure__))
    if isinstance(value, types.CellType):
        return _call(plain.cell, part(objects.slots(value)[0]))
    if isinstance(value, Operators):
        return _call(Operators)
    original = original_of(value)
    if original is value and (walk.holds_staged(value) or objects.is_mutable(value)):
        refuse("this callback holds values of the compiled function", "pass them as its arguments")
    return _constant(original)


def _constant(value: object) -> Recipe:
    return functools.partial(recipes.constant, value)


def _call(function: Callable[..., object], *args: Recipe) -> Recipe:
    return functools.partial(recipes.called, _constant(function), args)
