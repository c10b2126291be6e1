"""The stages from a jaxpr to loaded code. Each is computed when first asked for, and timed."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from malt.driver import report
from malt.errors import CompileError
from malt.ir.aliasing import Aliasing
from malt.ir.costs import most_work
from malt.ir.jax_api import Jaxpr
from malt.lowering.llvm import (
    finishing,
    selects,
    vector_math,
)
from malt.lowering.mlir import (
    bindings,
    control_rules,  # noqa: F401
    scalar_rules,  # noqa: F401
)
from malt.lowering.mlir.emitter import CONTEXT, Emitter
from malt.options import Options
from malt.passes.fusion import fusable
from malt.passes.sequence import BEFORE_LOWERING, PARALLEL, Settings, run_passes
from malt.runtime import cache, llvm, loader
from malt.runtime.entry import Executable

_LONG_CALL = 2000
"""From about this many operations, a call releases the GIL."""


class Pipeline:
    def __init__(
        self,
        jaxpr: Jaxpr,
        options: Options,
        arguments_overlap: bool = False,
        target: llvm.Target | None = None,
    ) -> None:
        self.timings: dict[str, float] = {}
        self.was_cached = False
        self._transformed: str | None = None
        self._options, self._arguments_overlap = options, arguments_overlap
        self._target = target or llvm.host()
        settings = Settings(arguments_overlap, options.parallel, not options.standalone)
        self.steps = run_passes(BEFORE_LOWERING, jaxpr, settings)
        self.timings["fuse"] = sum(step.seconds for step in self.steps)
        self.traced, self.jaxpr = self.steps[0].jaxpr, self.steps[-1].jaxpr
        self.apart = Aliasing(self.traced, arguments_overlap).pairs_to_keep_apart()

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.timings[stage] = self.timings.get(stage, 0) + time.perf_counter() - start

    @cached_property
    def _emitted(self) -> tuple[str, Emitter]:
        with self._timed("mlir"):
            emitter = Emitter(self.jaxpr, self._options.fastmath, self._target.is_bare)
            declared = ", ".join([f"{CONTEXT}: !llvm.ptr", *emitter.parameters(self.jaxpr.invars)])
            with emitter.function(f"func.func @{finishing.KERNEL}({declared}) -> i32"):
                emitter.block(self.jaxpr, [], [])
                # Every path has left through an `exit` by now.
                emitter.line(f"return {emitter.value('llvm.mlir.poison : i32')} : i32")
            return emitter.module(), emitter

    def before_each_pass(self) -> Iterator[str]:
        text, emitter = self._emitted
        module = bindings.Module(text, emitter.dialects)
        for each in self._options.passes:
            yield module.text(with_lines=True)
            with self._timed("passes"):
                module.apply(each)
        module.isolate_exits()
        self._transformed = module.text(with_lines=True)

    @property
    def _text(self) -> str:
        """The module after the user's passes, which run once."""
        if not self._options.passes:
            return self._emitted[0]
        if self._transformed is None:
            list(self.before_each_pass())
        return self._transformed or ""

    def mlir(self) -> bindings.Module:
        """A new, verified copy of the scf/linalg module."""
        text = self._text
        with self._timed("mlir"):
            return bindings.Module(text, self._emitted[1].dialects)

    @cached_property
    def lowered_mlir(self) -> bindings.Module:
        module = self.mlir()
        with self._timed("mlir_opt"):
            module.lower()
        return module

    @property
    def messages(self) -> list[Any]:
        return self._emitted[1].messages

    def finished(self, text: str = "") -> str:
        """The LLVM IR that is to be optimised."""
        text, disjoint = text or self.lowered_mlir.llvm_ir(), not self._arguments_overlap
        return finishing.finish(text, self.jaxpr.invars, disjoint, self._target)

    @cached_property
    def optimised(self) -> llvm.Module:
        module = self.lowered_mlir
        with self._timed("llvm"):
            return llvm.Module(self.finished(module.llvm_ir()), self._target, rewrite=selects.kept)

    def report(self) -> str:
        """Compiles once more, with line numbers, to see what LLVM vectorises."""
        _, emitter = self._emitted
        module = bindings.Module(emitter.module(numbered=True), emitter.dialects)
        for each in self._options.passes:
            module.apply(each)
            module.isolate_exits()
        module.lower()
        finished = self.finished(module.llvm_ir(with_lines=True))
        text = llvm.Module(finished, self._target, rewrite=selects.kept).text()
        fused = fusable(self.traced, self._arguments_overlap)
        final = next(step.jaxpr for step in self.steps if step.name == PARALLEL.name)
        vectors = report.vectorised(text, [*emitter.locations])
        return report.describe(self.traced, fused, final, vectors)

    @cached_property
    def object_code(self) -> bytes:
        module = self.optimised
        with self._timed("codegen"):
            return module.object_code()

    def load(self, allocations: ctypes.c_int64, holds_gil: bool) -> Executable:
        text, emitter = self._text, self._emitted[1]
        if self._options.cache:
            # Tracing is never skipped, so the key holds all that the user's code can change.
            key = (text, str(self._arguments_overlap), repr(self._target))
            code, self.was_cached = cache.fetch(key, lambda: self.object_code)
        else:
            code = self.object_code
        names = {name.decode() for name in re.findall(rb"malt_([a-z0-9]+)_\d+\0", code)}
        kernels = {
            s: address
            for name in names & vector_math.KERNELS
            for s, address in _kernel(name).items()
        }
        try:
            library = loader.Library(code, emitter.declarations, kernels)
        except RuntimeError as error:
            raise CompileError(
                f"the code calls a function that this process does not have ({error})",
                "define it in the module, or call it with `malt.extend.c_function`",
            ) from None
        releases_gil = not holds_gil and most_work(self.jaxpr) > _LONG_CALL
        return Executable(library, emitter.messages, self.apart, releases_gil, allocations)


@functools.cache
def _kernel(name: str) -> dict[str, int]:
    """A vector math kernel, which all the code in this process shares."""
    target = llvm.host()
    widths = finishing.vector_widths(name, target)
    fma = finishing.has_fma(target)
    exports = [f"malt_{name}_{width}" for width in widths]
    return loader.load_for_ever(
        name, lambda: vector_math.module_text(name, widths, fma), exports, {}
    )
