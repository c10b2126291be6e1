"""Runs the stages for one function, and chooses among its compiled versions."""
