"""Names run-time sizes for JAX with symbolic dimensions, and evaluates JAX's expressions in them.

A symbol is only a name: malt decides which sizes are equal.
"""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Callable

from jax import export

from malt.errors import CompileError
from malt.jax_bridge.jax_types import Dimension, Symbolic, is_symbolic
from malt.signature import objects
from malt.tracing.core.context import NeedsValue, current, is_tracing, state, trusted, user_location
from malt.tracing.core.scalar import Size, atom_of, known, maximum, minimum, same, select
from malt.tracing.core.staged import COMPARISONS

_OPERATOR_MODULES = ("malt.rewriter.operators", "malt.tracing.control.truth")


def _dividing(operation: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size]:
    """JAX divides by sizes freely, since it takes them to be positive."""
    return lambda a, b: operation(a, select(b == 0, 1, b))


_FUNCTIONS = {
    "floordiv": _dividing(operator.floordiv),
    "mod": _dividing(operator.mod),
    "max": maximum,
    "min": minimum,
}


def _watched(dimension: Symbolic) -> Symbolic:
    """A copy of a dimension that does not let the user's code branch on it.

    Code that JAX traces sees dimensions in shapes, and JAX would answer `shape[0] == 3` with no.
    """
    return _watching(type(dimension))(dimension._sorted_terms, dimension.scope)


def _called_by_user() -> bool:
    module = sys._getframe(2).f_globals.get("__name__") or ""
    return is_tracing() and (not objects.is_library(module) or module.startswith(_OPERATOR_MODULES))


@functools.cache
def _watching(base: type) -> type:
    if base.__name__ == "Dimension":
        return base

    def test(name: str) -> Callable[..., object]:
        def method(self: Symbolic, *other: object) -> object:
            if _called_by_user() and not any(each is self for each in other):
                sizes = state(Symbols).sizes
                named = [sizes[word] for word in re.findall(r"\w+", str(self)) if word in sizes]
                cause = "a run-time size is tested inside a function that JAX traces"
                error = CompileError(cause, "compile with dynamic=False", user_location())
                raise NeedsValue(tuple(named), error)
            return getattr(base, name, lambda _: True)(self, *other)

        return method

    def arithmetic(name: str) -> Callable[..., object]:
        def method(self: Symbolic, other: object) -> object:
            result = getattr(base, name)(self, other)
            return _watched(result) if is_symbolic(result) and _called_by_user() else result

        return method

    members = {f"__{name}__": test(f"__{name}__") for name in (*COMPARISONS, "bool")}
    for name in ("add", "sub", "mul", "floordiv", "mod"):
        members |= {key: arithmetic(key) for key in (f"__{name}__", f"__r{name}__")}
    return type("Dimension", (base,), {**members, "__slots__": (), "__hash__": base.__hash__})


class Symbols:
    def __init__(self) -> None:
        self._scope = export.SymbolicScope()
        self._symbols: dict[str, Symbolic] = {}
        self.sizes: dict[str, Size] = {}
        self.aliases: dict[str, str] = {}
        """For the call being made, symbols that give way to another one or to a number."""

    def dimension(self, size: Size) -> Dimension:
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
        self._symbols[name] = _watched(*export.symbolic_shape(name, scope=self._scope))
        return name

    def is_in_scope(self, name: str) -> bool:
        return name in self.sizes and current().builder.is_visible(atom_of(self.sizes[name]))

    def size(self, dimension: Dimension) -> Size:
        if not is_symbolic(dimension):
            return operator.index(dimension)
        with trusted():  # JAX prints a dimension as a Python expression, but for its powers
            return eval(str(dimension).replace("^", "**"), {"__builtins__": _FUNCTIONS}, self.sizes)

    def resolved(self, value: object) -> object:
        """A primitive's parameter with sizes in place of symbols."""
        if type(value) is tuple or type(value) is list:
            return type(value)(map(self.resolved, value))
        return self.size(value) if is_symbolic(value) else value
