"""From jaxpr to MLIR's scf and linalg, to LLVM IR, to object code."""
