"""Loads code as a shared library, whose symbols and lines `perf` and `gdb` read like any other's.

Each import becomes a symbol with an absolute address, so a library serves only the process that
made it. It stays on the disk, for reports that are made later.
"""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from llvmlite import ir

from malt.errors import CompileError
from malt.runtime import llvm


def linked(
    folder: Path, codes: Iterable[bytes], imports: Mapping[str, int], exports: Iterable[str]
) -> dict[str, int]:
    """The address of each export. The library is never unloaded."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-shared", "-Wl,-z,now"]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle, path = tempfile.mkstemp(".so", f"malt-{os.getpid()}-", folder.absolute())
        os.close(handle)
        with tempfile.TemporaryDirectory() as scratch:
            for number, code in enumerate([*codes, _addresses(imports)]):
                command.append(os.path.join(scratch, f"{number}.o"))
                Path(command[-1]).write_bytes(code)
            subprocess.run([*command, "-lm", "-o", path], capture_output=True, check=True)
        library = ctypes.CDLL(path)
    except (OSError, subprocess.CalledProcessError) as error:
        printed = getattr(error, "stderr", b"").decode(errors="replace").strip()
        raise CompileError(
            f"cannot make a library in MALT_DEBUG_DIR: {printed or error}",
            "that needs a folder that can be written, and a C compiler as `cc` or in CC",
        ) from None
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in exports}


def _addresses(imports: Mapping[str, int]) -> bytes:
    module = ir.Module()
    text = "".join(
        f"{ir.GlobalVariable(module, ir.IntType(8), name).get_reference()} = "
        f"alias i8, ptr inttoptr (i64 {address} to ptr)\n"
        for name, address in imports.items()
    )
    return llvm.Module(text, llvm.host(), level=0).object_code()
