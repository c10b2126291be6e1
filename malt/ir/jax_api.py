"""The one module that imports JAX's internals. Works with JAX 0.10 to 0.12."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax._src.core import (
    AbstractValue,
    ShapedArray,
    Trace,
    Tracer,
    eval_jaxpr,
    is_symbolic_dim,
    trace_ctx,
)
from jax._src.source_info_util import NameStack
from jax.extend.core import (
    DebugInfo,
    InconclusiveDimensionOperation,
    Primitive,
    no_effects,
    set_current_trace,
    take_current_trace,
)

from malt.errors import Location
from malt.ir.jaxpr_classes import Jaxpr, JaxprEqn, Literal, Var

__all__ = [
    "AbstractValue",
    "InconclusiveDimensionOperation",
    "Jaxpr",
    "JaxprEqn",
    "Literal",
    "Primitive",
    "ShapedArray",
    "Trace",
    "Tracer",
    "Var",
    "equation",
    "is_symbolic_dim",
    "region",
    "sampler",
    "set_current_trace",
    "take_current_trace",
]

_DEBUG_INFO = DebugInfo("malt", "", None, None)


@dataclass(frozen=True, slots=True)
class _SourceInfo:
    """What JAX's printer asks of an equation's origin, and the user's line."""

    location: Location | None
    traceback = None
    name_stack = NameStack()


def equation(
    primitive: Primitive,
    inputs: Sequence[Var | Literal],
    outputs: Sequence[Var],
    params: Mapping[str, object],
    location: Location | None,
) -> JaxprEqn:
    source = _SourceInfo(location)
    return JaxprEqn(list(inputs), list(outputs), primitive, params, no_effects, source, None)


def region(
    inputs: Sequence[Var],
    equations: Sequence[JaxprEqn],
    outputs: Sequence[Var | Literal],
    captured: Sequence[Var] = (),
) -> Jaxpr:
    """A jaxpr that, like an MLIR region, may use the variables of the jaxprs around it."""
    return Jaxpr(captured, inputs, outputs, equations, no_effects, _DEBUG_INFO)


def binder(eqn: JaxprEqn) -> Callable[..., Any]:
    """The function that applies one of JAX's own equations to other operands."""
    inputs = [Var(atom.aval) for atom in eqn.invars]
    alone = region(inputs, [eqn.replace(invars=inputs)], eqn.outvars)
    return lambda *operands: eval_jaxpr(alone, [], *operands)


def is_eager() -> bool:
    """Whether this thread is outside all of JAX's transformations."""
    return trace_ctx.is_top_level()


def holds_tracers(tree: object) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def sampler(distribution: str) -> Callable[..., Any]:
    """The JAX function that defines the primitive `random_<distribution>`."""
    module = vars(importlib.import_module(jax.random.gamma.__module__))
    return module.get(f"_{distribution}_impl_local") or module[f"_{distribution}_impl"]
