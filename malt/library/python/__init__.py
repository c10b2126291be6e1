"""Python's operators, builtins and standard library."""
