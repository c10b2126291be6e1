"""What the lowering of a user's primitive works with."""

from __future__ import annotations

from dataclasses import dataclass

from malt.errors import CompileError
from malt.ir.jax_api import JaxprEqn
from malt.ir.walk import location_of
from malt.lowering.mlir.emitter import Emitter
from malt.lowering.mlir.writer import type_of


@dataclass(frozen=True)
class Operand:
    """In an f-string it is its name."""

    name: str
    type: str

    def __str__(self) -> str:
        return self.name


class Mlir:
    """Writes MLIR text where the primitive is called."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter

    def value(self, operation: str) -> str:
        """Write an operation with one result, and give that its name."""
        return self._emitter.value(operation)

    def line(self, text: str) -> None:
        self._emitter.line(text)

    def name(self) -> str:
        """A new name, for the argument of a block, say."""
        return self._emitter.fresh()

    def declare(self, text: str) -> None:
        """Add a function or a global to the module, once."""
        self._emitter.declarations[text.replace(":", " ")] = text


def lower(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    emitter.has_users_operations = True
    if dialect := eqn.params["dialect"]:
        emitter.dialects[dialect] = None
    operands = [Operand(emitter.name(atom), type_of(atom.aval)) for atom in eqn.invars]
    found = eqn.params["lowering"](Mlir(emitter), *operands)
    if not isinstance(found, tuple | list):
        found = [] if found is None else [found]
    names = list(map(str, found))
    if len(names) != len(eqn.outvars):
        raise CompileError(
            f"the lowering of `{eqn.params['symbol']}` gives {len(names)} values, "
            f"and its shape rule {len(eqn.outvars)} numbers",
            "return the name of each result that is a number",
            location_of(eqn),
        )
    return names
