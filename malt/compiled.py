"""Stored pickles name this module."""

from malt.api.compiled import CompiledFunction

__all__ = ["CompiledFunction"]
