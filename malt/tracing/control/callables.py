"""Finds what Python is to call at run time, for a callable that traced code holds.

Traced code has copies of the caller's objects. A callback must get the originals.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from malt.rewriter.operators import Operators
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.control import calls
from malt.tracing.core.context import UserGlobals, refuse
from malt.tracing.values import walk
from malt.tracing.values.copies import Delivery, Recipe, locator, original_of


def in_python(value: Any, around: tuple[object, ...] = ()) -> Recipe:
    if (locate := locator(value)) is not None:
        return locate

    def part(each: object) -> Callable[[Delivery], Any]:
        if any(each is outer for outer in around):
            refuse("this callback refers to itself", "define it outside the compiled function")
        return in_python(each, (*around, value))

    if isinstance(value, tuple):
        items = list(map(part, value))
        return lambda d: tuple.__new__(type(value), [item(d) for item in items])
    if isinstance(value, functools.partial):
        if value.func in (calls.call, calls.call_unconverted) and len(value.args) == 1:
            return part(value.args[0])
        whole, keywords = part((value.func, *value.args)), part(tuple(value.keywords.items()))
        return lambda d: functools.partial(*whole(d), **dict(keywords(d)))
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        if objects.is_mutable(value.__self__) or walk.holds_staged(value.__self__):
            owner, name = part(value.__self__), value.__name__
            return lambda d: getattr(owner(d), name)
    if isinstance(getattr(value, "__globals__", None), UserGlobals):
        code, namespace = value.__code__, value.__globals__.real
        rest = part((value.__defaults__, value.__closure__))
        return lambda d: types.FunctionType(code, namespace, None, *rest(d))
    if isinstance(value, types.CellType):
        contents = part(objects.slots(value)[0])
        return lambda d: types.CellType(*[x for x in [contents(d)] if x is not UNBOUND])
    if isinstance(value, Operators):
        return lambda _: Operators()
    original = original_of(value)
    if original is value and (walk.holds_staged(value) or objects.is_mutable(value)):
        refuse("this callback holds values of the compiled function", "pass them as its arguments")
    return lambda _: original
