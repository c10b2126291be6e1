"""What can still be seen of a program that Python reads from a file or a pipe on its stdin.

Nothing is taken from the stream. Of a pipe, only Linux and glibc show anything.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import sys

_PIPE_BYTES, _WITHOUT_WAITING = 1 << 16, 2
_ahead = bytearray()


class _Stream(ctypes.Structure):
    """The start of glibc's `FILE`."""

    _fields_ = (
        ("flags_and_positions", ctypes.c_size_t * 7),
        ("start", ctypes.c_size_t),
        ("end", ctypes.c_size_t),
    )


def look_ahead() -> None:
    """Keep a copy of what waits in the pipe, as a prompt forgets each line that it has read."""
    if not hasattr(sys, "ps1"):
        return
    reader, writer = os.pipe()
    with contextlib.suppress(AttributeError, ValueError):
        count = ctypes.CDLL(None).tee(0, writer, ctypes.c_size_t(_PIPE_BYTES), _WITHOUT_WAITING)
        _ahead[:] = _buffered() + (os.read(reader, count) if count > 0 else b"")
    os.close(reader)
    os.close(writer)


def text() -> str:
    found = b""
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.fstat(0)).st_mode):
            found = os.pread(0, status.st_size, 0)
        else:
            found = bytes(_ahead) + b"\n" + _buffered()
    return found.decode(errors="replace")


def _buffered() -> bytes:
    """The last block that C has read."""
    stream = _Stream.in_dll(ctypes.CDLL(None), "_IO_2_1_stdin_")
    return ctypes.string_at(stream.start, stream.end - stream.start).partition(b"\0")[0]
