"""Under JAX's transformations, `to_graph`'s control flow becomes `lax` primitives."""
