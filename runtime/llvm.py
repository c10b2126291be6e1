"""The one module that runs LLVM: it optimises IR, generates code and links it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir
from llvmlite.binding import ffi

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_numbers = itertools.count()
_GENERATION = 32
LARGE = 600_000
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
    float_bits: int = 64
    """The widest float that the hardware computes with, or 0. A wider one is done in software."""

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def is_bare(self) -> bool:
        """Whether it has no operating system."""
        return "-none-" in self.triple or self.triple.endswith("-unknown-unknown")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


Rewrite = Callable[[str, Target], str]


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


def _new_machine(target: Target, level: int) -> binding.TargetMachine:
    if target.triple != host().triple:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, level, target.reloc, "small", abiname=target.abi
    )


_machine = functools.cache(_new_machine)


def _unlocked(name: str) -> Any:
    """A function of llvmlite's, without the lock that lets one thread into LLVM at a time.

    LLVM itself is safe for threads that share neither a context nor a machine.
    """
    return getattr(ffi.lib, f"LLVMPY_{name}")._cfn


def _close(module: binding.ModuleRef, context: binding.ContextRef) -> None:
    """Left to the cycle collector, the context may go first, and free the module a second time."""
    module.close()
    context.close()


def text_of(module: ir.Module) -> str:
    """Its functions and variables, without the empty target that llvmlite would state."""
    return "".join(f"{value}\n" for value in module.global_values)


class Module:
    """An optimised module.

    Args:
        prepare: Changes the module before it is optimised.
        rewrite: Changes its text afterwards.
    """

    def __init__(
        self,
        text: str,
        target: Target,
        level: int = 3,
        prepare: Callable[[Module], None] | None = None,
        rewrite: Rewrite | None = None,
    ) -> None:
        with _lock:
            self._parse(text, target, _machine(target, level))
            if prepare is not None:
                prepare(self)
                self._module.verify()
            self._optimise(level, len(text) < LARGE and level > 2 * target.is_bare, rewrite)

    def _optimise(self, level: int, unrolls: bool, rewrite: Rewrite | None) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=level)
        tuning.loop_vectorization = tuning.slp_vectorization = level > 1
        tuning.loop_unrolling = unrolls
        passes = binding.create_pass_builder(self._machine, tuning)
        _unlocked("RunNewModulePassManager")(passes.getModulePassManager(), self._module, passes)
        if rewrite is not None:
            optimised = self.text()
            if (rewritten := rewrite(optimised, self.target)) != optimised:
                self._open(rewritten)

    def _parse(self, text: str, target: Target, machine: binding.TargetMachine) -> None:
        self.target, self._machine = target, machine
        self._open(self._with_layout(text))
        self._module.triple = target.triple
        self._module.verify()

    def _with_layout(self, text: str) -> str:
        """The layout has to come first, since it aligns what follows as that is parsed."""
        return f'target datalayout = "{self._machine.target_data}"\n{text}'

    def _open(self, text: str) -> None:
        self._context = binding.create_context()
        self._module = binding.parse_assembly(text, self._context)
        weakref.finalize(self, _close, self._module, self._context)

    @classmethod
    def joined(cls, modules: Sequence[Module], exports: Iterable[str]) -> Module:
        """The modules as one, which shows only these names and keeps only what they use."""
        self, shown = cls.__new__(cls), set(exports)
        first, *others = modules
        with _lock:
            self._parse(first.text(), first.target, _machine(first.target, 3))
            for other in others:
                self.link_in(other.text())
            for function in self._module.functions:
                if not function.is_declaration and function.name not in shown:
                    function.linkage = "internal"
            self._remove_unused()
        return self

    def declared_functions(self) -> list[str]:
        """The names of those that it does not define."""
        with _lock:
            return [each.name for each in self._module.functions if each.is_declaration]

    def rename(self, function: str, name: str) -> None:
        """Give a function a name that is not taken. Its calls follow it."""
        with _lock:
            self._module.get_function(function).name = name

    def internalise(self, function: str) -> None:
        with _lock:
            self._module.get_function(function).linkage = "internal"

    def link_in(self, text: str) -> None:
        """Add another module, whose definitions take the place of declarations."""
        with _lock:
            self._module.link_in(binding.parse_assembly(self._with_layout(text), self._context))

    def release_kept_symbols(self) -> None:
        """Remove `llvm.compiler.used`, and then every function that nothing refers to."""
        with _lock:
            for variable in self._module.global_variables:
                if variable.name == "llvm.compiler.used":
                    # The binding cannot delete it, but LLVM deletes an ordinary unused variable.
                    variable.name, variable.linkage = "released", "internal"
            self._remove_unused()

    def _remove_unused(self) -> None:
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        tuning = binding.create_pipeline_tuning_options()
        passes.run(self._module, binding.create_pass_builder(self._machine, tuning))

    def text(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        with _lock:
            return self._machine.emit_assembly(self._module.clone())

    def object_code(self) -> bytes:
        with _lock:
            return self._machine.emit_object(self._module.clone())

    @classmethod
    def _compiled_apart(cls, text: str, target: Target, unrolls: bool, rewrite: Rewrite) -> bytes:
        self = cls.__new__(cls)
        self._parse(text, target, _new_machine(target, 3))
        self._optimise(3, unrolls, rewrite)
        with ffi.OutputString() as error:
            buffer = _unlocked("TargetMachineEmitToMemory")(self._machine, self._module, 1, error)
            if not buffer:
                raise RuntimeError(str(error))
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        code = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return code


def object_codes(
    texts: Sequence[str], target: Target, unrolls: bool, rewrite: Rewrite, threads: int
) -> list[bytes]:
    """Optimise and compile several modules at once."""
    from concurrent.futures import ThreadPoolExecutor

    def compiled(text: str) -> bytes:
        return Module._compiled_apart(text, target, unrolls, rewrite)

    with _lock, ThreadPoolExecutor(threads) as pool:
        return list(pool.map(compiled, texts))


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> binding.LLJIT:
    """It keeps 9 KB of each library that it has unloaded, until all that it linked have gone."""
    host()
    # JITLink keeps an object's sections together, as the small code model needs.
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def link(
    codes: Iterable[bytes], imports: Mapping[str, int], exports: Iterable[str]
) -> binding.ResourceTracker:
    """Load object code. The result maps each export to its address, and unloads it when freed."""
    with _lock:
        builder = binding.JITLibraryBuilder()
        for code in codes:
            builder.add_object_img(code)
        builder.add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        number = next(_numbers)
        return builder.link(_linker(number // _GENERATION), f"malt{number}")


if __name__ == "__main__":  # tries a CPU in a process of its own, and shows how it multiplies
    import sys

    print(Module(_TRIAL, Target(sys.argv[1], sys.argv[2], features=""), 2).assembly())
