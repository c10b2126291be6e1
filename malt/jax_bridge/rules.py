"""The table of JAX's primitives, and the interpreter of the jaxprs that JAX makes.

A rule gets an `Application`, the operands and the primitive's parameters. An operand or a result
is a `Scalar` if it has no axes and an `Array` otherwise; a random key is its words. A rule must
not write to its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from malt.errors import CompileError
from malt.ir.jax_api import Literal, is_symbolic_dim
from malt.ir.types import DTYPES
from malt.tracing import nests
from malt.tracing.array import Array
from malt.tracing.context import current, refuse, trusted
from malt.tracing.messages import check
from malt.tracing.scalar import Size, as_scalar, cast

Data = Any
Rule = Callable[..., Any]
RULES: dict[str, tuple[Rule, bool]] = {}


@dataclass(frozen=True)
class Application:
    """The types of one use of a primitive."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]

    @property
    def dtype(self) -> Any:
        return self.outputs[0].dtype

    @property
    def shape(self) -> list[Size]:
        return sizes_of(self.outputs[0])


def sizes_of(aval: Any) -> list[Size]:
    return [current().jax.symbols.size(dimension) for dimension in aval.shape]


def rule(*names: str, when_empty: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule.

    JAX takes a symbolic size to be at least 1. Unless `when_empty` says that the code which leads
    to this primitive is right for 0 as well, compiled code checks that.
    """

    def register(function: Rule) -> Rule:
        for name in names:
            if name in RULES:
                raise ValueError(f"`{name}` has two rules")
            RULES[name] = (function, when_empty)
        return function

    return register


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def apply_primitive(
    name: str, application: Application, operands: Sequence[Data], params: dict[str, Any]
) -> list[Data]:
    if name not in RULES:
        refuse(f"JAX's primitive `{name}` is not supported")
    for aval in application.outputs:
        if aval.dtype not in DTYPES and not is_key(aval.dtype):
            refuse(
                f"JAX values of dtype `{aval.dtype}` are not supported", "use one of NumPy's dtypes"
            )
    function, when_empty = RULES[name]
    symbols = current().jax.symbols
    if not when_empty:
        for dimension in {
            d for aval in application.inputs for d in aval.shape if is_symbolic_dim(d)
        }:
            message = f"JAX's `{name}` was compiled for arrays that are not empty\ncompile with dynamic=False"
            check(symbols.size(dimension) > 0, CompileError, message)
    with trusted():
        results = function(
            application, *operands, **{k: symbols.resolved(v) for k, v in params.items()}
        )
        results = (
            results if isinstance(results, list | tuple) else [] if results is None else [results]
        )
        return [
            _conformed(result, aval)
            for result, aval in zip(results, application.outputs, strict=True)
        ]


def _conformed(data: Data, aval: Any) -> Data:
    if is_key(aval.dtype):
        return data
    if not aval.shape:
        return cast(data.load() if isinstance(data, Array) else data, aval.dtype)
    if data.dtype != aval.dtype:
        source = data
        data = nests.generate(data.sizes, lambda *index: cast(source.load(*index), aval.dtype))
    return data.remap(sizes_of(aval), [(0, axis, 1) for axis in range(data.ndim)])


def constant(value: Any) -> Data:
    """The data of a concrete value in JAX code."""
    if is_key(getattr(value, "dtype", float)):
        value = value._base_array
    array = np.asarray(value)
    return nests.constant(array) if array.ndim else as_scalar(array[()])


def evaluate(jaxpr: Any, *operands: Data) -> list[Data]:
    """Trace one of JAX's jaxprs, closed or not."""
    captured = [current().jax.data_of(value) for value in getattr(jaxpr, "consts", ())]
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*captured, *operands], strict=True))

    def read(atom: Any) -> Data:
        if not isinstance(atom, Literal):
            return values[atom]
        return constant(np.asarray(atom.val, atom.aval.dtype))

    for eqn in jaxpr.eqns:
        application = Application(
            [each.aval for each in eqn.invars], [each.aval for each in eqn.outvars]
        )
        results = apply_primitive(
            eqn.primitive.name, application, list(map(read, eqn.invars)), eqn.params
        )
        values.update(zip(eqn.outvars, results))
    return list(map(read, jaxpr.outvars))


def expand(function: Callable[..., Any], application: Application, *operands: Data) -> list[Data]:
    """A rule's results, from a JAX function that computes them with other primitives."""
    examples = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in application.inputs]
    return evaluate(jax.make_jaxpr(function)(*examples), *operands)
