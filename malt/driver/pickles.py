"""Pickles a version's messages, with the outside objects in them as their numbers in a census."""

from __future__ import annotations

import enum
import importlib
import io
import marshal
import pickle
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from malt.driver.importing import load_compiler
from malt.errors import Location
from malt.rewriter import source
from malt.rewriter.outputs import is_rewritten, note_output
from malt.signature import objects
from malt.signature.census import VALUE_MODULES, Census, Nameless, module_of, name_in_library

_PLAIN = frozenset(
    [types.NoneType, bool, int, float, complex, str, bytes, range, slice, types.EllipsisType]
)
_COPIED = (tuple, list, dict, set, frozenset, np.ndarray, np.generic, np.dtype)
_WITHOUT_COMPILER = (
    *("malt.delivery.", "malt.runtime.", "malt.signature.", "malt.errors", "malt.options"),
    *("malt.driver.product", "malt.driver.workshop", "malt.rewriter.operators"),
    "malt.ir.jax_api",
)
_BY_PARTS = (
    types.BuiltinMethodType,
    types.MethodWrapperType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodType,
)
_TYPES = {each: name for name, each in vars(types).items() if isinstance(each, type)}
"""Pickle does not find these by their own names."""

CodeLines = tuple[str, tuple[int | None, ...]]
"""The file of a code object, its first line, and then that of each instruction."""


def lines_of(code: types.CodeType) -> CodeLines:
    if code in source.displaced:
        raise Nameless("its file has been edited since it was imported")
    lines = (line for start, end, line in code.co_lines() for _ in range(start, end, 2))
    return source.with_its_file(code).co_filename, (code.co_firstlineno, *lines)


class Moves:
    """Where each line is now. Raises `Nameless` if that is in doubt."""

    def __init__(self, then: Sequence[CodeLines], now: Sequence[types.CodeType]) -> None:
        self._places: dict[tuple[str, int], set[tuple[str, int]]] = {}
        found = list(map(lines_of, now))
        for (old_file, old), (new_file, new) in zip(then, found) if then != found else ():
            for before, after in set(zip(old, new)):
                if before is not None and after is not None:
                    self._places.setdefault((old_file, before), set()).add((new_file, after))
        self._files = {filename for filename, _ in self._places}

    def line(self, filename: str, line: int) -> tuple[str, int]:
        """One without instructions, such as an `else:`, moves with the next above it."""
        if filename not in self._files:
            return filename, line
        above = next((n for n in range(line, 0, -1) if (filename, n) in self._places), None)
        if above is None or len(places := self._places[filename, above]) > 1:
            raise Nameless("a statement now has other lines")
        ((filename, moved),) = places
        return filename, moved + line - above

    def code(self, code: types.CodeType) -> types.CodeType:
        filename, first = self.line(code.co_filename, code.co_firstlineno)
        for line in filter(None, {line for _, _, line in code.co_lines()}):
            if self.line(code.co_filename, line)[1] - line != first - code.co_firstlineno:
                raise Nameless("lines have moved inside code that is handed to the interpreter")
        constants = (self.code(x) if isinstance(x, types.CodeType) else x for x in code.co_consts)
        return code.replace(co_filename=filename, co_firstlineno=first, co_consts=tuple(constants))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, census: Census) -> None:
        super().__init__(file)
        self._numbers = census.numbers

    def persistent_id(self, value: Any) -> object:
        cls = type(value)
        if cls in _PLAIN:
            return None
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if cls is Location:
            return "line", value.filename, value.line, value.function
        if cls is types.CodeType:
            return "code", marshal.dumps(value), is_rewritten(value)
        if name := module_of(value) or module_of(cls is types.ModuleType and vars(value)):
            return "namespace" if cls is dict else "module", name
        if cls is type and value in _TYPES:
            return "named", "types", _TYPES[value]
        if callable(value) and (found := name_in_library(value)):
            return "named", *found
        if cls in _COPIED or issubclass(cls, np.generic | np.dtype) or _is_made_again(value):
            return None
        what = getattr(value, "__qualname__", None) or f"an object of type `{cls.__name__}`"
        raise Nameless(f"its code refers to {what}")


def _is_made_again(value: object) -> bool:
    """Whether a copy in another process is as good as the object itself."""
    cls = type(value)
    if cls in _BY_PARTS or cls.__module__.startswith(_WITHOUT_COMPILER):
        return True
    is_value = cls.__module__ in (*VALUE_MODULES, "functools") or issubclass(cls, BaseException)
    return issubclass(cls, enum.Flag) or (is_value and objects.is_library(cls.__module__))


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, census: Census, moves: Moves | None) -> None:
        super().__init__(io.BytesIO(data))
        self._objects, self._moves = census.objects, moves or Moves([], [])
        self._codes: dict[tuple[types.CodeType, str], types.CodeType] = {}

    def persistent_load(self, key: Any) -> object:
        match key:
            case int():
                return self._objects[key]
            case "line", filename, line, function:
                return Location(*self._moves.line(filename, line), function)
            case "code", data, was_rewritten:
                return self._code(marshal.loads(data), was_rewritten)
            case "namespace", name:
                return vars(importlib.import_module(name))
            case "module", name:
                return importlib.import_module(name)
        return self.find_class(*key[1:])

    def _code(self, stored: types.CodeType, was_rewritten: bool) -> types.CodeType:
        """Equal code is one object, as it was when it was stored."""
        if (key := (stored, stored.co_filename)) not in self._codes:
            self._codes[key] = self._moves.code(stored)
            if was_rewritten:
                note_output(self._codes[key])
        return self._codes[key]

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("malt.") and not module.startswith(_WITHOUT_COMPILER):
            load_compiler()
        return super().find_class(module, name)


def dumps(value: object, census: Census) -> bytes:
    _Pickler(file := io.BytesIO(), census).dump(value)
    return file.getvalue()


def loads(data: bytes, census: Census, moves: Moves | None = None) -> Any:
    return _Unpickler(data, census, moves).load()
