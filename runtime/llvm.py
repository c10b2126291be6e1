"""The one module that talks to llvmlite: optimises LLVM IR, generates code and links it."""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from llvmlite import binding

_lock = threading.RLock()
_numbers = itertools.count()
_LARGE = 600_000
"""Characters of IR from which loops stay rolled: LLVM is quadratic in the length of a block."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@functools.cache
def host() -> Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@functools.cache
def _machine(target: Target, level: int) -> Any:
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=level, reloc="pic", codemodel="small"
    )


def _close(module: Any, context: Any) -> None:
    """Left to the cycle collector, the context may go first, and free the module a second time."""
    module.close()
    context.close()


class Module:
    """An optimised module."""

    def __init__(self, text: str, target: Target, level: int = 3) -> None:
        with _lock:
            self._machine = _machine(target, level)
            self._context = binding.create_context()
            self._module = binding.parse_assembly(text, self._context)
            weakref.finalize(self, _close, self._module, self._context)
            self._module.triple = target.triple
            self._module.data_layout = str(self._machine.target_data)
            self._module.verify()
            tuning = binding.create_pipeline_tuning_options(speed_level=level)
            tuning.loop_vectorization = tuning.slp_vectorization = level > 1
            tuning.loop_unrolling = len(text) < _LARGE
            passes = binding.create_pass_builder(self._machine, tuning)
            passes.getModulePassManager().run(self._module, passes)

    def text(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        with _lock:
            return self._machine.emit_assembly(self._module.clone())

    def object_code(self) -> bytes:
        with _lock:
            return self._machine.emit_object(self._module.clone())


@functools.cache
def _linker() -> Any:
    host()
    # JITLink keeps an object's sections together, as the small code model needs.
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def link(object_code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """Load object code. The result maps each export to its address, and unloads it when freed."""
    with _lock:
        builder = binding.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return builder.link(_linker(), f"malt{next(_numbers)}")
