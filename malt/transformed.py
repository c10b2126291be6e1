"""Pickles name this module. It is always imported, or cloudpickle would send it by value."""

from malt.api.transformed import Transformed

__all__ = ["Transformed"]
