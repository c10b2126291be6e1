"""Notices a function that is given large containers, call after call, and hardly looks at them.

A call copies what it is given, which takes time for each item. Once that has wasted as much time as
a compilation takes, the function is compiled to leave its containers with the interpreter instead.
"""

from __future__ import annotations

import time
from typing import Any

from malt.runtime.entry import Entry
from malt.signature.structure import Objects

_LONG_COPY, _MOST_WASTED = 3e-4, 0.15
"""In seconds."""
_SLOWDOWN = 50
"""About how much slower the function's own work becomes, if the interpreter has its data."""


class Copying:
    def __init__(self, is_needed: bool) -> None:
        self.is_needed = is_needed
        """Whether the function has been seen to need its own copies."""
        self._wasted, self._calls = 0.0, 0

    @property
    def is_wasted(self) -> bool:
        return not self.is_needed and self._wasted > _MOST_WASTED and self._calls > 1

    def timed(self, entry: Entry, copied: Objects, seconds: float) -> Entry:
        """For a call whose inputs have taken so long to flatten."""
        if self.is_needed or seconds < _LONG_COPY or not (copied.before or copied.bulk.groups):
            return entry

        def call(*inputs: object) -> Any:
            start = time.perf_counter()
            try:
                return entry(*inputs)
            finally:
                inside = time.perf_counter() - start
                self._note(seconds + inside, copied.bulk.seconds_of_work or inside)

        return call

    def _note(self, total: float, work: float) -> None:
        if work * _SLOWDOWN < total:
            self._wasted, self._calls = self._wasted + total, self._calls + 1
        else:
            self._wasted = max(0, self._wasted - work * _SLOWDOWN)
