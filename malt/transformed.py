"""Stored pickles name this module."""

from malt.api.transformed import Transformed

__all__ = ["Transformed"]
