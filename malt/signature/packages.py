"""Tells the user's own code, which is rewritten, from that of libraries."""

from __future__ import annotations

import enum
import functools
import itertools
import pathlib
import sys
from collections.abc import Callable
from typing import TypeVar

from malt.signature import jax_values

K = TypeVar("K")
T = TypeVar("T")

_LIBRARIES = frozenset(
    "malt numpy scipy jax jaxlib ml_dtypes pandas matplotlib numba torch tqdm".split()
)
_INSTALLED = ("site-packages", "dist-packages")
_given_up: set[str] = set()
"""The installed packages whose code has turned out not to compile."""
_own: set[str] = set()
"""The packages that have compiled functions of their own."""
_forgetting: list[Callable[[], None]] = []


def remembered(function: Callable[[K], T]) -> Callable[[K], T]:
    """Keep its answers until a package changes sides."""
    cached = functools.lru_cache(maxsize=1024)(function)
    _forgetting.append(cached.cache_clear)
    return cached


def _forget() -> None:
    for clear in _forgetting:
        clear()


def is_library(module: str | None) -> bool:
    """Whether a module is one that malt implements or refuses, instead of rewriting it."""
    top = (module or "").partition(".")[0]
    if top in _LIBRARIES or top in _given_up or _has_extensions(top) or _builds_on_jax(top):
        return True
    # A user's own file may be called `random.py`; the standard library's sit beside `enum.py`.
    path = getattr(sys.modules.get(top), "__file__", None)
    home = enum.__file__.rpartition("enum.py")[0]
    return top in sys.stdlib_module_names and (path is None or path.startswith(home))


def is_jax_library(module: str | None) -> bool:
    """Whether a module is of a library that is built on JAX, and that JAX can therefore trace."""
    return _builds_on_jax((module or "").partition(".")[0])


def is_traced_by_jax(module: str | None) -> bool:
    """Whether it is JAX's own, or of such a library."""
    return (module or "").partition(".")[0] in jax_values.OWN_PACKAGES or is_jax_library(module)


def installed_package(filename: str) -> str | None:
    """That which a file belongs to, if it has been installed and is not the user's own."""
    parts = pathlib.PurePath(filename).parts
    inside = [name for before, name in itertools.pairwise(parts) if before in _INSTALLED]
    top = inside[-1].removesuffix(".py") if inside else None
    return None if top in _own else top


def claim_package(filename: str) -> None:
    if (top := installed_package(filename)) is not None and not _builds_on_jax(top):
        _own.add(top)
        _forget()


def give_up_package(filename: str) -> bool:
    """Take the package of this file for a library from now on. Gives whether that is new."""
    if (top := installed_package(filename)) is None or is_library(top):
        return False
    set_given_up(given_up() | {top})
    return True


def given_up() -> frozenset[str]:
    return frozenset(_given_up)


def set_given_up(packages: frozenset[str]) -> None:
    if packages != _given_up:
        _given_up.intersection_update(packages)
        _given_up.update(packages)
        _forget()


def _file_of(top: str) -> str:
    """That of a package, or nothing unless it is installed and is not the user's own."""
    path = getattr(sys.modules.get(top), "__file__", None) or ""
    return path if installed_package(path) == top else ""


@remembered
def _has_extensions(top: str) -> bool:
    """Whether it is an installed package that is partly machine code already."""
    path = _file_of(top)
    files = pathlib.Path(path).parent.rglob("*.so") if path.endswith("__init__.py") else [path]
    return any(str(each).endswith(".so") for each in files)


@remembered
def _builds_on_jax(top: str) -> bool:
    if top in _LIBRARIES or "jax" not in sys.modules or not _file_of(top):
        return False
    return not _uses_malt(top) and jax_values.imports_and_requires_jax(top)


def _uses_malt(top: str) -> bool:
    """Such a package has been written to be compiled."""
    modules = [each for name, each in list(sys.modules.items()) if name.partition(".")[0] == top]
    return any(vars(each).get("malt") is sys.modules["malt"] for each in modules)
