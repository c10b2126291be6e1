"""Small programs, each of a kind of fault that users of similar compilers have reported."""

from . import control_flow, dynamic_shapes, errors, mutation, numpy_semantics, programs

GROUPS = (control_flow, mutation, errors, dynamic_shapes, numpy_semantics, programs)
CASES = [case for group in GROUPS for case in group.CASES]
