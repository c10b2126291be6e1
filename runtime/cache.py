"""The disk cache of machine code.

An entry is one file, named by the hash of everything that shaped it, malt's own source included.
It holds a format line, the SHA-256 of the name and the code, and the code. Files are renamed into
place when complete, and one that fails its checksum counts as missing. A cache that cannot be
used, or that other users could write to, is passed over.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path

from malt.runtime.handlers import is_from_handler

_FORMAT = b"malt cache 1\n"
_SUFFIX = ".malt"
LIMIT = 256 << 20
"""Beyond this many bytes, the entries that were used longest ago are removed."""


def directory() -> Path:
    if chosen := os.environ.get("MALT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "malt")


@functools.cache
def _compiler() -> bytes:
    """Identifies the code that turns MLIR into machine code."""
    digest, package = hashlib.sha256(), Path(__file__).parent.parent
    folders = ("driver", "lowering", "passes", "runtime")
    for path in sorted(path for folder in folders for path in (package / folder).rglob("*.py")):
        digest.update(path.read_bytes())
    for name in ("llvmlite", "xtc-mlir-python-bindings"):
        digest.update(metadata.version(name).encode())
    return digest.digest()


@contextlib.contextmanager
def _optional() -> Iterator[None]:
    """The cache only saves time, so a fault of the disk is passed over. An alarm's is not."""
    try:
        yield
    except OSError as error:
        if is_from_handler(error):
            raise


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def fetch(key: Iterable[str], build: Callable[[], bytes]) -> tuple[bytes, bool]:
    """The code for a key, built and stored if need be, and whether it came from the cache."""
    name = hashlib.sha256(_compiler() + repr(tuple(key)).encode()).hexdigest()
    path = directory() / f"{name}{_SUFFIX}"

    def entry(code: bytes) -> bytes:
        return _FORMAT + hashlib.sha256(name.encode() + code).digest() + code

    with _optional(), path.open("rb") as file:
        data = file.read()
        code = data[len(entry(b"")) :]
        if data == entry(code) and _is_private(os.fstat(file.fileno())):
            with _optional():
                path.touch()
            return code, True
    code = build()
    with _optional():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(f".partial{_SUFFIX}", dir=path.parent)
        with open(handle, "wb") as output:
            output.write(entry(code))
        os.replace(partial, path)
        if name.startswith("0"):  # listing the folder is slow, so only one write in 16 does
            trim(LIMIT)
    return code, False


def _entries() -> list[tuple[float, int, Path]]:
    found = []
    for path in directory().glob(f"*{_SUFFIX}"):
        with _optional():  # another process may have removed it
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    return found


def usage() -> tuple[int, int]:
    """The number of entries, and their size in bytes."""
    entries = _entries()
    return len(entries), sum(size for _, size, _ in entries)


def trim(limit: int) -> None:
    total = 0
    for _, size, path in sorted(_entries(), reverse=True):
        total += size + 1
        if total > limit:
            path.unlink(missing_ok=True)
