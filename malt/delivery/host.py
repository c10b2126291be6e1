"""What compiled code has the interpreter do for it, other than calling a library."""

from __future__ import annotations

import ctypes
import functools
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TextIO

import numpy as np

from malt.errors import CompileError, Location
from malt.signature import objects
from malt.signature.columns import CODE, codes_of
from malt.signature.objects import UNBOUND


class _End:
    def __reduce__(self) -> str:
        return "END"


END = _End()
"""An answer that no function of another library gives."""


def call(function: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    return function(*args, **kwargs)


def call_bound(method: Any, _: object, /, *args: object, **kwargs: object) -> object:
    """The method's owner comes too, so that the compiler takes it for written."""
    return method(*args, **kwargs)


def with_modes(modes: Any, function: Any, /, *args: object, **kwargs: object) -> object:
    with np.errstate(**dict(modes)):
        return function(*args, **kwargs)


@functools.cache
def _unpacker(count: int) -> Callable[[object], tuple[object, ...]]:
    names = "".join(f"item{n}, " for n in range(count))
    return eval(f"lambda value: [({names}) for ({names}) in [value]][0]")  # for Python's errors


def unless_same(function: Any, array: np.ndarray, other: object) -> object:
    return END if (result := function(array, other)) is array else result


def exactly(value: Any, count: int) -> tuple[object, ...]:
    return value if type(value) is tuple and len(value) == count else _unpacker(count)(value)


def enter(manager: object) -> object:
    if not hasattr(type(manager), "__enter__") or not hasattr(type(manager), "__exit__"):
        name = type(manager).__name__
        raise TypeError(f"'{name}' object does not support the context manager protocol")
    return type(manager).__enter__(manager)  # type: ignore[attr-defined]


def leave(manager: Any, error: BaseException | None) -> bool:
    details = (None, None, None) if error is None else (type(error), error, error.__traceback__)
    return bool(type(manager).__exit__(manager, *details)) and error is not None


def throw(error: BaseException, *cause: BaseException | None) -> NoReturn:
    if cause:
        raise error from cause[0]
    raise error


def while_handling(error: BaseException, function: Any, /, *args: Any, **kwargs: Any) -> object:
    traceback = error.__traceback__
    try:
        raise error
    except BaseException:
        error.__traceback__ = traceback
        return function(*args, **kwargs)


def spreading(function: Any, stars: Sequence[bool], /, *args: Any, **kwargs: Any) -> object:
    """The keywords that stand for `**items` start with those stars."""
    positional = [
        x for each, is_starred in zip(args, stars) for x in (each if is_starred else [each])
    ]
    named: dict[str, object] = {}
    for key, value in kwargs.items():
        named = dict(**named, **(value if key.startswith("**") else {key: value}))
    return function(*positional, **named)


def set_slot(node: object, key: Hashable, value: object) -> None:
    if value is not UNBOUND or not isinstance(node, dict):
        objects.set_slot(node, key, value)


def slot_of(node: Any, key: Any) -> object:
    if isinstance(node, type):
        return vars(node).get(key, UNBOUND)
    if objects.is_record(type(node)):
        return getattr(node, key, UNBOUND)
    return (node if isinstance(node, dict) else objects.slots(node)).get(key, UNBOUND)


def while_full(supply: list[None]) -> Iterator[int]:
    return iter(supply.__len__, 0)


def write(
    file: TextIO | str | None, values: Sequence[object], sep: Any, end: Any, flush: bool
) -> None:
    """`print`. One of the streams of `sys` is given by its name."""
    stream = getattr(sys, file) if isinstance(file, str) else file
    print(*values, sep=sep, end=end, file=stream, flush=flush)


def warn(category: type[Warning], place: Location | None, message: str | Warning) -> None:
    place = place or Location("", 0)
    warnings.warn_explicit(message, category, place.filename, place.line)


# These leave their answer at an address. Their last argument only keeps that memory alive.


def store_string(result: str, address: int, room: int, _: object) -> None:
    codes = codes_of(result)
    codes[0] = len(result)
    ctypes.memmove(address, codes.ctypes.data, CODE.itemsize * min(len(codes), room + 1))


def store_number(dtype: np.dtype, result: Any, address: int, _: object) -> None:
    number = np.array(result, dtype)
    ctypes.memmove(address, number.ctypes.data, dtype.itemsize)


def store_order(keys: list[object], address: int, _: object) -> None:
    """The positions of the keys, in the order of a set to which they have been added."""
    places = dict(zip(keys, range(len(keys))))
    order = np.array([places[key] for key in set(keys)], np.int64)
    ctypes.memmove(address, order.ctypes.data, order.nbytes)


def store_clause(
    clauses: Sequence[tuple[type[BaseException], ...]], error: object, address: int, _: object
) -> None:
    is_malts = isinstance(error, CompileError)
    takes = [isinstance(error, each) and not is_malts for each in clauses]
    takes.insert(0, type(error) is KeyboardInterrupt)
    ctypes.c_int64.from_address(address).value = [*takes, True].index(True)
