"""What a call must know of the function that it calls."""

from __future__ import annotations

from dataclasses import dataclass, field

from malt.ir.types import Aval


@dataclass(eq=False, repr=False)
class Callee:
    """The tracer gives it a name and results. `linking` works out the rest."""

    name: str
    results: list[Aval] = field(default_factory=list)
    parameters: list[Aval] = field(default_factory=list)
    writes: tuple[int, ...] = ()
    """The positions of the operands that it may write through."""
    origins: list[frozenset[int]] = field(default_factory=list)
    """For each result: the operands that it may be a view of, and below 0 its own buffers."""
    has_tables: bool = False
    """Whether it stashes or fetches handles, and so may use arrays that are not its operands."""
    is_recursive: bool = False
    is_reentrant: bool = True
    """Whether it changes nothing but its operands, and threads may call it at once."""
    work: float = 0
    """About how many operations a call takes."""

    def __repr__(self) -> str:
        return self.name
