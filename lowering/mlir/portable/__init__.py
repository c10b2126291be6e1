"""MLIR in standard dialects alone, for tools that know nothing of malt's runtime."""

# These fill the emitter's table.
from malt.lowering.mlir.portable import memory_rules, scalar_rules  # noqa: F401
