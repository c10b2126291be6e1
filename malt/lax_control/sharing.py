"""Refuses a store that would be lost: under JAX it rebinds one name, and changes no memory."""

from __future__ import annotations

import dis
import sys
import traceback
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

import jax
import numpy as np

from malt.lax_control.state import refuse
from malt.rewriter.outputs import is_rewritten, nested_code

T = TypeVar("T")

_HINT = "store into a copy and use that, or use malt.compile"
_parents: dict[int, tuple[weakref.ref[object], object]] = {}
"""For each array that NumPy would have made a view: a weak reference to it, and its root."""


def _root(value: object) -> object:
    return _parents.get(id(value), (None, value))[1]


def is_view(value: object) -> bool:
    return id(value) in _parents


def shared(found: T, array: object) -> T:
    """Notes that `found` may be, or be a view of, `array`."""
    if found is not array and is_array(found) and is_array(array):
        key = id(found)
        _parents[key] = weakref.ref(found, lambda _: _parents.pop(key, None)), _root(array)
    return found


def is_array(value: object) -> bool:
    return isinstance(value, jax.Array | np.ndarray) and value.ndim > 0


def part_of(array: Any, key: object) -> object:
    parts = key if isinstance(key, tuple) else (key,)
    is_copy = any(is_array(each) or isinstance(each, list) for each in parts)
    return array[key] if is_copy else shared(array[key], array)


def _uses(code: CodeType, name: str, action: str) -> Iterator[dis.Instruction]:
    for each in dis.get_instructions(code):
        names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
        is_local = "FAST" in each.opname or "DEREF" in each.opname
        if is_local and action in each.opname and name in names:
            yield each


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0


def _lines(code: CodeType, name: str, action: str) -> Iterator[int]:
    return (_line(each) for inner in nested_code(code) for each in _uses(inner, name, action))


def _is_read_next(frame: FrameType, name: str) -> bool:
    """Whether the rest of the current line reads a variable, before it assigns that."""
    later = (each for each in _uses(frame.f_code, name, "") if each.offset > frame.f_lasti)
    first = next(later, None)
    return first is not None and first.opname.startswith("LOAD") and _line(first) == frame.f_lineno


def require_unshared(array: object) -> None:
    """Another name for the array may only be one that is about to be assigned, or is done with."""
    assigned = set()
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        for name, value in frame.f_locals.items() if is_rewritten(code) else ():
            if _root(value) is _root(array) and (code.co_name, name) not in assigned:
                is_read_next = _is_read_next(frame, name)
                if not is_read_next and line in _lines(code, name, "STORE"):
                    assigned.add((code.co_name, name))
                elif is_read_next or any(later > line for later in _lines(code, name, "LOAD")):
                    refuse(f"a store that `{name}` in `{code.co_name}` must see too", _HINT)
