"""The stages from a jaxpr to loaded code. Each is computed when first asked for, and timed."""

from __future__ import annotations

import contextlib
import marshal
import time
from collections.abc import Iterator
from typing import Any

from malt.driver import report
from malt.driver.lazy import lazy
from malt.driver.product import Product
from malt.errors import Location
from malt.ir.aliasing import Aliasing
from malt.ir.costs import most_work
from malt.ir.jax_api import Jaxpr
from malt.lowering.llvm import finishing, math_calls, selects, units
from malt.lowering.mlir import bindings
from malt.lowering.mlir.emitter import Emitter
from malt.lowering.mlir.workspace import plan_of
from malt.options import Options
from malt.passes.fusion import fusable
from malt.passes.sequence import BEFORE_LOWERING, CHOICE, PARALLEL, Settings, run_passes
from malt.runtime import cache, llvm
from malt.runtime.native.layout import Header
from malt.runtime.native.threads import thread_count

_LONG_CALL = 2000
"""From about this many operations, a call releases the GIL."""


class Pipeline:
    def __init__(
        self,
        jaxpr: Jaxpr,
        options: Options,
        arguments_overlap: bool = False,
        target: llvm.Target | None = None,
        is_structured: bool = False,
    ) -> None:
        """`is_structured` makes the module that a user's pass would meet, even if there is none."""
        self.timings: dict[str, float] = {}
        self.was_cached = False
        self._kernels: list[str] = []
        self._transformed: str | None = None
        self._options, self._arguments_overlap = options, arguments_overlap
        self._target = target or llvm.host()
        settings = Settings(
            arguments_overlap,
            options.parallel,
            not options.standalone,
            may_grow=not self._target.is_bare,
            is_small=self._target.is_bare,
            has_dsp=self._target.has("dsp") and not options.passes,
            is_structured=is_structured or bool(options.passes),
        )
        self.steps = run_passes(BEFORE_LOWERING, jaxpr, settings)
        self.timings["fuse"] = sum(step.seconds for step in self.steps)
        self.traced, self.jaxpr = self.steps[0].jaxpr, self.steps[-1].jaxpr
        self.plan = plan_of(self.jaxpr) if self._target.is_bare else None
        self.apart = Aliasing(self.traced, arguments_overlap).pairs_to_keep_apart()

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.timings[stage] = self.timings.get(stage, 0) + time.perf_counter() - start

    @lazy
    def _emitter(self) -> Emitter:
        kernels = math_calls.kernels_for(self._target)
        with self._timed("mlir"):
            emitter = Emitter(self.jaxpr, self._options.fastmath, kernels, self._target.is_bare)
            emitter.is_narrow = self._target.is_bare
            if self.plan is not None:
                emitter.follow(self.plan)
            emitter.kernel(self.jaxpr)
        return emitter

    @property
    def _is_users(self) -> bool:
        return bool(self._options.passes) or self._emitter.has_users_operations

    def _parsed(self, text: str) -> bindings.Module:
        with self._timed("mlir"):
            return bindings.Module(text, self._emitter.dialects, self._is_users)

    def before_each_pass(self) -> Iterator[str]:
        """Run the user's passes, and give the module that each of them meets."""
        module = self._parsed(self._emitter.module())
        for each in self._options.passes:
            yield module.text(with_lines=True)
            with self._timed("passes"):
                module.apply(each)
        module.isolate_exits()
        self._transformed = module.text(with_lines=True)

    @lazy
    def _text(self) -> str:
        """The module after the user's passes, which run once."""
        if not self._options.passes:
            return self._emitter.module()
        if self._transformed is None:
            list(self.before_each_pass())
        return self._transformed or ""

    def mlir(self) -> bindings.Module:
        """A new, verified copy of the scf/linalg module."""
        return self._parsed(self._text)

    def _lowered(self, module: bindings.Module, alignment: int = Header.SIZE) -> bindings.Module:
        parts, is_disjoint = self._emitter.parts, not self._arguments_overlap
        with self._timed("mlir_opt"):
            module.lower()
            self._kernels = finishing.finish(
                module,
                self.jaxpr.invars,
                parts,
                self._emitter.routines,
                is_disjoint,
                self._target,
                alignment,
            )
        return module

    @lazy
    def lowered_mlir(self) -> bindings.Module:
        return self._lowered(self.mlir())

    @property
    def messages(self) -> list[Any]:
        return self._emitter.messages

    def llvm_text(self, alignment: int) -> str:
        """The LLVM IR that is to be optimised, for an allocator with this alignment."""
        return finishing.llvm_text(self._lowered(self.mlir(), alignment))

    @lazy
    def _whole_text(self) -> str:
        module = self.lowered_mlir
        with self._timed("llvm"):
            return finishing.llvm_text(module)

    @lazy
    def optimised(self) -> llvm.Module:
        text = self._whole_text
        with self._timed("llvm"):
            return llvm.Module(text, self._target, rewrite=selects.kept)

    def report(self) -> str:
        """Compiles once more, with line numbers, to see what LLVM vectorises."""
        text, timings = self._emitter.module(numbered=True), dict(self.timings)
        module = self._parsed(text)
        for each in self._options.passes:
            module.apply(each)
            module.isolate_exits()
        numbered = finishing.llvm_text(self._lowered(module), with_lines=True)
        self.timings = timings
        text = llvm.Module(numbered, self._target, rewrite=selects.kept).text()
        unfused = next(step.jaxpr for step in self.steps if step.name == CHOICE.name)
        fused = fusable(unfused, self._arguments_overlap)
        final = next(step.jaxpr for step in self.steps if step.name == PARALLEL.name)
        vectors = report.vectorised(text, [*self._emitter.locations])
        return report.describe(unfused, fused, final, vectors)

    @lazy
    def object_code(self) -> bytes:
        module = self.optimised
        with self._timed("codegen"):
            return module.object_code()

    def _packed(self) -> bytes:
        text = self._whole_text
        with self._timed("llvm"):
            texts = [text] if self._is_users else units.split(text)
        codes = self._compiled(texts, len(text) < llvm.LARGE) if texts[1:] else [self.object_code]
        return marshal.dumps((self._kernels, codes))

    def _compiled(self, texts: list[str], unrolls: bool) -> list[bytes]:
        """The code of these units, of which the cache may have some."""
        entries = {cache.name_for((text, unrolls, self._target)): text for text in texts}
        codes = {name: cache.read(name) for name in entries if self._options.cache}
        missing = [name for name in entries if codes.get(name) is None]
        with self._timed("llvm"):
            texts = [entries[name] for name in missing]
            built = llvm.object_codes(texts, self._target, unrolls, selects.kept, thread_count())
        for name, code in zip(missing, built):
            codes[name] = code
            if self._options.cache:
                cache.write(name, code)
        return [*filter(None, codes.values())]

    def _packed_with_lines(self, place: Location) -> bytes:
        module = self._lowered(self.mlir())
        module.describe_for_debuggers(place)
        text = finishing.llvm_text(module, with_lines=True)
        code = llvm.Module(text, self._target, rewrite=selects.kept).object_code()
        return marshal.dumps((self._kernels, [code]))

    def product(self, holds_gil: bool, shown_as: Location | None) -> tuple[Product, bytes]:
        """With its contents. Lines are only in the messages, so one that moves compiles nothing.

        Code that is to be `shown_as` a function, to debuggers, has its lines and is not cached.
        """
        if shown_as is not None:
            entry, contents = "", self._packed_with_lines(shown_as)
        elif self._options.cache:
            text = self._text if self._options.passes else self._emitter.code()
            entry = cache.name_for((text, self._arguments_overlap, self._target))
            contents, self.was_cached = cache.fetch(entry, self._packed)
        else:
            entry, contents = "", self._packed()
        releases_gil = not holds_gil and most_work(self.jaxpr) > _LONG_CALL
        declarations = list(self._emitter.declarations)
        return Product(entry, declarations, self.messages, self.apart, releases_gil), contents
