"""Passes over `contract`, which run before it gives way to BLAS or to loops."""
