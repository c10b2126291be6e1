"""Machine-word code that compiled programs call, in the subset of Python that `words` defines."""
