"""Counts the work of compiling, so that a program is refused on every machine or on none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from malt.errors import CompileError, Location

# About how many seconds each of these takes.
_EQUATION, _STEP, _OBJECT, _WEIGHT = 60e-6, 60e-6, 4e-6, 400e-6
_SLOW_TRACING, _SLOW = 0.5, 2.0


class Work:
    """That of one compilation, over all its traces."""

    def __init__(self, most: float) -> None:
        self._most, self._spent, self._on_llvm = most, 0.0, 0.0
        self._repeats: Counter[Location] = Counter()
        """How many calls and unrolled trips each line has had in the current trace."""

    def start_trace(self) -> None:
        self._repeats.clear()

    def add(self, *, equations: int = 0, objects: int = 0, weight: int = 0) -> None:
        """Equations that were traced, objects that were compared, and what LLVM will be given."""
        self._spent += equations * _EQUATION + objects * _OBJECT + weight * _WEIGHT
        self._on_llvm += weight * _WEIGHT

    def step(self, line: Location | None) -> None:
        self._spent += _STEP
        if line is not None:
            self._repeats[line] += 1

    def forgive(self) -> None:
        self._spent = self._on_llvm = 0.0

    @property
    def is_slow(self) -> bool:
        """Whether the whole compilation is likely to take seconds."""
        return self._spent - self._on_llvm > _SLOW_TRACING or self._spent > _SLOW

    @property
    def is_too_much(self) -> bool:
        return self._spent > self._most

    def refusal(self, stack: Sequence[Location], origin: Location | None) -> CompileError:
        """Blames the line, of those in progress or else of all, that has multiplied the most."""
        lines = [line for line in dict.fromkeys(stack) if line in self._repeats]
        counts = [1, *(self._repeats[line] for line in lines)]
        factors = {line: after / before for line, before, after in zip(lines, counts, counts[1:])}
        factors = factors or dict(self._repeats)
        line = max(factors, key=factors.__getitem__, default=None)
        cause = f"compiling takes more than about {self._most:g} s of work"
        if line is None or self._repeats[line] < 2:
            hint = "compile its parts one by one, or raise `max_work`"
            return CompileError(cause, hint, origin)
        return CompileError(
            f"{cause}, as this line is compiled {self._repeats[line]:,} times",
            "loop over arrays instead of Python's containers, or raise `max_work`",
            line,
        )


class Inlined:
    """How much has been traced of each function, without the traces that were thrown away."""

    def __init__(self) -> None:
        self.weights: Counter[Hashable] = Counter()
        self._log: list[tuple[Hashable, int]] = []

    def add(self, code: Hashable, weight: int) -> None:
        self.weights[code] += weight
        self._log.append((code, weight))

    def mark(self) -> int:
        return len(self._log)

    def rewind(self, mark: int) -> None:
        for code, weight in self._log[mark:]:
            self.weights[code] -= weight
        del self._log[mark:]


class Shared(dict[Hashable, list[Any]]):
    """The functions of the IR that calls may use, by their code and by how it is traced."""
