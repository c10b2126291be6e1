"""What was typed at a prompt or in a cell, for code whose text Python has not kept.

These are only guesses: `source` takes one if it compiles to the code that is running.
"""

from __future__ import annotations

import itertools
import sys
import textwrap
from collections.abc import Iterator

from malt.rewriter import standard_input


def texts(filename: str) -> Iterator[str]:
    """The latest first."""
    if filename.startswith("<stdin"):
        yield from _statements(_history())
        yield from _statements(standard_input.text().splitlines())
    elif filename.startswith(("<timed ", "<magic-timeit")) and "IPython" in sys.modules:
        shell = sys.modules["IPython"].get_ipython()
        for cell in reversed(shell.history_manager.input_hist_raw if shell else []):
            if cell.lstrip().startswith("%%time"):
                yield textwrap.dedent(cell.lstrip().partition("\n")[2])


def _history() -> list[str]:
    if (readline := sys.modules.get("readline")) is None:
        return []
    numbers = range(1, readline.get_current_history_length() + 1)
    return [line for n in numbers for line in (readline.get_history_item(n) or "").splitlines()]


def _statements(lines: list[str]) -> Iterator[str]:
    """Each starts at the margin, and takes in the decorators above it."""
    for start in reversed(range(len(lines))):
        if not lines[start][:1].isspace():
            above = itertools.takewhile(lambda line: line.startswith("@"), lines[:start][::-1])
            below = itertools.takewhile(_continues, itertools.islice(lines, start + 1, None))
            yield "\n".join([*reversed(list(above)), lines[start], *below]) + "\n"


def _continues(line: str) -> bool:
    return not line or line[0].isspace() or line[0] in ")]}#"
