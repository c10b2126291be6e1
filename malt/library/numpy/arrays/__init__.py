"""NumPy's functions that make, view, index and rearrange arrays."""
