"""Run-time JAX values. They never change, and `jax_bridge` gives them their operations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax

from malt.ir.jax_api import Tracer
from malt.signature.structure import is_jax_array
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, fail
from malt.tracing.core.scalar import Scalar, Size
from malt.tracing.core.staged import Numeric


class JaxValue(Numeric):
    __slots__ = ("data", "key_dtype", "weak")
    python_type = jax.Array

    def __init__(self, data: Scalar | Array, weak: bool = False, key_dtype: Any = None) -> None:
        self.data = data
        """A scalar for rank 0, and otherwise an array that nothing writes."""
        self.weak = weak
        self.key_dtype = key_dtype
        """For random keys, their dtype. Then `data` holds their words, on an extra last axis."""

    @property
    def dtype(self) -> Any:
        return self.data.dtype if self.key_dtype is None else self.key_dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        shape = self.data.shape if isinstance(self.data, Array) else ()
        return shape if self.key_dtype is None else shape[:-1]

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


def adopt(value: object) -> Any:
    """A `JaxValue` for a JAX array that reached traced code; any other value as it is."""
    return value if isinstance(value, JaxValue) or not is_jax(value) else current().jax.adopt(value)


def is_jax(value: object) -> bool:
    """Whether this is a JAX value of any kind: malt's, a tracer, or a concrete array."""
    return isinstance(value, JaxValue | Tracer) or is_jax_array(value)
