from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oracle import check


@dataclass(frozen=True)
class Case:
    """A program, the functions that make its arguments, and what `oracle.check` is to allow."""

    function: Callable
    calls: list[Callable]
    raises: Any = ()
    rtol: Any = 0

    def __str__(self):
        return self.function.__name__

    def check(self, **options):
        check(self.function, *self.calls, raises=self.raises, rtol=self.rtol, **options)
