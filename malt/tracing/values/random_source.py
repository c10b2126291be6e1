"""Stands for a `np.random.Generator` or a `RandomState`, by the C state that NumPy keeps for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from malt.ir.types import Atom, Aval
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, fail
from malt.tracing.core.naming import MARKER, disguise
from malt.tracing.core.staged import Staged
from malt.tracing.values.basic_kinds import Buffer, Kind, Same, Scope, SelfDescribing


class RandomSource(Staged, SelfDescribing):
    __slots__ = ("is_real", "position", "python_type", "words")

    def __init__(
        self, python_type: type, words: Array, position: int | None = None, is_real: bool = False
    ) -> None:
        self.python_type = python_type
        self.words = words
        """Starts with a `bitgen_t`, which is what NumPy's C functions take."""
        self.position = position
        """Where it is among the caller's objects, unless compiled code made it."""
        self.is_real = is_real
        """Whether the interpreter has made it, so that `generators.owner_of` finds it."""

    @property
    def is_shared(self) -> bool:
        return self.is_real or self.position is not None

    @property
    def description(self) -> str:
        return self.python_type.__name__

    @property
    def is_legacy(self) -> bool:
        return self.python_type is np.random.RandomState

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    def kind_in(self, scope: Scope) -> Kind:
        if self.position is not None:
            return Same(self)
        return _Made(self.python_type, Buffer.of(self.words, scope), self.is_real)

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self.python_type, name):
            fail(AttributeError, f"'{self.description}' object has no attribute '{name}'")
        entry, label = (
            current().library.lookup(getattr(self.python_type, name)),
            f"{self.description}.{name}",
        )
        if entry is None:
            why = (f"`{label}` is not supported", "do this outside the compiled function")
            return current().control.interpreter.call(getattr, (self, name), {}, why)
        entry.signature  # noqa: B018  (cached now, or a loop would take that for a change of state)
        return lambda *args, **kwargs: current().control.invoke(entry, label, (self, *args), kwargs)


disguise(RandomSource, f"{MARKER}random generator>")


@dataclass(frozen=True)
class _Made(Kind):
    """A generator that compiled code has made, where paths meet."""

    python_type: type
    words: Kind
    is_real: bool

    def avals(self) -> list[Aval]:
        return self.words.avals()

    def atoms(self, value: RandomSource) -> list[Atom]:
        return self.words.atoms(value.words)

    def build(self, atoms: Iterator[Atom]) -> RandomSource:
        return RandomSource(self.python_type, self.words.build(atoms), is_real=self.is_real)

    def merge(self, other: Kind) -> Kind | None:
        return self if self == other else None
