"""Names types, variables and functions in errors as the program has them."""

from __future__ import annotations

import builtins
import contextlib
import re
import types
from typing import Any

from malt.tracing.core.context import frame_location, user_frames

MARKER = "<run-time "
"""Starts the name of a stand-in's class, and so its `repr`. It must not reach the user.

When Python itself rejects a stand-in, that name is all that its exception holds of the operand.
"""
_MARKED = re.compile(rf"{MARKER}([^>]+)>")
_OWN_CLASS = re.compile(r"(?<=<class ')malt\.[\w.]+(?='>)")
_DOTTED = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")
_CLASS_NAMES: dict[str, str] = {}
"""What users know each of malt's classes as, by its full name."""


def disguise(cls: type, name: str) -> None:
    """Have errors, those of Python and JAX too, call one of malt's classes by this name."""
    cls.__name__ = _CLASS_NAMES[_full_name(cls)] = name


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def unmarked(message: str) -> str:
    """A message with the program's types in place of malt's classes."""
    message = _OWN_CLASS.sub(lambda found: _CLASS_NAMES.get(found[0], found[0]), message)
    return _MARKED.sub(r"\1", message)


def class_name(cls: type) -> str:
    """As in Python's own errors, where only a class of NumPy's has its module."""
    if cls.__module__.partition(".")[0] == "jax":
        return "jax.Array" if cls.__name__.endswith("Array") else cls.__name__
    return f"numpy.{cls.__name__}" if cls.__module__ == "numpy" else unmarked(cls.__name__)


def python_type(value: object) -> type:
    """The type that a value has in plain Python, if that is known; or else its own."""
    return _declared(value, "python_type") or type(value)


def type_name(value: object) -> str:
    if (cls := python_type(value)) is type(value):
        return _declared(value, "description") or class_name(cls)
    return class_name(cls)


def _declared(value: object, name: str) -> Any:
    """What one of malt's objects says of itself. `getattr` might trace the reading of it."""
    if _full_name(type(value)) in _CLASS_NAMES:
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(value, name)
    return None


def _names_in_line(frame: types.FrameType) -> list[str]:
    location = frame_location(frame, frame.f_lineno)
    return _DOTTED.findall(location.text) if location else []


def variable_holding(value: object) -> str | None:
    """The variable or the attribute by which the line that is being traced refers to a value."""
    if (frame := next(user_frames(), None)) is None:
        return None
    variables = frame.f_locals
    for dotted in _names_in_line(frame):
        path, namespace = [], variables
        for name in dotted.split("."):
            if name not in namespace:
                break
            path.append(name)
            if (found := namespace[name]) is value:
                return ".".join(path)
            namespace = _attributes_of(found)
    return None


def function_as_written(function: object) -> str | None:
    """How the line that is being traced reaches a function through a module, or a builtin.

    The module has its full name, so `lax.cond` is `jax.lax.cond`.
    """
    if (frame := next(user_frames(), None)) is None:
        return None
    namespace = getattr(frame.f_globals, "real", {})
    for dotted in _names_in_line(frame):
        first, *rest = dotted.split(".")
        root = found = namespace.get(first, vars(builtins).get(first))
        for name in rest:
            found = _attributes_of(found).get(name)
        if found is not function:
            continue
        if isinstance(root, types.ModuleType):
            return ".".join([root.__name__, *rest])
        if first not in namespace:
            return dotted
    return None


def _attributes_of(value: object) -> dict[str, Any]:
    """Those that can be read without running any code."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
