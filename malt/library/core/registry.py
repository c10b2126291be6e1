"""The tables of what the library implements, which its modules fill when they are imported."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from malt.runtime.handlers import uninterrupted
from malt.tracing.core.protocols import Implementation
from malt.tracing.values.remote import Remote

F = TypeVar("F", bound=Callable[..., object])
Key = TypeVar("Key")
Entry = TypeVar("Entry")
Registrar = Callable[[ModuleType], None]

FUNCTIONS: dict[object, Implementation] = {}
METHODS: dict[str, Implementation] = {}
"""The methods of arrays, which NumPy scalars share."""
ATTRIBUTES: dict[str, Callable[[Any], object]] = {}
REMOTE_METHODS: dict[tuple[type, str], Callable[..., object]] = {}
"""By class and name, those of objects that stay with the interpreter."""
REMOTE_PROPERTIES: dict[tuple[type, str | None], Callable[..., object]] = {}
"""One without a name is given the name. Any of these may decline, by giving `NotImplemented`."""
STAND_INS: dict[int, object] = {}
"""What traced code sees in place of some of NumPy's objects, such as `np.mgrid`, by their `id`."""
DEFERRED: dict[str, Registrar] = {}
"""What registers the functions of a module that is too slow to import for every program."""
_deferring = threading.Lock()


def _add(table: dict[Key, Entry], key: Key, entry: Entry) -> None:
    if key in table:
        raise ValueError(f"{key!r} is registered twice")
    table[key] = entry


def implements(
    *originals: object,
    method: str = "",
    folds: bool = True,
    splits: bool = True,
    iterates: bool = False,
) -> Callable[[F], F]:
    """Register the traced version of some functions, and of an array method with its signature.

    A keyword that the implementation does not take is refused by name.
    """

    def register(function: F) -> F:
        entry = Implementation(function, folds, splits, iterates)
        for original in dict.fromkeys(originals):
            _add(FUNCTIONS, original, entry)
        if method:
            _add(METHODS, method, entry)
        return function

    return register


def if_present(module: object, name: str) -> list[object]:
    """For `implements`: a function that only newer versions have."""
    return [getattr(module, name)] if hasattr(module, name) else []


def attribute(name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        read: Callable[..., object] = function
        _add(ATTRIBUTES, name, read)
        return function

    return register


def remote_method(cls: type, name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        method: Callable[..., object] = function
        _add(REMOTE_METHODS, (cls, name), method)
        return function

    return register


def remote_property(cls: type, name: str | None) -> Callable[[F], F]:
    def register(function: F) -> F:
        read: Callable[..., object] = function
        _add(REMOTE_PROPERTIES, (cls, name), read)
        return function

    return register


def _classes_of(owner: Remote) -> tuple[type, ...]:
    lookup(None)
    return (owner._reference.cls or object).__mro__


def method_of_remote(owner: Remote, name: str) -> Callable[..., object] | None:
    keys = ((cls, name) for cls in _classes_of(owner))
    return next(filter(None, map(REMOTE_METHODS.get, keys)), None)


def property_of_remote(owner: Remote, name: str) -> object:
    for cls in _classes_of(owner):
        if read := REMOTE_PROPERTIES.get((cls, name)):
            return read(owner)
        if read := REMOTE_PROPERTIES.get((cls, None)):
            return read(owner, name)
    return NotImplemented


def once_imported(module: str) -> Callable[[Registrar], Registrar]:
    """Have a function called with a module, once the program has imported that."""

    def register(function: Registrar) -> Registrar:
        _add(DEFERRED, module, function)
        return function

    return register


def _register_deferred() -> None:
    with _deferring:
        for name in [name for name in DEFERRED if name in sys.modules]:
            DEFERRED[name](importlib.import_module(name))
            del DEFERRED[name]


def stand_in(value: object) -> object:
    return STAND_INS.get(id(value), value)


def lookup(function: object) -> Implementation | None:
    if any(map(sys.modules.__contains__, list(DEFERRED))):
        uninterrupted(_register_deferred)
    if type(function).__module__.startswith("jax."):  # jnp.float32 is equal to np.float32
        return None
    try:
        return FUNCTIONS.get(function)
    except TypeError:  # not hashable
        return None
