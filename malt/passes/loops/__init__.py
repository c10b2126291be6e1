"""Passes that reshape nests of loops. Each element keeps its order of operations."""
