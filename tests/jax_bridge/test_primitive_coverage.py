"""Every primitive of JAX's has a rule, or a reason here for having none."""

import subprocess
import sys

import jax
import pytest

import malt.autodiff.foreign  # noqa: F401  (registers `pure_callback`)
from malt.jax_bridge.rules import RULES

WITHOUT_RULES = {
    "`jax.vmap` replaces these with other primitives; otherwise they need several devices": """
        all_gather all_gather_invariant all_to_all axis_index pbroadcast ppermute reduce_scatter
    """,
    "they need a mesh of devices": """
        all_gather_reduced core_map custom_partitioning inspect_sharding precv preduced psend
        psum_invariant pvary ragged_all_to_all reduced_vary_cast_p shard_map unreduced_psum
        unreduced_reduce_scatter vary_unreduced_cast_p
    """,
    "they are the halves of an asynchronous exchange between devices": """
        all_gather_done all_gather_reduced_start all_gather_start all_to_all_done all_to_all_start
        pbroadcast_done pbroadcast_start ppermute_done ppermute_start psum_done psum_invariant_start
        psum_start reduce_scatter_done reduce_scatter_start unreduced_psum_start
        unreduced_reduce_scatter_start
    """,
    "they are for the kernels or the memory of an accelerator": """
        broadcast_to coo_spmm coo_spmv csr_spmm csr_spmv cudnn_fusion dot_product_attention_bwd
        dot_product_attention_bwd_wrapper dot_product_attention_fp8_bwd
        dot_product_attention_fp8_bwd_wrapper dot_product_attention_fp8_fwd
        dot_product_attention_fp8_fwd_wrapper dot_product_attention_fwd
        dot_product_attention_fwd_wrapper pin scaled_matmul scaled_matmul_wrapper unpin
        with_memory_space_constraint
    """,
    "they call Python (`spsolve` calls SciPy), or code that was made for XLA": """
        call_exported ffi_call io_callback spsolve
    """,
    "their values are mutable references, boxes, logs or tokens, and the bridge holds arrays": """
        accum_grad_in_ref addupdate after_all box_get box_set create_token empty_ref free_ref freeze
        get log_extend log_read new_box new_log new_ref run_state swap
    """,
    "JAX uses them inside its own transformations and lowering, or no longer at all": """
        call_hi_primitive_linearized check create_linear custom_jvp_call_jaxpr custom_lin
        dimension_size from_edtype shape_assertion to_edtype unreachable zeros_like
    """,
    "its numbers come from XLA's hidden state, so there is no result to agree with": "rng_uniform",
}

# In a process of its own, where neither malt nor another test has made primitives.
LIST_PRIMITIVES = """
import gc
import jax.experimental.sparse.linalg, jax.extend.core.primitives, jax.image, jax.nn, jax.ops
import jax.random, jax.scipy.linalg, jax.scipy.signal, jax.scipy.special, jax.scipy.stats
print(*(x.name for x in gc.get_objects() if isinstance(x, jax.extend.core.Primitive)))
"""


@pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="the list is of JAX 0.10")
def test_every_primitive_has_a_rule_or_a_reason():
    existing = subprocess.check_output([sys.executable, "-c", LIST_PRIMITIVES], text=True).split()
    listed = {name for names in WITHOUT_RULES.values() for name in names.split()}
    assert listed == set(existing) - set(RULES)
