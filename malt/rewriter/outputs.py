"""Knows rewritten code from the user's own, without the rewriter itself."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import CodeType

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
