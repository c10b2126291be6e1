"""What is declared of an operation. The verifier, the walks and the IR's reference follow it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from malt.ir.jax_api import JaxprEqn, Primitive


class Effect(enum.Enum):
    NONE = enum.auto()
    """Equal operands give an equal result."""
    READ = enum.auto()
    """Reads memory or makes a new buffer, and may be dropped when its result is not used."""
    WRITE = enum.auto()
    """Must happen, and in order."""
    NESTED = enum.auto()
    """Has the effects of its regions."""


class Storage(enum.Enum):
    """Where a result lies that shares no memory with any older handle that is still used."""

    FRESH = enum.auto()
    """In a new buffer without gaps, whose sizes are the operands."""
    OWNED = enum.auto()
    """In a buffer that is new, or that it takes over from an operand."""
    STATIC = enum.auto()
    """Outside the heap."""


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: type
    meaning: str
    is_required: bool = False


@dataclass(frozen=True)
class State:
    """What a loop carries is last in each of these lists. This says how much comes before it."""

    operands: int
    inputs: int
    outputs: int


class Op(Primitive):
    """An operation of the IR.

    Args:
        operands: Their names, for the reference.
        rule: Raises `IllFormed` unless an equation's types fit.
        regions: The parameters that hold jaxprs which may use the variables around them.
        writes: The positions of the handles that it writes through. An equation's parameter of
            that name lists others.
        counts: Which operands are the trip counts of a nest of loops around its region.
        state: For a loop that carries values from trip to trip, where they are.
        is_lowered: If not, it exists only in a function that is being differentiated.
    """

    name: str

    def __init__(
        self,
        name: str,
        operands: str,
        meaning: str,
        rule: Callable[[JaxprEqn], None],
        effect: Effect = Effect.NONE,
        *,
        parameters: Sequence[Parameter] = (),
        regions: tuple[str, ...] = (),
        writes: tuple[int, ...] = (),
        storage: Storage | None = None,
        counts: slice | None = None,
        state: State | None = None,
        is_lowered: bool = True,
    ) -> None:
        super().__init__(name)
        self.operands, self.meaning, self.rule, self.effect = operands, meaning, rule, effect
        self.parameters = {each.name: each for each in parameters}
        self.regions, self.writes, self.storage = regions, writes, storage
        self.counts, self.state, self.is_lowered = counts, state, is_lowered

    @property
    def is_loop(self) -> bool:
        """Whether its region may run more than once."""
        return self.counts is not None or self.state is not None

    @property
    def allocates(self) -> bool:
        return self.storage in (Storage.FRESH, Storage.OWNED)

    @property
    def is_fresh(self) -> bool:
        return self.storage is Storage.FRESH
