"""Run-time JAX values. They never change, and `jax_bridge` gives them their operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np

from malt.ir import jax_api
from malt.ir.jax_api import Tracer
from malt.signature.jax_values import is_bfloat16, is_jax_array
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, fail
from malt.tracing.core.scalar import Scalar, Size
from malt.tracing.core.staged import Numeric


class JaxValue(Numeric):
    __slots__ = ("data", "foreign", "weak")
    python_type = jax.Array

    def __init__(self, data: Scalar | Array, weak: bool = False, foreign: Any = None) -> None:
        self.data = data
        """A scalar for rank 0, and otherwise an array that nothing writes."""
        self.weak = weak
        self.foreign = foreign
        """A dtype that malt lacks. Keys are words on an extra last axis; bfloat16 is float32."""

    @property
    def dtype(self) -> Any:
        return self.data.dtype if self.foreign is None else self.foreign

    @property
    def shape(self) -> tuple[Size, ...]:
        shape = self.data.shape if isinstance(self.data, Array) else ()
        return shape if self.foreign is None or is_bfloat16(self.foreign) else shape[:-1]

    def operate(self, name: str, *operands: object) -> Any:
        return current().jax.operate(name, *operands)

    def __getitem__(self, key: object) -> Any:
        return current().jax.get_item(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        fail(TypeError, "JAX arrays are immutable: assign to an item of a local variable instead")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return current().jax.attribute(self, name)

    def __len__(self) -> int:
        return len(self.data) if self.shape else fail(TypeError, "len() of unsized object")

    def __iter__(self) -> Iterator[JaxValue]:
        return iter([self[position] for position in range(len(self))])

    def __index__(self) -> int:
        return self.data.__index__()

    def __float__(self) -> float:
        return self.data.__float__()


class Unsealed(dict[Hashable, None]):
    """The functions that have failed inside JAX's own traces, from the innermost outwards."""


def adopt(value: object) -> Any:
    """A `JaxValue` for a JAX array that reached traced code; any other value as it is."""
    return value if isinstance(value, JaxValue) or not is_jax(value) else current().jax.adopt(value)


def maker_of(weak: bool, foreign: Any) -> Callable[[np.ndarray], object] | None:
    """What makes the value that leaves compiled code, unless that is the NumPy array itself."""
    if foreign is None and not current().gives_jax_arrays:
        return None
    is_key = foreign is not None and not is_bfloat16(foreign)
    return functools.partial(jax_api.array_of, weak, foreign._impl.name if is_key else foreign)


def is_jax(value: object) -> bool:
    """Whether this is a JAX value of any kind: malt's, a tracer, or a concrete array."""
    return isinstance(value, JaxValue | Tracer) or is_jax_array(value)
