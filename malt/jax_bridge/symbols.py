"""Names run-time sizes for JAX with symbolic dimensions, and evaluates JAX's expressions in them.

A symbol is only a name: malt decides which sizes are equal.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from jax import export

from malt.ir.jax_api import is_symbolic_dim
from malt.tracing.context import current, trusted
from malt.tracing.scalar import Size, atom_of, known, maximum, minimum, same, select


def _dividing(operation: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size]:
    """JAX divides by sizes freely, since it takes them to be positive."""
    return lambda a, b: operation(a, select(b == 0, 1, b))


_FUNCTIONS = {
    "floordiv": _dividing(operator.floordiv),
    "mod": _dividing(operator.mod),
    "max": maximum,
    "min": minimum,
}


class Symbols:
    def __init__(self) -> None:
        self._scope = export.SymbolicScope()
        self._symbols: dict[str, Any] = {}
        self.sizes: dict[str, Size] = {}
        self.aliases: dict[str, str] = {}
        """For the call being made, symbols that give way to another one or to a number."""

    def dimension(self, size: Size) -> Any:
        """What JAX is to call a size."""
        size = known(size)
        if isinstance(size, int):
            return size
        name = self._name(size)
        while name in self.aliases:
            name = self.aliases[name]
        return int(name) if name.isdigit() else self._symbols[name]

    def _name(self, size: Size) -> str:
        for name, other in self.sizes.items():
            if self.is_in_scope(name) and same(size, other):
                return name
        name = f"size{len(self.sizes)}"
        self.sizes[name] = size
        (self._symbols[name],) = export.symbolic_shape(name, scope=self._scope)
        return name

    def is_in_scope(self, name: str) -> bool:
        return name in self.sizes and current().builder.is_visible(atom_of(self.sizes[name]))

    def size(self, dimension: Any) -> Size:
        if not is_symbolic_dim(dimension):
            return operator.index(dimension)
        with trusted():  # JAX prints a dimension as a Python expression, but for its powers
            return eval(str(dimension).replace("^", "**"), {"__builtins__": _FUNCTIONS}, self.sizes)

    def resolved(self, value: Any) -> Any:
        """A primitive's parameter with sizes in place of symbols."""
        if type(value) in (tuple, list):
            return type(value)(map(self.resolved, value))
        return self.size(value) if is_symbolic_dim(value) else value
