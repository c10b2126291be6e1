"""A primitive of JAX's that stands for code of malt's, so that JAX can transform around it.

Its derivatives and its batched form are the same primitive, for what malt's own transformations
make of that code. Inside compiled code it is inlined; `driver/under_jax.py` lets XLA call it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np
from jax.interpreters import ad, batching

from malt.autodiff import derivatives, trees
from malt.autodiff.batching import vmap
from malt.autodiff.trees import Leaf
from malt.ir.jax_api import Primitive, ShapedArray
from malt.jax_bridge.application import Application
from malt.jax_bridge.rules import rule
from malt.tracing.core.array import Value

Traced = Callable[..., Sequence[Leaf]]
"""A function of arrays that malt traces."""

CALL = Primitive("malt_call")
CALL.multiple_results = True


class Origin(Protocol):
    """What an operation, and all that are derived from it, have been made of."""

    def require_order(self, order: int, /) -> None:
        """It is about to be differentiated so many times."""


@dataclass(eq=False, repr=False)
class Operation:
    function: Traced
    inputs: Sequence[ShapedArray]
    outputs: Sequence[ShapedArray]
    origin: Origin
    order: int = 0
    tangent_of: tuple[Operation, tuple[int, ...]] | None = None
    """An operation, and the positions of the operands that have tangents."""
    _derived: dict[Hashable, Operation] = field(default_factory=dict)

    def bind_derived(
        self,
        key: tuple[Hashable, ...],
        function: Traced,
        operands: Sequence[jax.Array],
        outputs: Sequence[ShapedArray],
        tangent_of: tuple[Operation, tuple[int, ...]] | None = None,
    ) -> list[jax.Array]:
        """`key` starts with the name of the transformation."""
        if key not in self._derived:
            self.origin.require_order(order := self.order + (key[0] != "vmap"))
            inputs = list(map(jax.typeof, operands))
            self._derived[key] = Operation(
                function, inputs, outputs, self.origin, order, tangent_of
            )
        return CALL.bind(*operands, operation=self._derived[key])

    def inexact(self) -> list[int]:
        dtypes = (aval.dtype for aval in self.outputs)
        return [n for n, dtype in enumerate(dtypes) if jax.dtypes.issubdtype(dtype, np.inexact)]

    def of_some(self, operands: Sequence[Value], chosen: Sequence[int]) -> Traced:
        """The inexact results, as a traced function of the chosen operands."""
        kept = self.inexact()

        def function(*varied: Value) -> tuple[Leaf, ...]:
            given = dict(zip(chosen, varied))
            results = self.function(*(given.get(n, each) for n, each in enumerate(operands)))
            return tuple(results[n] for n in kept)

        return function

    def __repr__(self) -> str:
        return repr(self.origin)


@rule(CALL.name, when_empty=True)
def _inlined(application: Application, *operands: Value, operation: Operation) -> list[Value]:
    return list(map(trees.data_of, operation.function(*operands)))


def _jvp(
    primals: Sequence[jax.Array], tangents: Sequence[jax.Array | ad.Zero], operation: Operation
) -> tuple[list[jax.Array], list[jax.Array | ad.Zero]]:
    chosen, count = tuple(n for n, t in enumerate(tangents) if type(t) is not ad.Zero), len(primals)

    def along(*operands: Value) -> Sequence[Leaf]:
        function = operation.of_some(operands[:count], chosen)
        varied = tuple(operands[n] for n in chosen)
        _, changes = derivatives.jvp(function, (varied, operands[count:]), {}, has_aux=False)
        return trees.leaves(changes)

    given = [*primals, *(tangents[n] for n in chosen)]
    outputs = [operation.outputs[n] for n in operation.inexact()]
    found = operation.bind_derived(("jvp", chosen), along, given, outputs, (operation, chosen))
    changes = dict(zip(operation.inexact(), found))
    return CALL.bind(*primals, operation=operation), [
        changes[n] if n in changes else ad.Zero(aval.to_tangent_aval())
        for n, aval in enumerate(operation.outputs)
    ]


def _transpose(
    cotangents: Sequence[jax.Array | ad.Zero],
    *operands: jax.Array | ad.UndefinedPrimal,
    operation: Operation,
) -> list[jax.Array | None]:
    """The transpose of a tangent is the pullback of the function itself."""
    unknown = [n for n, each in enumerate(operands) if ad.is_undefined_primal(each)]
    base, chosen = operation.tangent_of or (operation, tuple(unknown))
    count = len(base.inputs)
    places = range(count, len(operands)) if operation.tangent_of else unknown
    primals = [
        jax.numpy.zeros(x.aval.shape, x.aval.dtype) if n in unknown else x
        for n, x in enumerate(operands[:count])
    ]

    def pulled(*given: Value) -> Sequence[Leaf]:
        function = base.of_some(given[:count], chosen)
        return derivatives.pull_back(function, [given[n] for n in chosen], given[count:])

    seeds = [ad.instantiate_zeros(cotangents[n]) for n in operation.inexact()]
    outputs = [base.inputs[n] for n in chosen]
    found = dict(zip(places, base.bind_derived(("vjp", chosen), pulled, primals + seeds, outputs)))
    return [found[n] if n in unknown else None for n in range(len(operands))]


def _batched(
    axis_data: Any, operands: Sequence[jax.Array], axes: Sequence[int | None], operation: Operation
) -> tuple[list[jax.Array], Sequence[int | None]]:
    if all(axis is None for axis in axes):
        return CALL.bind(*operands, operation=operation), [None] * len(operation.outputs)

    def mapped(*given: Value) -> Sequence[Leaf]:
        stacked = vmap(lambda *x: tuple(operation.function(*x)), given, {}, tuple(axes), 0)
        return trees.leaves(stacked)

    outputs = [aval.update(shape=(axis_data.size, *aval.shape)) for aval in operation.outputs]
    key = ("vmap", tuple(axes), axis_data.size)
    return operation.bind_derived(key, mapped, operands, outputs), [0] * len(outputs)


CALL.def_abstract_eval(lambda *_, operation: operation.outputs)
ad.primitive_jvps[CALL] = _jvp
ad.primitive_transposes[CALL] = _transpose
batching.fancy_primitive_batchers[CALL] = _batched
