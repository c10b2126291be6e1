"""From malt's IR to MLIR's `scf` and `linalg`, and through MLIR's passes to LLVM IR."""

# These fill the emitter's table.
from malt.lowering.mlir import (  # noqa: F401
    control_rules,
    function_rules,
    heap_rules,
    linalg_rules,
    memory_rules,
    scalar_rules,
)
