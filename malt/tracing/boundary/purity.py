"""Classifies the library functions that malt has no implementation of."""

from __future__ import annotations

import builtins
import collections
import heapq
import types
from itertools import takewhile
from typing import Any

import numpy as np

_JAX_PACKAGES = frozenset("jax jaxlib optax flax equinox chex".split())

_PURE_MODULES = frozenset(
    """math cmath numpy scipy fractions decimal _decimal statistics string re textwrap typing enum
    bisect _bisect""".split()
)
_IMPURE_MODULES = ("numpy.random", "numpy.testing", "numpy.ctypeslib", "scipy.io", "scipy.datasets")
_IMPURE_NAMES = frozenset(
    """load loadtxt genfromtxt fromfile fromregex memmap open_memmap save savetxt savez
    savez_compressed seterr seterrcall set_printoptions setbufsize datetime64 info rvs tofile
    show_config show_runtime frombuffer""".split()
)
_PURE_BUILTINS = frozenset("ascii bin bytes chr hex oct ord".split())

_MOVING_MODULES = frozenset(
    "operator _operator itertools collections heapq _heapq contextlib".split()
)
_MOVING_NAMES = frozenset(
    """builtins.dict builtins.frozenset builtins.set builtins.slice builtins.super builtins.object
    builtins.setattr builtins.delattr builtins.callable builtins.issubclass
    builtins.iter builtins.staticmethod functools.partial functools.wraps functools.update_wrapper
    dataclasses.replace dataclasses.fields dataclasses.is_dataclass types.SimpleNamespace
    typing.cast warnings.catch_warnings""".split()
)
_CONTAINERS = (list, dict, tuple, set, frozenset, collections.deque, BaseException)
_VALUES = (str, bytes, int, float, complex, range, slice, np.generic, np.dtype, np.ufunc)


def _module_of(function: Any) -> str:
    if isinstance(function, types.FunctionType):
        return function.__globals__.get("__name__") or ""
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    if isinstance(function, type | types.BuiltinFunctionType | np.ufunc):
        return getattr(function, "__module__", None) or type(function).__module__
    return type(function).__module__


def name_of(function: Any) -> str:
    """A function's name as a user would write it."""
    if isinstance(function, str):
        return function
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{name}"
    module = getattr(function, "__module__", None) or _module_of(function)
    if module == "__main__":
        return name
    public = ".".join(takewhile(lambda part: part[:1] != "_", module.lstrip("_").split(".")))
    return name if public == "builtins" else f"{public.removesuffix('.mtrand')}.{name}"


def unbound(function: Any) -> Any:
    """For a method of a built-in type, the function of the type."""
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, types.ModuleType | type):
        return None
    return getattr(type(owner), getattr(function, "__name__", ""), None)


def is_own_code(function: Any) -> bool:
    return _module_of(function).partition(".")[0] == "malt"


def is_random(function: Any) -> bool:
    """Whether it is one of the functions of `np.random`, which are not of Python's own types."""
    module = getattr(function, "__module__", None) or ""
    return (
        callable(function) and not isinstance(function, type) and module.startswith("numpy.random")
    )


def is_jax_code(function: Any) -> bool:
    if isinstance(function, type) and type(function).__module__.startswith("jax"):
        return True  # jnp.float32 and its kin
    return _module_of(function).partition(".")[0] in _JAX_PACKAGES


def only_moves_values(function: Any) -> bool:
    """Whether it only passes its arguments about, or uses them through their operators."""
    owner, module = getattr(function, "__self__", None), _module_of(function)
    if isinstance(function, type) and issubclass(function, BaseException):
        return True
    if isinstance(function, types.MethodWrapperType | types.WrapperDescriptorType):
        return True
    return (
        isinstance(owner, _CONTAINERS)
        or owner is dict
        or module.partition(".")[0] in _MOVING_MODULES
        or module.startswith("namedtuple_")
        or f"{module}.{getattr(function, '__name__', '')}" in _MOVING_NAMES
    )


def takes_items_later(function: Any) -> bool:
    """Whether it gives an iterator that advances its arguments only as it is advanced."""
    return function in (iter, heapq.merge) or _module_of(function) == "itertools"


def is_for_containers(function: Any) -> bool:
    return _module_of(function).lstrip("_") in ("collections", "itertools", "heapq")


def is_pure(function: Any) -> bool:
    """Whether equal arguments give equal results, with no other effect."""
    module, name = _module_of(function), getattr(function, "__name__", "")
    if module.startswith(_IMPURE_MODULES) or name in _IMPURE_NAMES:
        return False
    if isinstance(getattr(function, "__self__", None), _VALUES):
        return True
    if function is getattr(builtins, name, None):
        return name in _PURE_BUILTINS
    return module.partition(".")[0] in _PURE_MODULES
