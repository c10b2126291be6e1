"""Writes the text of an MLIR module: names, types, constants and nesting."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from malt.errors import Location
from malt.ir.dtypes import INT, Extent, part_of
from malt.ir.types import Aval, Handle

FIRST_NUMBER = 10**8
"""Beyond the lines of the text itself, which MLIR gives to operations without a location."""
POINTER = "!llvm.ptr"
Typed = tuple[str, str]
"""A value's name, and its type."""


def memory_effects(arguments: str = "none", inaccessible: str = "none") -> str:
    """The attribute of a function that touches no other memory."""
    return (
        f"memory_effects = #llvm.memory_effects<other = none, argMem = {arguments}, "
        f"inaccessibleMem = {inaccessible}, errnoMem = none, targetMem0 = none, targetMem1 = none>"
    )


def scalar_type(dtype: np.dtype) -> str:
    if dtype.kind == "c":
        return f"complex<{scalar_type(part_of(dtype))}>"
    return "i1" if dtype.kind == "b" else f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def element_type(dtype: np.dtype) -> str:
    """A boolean is a byte in memory, as in NumPy. MLIR aborts on a `memref` of `i1`."""
    if dtype.names:  # see `passes/portable/counts.py`
        return f"memref<{element_type(dtype[0])}>"
    return "i8" if dtype.kind == "b" else scalar_type(dtype)


def _extent(extent: Extent) -> str:
    return "?" if extent is None else str(extent)


def type_of(aval: Aval) -> str:
    if not isinstance(aval, Handle):
        return scalar_type(aval.dtype)
    shape = "".join(f"{_extent(size)}x" for size in aval.shape) + element_type(aval.dtype)
    if aval.dense:
        return f"memref<{shape}>"
    return f"memref<{shape}, strided<[{', '.join(map(_extent, aval.strides))}], offset: ?>>"


def descriptor_type(aval: Aval) -> str:
    """What a `memref` is in the LLVM dialect."""
    vector = f"array<{len(aval.shape)} x i64>"
    extents = f", {vector}, {vector}" if aval.shape else ""
    return f"!llvm.struct<(ptr, ptr, i64{extents})>"


def quoted(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
        + '"'
    )


class Writer:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.functions: list[str] = []
        self._preamble: list[str] = []
        """Constants and stack buffers, at the top of the function."""
        self._lines: list[str] = []
        self._constants: dict[tuple[str, str], str] = {}
        self.locations: dict[Location, str] = {}
        self.located = ""
        """What follows an operation to tie it to the user's line."""
        self._count = 0
        self._indent = 2

    def fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def locate(self, location: Location) -> None:
        alias = self.locations.setdefault(location, f"#line{len(self.locations)}")
        self.located = f" loc({alias})"

    def line(self, text: str) -> None:
        self._lines.append("  " * self._indent + text)

    def value(self, operation: str) -> str:
        name = self.fresh()
        self.line(f"{name} = {operation}{self.located}")
        return name

    def at_top(self, operation: str) -> str:
        name = self.fresh()
        self._preamble.append(f"    {name} = {operation}")
        return name

    @contextlib.contextmanager
    def function(self, header: str) -> Iterator[None]:
        """Write a function, perhaps in the middle of another."""
        outer = self._preamble, self._lines, self._constants, self._indent
        self._preamble, self._lines, self._constants, self._indent = [], [], {}, 2
        yield
        self.functions.append("\n".join([f"  {header} {{", *self._preamble, *self._lines, "  }"]))
        self._preamble, self._lines, self._constants, self._indent = outer

    def module(self, numbered: bool = False) -> str:
        """The whole text. If `numbered`, lines count `locations` from `FIRST_NUMBER`."""
        aliases = []
        for number, (location, alias) in enumerate(self.locations.items(), FIRST_NUMBER):
            line = number if numbered else location.line
            aliases.append(f"{alias} = loc({quoted(location.filename)}:{line}:1)")
        return "\n".join([*aliases, self.code()])

    def code(self) -> str:
        """The module without the lines that its locations stand for."""
        return "\n".join(["module {", *self.declarations.values(), *reversed(self.functions), "}"])

    @contextlib.contextmanager
    def nested(self, opening: str, closing: str = "}") -> Iterator[None]:
        if opening:
            self.line(opening)
        self._indent += 1
        yield
        self._indent -= 1
        self.line(closing)

    def constant(self, value: object, dtype: np.dtype = INT) -> str:
        number = dtype.type(value)
        if dtype.kind == "c":
            parts = [self.constant(part, part_of(dtype)) for part in (number.real, number.imag)]
            return self._shared(f"complex.create {parts[0]}, {parts[1]}", scalar_type(dtype))
        if dtype.kind == "f":
            text = repr(float(number))
            if "." not in text or "e" in text:
                text = f"0x{int(number.view(f'u{dtype.itemsize}')):0{2 * dtype.itemsize}X}"
        else:
            text = str(int(number.view(f"i{dtype.itemsize}")))
        return self._shared(f"arith.constant {text}", scalar_type(dtype))

    def index(self, value: int) -> str:
        return self._shared(f"arith.constant {value}", "index")

    def _shared(self, operation: str, type_text: str) -> str:
        if (key := (operation, type_text)) not in self._constants:
            self._constants[key] = self.at_top(f"{operation} : {type_text}")
        return self._constants[key]

    def call(
        self, symbol: str, arguments: Sequence[Typed], result: str = "", attributes: str = ""
    ) -> str:
        """Call an external function. If its callers differ, it is declared as the first says."""
        name = f"@{symbol if symbol.isidentifier() else quoted(symbol)}"
        declaration = f"  func.func private {name}{_signature(arguments, result)}"
        self.declarations.setdefault(symbol, declaration + _attributes(attributes))
        return self._call(f"func.call {name}", arguments, result)

    def call_at(self, address: str, arguments: Sequence[Typed], result: str) -> str:
        pointer = self.value(f"llvm.inttoptr {address} : i64 to !llvm.ptr")
        values = ", ".join(value for value, _ in arguments)
        return self.value(
            f"llvm.call {pointer}({values}) : !llvm.ptr, {_signature(arguments, result)}"
        )

    def _call(self, start: str, arguments: Sequence[Typed], result: str) -> str:
        values = ", ".join(value for value, _ in arguments)
        text = f"{start}({values}) : {_signature(arguments, result)}"
        if result:
            return self.value(text)
        self.line(text)
        return ""

    # Functions in the LLVM dialect, which can state what `func` cannot

    def declare_llvm(
        self, symbol: str, kinds: Sequence[str], result: str, attributes: str = ""
    ) -> None:
        self.declarations[symbol] = "  " + _llvm_header(f"@{symbol}", kinds, result, attributes)

    def llvm_function(
        self, name: str, parameters: Sequence[Typed], result: str, attributes: str
    ) -> contextlib.AbstractContextManager[None]:
        """`name` has its `@`, after any linkage and calling convention."""
        declared = [f"{value}: {kind}" for value, kind in parameters]
        return self.function(_llvm_header(name, declared, result, attributes))

    def call_llvm(
        self, symbol: str, arguments: Sequence[Typed], result: str, convention: str = "ccc"
    ) -> str:
        return self._call(f"llvm.call {convention} @{symbol}", arguments, result)


def _signature(arguments: Sequence[Typed], result: str) -> str:
    return f"({', '.join(kind for _, kind in arguments)}) -> ({result})"


def _attributes(listed: str) -> str:
    return f" attributes {{{listed}}}" if listed else ""


def _llvm_header(name: str, parameters: Sequence[str], result: str, attributes: str) -> str:
    gives = f" -> {result}" if result else ""
    return f"llvm.func {name}({', '.join(parameters)}){gives}{_attributes(attributes)}"
