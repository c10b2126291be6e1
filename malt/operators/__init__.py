"""The operators of diastatic-malt's protocol, as plain Python. A framework overrides any of them.

A statement's operator also gets `get_state`, `set_state`, the names of the variables in that state,
and then a loop's options or the number of a branch's results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from malt.operators.variables import Undefined, UndefinedReturnValue

__all__ = [
    "Undefined",
    "UndefinedReturnValue",
    "and_",
    "for_stmt",
    "if_exp",
    "if_stmt",
    "not_",
    "or_",
    "set_item",
    "while_stmt",
]
Thunk = Callable[[], object]


def if_stmt(cond: object, body: Thunk, orelse: Thunk, *state: object) -> None:
    (body if cond else orelse)()


def while_stmt(test: Thunk, body: Thunk, *state: object) -> None:
    while test():
        body()


def for_stmt(
    iter_: Iterable[object], extra_test: Thunk | None, body: Callable[[Any], object], *state: object
) -> None:
    for item in iter_:
        body(item)
        if extra_test is not None and not extra_test():
            break


def if_exp(cond: object, if_true: Thunk, if_false: Thunk, expr_repr: str) -> object:
    return if_true() if cond else if_false()


def and_(a: Thunk, b: Thunk) -> object:
    return a() and b()


def or_(a: Thunk, b: Thunk) -> object:
    return a() or b()


def not_(a: object) -> object:
    return not a


def set_item(target: Any, i: object, x: object) -> object:
    target[i] = x
    return target
