"""Pickles name this module. It is always imported, or cloudpickle would send it by value."""

from malt.api.compiled import CompiledFunction

__all__ = ["CompiledFunction"]
