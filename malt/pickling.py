"""Pickles name this module. It is always imported, or cloudpickle would send it by value."""

from malt.api.pickling import _found, _Parcel

__all__ = ["_Parcel", "_found"]
