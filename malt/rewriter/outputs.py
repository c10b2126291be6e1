"""Knows rewritten code from the user's own, without the rewriter itself."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import CodeType, MethodType
from typing import Any

_outputs: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def note_output(code: CodeType) -> None:
    _outputs.update((id(each), each) for each in nested_code(code))


def is_rewritten(code: CodeType) -> bool:
    """Whether this is rewritten code, or a function nested in some."""
    return id(code) in _outputs


def unconverted(entity: object) -> Any:
    """The function behind a converted or a compiled one; anything else itself.

    A decorator around such a function copies its `py_func`, or forwards it, but must still run.
    """
    own = {} if isinstance(entity, MethodType) else getattr(entity, "__dict__", {})
    function = own.get("py_func")
    return function if function is not None and own.get("__wrapped__") is function else entity
