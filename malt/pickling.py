"""Stored pickles name this module."""

from malt.api.pickling import _found, _Parcel

__all__ = ["_Parcel", "_found"]
