"""Runs rewritten code on stand-ins for run-time values, and records a jaxpr of what it does."""
