"""Python's other values during a trace, and their types where paths meet."""
