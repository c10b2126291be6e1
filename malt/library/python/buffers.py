"""Makes an `array.array`, a `bytearray` or `bytes`."""

from __future__ import annotations

import array
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_index
from malt.library.core.registry import implements
from malt.library.python.builtin_sequences import repeat_list
from malt.library.python.spelling import as_string
from malt.library.python.string_methods import METHODS
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, natively, refuse
from malt.tracing.core.scalar import is_number
from malt.tracing.core.staged import Staged
from malt.tracing.values.packed import PackedList, StoredBytes, packed_list
from malt.tracing.values.strings import Str, is_string


@implements(array.array, folds=False)
def _array(typecode: str, items: Any = (), /) -> PackedList:
    if isinstance(typecode, Staged):
        typecode.needed("as a type code")
    natively(array.array, typecode)
    is_raw = getattr(items, "python_type", type(items)) in (bytes, bytearray)
    if typecode in "uw" or (is_raw and typecode != "B"):
        refuse("an `array` of characters, or of raw bytes, is not supported", "use NumPy's")
    return packed_list(typecode).of(items.tolist() if isinstance(items, PackedList) else items)


@implements(bytearray, folds=False)
def _bytearray(source: Any = (), encoding: str | None = None, /) -> Any:
    empty = packed_list("")
    if is_string(source):
        if encoding is None:
            fail(TypeError, "string argument without an encoding")
        return empty.of(encoded(source, encoding))
    if is_number(source):
        check(as_index(source) >= 0, ValueError, "negative count")
        return repeat_list(empty.of([0]), source)
    if isinstance(source, Array | PackedList) and source.dtype != np.uint8:
        refuse("the raw bytes of an array are not supported", "convert it to `uint8` first")
    return empty.of(source)


@implements(bytes)
def _bytes(*args: Any) -> StoredBytes:
    return StoredBytes((bytes, _bytearray(*args).storage))


def encoded(string: object, /, encoding: str = "utf-8") -> StoredBytes:
    name = encoding.lower().replace("-", "")
    if name not in ("utf8", "ascii"):
        refuse(f"the encoding `{encoding}` is not supported", "use UTF-8")
    result = packed_list("").of()
    _encode(as_string(string), result, 0x80 if name == "ascii" else 0x110000)
    return StoredBytes((bytes, result.storage))


@algorithm
def _encode(string: Str, result: PackedList, limit: int) -> None:
    for position in range(string.length):
        code = int(string.code(position))
        is_valid = code < limit and not 0xD800 <= code < 0xE000
        check(is_valid, CompileError, "this character cannot be encoded\nreplace it first")
        following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        result.append((0xFF80 >> following & 0xFF if following else 0) | code >> 6 * following)
        for shift in range(6 * following - 6, -1, -6):
            result.append(0x80 | code >> shift & 0x3F)


METHODS["encode"] = encoded
