"""The folder in which machine code, and what is needed to call it, waits for later runs.

An entry is one file, named by the hash of everything that shaped it, malt's own source included.
It holds a format line, the SHA-256 of the name and the contents, and the contents. Files are
renamed into place when complete, and one that fails its checksum counts as missing. A cache that
cannot be used, or that other users could write to, is passed over.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from malt.runtime.handlers import is_from_handler
from malt.runtime.installed import releases

_FORMAT = b"malt cache 2\n"
_SUFFIX, _PARTIAL = ".2.malt", ".partial.malt"
LIMIT = 256 << 20
"""Beyond this many bytes, the entries that were used longest ago are removed."""
_ABANDONED = 14 * 24 * 3600
"""After so many seconds unused, an entry of another format, or a half-written one, is removed."""
SHIPPED = "__malt__"
"""The name of a cache that lies inside a package."""
_DEPENDENCIES = "gast jax jaxlib llvmlite numpy opt_einsum scipy xtc_mlir_python_bindings".split()

_shipped: dict[Path, int] = {}
"""The caches of packages, each with the owner of its package's source."""


def directory() -> Path:
    if chosen := os.environ.get("MALT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "malt")


def look_in_package(module: str) -> None:
    """Also read the cache that the package of this module has brought, if there is one."""
    path = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None)
    if path and (folder := Path(path).with_name(SHIPPED)) not in _shipped:
        with _optional():
            if folder.is_dir():
                _shipped[folder] = os.stat(path).st_uid


@functools.cache
def _compiler() -> bytes:
    """Identifies all that turns a function into machine code."""
    digest, package = hashlib.sha256(), os.path.dirname(os.path.dirname(__file__))
    for folder, inner, names in os.walk(package, followlinks=True):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        for name in sorted(each for each in names if each.endswith(".py")):
            with open(os.path.join(folder, name), "rb") as file:
                digest.update(file.read())
    digest.update(repr((sys.version, *map(releases().get, _DEPENDENCIES))).encode())
    return digest.digest()


@contextlib.contextmanager
def _optional() -> Iterator[None]:
    """The cache only saves time, so a fault of the disk is passed over. An alarm's is not."""
    try:
        yield
    except OSError as error:
        if is_from_handler(error):
            raise


def name_for(key: Iterable[object]) -> str:
    return hashlib.sha256(_compiler() + repr(tuple(key)).encode()).hexdigest()


def _entry(name: str, contents: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(name.encode() + contents).digest() + contents


def copies(name: str, is_used: bool = True) -> Iterator[bytes]:
    """The contents of the entry in each cache that has it. The user's own comes first."""
    for folder, owner in (directory(), os.geteuid()), *_shipped.items():
        path, found = folder / f"{name}{_SUFFIX}", None
        with _optional(), path.open("rb") as file:
            data, status = file.read(), os.fstat(file.fileno())
            contents = data[len(_entry(name, b"")) :]
            is_private = status.st_uid in (owner, os.geteuid()) and not status.st_mode & 0o022
            if is_private and data == _entry(name, contents):
                found = contents
                if is_used and folder not in _shipped:
                    os.utime(path)
        if found is not None:
            yield found


def read(name: str) -> bytes | None:
    return next(copies(name), None)


def write(name: str, contents: bytes) -> None:
    folder = directory()
    partial, is_shipped = folder / f"{os.urandom(8).hex()}{_PARTIAL}", folder.name == SHIPPED
    with _optional():
        folder.mkdir(mode=0o755 if is_shipped else 0o700, parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with open(os.open(partial, flags, 0o644 if is_shipped else 0o600), "wb") as file:
                file.write(_entry(name, contents))
            os.replace(partial, folder / f"{name}{_SUFFIX}")
        finally:
            partial.unlink(missing_ok=True)
        if name.endswith("0"):  # listing the folder is slow, so only one write in 16 does
            trim(LIMIT)


def fetch(name: str, build: Callable[[], bytes]) -> tuple[bytes, bool]:
    """An entry's contents, built and stored if need be, and whether they came from the cache."""
    if (found := read(name)) is not None:
        return found, True
    write(name, contents := build())
    return contents, False


class File(NamedTuple):
    last_use: float
    size: int
    path: Path

    @property
    def name(self) -> str | None:
        """That of its entry, if it is a whole one of this format."""
        return self.path.name.removesuffix(_SUFFIX) if self.path.name.endswith(_SUFFIX) else None


def files() -> list[File]:
    """Those in the user's cache, from the one that was used last."""
    found = []
    for path in directory().glob("*.malt"):
        with _optional():  # another process may have removed it
            status = path.stat()
            found.append(File(status.st_mtime, status.st_size, path))
    return sorted(found, reverse=True)


def usage() -> tuple[int, int]:
    """The number of entries, and their size in bytes."""
    found = files()
    return len(found), sum(each.size for each in found)


def trim(limit: int) -> None:
    total = 0
    for file in files():
        is_abandoned = file.name is None and file.last_use < time.time() - _ABANDONED
        total += 0 if is_abandoned else file.size + 1
        if is_abandoned or total > limit:
            file.path.unlink(missing_ok=True)
