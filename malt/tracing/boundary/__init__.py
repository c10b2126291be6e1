"""What enters compiled code from Python, and what leaves it."""
