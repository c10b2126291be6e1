"""Other libraries' objects whose insides compiled code may read, and the attributes that hold them.

Such an object is passed as a reference, like any other, and with those attributes beside it.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

_COMPRESSED = ("_shape", "data", "indices", "indptr")
_SETTINGS = ("extrapolate", "axis", "_asarray")
_PIECES = ("_c", "c", "_x", "x", *_SETTINGS)
_SCIPYS = {
    **dict.fromkeys(["csr_matrix", "csr_array", "csc_matrix", "csc_array"], _COMPRESSED),
    **dict.fromkeys(["PPoly", "CubicSpline", "CubicHermiteSpline"], _PIECES),
    **dict.fromkeys(["PchipInterpolator", "Akima1DInterpolator"], _PIECES),
    "BSpline": ("_c", "c", "_t", "t", "k", *_SETTINGS),
}
"""Some versions of SciPy keep `c` in `_c`, and so on."""
_OF_C_FUNCTIONS = ("__name__", "argtypes", "restype", "errcheck")
C_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=256)
def _candidates(cls: type) -> tuple[str, ...]:
    if issubclass(cls, C_FUNCTION):
        return _OF_C_FUNCTIONS if cls.__qualname__.startswith("CDLL.") else ()
    names = _SCIPYS.get(cls.__name__, ()) if cls.__module__.startswith("scipy.") else ()
    return tuple(name for name in names if not isinstance(getattr(cls, name, None), property))


def attributes_of(value: object) -> dict[str, object]:
    if type(value) is ctypes.CDLL:  # it keeps each function that has been looked up
        return {name: each for name, each in vars(value).items() if isinstance(each, C_FUNCTION)}
    names = _candidates(type(value))  # type: ignore[arg-type]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def is_data(name: str, value: object) -> bool:
    """Any other attribute is a setting, and is compiled in."""
    return name == "_shape" or isinstance(value, (np.ndarray, C_FUNCTION))


def described(value: Any, attributes: dict[str, object]) -> dict[str, object]:
    """The attributes by their public names. A C function's class and name fix its address."""
    if type(value) is ctypes.CDLL:
        return attributes
    found = {name.strip("_"): each for name, each in attributes.items()}
    if isinstance(value, C_FUNCTION) and "name" in found:
        found |= {"address": ctypes.cast(value, ctypes.c_void_p).value, "flags": value._flags_}
    return found
