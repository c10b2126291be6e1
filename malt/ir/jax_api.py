"""The one module that imports JAX's internals. Works with JAX 0.10 to 0.12."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax._src.config import eager_constant_folding
from jax._src.core import (
    AbstractValue,
    ShapedArray,
    Trace,
    Tracer,
    eval_context,
    eval_jaxpr,
    get_opaque_trace_state,
    is_symbolic_dim,
    trace_ctx,
)
from jax._src.lib import xla_client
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
    "eval_context",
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


def differentiations_around(trace: Trace | None) -> int:
    """How many of the transformations that are open take derivatives. It may miss some."""
    count = 0
    while trace is not None:
        count += type(trace).__name__ in ("JVPTrace", "LinearizeTrace")
        trace = getattr(trace, "parent_trace", None)
    return count


def is_folding() -> bool:
    """Whether this thread is inside `jax.ensure_compile_time_eval`."""
    return eager_constant_folding.value


def level_of(trace: Trace | None) -> object:
    """The mark by which libraries tell that an object was made under this trace, or none."""
    with eval_context() if trace is None else set_current_trace(trace):
        return get_opaque_trace_state()


def array_of(is_weak: bool, foreign: np.dtype | str | None, data: np.ndarray) -> jax.Array:
    """A JAX array that shares the memory of these elements, which nothing may change.

    `foreign` is the dtype that they stand for, or for random keys the name of their generator.
    """
    data = np.asarray(data)
    if isinstance(foreign, str):
        return jax.random.wrap_key_data(array_of(False, None, data), impl=foreign)
    data = data if foreign is None else data.astype(foreign)
    aval, sharding, devices = _placement(data.shape, data.dtype, is_weak)
    # `jax.device_put` takes ten times as long, and would narrow 64 bits.
    return xla_client.batched_device_put(aval, sharding, [data], devices, False, enable_x64=True)


@functools.lru_cache(maxsize=1024)
def _placement(shape: tuple[int, ...], dtype: np.dtype, is_weak: bool) -> tuple[object, ...]:
    device = jax.local_devices()[0]
    sharding = jax.sharding.make_single_device_sharding(device)
    return ShapedArray(shape, dtype, weak_type=is_weak), sharding, [device]


def holds_tracers(tree: object) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def sampler(distribution: str) -> Callable[..., Any]:
    """The JAX function that defines the primitive `random_<distribution>`."""
    module = vars(importlib.import_module(jax.random.gamma.__module__))
    return module.get(f"_{distribution}_impl_local") or module[f"_{distribution}_impl"]


def definition(path: str) -> Callable[..., Any]:
    """One of the JAX functions that XLA is given in place of a primitive, by its private name."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"jax.{module}"), name)
