"""What machine code counts during a function's last call."""

from __future__ import annotations

import ctypes
from typing import Any


class Tally:
    """A list of pairs of words, each a count and the address of the next. A call zeroes them."""

    def __init__(self) -> None:
        self._first = (ctypes.c_int64 * 2)()
        self._by_line: dict[str, Any] = {}

    @property
    def address(self) -> int:
        return ctypes.addressof(self._first)

    @property
    def allocations(self) -> int:
        return self._first[0]

    @property
    def python_calls(self) -> dict[str, int]:
        return {line: pair[0] for line, pair in self._by_line.items() if pair[0]}

    def counter(self, line: str) -> Any:
        """Of the calls into the interpreter from a line."""
        if line not in self._by_line:
            self._by_line[line] = pair = (ctypes.c_int64 * 2)(0, self._first[1])
            self._first[1] = ctypes.addressof(pair)
        return self._by_line[line]
