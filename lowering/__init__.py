"""From malt's IR to MLIR, and from there to LLVM IR that is ready to optimise."""
