"""Passes for microcontrollers, which have no caches or vectors, and little memory."""
