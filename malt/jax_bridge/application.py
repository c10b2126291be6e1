"""What a rule is told about one use of a JAX primitive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from malt.ir.jax_api import Primitive, ShapedArray
from malt.jax_bridge.session import held_as, is_key, session
from malt.tracing.core.scalar import Size


@dataclass(frozen=True)
class Application:
    """The types of one use of a primitive."""

    inputs: Sequence[ShapedArray]
    outputs: Sequence[ShapedArray]
    primitive: Primitive | None = None

    @property
    def dtype(self) -> np.dtype:
        """Of the first result. For random keys, it is JAX's imitation of a dtype."""
        dtype = self.outputs[0].dtype
        return dtype if is_key(dtype) else held_as(dtype)

    @property
    def shape(self) -> list[Size]:
        return self.shape_of(0)

    def shape_of(self, output: int) -> list[Size]:
        return sizes_of(self.outputs[output])


def sizes_of(aval: ShapedArray) -> list[Size]:
    return [session().symbols.size(dimension) for dimension in aval.shape]
