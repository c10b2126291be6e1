"""Completes the LLVM IR that MLIR gives: the entry, launches of threads and vector math."""
