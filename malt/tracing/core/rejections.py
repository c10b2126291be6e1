"""Has Python itself word the error for an operand of the wrong type.

Whether `None + items` fails depends on the types alone. So the operation is tried on a plain
specimen of each type, and what that raises is what the program would raise.
"""

from __future__ import annotations

import collections
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from malt.tracing.core.context import fail
from malt.tracing.core.naming import class_name, python_type, unmarked

SYMBOLS = {
    **dict(zip("add sub mul truediv floordiv mod pow matmul".split(), "+ - * / // % ** @".split())),
    **dict(zip("and or xor lshift rshift".split(), "& | ^ << >>".split())),
    **dict(zip("lt le gt ge eq ne".split(), "< <= > >= == !=".split())),
}
"""Of the binary operators, by their names in the `operator` module."""

_EMPTY = (list, tuple, dict, set, frozenset, str, bytes, bytearray, type(None), collections.deque)
_MAPPINGS = (collections.Counter, collections.OrderedDict, collections.defaultdict)
_MAKERS: dict[str, Callable[[], object]] = {
    **{class_name(cls): cls for cls in (*_EMPTY, *_MAPPINGS, bool, int, float, complex)},
    "dict_keys": {}.keys,
    "dict_values": {}.values,
    "dict_items": {}.items,
    "range": lambda: range(0),
    "generator": lambda: (each for each in range(0)),
    "numpy.ndarray": lambda: np.ones(2),
    "numpy.flatiter": lambda: np.ones(2).flat,
}
"""What makes a specimen, by the name of its type."""

_OF_TWO = re.compile(
    r"(?:unsupported operand type\(s\) for (\S+)(?: or pow\(\))?:"
    r"|'(\S+)' not supported between instances of) '(.+)' and '(.+)'"
)
_OPERATORS = {
    **{f"{symbol}=": getattr(operator, f"__i{name}__", None) for name, symbol in SYMBOLS.items()},
    **{symbol: getattr(operator, f"__{name}__") for name, symbol in SYMBOLS.items()},
}
_OF_ONE: dict[str, Callable[[Any], object]] = {
    r"bad operand type for unary -: '(.+)'": operator.neg,
    r"bad operand type for unary \+: '(.+)'": operator.pos,
    r"bad operand type for unary ~: '(.+)'": operator.invert,
    r"bad operand type for abs\(\): '(.+)'": abs,
    r"'(.+)' object is not subscriptable": lambda value: value[0],
    r"'(.+)' object does not support item assignment": lambda value: operator.setitem(value, 0, 0),
    r"'(.+)' object does.+ support item deletion": lambda value: operator.delitem(value, 0),
    r"'(.+)' object cannot be interpreted as an integer": operator.index,
    r'can only concatenate tuple \(not "(.+)"\) to tuple': lambda value: operator.add((), value),
    r"object of type '(.+)' has no len\(\)": len,
}
"""What Python says of an object that lacks a special method, and an operation that needs that."""


def require_types(function: Callable[..., object], *operands: object) -> None:
    """Raise what Python raises for operands of these types, if it is sure to raise."""
    makers = list(map(_maker_for, operands))
    if error := _error_from(function, makers):
        fail(TypeError if isinstance(error, TypeError) else AttributeError, str(error))


def require_method_call(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """The same for a method of `args[0]`, whose arguments malt's own method has not taken."""

    def call(receiver: object, *values: object) -> object:
        given, named = values[: len(args) - 1], dict(zip(kwargs, values[len(args) - 1 :]))
        return getattr(receiver, name)(*given, **named)

    if hasattr(python_type(args[0]), name):
        require_types(call, *args, *kwargs.values())


def in_pythons_words(message: str) -> str | None:
    """For the `TypeError` with which Python has rejected a stand-in, that of the true value.

    None if the true value might have been taken.
    """
    message, error = unmarked(message), None
    if (found := _OF_TWO.fullmatch(message)) and (function := _OPERATORS.get(found[1] or found[2])):
        error = _error_from(function, [_MAKERS.get(found[3]), _MAKERS.get(found[4])])
    for pattern, function in _OF_ONE.items():
        if found := re.fullmatch(pattern, message):
            error = _error_from(function, [_MAKERS.get(found[1])])
    return str(error) if error else None


def _maker_for(value: Any) -> Callable[[], object] | None:
    cls = python_type(value)
    if cls is np.ndarray:
        return lambda: np.ones(2, value.dtype)
    if issubclass(cls, np.number | np.bool_):
        return cls
    is_plain = cls.__module__.partition(".")[0] in ("builtins", "collections", "numpy", "malt")
    return _MAKERS.get(class_name(cls)) if is_plain else None


def _error_from(
    function: Callable[..., object], makers: Sequence[Callable[[], object] | None]
) -> TypeError | AttributeError | None:
    specimens = [make() for make in makers if make]
    if len(specimens) < len(makers):
        return None
    try:
        with np.errstate(all="ignore"):
            function(*specimens)
    except (TypeError, AttributeError) as error:
        return error
    except (ArithmeticError, LookupError, ValueError, StopIteration):
        pass  # which depend on the values
    return None
