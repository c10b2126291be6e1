"""`np.random`, draw for draw."""
