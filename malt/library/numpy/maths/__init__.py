"""NumPy's ufuncs, reductions, statistics, sorting and signal processing."""
