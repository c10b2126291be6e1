"""Recognises JAX's arrays, and the libraries that are built on JAX, without importing it."""

from __future__ import annotations

import functools
import re
import sys
import types
from typing import Any

import numpy as np

OWN_PACKAGES = ("jax", "jaxlib")
_REQUIRES_JAX = re.compile(r"jax(?![\w-])(?!.*\bextra\b)")
_SINGLE = np.dtype(np.float32)


def is_jax_array(value: object) -> bool:
    """Whether it is one of JAX's concrete arrays, of numbers or of random keys."""
    return type(value).__name__ in ("ArrayImpl", "PRNGKeyArray")


def is_tracer(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def is_bfloat16(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.name == "bfloat16"


def foreign_dtype(array: Any) -> Any:
    """Its dtype, if compiled code holds its elements in another: that of keys, or bfloat16."""
    is_key = not isinstance(array.dtype, np.dtype)
    return array.dtype if is_key or is_bfloat16(array.dtype) else None


def data_of(array: Any) -> np.ndarray:
    """The elements of a concrete array, as compiled code holds them."""
    if is_bfloat16(array.dtype):
        return np.asarray(array).astype(_SINGLE)
    return np.asarray(array if isinstance(array.dtype, np.dtype) else array._base_array)


def is_node(cls: type) -> bool:
    """Whether JAX takes its instances apart as pytrees."""
    trees = sys.modules.get("jax.tree_util")
    return trees is not None and trees.default_registry.is_node(cls)


def is_description(value: object) -> bool:
    """Whether it is one of JAX's own objects of which equal ones are made again and again."""
    cls = type(value)
    return cls.__name__ in ("PyTreeDef", "OpaqueTraceState") and cls.__module__.startswith("jax")


def settings() -> str:
    """Those that change JAX's results. Equal ones give the same object."""
    config = sys.modules["jax"].config
    return _spelled(
        config.jax_enable_x64, config.jax_default_prng_impl, config.jax_threefry_partitionable
    )


@functools.cache
def _spelled(*values: object) -> str:
    return repr(values)


def imports_and_requires_jax(package: str) -> bool:
    """Whether an installed package, which has been imported, cannot work without JAX."""
    modules = [each for name, each in list(sys.modules.items()) if _top(name) == package]
    members = (member for each in modules for member in list(vars(each).values()))
    if not any(type(each) is types.ModuleType and _top(each.__name__) == "jax" for each in members):
        return False
    from importlib import metadata  # which is slow to import

    try:
        requirements = metadata.requires(package) or []
    except metadata.PackageNotFoundError:  # it is distributed under another name
        names = metadata.packages_distributions().get(package, [])
        requirements = [each for name in names for each in metadata.requires(name) or []]
    return any(map(_REQUIRES_JAX.match, requirements))


def _top(module: str) -> str:
    return module.partition(".")[0]
