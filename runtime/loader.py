"""Loads compiled code into this process, with the runtime and the libraries that it calls."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from malt.options import debug_folder
from malt.runtime import cache, llvm
from malt.runtime.handlers import uninterrupted
from malt.runtime.native import (
    boxing,
    cpython,
    dispatch,
    frames,
    from_c,
    memory,
    sending,
    sharing,
    signals,
    threads,
    translator,
    unboxing,
    xla,
)
from malt.runtime.native.layout import ENTRY

_RUNTIME = (
    memory.allocate,
    memory.grow,
    memory.retain,
    memory.release,
    memory.is_unique,
    memory.hold_references,
    memory.new_record,
    threads.run_in_parts,
    threads.run_separately,
    signals.poll,
    signals.share,
    frames.more_stack,
    frames.less_stack,
    frames.note_caller,
    sending.send,
    sending.catch,
    cpython.run_loop,
    boxing.box_handle,
    unboxing.take_numbers,
    sharing.array_malloc,
    sharing.array_calloc,
    sharing.array_realloc,
    sharing.array_free,
    dispatch.dispatch,
    dispatch.dispatch_profiled,
    from_c.called_from_c,
    unboxing.take_inputs,
    xla.called_by_xla,
)


class Library:
    """Loaded code. It is unloaded when this object is freed."""

    def __init__(
        self, codes: Iterable[bytes], externals: Iterable[str], more: Mapping[str, int]
    ) -> None:
        imports = {function.name: runtime_symbol(function.name) for function in _RUNTIME}
        imports |= {name: _external(name) for name in externals if ":" in name}
        self._linked = _link(codes, {**imports, **more}, [ENTRY])
        self.entry: int = self._linked[ENTRY]


def _link(codes: Iterable[bytes], imports: Mapping[str, int], exports: list[str]) -> Any:
    if (folder := debug_folder()) is None:
        return llvm.link(codes, imports, exports)
    from malt.runtime import libraries

    return libraries.linked(folder, codes, imports, exports)


def load_for_ever(
    name: str, text: Callable[[], str], exports: list[str], imports: Mapping[str, int]
) -> dict[str, int]:
    """Load one of malt's own modules, which stays until the process ends."""
    target = llvm.host()
    code, _ = cache.fetch(
        cache.name_for((name, target)), lambda: llvm.Module(text(), target, level=2).object_code()
    )
    linked = _link([code], imports, exports)
    if not isinstance(linked, dict):
        linked.detach()
    return {each: linked[each] for each in exports}


@functools.cache
def _runtime() -> dict[str, int]:
    exports = [function.name for function in _RUNTIME]
    return load_for_ever(
        "runtime", lambda: translator.translate(_RUNTIME), exports, cpython.symbols()
    )


def runtime_symbol(name: str) -> int:
    return _runtime()[name]


@functools.cache
def _external(symbol: str) -> int:
    """The address of `module:name`, a function that a Cython module or a shared library exports."""
    path, _, name = symbol.rpartition(":")
    if path.startswith("runtime"):  # the rest tells apart the signatures that it is declared with
        return runtime_symbol(name)
    if path == "numpy.dtype":
        return cpython.dtype_function(name)
    if path.startswith("/"):  # a user's library; or, if that is all, the process itself
        library = ctypes.CDLL(None if path == "/" else path)
        return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0
    module = uninterrupted(lambda: importlib.import_module(path))
    capsule = getattr(module, "__pyx_capi__", {}).get(name)
    if capsule is None:
        return ctypes.cast(getattr(ctypes.CDLL(module.__file__), name), ctypes.c_void_p).value or 0
    return _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)(
        capsule, _api("PyCapsule_GetName", ctypes.c_char_p)(capsule)
    )


def _api(name: str, result: Any, *more: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *more)((name, ctypes.pythonapi))
