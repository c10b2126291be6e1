"""The orthogonal factorisations of a standalone build, which has no LAPACK.

They make the same reductions and rotations as LAPACK does for small matrices, so that the signs of
vectors agree. They compute in the precision of their operands, and need no workspace.
"""
