"""The primitives that JAX itself defines by a function of other primitives, which is traced."""

from __future__ import annotations

import functools

from malt.ir import jax_api
from malt.jax_bridge.application import Application
from malt.jax_bridge.rules import expand, rule
from malt.jax_bridge.session import session
from malt.tracing.core.array import Value
from malt.tracing.core.scalar import Scalar

_DEFINITIONS = {
    "ragged_dot_general": "_src.lax.lax._ragged_dot_general_impl",
    "scaled_dot": "_src.lax.scaled_dot._scaled_dot_impl",
    "todense": "experimental.sparse.api._todense_impl",
    "philox2x32": "_src.random.philox2x32._philox2x32_lowering",
    "philox4x32": "_src.random.philox4x32._philox4x32_lowering",
    "threefry4x32": "_src.random.threefry4x32._threefry4x32_lowering",
}
_SPARSE = """
    bcoo_dot_general bcoo_dot_general_sampled bcoo_extract bcoo_fromdense bcoo_sort_indices
    bcoo_spdot_general bcoo_sum_duplicates bcoo_todense bcoo_transpose
    bcsr_dot_general bcsr_extract bcsr_fromdense bcsr_todense
    coo_fromdense coo_matmat coo_matvec coo_todense
    csr_fromdense csr_matmat csr_matvec csr_todense""".split()


def _with_symbols(value: object) -> object:
    """A parameter as JAX gave it, with a symbol in place of each run-time size."""
    if type(value) is tuple or type(value) is list:
        return type(value)(map(_with_symbols, value))
    return session().symbols.dimension(value) if isinstance(value, Scalar) else value


def _register(name: str, path: str) -> None:
    @rule(name)
    def trace(application: Application, *operands: Value, **params: object) -> list[Value]:
        given = {key: _with_symbols(value) for key, value in params.items()}
        return expand(functools.partial(jax_api.definition(path), **given), application, *operands)


for _name, _path in _DEFINITIONS.items():
    _register(_name, _path)
for _name in _SPARSE:
    _register(_name, f"experimental.sparse.{_name.partition('_')[0]}._{_name}_impl")
