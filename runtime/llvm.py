"""The one module that talks to llvmlite: optimises LLVM IR, generates code and links it."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding

from malt.lowering.llvm import selects

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_numbers = itertools.count()
_GENERATION = 32
_LARGE = 600_000
"""Characters of IR from which loops stay rolled: LLVM is quadratic in the length of a block."""
_TRIAL = """define <8 x double> @trial(<8 x double> %x) {
  %y = call <8 x double> @llvm.fmuladd.v8f64(<8 x double> %x, <8 x double> %x, <8 x double> %x)
  ret <8 x double> %y
}"""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    abi: str = ""
    reloc: str = "pic"

    @property
    def is_bare(self) -> bool:
        return "-none-" in self.triple

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@functools.cache
def host() -> Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, features = binding.get_process_triple(), binding.get_host_cpu_features().flatten()
    if triple.startswith("x86_64"):
        # LLVM takes these instructions to be cheap, but on some processors a strided loop is
        # several times slower with them than with single loads. Their names do not tell which.
        features += ",+prefer-no-gather,+prefer-no-scatter"
    return Target(triple, binding.get_host_cpu_name(), features)


@functools.cache
def _machine(target: Target, level: int) -> Any:
    if target.triple != host().triple:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, level, target.reloc, "small", abiname=target.abi
    )


def _close(module: Any, context: Any) -> None:
    """Left to the cycle collector, the context may go first, and free the module a second time."""
    module.close()
    context.close()


class Module:
    """An optimised module."""

    def __init__(self, text: str, target: Target, level: int = 3) -> None:
        with _lock:
            self._parse(text, target, level)
            tuning = binding.create_pipeline_tuning_options(speed_level=level)
            tuning.loop_vectorization = tuning.slp_vectorization = level > 1
            tuning.loop_unrolling = len(text) < _LARGE and not target.is_bare
            passes = binding.create_pass_builder(self._machine, tuning)
            passes.getModulePassManager().run(self._module, passes)
            if level == 3 and target.triple.startswith("x86"):
                optimised = self.text()
                if (marked := selects.kept(optimised)) != optimised:
                    self._open(marked)

    def _parse(self, text: str, target: Target, level: int) -> None:
        self._machine = _machine(target, level)
        layout = f'target datalayout = "{self._machine.target_data}"\n'  # which aligns what follows
        self._open(layout + text)
        self._module.triple = target.triple
        self._module.verify()

    def _open(self, text: str) -> None:
        self._context = binding.create_context()
        self._module = binding.parse_assembly(text, self._context)
        weakref.finalize(self, _close, self._module, self._context)

    @classmethod
    def joined(cls, texts: Sequence[str], exports: Iterable[str], target: Target) -> Module:
        """Optimised modules as one, which shows only these names and keeps only what they use."""
        self, shown = cls.__new__(cls), set(exports)
        with _lock:
            self._parse(texts[0], target, 3)
            for text in texts[1:]:
                self._module.link_in(binding.parse_assembly(text, self._context))
            for function in self._module.functions:
                if not function.is_declaration and function.name not in shown:
                    function.linkage = "internal"
            passes = binding.create_new_module_pass_manager()
            passes.add_global_dead_code_eliminate_pass()
            tuning = binding.create_pipeline_tuning_options()
            passes.run(self._module, binding.create_pass_builder(self._machine, tuning))
        return self

    def text(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        with _lock:
            return self._machine.emit_assembly(self._module.clone())

    def object_code(self) -> bytes:
        with _lock:
            return self._machine.emit_object(self._module.clone())


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """It keeps 9 KB of each library that it has unloaded, until all that it linked have gone."""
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
        number = next(_numbers)
        return builder.link(_linker(number // _GENERATION), f"malt{number}")


if __name__ == "__main__":  # tries a CPU in a process of its own, and shows how it multiplies
    import sys

    print(Module(_TRIAL, Target(*sys.argv[1:]), 2).assembly())
