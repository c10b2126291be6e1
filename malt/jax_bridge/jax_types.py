"""What the bridge reads of those objects of JAX's whose classes are private, or vary by version."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

import jax

from malt.ir.jax_api import JaxprEqn, ShapedArray, Var, is_symbolic_dim
from malt.ir.types import Atom

if TYPE_CHECKING:
    from typing_extensions import TypeIs

T = TypeVar("T")

Binder = Callable[..., Sequence[jax.Array]]
"""Applies one primitive, with its parameters, to tracers."""


class Symbolic(Protocol):
    """An expression in the symbols that stand for run-time sizes."""

    _sorted_terms: tuple[object, ...]
    scope: jax.export.SymbolicScope


Dimension = int | Symbolic
"""A size in one of JAX's shapes."""


class JaxProgram(Protocol):
    """A jaxpr of JAX's own primitives, open or closed."""

    constvars: list[Var]
    invars: list[Var]
    eqns: list[JaxprEqn]
    outvars: list[Atom]


class SolveParts(Protocol[T]):
    """One value for each of the functions of a `custom_linear_solve`."""

    matvec: T
    vecmat: T
    solve: T

    def __iter__(self) -> Iterator[T]: ...


class HiPrimitive(Protocol):
    """A primitive that is defined by a JAX function on pytrees."""

    in_tree: jax.tree_util.PyTreeDef

    def expand(self, *args: object) -> object: ...


def is_symbolic(value: object) -> TypeIs[Symbolic]:
    return is_symbolic_dim(value)


def key_shape(keys: ShapedArray) -> tuple[int, ...]:
    """The shape of the words of one random key."""
    return keys.dtype._impl.key_shape
