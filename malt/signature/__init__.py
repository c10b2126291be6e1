"""Describes a call's arguments, and what compiled code depends on. It does not import JAX."""
