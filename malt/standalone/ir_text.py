"""Writes a few functions of LLVM IR."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from malt.lowering.mlir.writer import quoted
from malt.runtime.native.words import Native

_TYPES = {"p": "ptr", "l": "i64", "i": "i32", "v": "void"}


class Writer:
    def __init__(self) -> None:
        self.needed: dict[Native, None] = {}
        """The functions of the runtime that are called."""
        self.lines: list[str] = []
        self._constants: dict[str, str] = {}
        self._count = 0

    def text(self) -> str:
        constants = (
            f"{name} = private unnamed_addr constant {value}"
            for value, name in self._constants.items()
        )
        return "\n".join([*constants, *self.lines, ""])

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def value(self, instruction: str) -> str:
        self.line(f"{(name := '%' + self.fresh())} = {instruction}")
        return name

    def constant(self, typed: str) -> str:
        return self._constants.setdefault(typed, f"@constant.{len(self._constants)}")

    def string(self, text: str) -> tuple[str, int]:
        size = len(text.encode(errors="backslashreplace"))
        return self.constant(f"[{size} x i8] c{quoted(text)}"), size

    def word(self, base: str, index: int) -> str:
        return self.value(f"getelementptr i64, ptr {base}, i64 {index}")

    def call(self, function: Native, *arguments: Any) -> str:
        self.needed[function] = None
        result, *kinds = (_TYPES[kind] for kind in function.signature)
        listed = ", ".join(f"{kind} {each}" for kind, each in zip(kinds, arguments, strict=True))
        text = f"call {result} @{function.name}({listed})"
        return self.value(text) if result != "void" else self.line(text) or ""  # type: ignore[func-returns-value]

    @contextlib.contextmanager
    def function(self, header: str) -> Iterator[None]:
        self.line(f"define {header} nounwind {{")
        yield
        self.line("}")

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """What is written inside may end in a `ret`."""
        inside, after = self.fresh(), self.fresh()
        self.lines += [f"br i1 {condition}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self.lines += [f"br label %{after}"] * (not self.lines[-1].startswith("ret")) + [
            f"{after}:"
        ]
