"""Branches, loops and calls: the operators that rewritten code calls while it is traced."""
