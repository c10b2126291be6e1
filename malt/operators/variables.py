"""What stands in a statement's state for a variable without a value."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Undefined:
    symbol_name: str

    def __repr__(self) -> str:
        return self.symbol_name


class UndefinedReturnValue:
    """The result of a function that has not returned yet."""
