"""Pickles a compiled function as its pickler would a plain one, and never its machine code.

`pickle` sends a function by name, and cloudpickle sends one from `__main__` by value. To inherit
that choice, a compiled function is sent as two plain functions with names under its own. If it
goes by value, the source goes too, as the other machine may have no such file or notebook cell.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import linecache
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from malt.options import Options

_STORED_MODULE = "malt.pickling"
"""Where every pickle of format 1 looks for `_Parcel` and `_found`."""
_KEPT = 32
_owners: weakref.WeakValueDictionary[int, Compiled] = weakref.WeakValueDictionary()
_arrived: collections.OrderedDict[bytes, Any] = collections.OrderedDict()


class Compiled(Protocol):
    """What is needed here of a compiled function."""

    __qualname__: str
    py_func: Callable[..., object]
    _options: Options

    @property
    def _envoys(self) -> Envoys: ...


C = TypeVar("C", bound=Compiled)
_State = tuple[Callable[..., object], Options, dict[str, str]]
"""A function, its options, and the text of each of its files."""


class Envoys:
    """`name` finds the compiled function if it comes by name, and `contents` makes it if not."""

    def __init__(self, compiled: Compiled) -> None:
        parcel = _Parcel(compiled.py_func, compiled._options)
        self.name: Callable[[], None] = lambda: None
        self.contents: Callable[[], _Parcel] = lambda: parcel
        for attribute, envoy in vars(self).items():
            envoy.__module__ = compiled.__module__
            envoy.__qualname__ = f"{compiled.__qualname__}._envoys.{attribute}"
        _owners[id(self.name)] = compiled


class _Parcel:
    __module__ = _STORED_MODULE

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        self.function, self.options = function, options

    def __getstate__(self) -> _State:
        return self.function, self.options, _sources(self.function)

    def __setstate__(self, state: _State) -> None:
        from malt.rewriter import source

        self.function, self.options, sources = state
        for filename, text in sources.items():
            source.carried[filename] = text
            if not linecache.getlines(filename):  # for tracebacks
                linecache.cache[filename] = (len(text), None, text.splitlines(True), filename)


def reduced(compiled: Compiled) -> tuple[object, ...]:
    found: object = sys.modules.get(compiled.__module__)
    for part in getattr(compiled, "__qualname__", "<unnamed>").split("."):
        found = getattr(found, part, None)
    if found is compiled:
        return _found, (type(compiled), compiled._envoys.name), compiled._envoys.contents
    return _found, (type(compiled), None), _Parcel(compiled.py_func, compiled._options)


def _found(cls: type[Compiled], name: Callable[[], None] | None) -> Compiled:
    return _owners.get(id(name)) or cls.__new__(cls)


_found.__module__ = _STORED_MODULE


def restore(compiled: Any, state: _Parcel | Callable[[], _Parcel]) -> None:
    if not hasattr(compiled, "py_func"):
        parcel = state() if callable(state) else state
        compiled.__init__(parcel.function, parcel.options)
        compiled._is_copy = True


def _functions(value: object, in_class: bool = False) -> Iterator[types.FunctionType]:
    if isinstance(value, types.FunctionType):
        yield value
    if isinstance(value, type):
        for member in () if in_class else vars(value).values():
            yield from _functions(member, True)
    elif callable(value) or isinstance(value, property | classmethod):
        for name in ("__wrapped__", "__func__", "fget", "func", "fun"):
            with contextlib.suppress(AttributeError):  # whose `__getattr__` may make up anything
                yield from _functions(object.__getattribute__(value, name), True)


def _sources(function: object) -> dict[str, str]:
    """The files and cells that define it, and the functions of `__main__` that it may call."""
    from malt.rewriter import source

    own = list(_functions(function))
    spaces = {id(each.__globals__): each.__globals__ for each in own}.values()
    others = (f for space in spaces for value in list(space.values()) for f in _functions(value))
    names = {
        source.with_its_file(f.__code__).co_filename
        for f in (*own, *others)
        if f in own or f.__module__ == "__main__"
    }
    texts = {n: source.carried.get(n) or "".join(linecache.getlines(n)) for n in sorted(names)}
    return {name: text for name, text in texts.items() if text}


def first_copy(compiled: C) -> C:
    """The first equal function to have been unpickled here, so that each task need not compile."""
    for pickler in filter(None, (pickle, sys.modules.get("cloudpickle"))):
        try:
            data = pickler.dumps((compiled.py_func, compiled._options))
        except (pickle.PicklingError, AttributeError, TypeError):
            continue
        found = _arrived.setdefault(hashlib.sha256(data).digest(), compiled)
        if len(_arrived) > _KEPT:
            _arrived.popitem(last=False)
        return found
    return compiled
