"""The error that malt raises for what it cannot compile, and places in user code."""

from __future__ import annotations

import linecache
from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A line of user code."""

    filename: str
    line: int
    function: str = ""

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}"

    @property
    def text(self) -> str:
        """The source line, or an empty string when there is no source."""
        return linecache.getline(self.filename, self.line).strip()


class CompileError(Exception):
    """A program that malt cannot compile to code that behaves as it does in Python."""

    __module__ = "malt"

    def __init__(self, cause: str, hint: str = "", location: Location | None = None) -> None:
        super().__init__(cause, hint, location)
        self.cause = cause
        self.hint = hint
        self.location = location

    def __str__(self) -> str:
        lines = [f"{self.location}: {self.cause}" if self.location else self.cause]
        if self.location and (text := self.location.text):
            lines += [f"    {text}", f"    {'^' * len(text)}"]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class BuildError(Exception):
    """A standalone build that could not be linked or written."""

    __module__ = "malt"
