"""From malt's IR to MLIR's `scf` and `linalg`, and through MLIR's passes to LLVM IR."""
