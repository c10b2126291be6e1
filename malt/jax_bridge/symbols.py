"""Names run-time sizes for JAX with symbolic dimensions, and evaluates JAX's expressions in them.

A symbol is only a name: malt decides which sizes are equal.
"""

from __future__ import annotations

import operator
from typing import Any

from jax import export

from malt.ir.jax_api import is_symbolic_dim
from malt.tracing.context import current, trusted
from malt.tracing.scalar import Size, atom_of, known, maximum, minimum, same

_FUNCTIONS = {"floordiv": operator.floordiv, "mod": operator.mod, "max": maximum, "min": minimum}


class Symbols:
    def __init__(self) -> None:
        self._scope = export.SymbolicScope()
        self._sizes: dict[str, Size] = {}
        self._symbols: dict[str, Any] = {}

    def dimension(self, size: Size) -> Any:
        """What JAX is to call a size."""
        size = known(size)
        if isinstance(size, int):
            return size
        is_visible = current().builder.is_visible
        for name, other in self._sizes.items():
            if is_visible(atom_of(other)) and same(size, other):
                return self._symbols[name]
        name = f"size{len(self._sizes)}"
        self._sizes[name] = size
        (self._symbols[name],) = export.symbolic_shape(name, scope=self._scope)
        return self._symbols[name]

    def size(self, dimension: Any) -> Size:
        if not is_symbolic_dim(dimension):
            return operator.index(dimension)
        with trusted():  # JAX prints a dimension as a Python expression, but for its powers
            return eval(
                str(dimension).replace("^", "**"), {"__builtins__": _FUNCTIONS}, self._sizes
            )

    def resolved(self, value: Any) -> Any:
        """A primitive's parameter with sizes in place of symbols."""
        if type(value) in (tuple, list):
            return type(value)(map(self.resolved, value))
        return self.size(value) if is_symbolic_dim(value) else value
